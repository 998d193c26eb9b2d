"""Reads the JSON form of a graph in a `.pt2` file as an FX graph."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from tensorscript.ir.errors import ArchiveError

Json = Mapping[str, Any]

# By the numbers that the file has for them.
_DTYPE_NAMES = """
    uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool
    bfloat16
"""
_LATER_DTYPE_NAMES = """
    uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu uint32 uint64
"""
DTYPES: dict[int, torch.dtype] = {
    number: getattr(torch, name)
    for first, names in ((1, _DTYPE_NAMES), (28, _LATER_DTYPE_NAMES))
    for number, name in enumerate(names.split(), first)
}
_LAYOUT_NAMES = "sparse_coo sparse_csr sparse_csc sparse_bsr sparse_bsc _mkldnn strided"
_FORMAT_NAMES = "contiguous_format channels_last channels_last_3d preserve_format"
_SETTINGS: dict[str, Mapping[int, object]] = {
    "as_scalar_type": DTYPES,
    "as_layout": {n: getattr(torch, it) for n, it in enumerate(_LAYOUT_NAMES.split(), 1)},
    "as_memory_format": {n: getattr(torch, it) for n, it in enumerate(_FORMAT_NAMES.split(), 1)},
}
_LITERALS: dict[str, Callable[[Any], object]] = {
    "as_none": lambda _: None,
    "as_int": int,
    "as_float": float,
    "as_bool": bool,
    "as_string": str,
    "as_complex": lambda parts: complex(float(parts["real"]), float(parts["imag"])),
    "as_device": lambda _: torch.device("cpu"),
}
# What each kind of list holds.
_ITEMS = {
    **{f"as_{it}s": f"as_{it}" for it in ("tensor", "int", "float", "string", "bool")},
    **{f"as_{it}s": f"as_{it}" for it in ("sym_int", "sym_bool", "sym_float", "optional_tensor")},
    "as_nested_tensors": "as_tensors",
    "as_int_lists": "as_ints",
    "as_float_lists": "as_floats",
}
_UNIONS = ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor")
_ON_NUMBERS_NAMES = """
    eq ne le ge lt gt neg pos mul add sub floordiv mod pow truediv and_ or_ xor
    lshift rshift getitem
"""
# The only functions that a file may call, besides PyTorch's operators.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ON_NUMBERS_NAMES.split()},
    **{f"math.{it.__name__}": it for it in (math.trunc, math.floor, math.ceil)},
    **{f"torch.sym_{it}": getattr(torch, f"sym_{it}") for it in ("not", "int", "float", "ite")},
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch._sym_sqrt": math.sqrt,
    "torch.sym_sqrt": math.sqrt,
}
_TOUCH_FILES = ("torch.ops.aten.save.", "torch.ops.aten.from_file.")


def only_item(union: Json) -> tuple[str, Any]:
    """The file writes a choice as an object with one key."""
    ((kind, value),) = union.items()
    return kind, value


def name_in(argument: Json) -> str | None:
    """The name of the value that an argument is, if it is no constant and no list."""
    kind, value = only_item(argument)
    if kind in _UNIONS:
        return name_in(value)
    if kind in ("as_tensor", "as_custom_obj"):
        return str(value["name"])
    return str(value) if kind == "as_name" else None


def operator_named(target: str) -> Callable[..., Any]:
    if target in _FUNCTIONS:
        return _FUNCTIONS[target]
    found: Any = torch.ops
    path = target.removeprefix("torch.ops.").split(".")
    for name in path if target.startswith("torch.ops.") and len(path) <= 3 else ():
        found = getattr(found, name, None)
    if isinstance(found, OpOverload | HigherOrderOperator) and not target.startswith(_TOUCH_FILES):
        return found
    if not target.startswith("torch.ops.") or target.startswith(_TOUCH_FILES):
        raise ArchiveError(f"it calls {target!r:.80}, which is not an operator on tensors")
    name = "::".join(path[:2])
    if path[0] in ("aten", "higher_order"):
        raise ArchiveError(f"it uses the operator {name}, which PyTorch {torch.__version__} lacks")
    raise ArchiveError(
        f"it uses the custom operator {name}, which is not registered. "
        "Import the package that registers it, and load the file again."
    )


class GraphReader:
    """Builds one FX graph. `values` has the node for each name in the file."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.values: dict[str, fx.Node | None] = {}

    def add_input(self, argument: Json) -> None:
        name = name_in(argument)
        node = self.graph.placeholder(f"input_{len(self.graph.nodes)}")
        if name is not None:
            self.values[name] = node

    def add_nodes(self, nodes: Sequence[Json]) -> None:
        for node in nodes:
            target = operator_named(node["target"])
            args, kwargs = self._arguments(target, node["inputs"])
            made = self.graph.call_function(target, args, kwargs)
            made.meta["stack_trace"] = str(node["metadata"].get("stack_trace", ""))
            is_tuple = isinstance(target, HigherOrderOperator) and (
                node.get("is_hop_single_tensor_return") is False
            )
            outputs = node["outputs"]
            if len(outputs) == 1 and not is_tuple:
                self._name(outputs[0], made)
            else:
                self._name_each(outputs, made)

    def _name(self, output: Json, node: fx.Node) -> None:
        kind, value = only_item(output)
        if kind in _ITEMS:
            self._name_each([{_ITEMS[kind]: item} for item in value], node)
        elif (name := name_in(output)) is not None:
            self.values[name] = node

    def _name_each(self, outputs: Sequence[Json], node: fx.Node) -> None:
        for position, output in enumerate(outputs):
            if only_item(output)[0] != "as_none":
                self._name(output, self.graph.call_function(operator.getitem, (node, position)))

    def _arguments(self, target: object, inputs: Sequence[Json]) -> tuple[Any, Any]:
        pairs = [(str(it["name"]), self.value(it["arg"])) for it in inputs]
        if not isinstance(target, OpOverload):
            is_named = [bool(it["name"]) and it.get("kind") != 1 for it in inputs]
            is_named = is_named if isinstance(target, HigherOrderOperator) else [False] * len(pairs)
            marked = list(zip(pairs, is_named, strict=True))
            return tuple(v for (_, v), n in marked if not n), dict(p for p, n in marked if n)
        named = dict(pairs)
        positional = [it for it in target._schema.arguments if not it.kwarg_only]
        while positional and positional[-1].name not in named:
            positional.pop()
        return tuple(named.pop(it.name, it.default_value) for it in positional), named

    def value(self, argument: Json) -> Any:
        if (name := name_in(argument)) is not None:
            return self.values[name]
        kind, value = only_item(argument)
        if kind in _UNIONS:
            return self.value(value)
        if kind in _ITEMS:
            return [self.value({_ITEMS[kind]: item}) for item in value]
        if kind == "as_graph":
            return _subgraph(value["graph"])
        if kind == "as_operator":
            return operator_named(value)
        if kind == "as_string_to_argument":
            return {key: self.value(item) for key, item in value.items()}
        return _SETTINGS[kind][value] if kind in _SETTINGS else _LITERALS[kind](value)


def _subgraph(stored: Json) -> fx.Graph:
    reader = GraphReader()
    for argument in stored["inputs"]:
        reader.add_input(argument)
    reader.add_nodes(stored["nodes"])
    results = tuple(map(reader.value, stored["outputs"]))
    reader.graph.output(results[0] if stored.get("is_single_tensor_return") else results)
    return reader.graph
