"""Prints the imports, the constants and the functions.

The entry takes and gives Python's own values where those are numbers, one library's tensors,
and lists and tuples of them. Otherwise it works on leaves, under `prim.signature`.
"""

import json
import keyword
import re
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp

from tensorscript.export.python.expressions import TORCH_COMPOSITES, Expression, literal
from tensorscript.export.python.held import Held, Source
from tensorscript.export.python.statements import Names, Printer
from tensorscript.ir import ops
from tensorscript.ir.edit.structure import terminator
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import LIST, TUPLE
from tensorscript.ir.signature.schema import NO_DEFAULT, Parameter
from tensorscript.ir.text.info import identifier
from tensorscript.ir.text.labels import printable
from tensorscript.ir.types import TensorType, dtype_of
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.legalize.inline import inline_composites, inline_forks
from tensorscript.passes.sizes import analyze_sizes

_MOST_PRINTED_ELEMENTS = 64


def python_source(graph: Graph) -> str:
    return _Module(graph.copy()).source()


def _uses_torch(graph: Graph) -> bool:
    values = [*graph.inputs, *(result for op in graph.module.walk() for result in op.results)]
    return any(isinstance(v.type, TensorType) and v.type.kind == "torch" for v in values)


def _nested(items: Any) -> str:
    return f"[{', '.join(map(_nested, items))}]" if isinstance(items, list) else literal(items).text


def _is_literal(default: Any) -> bool:
    return default is None or type(default) in (bool, int, float)


class _Module:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._schema = graph, graph.schema
        self._kind = "torch" if _uses_torch(graph) else "array"
        inline_forks(graph)
        self._drop_composite_bodies()
        self._names, self._held = Names(), Held({})
        name = identifier(self._schema.name)
        self._callees = {ENTRY: self._names.take(f"{name}_" if keyword.iskeyword(name) else name)}
        self._is_plain = self._has_plain_signature()
        for parameter in self._schema.parameters if self._is_plain else ():
            self._names.take(parameter.name)
        self._callees |= {key: self._names.new(key) for key in graph.functions if key != ENTRY}
        library = "torch" if self._kind == "torch" else "np"
        self._printer = Printer(library, analyze_sizes(graph), self._names, self._callees)

    def _drop_composite_bodies(self) -> None:
        """Those that PyTorch has a function for are printed as calls of it."""
        walk = self._graph.module.walk()
        composites = [op for op in walk if isinstance(op, ops.CompositeOp)]
        plain = self._kind == "torch" and all(
            ops.composite_name(op) and dtype_of(op.results[0]) in ("float32", "float64")
            for op in composites
            if op.function.data in TORCH_COMPOSITES
        )
        inline_composites(self._graph, TORCH_COMPOSITES if plain else ())
        remove_dead_code(self._graph)

    def source(self) -> Source:
        constants = list(self._constants())
        functions = [self._function(key, f) for key, f in reversed(self._graph.functions.items())]
        body = "\n\n\n".join(filter(None, ["\n".join(constants), *functions]))
        twins = "on_torch" if self._kind == "torch" else "on_numpy"
        imports = {
            "np": "import numpy as np",
            "torch": "import torch",
            "prim": f"from tensorscript.printed import {twins} as prim",
        }
        needed = [line for name, line in imports.items() if re.search(rf"\b{name}\.", body)]
        source = Source("\n\n\n".join(filter(None, ["\n".join(needed), body])) + "\n")
        source.held = self._held
        return source

    def _constants(self) -> Iterator[str]:
        made: dict[tuple[Any, ...], Expression] = {}
        for op in self._graph.module.walk():
            if isinstance(op, ops.WeightOp):
                label, array = op.key.data, self._graph.weights.get(op.key.data)
            elif isinstance(op, ops.ConstantOp) and isinstance(op.result.type, TensorType):
                label, array = "constant", op.array()
            else:
                continue
            key = op.name, op.result.type, *op.properties.values()
            if key not in made:
                made[key] = Expression(name := self._names.new(label))
                yield f"{name} = {self._constant(name, array)}"
            self._printer.known[op.result] = made[key]

    def _constant(self, name: str, array: NDArray[Any] | None) -> str:
        if array is not None and 0 < array.size <= _MOST_PRINTED_ELEMENTS:
            return f'prim.constant({_nested(array.tolist())}, "{array.dtype}")'
        if array is not None:
            self._held.values[name] = array
        return f'prim.weight({self._held.number}, "{name}")'

    def _is_direct(self, spec: specs.Spec) -> bool:
        """Whether Python's value is its one leaf."""
        if isinstance(spec, specs.List):
            return spec.cls == LIST and self._is_direct(spec.item)
        return isinstance(spec, specs.Number) or getattr(spec, "kind", None) == self._kind

    def _is_writable(self, spec: specs.Spec) -> bool:
        if isinstance(spec, specs.Tuple):
            return spec.cls == TUPLE and all(map(self._is_writable, spec.items))
        if isinstance(spec, specs.Tensor) and spec.kind == "scalar":
            return self._kind == "array"
        return self._is_direct(spec) or spec == specs.NONE

    def _is_plain_parameter(self, parameter: Parameter) -> bool:
        name, default = parameter.name, parameter.default
        # A name such as `input` may hide a built-in, but not one that the source uses.
        hides = name in (
            "np",
            "torch",
            "prim",
            "len",
            "range",
            "min",
            "max",
            "int",
            "float",
            "bool",
        )
        simple = parameter.kind == "POSITIONAL_OR_KEYWORD" and not hides
        return (
            simple
            and self._is_direct(parameter.spec)
            and (default is NO_DEFAULT or _is_literal(default))
        )

    def _has_plain_signature(self) -> bool:
        schema = self._schema
        calls = (op for op in self._graph.module.walk() if isinstance(op, ops.CallOp))
        if schema.state.keys or any(call.callee.data == ENTRY for call in calls):
            return False
        return all(map(self._is_plain_parameter, schema.parameters)) and self._is_writable(
            schema.result
        )

    def _function(self, key: str, function: FuncOp) -> str:
        printer, block = self._printer, function.body.block
        is_plain, name = key == ENTRY and self._is_plain, self._callees[key]
        if is_plain:
            parameters = list(map(_declaration, self._schema.parameters))
            for argument, parameter in zip(block.args, self._schema.parameters, strict=True):
                printer.known[argument] = Expression(parameter.name)
        else:
            parameters = [printer.name(argument, "leaf") for argument in block.args]
        lines = printer.block(block)
        results = [printer.known[value] for value in terminator(block).operands]
        if is_plain:
            lines.append(f"return {_built(self._schema.result, iter(results))}")
        elif results or not lines:
            lines.append(f"return {', '.join(result.text for result in results)}".strip())
        heading = [*self._decorator()] if key == ENTRY and not is_plain else []
        heading.append(f"def {name}({', '.join(parameters)}):")
        return "\n".join([*heading, *(f"    {line}" for line in lines)])

    def _decorator(self) -> Iterator[str]:
        arguments = [repr(json.dumps(self._schema.to_json()))]
        if self._schema.state.keys:
            self._held.values["the state"] = self._graph.state
            arguments.append(f"state={self._held.number}")
        yield printable(f"# {self._schema}")
        yield f"@prim.signature({', '.join(arguments)})"


def _declaration(parameter: Parameter) -> str:
    default = parameter.default
    if default is NO_DEFAULT:
        return parameter.name
    return f"{parameter.name}={None if default is None else literal(default).text}"


def _built(spec: specs.Spec, leaves: Iterator[Expression]) -> str:
    if isinstance(spec, specs.Tuple):
        items = [_built(item, leaves) for item in spec.items]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    if spec == specs.NONE:
        return "None"
    is_scalar = isinstance(spec, specs.Tensor) and spec.kind == "scalar"
    return f"{next(leaves)}[()]" if is_scalar else next(leaves).text
