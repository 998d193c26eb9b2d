"""A model as text for people: one line for each node, and no weights."""

import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tensorscript.ir.errors import Error

_MOST_SHOWN = 8


def model_text(path: str | os.PathLike[str]) -> str:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise Error(f"{os.fspath(path)} is not an ONNX model") from None
    if not model.HasField("graph"):
        raise Error(f"{os.fspath(path)} is not an ONNX model: it has no graph")
    opsets = ", ".join(
        f"{entry.domain or 'ai.onnx'} {entry.version}" for entry in model.opset_import
    )
    try:
        lines = [f"# opsets: {opsets}", *_Printer().graph(model.graph, model.graph.name)]
    except (KeyError, TypeError, ValueError) as error:
        raise Error(f"{os.fspath(path)} is a damaged ONNX model: {error}") from None
    return "\n".join(map(_printable, lines))


def _printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)


def _dtype(element: int) -> str:
    return (
        "str"
        if element == onnx.TensorProto.STRING
        else helper.tensor_dtype_to_np_dtype(element).name
    )


def _type(found: onnx.TypeProto) -> str:
    kind = found.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}[{_type(getattr(found, kind).elem_type)}]"
    if kind != "tensor_type":
        return kind or "?"
    tensor = found.tensor_type
    dims = [str(getattr(d, d.WhichOneof("value") or "", "?")) for d in tensor.shape.dim]
    return f"{_dtype(tensor.elem_type)}[{', '.join(dims) if tensor.HasField('shape') else '...'}]"


def _is_small(tensor: onnx.TensorProto) -> bool:
    return math.prod(tensor.dims) <= _MOST_SHOWN and tensor.data_location == tensor.DEFAULT


def _tensor(tensor: onnx.TensorProto) -> str:
    if _is_small(tensor):
        return str(numpy_helper.to_array(tensor).tolist())
    return f"{_dtype(tensor.data_type)}{list(tensor.dims)}"


def _attribute(value: Any) -> str:
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    if isinstance(value, onnx.TypeProto):
        return _type(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, bytes):
        return repr(value.decode(errors="replace"))
    return f"{value:g}" if isinstance(value, float) else str(value)


class _Printer:
    """Inputs, outputs and weights keep their names. Other values are numbered."""

    def __init__(self) -> None:
        self._shown: dict[str, str] = {"": "_"}
        self._count = 0

    def _define(self, name: str) -> str:
        if name not in self._shown:
            self._shown[name] = f"%{self._count}"
            self._count += 1
        return self._shown[name]

    def _uses(self, names: Iterable[str]) -> list[str]:
        return [self._shown.get(name, name) for name in names]

    def graph(self, graph: onnx.GraphProto, title: str, *, is_main: bool = True) -> Iterator[str]:
        if is_main:
            self._shown.update((value.name, value.name) for value in [*graph.input, *graph.output])
        inputs = [f"{self._define(value.name)}: {_type(value.type)}" for value in graph.input]
        results = ", ".join(_type(value.type) for value in graph.output)
        yield f"{title}({', '.join(inputs)}) -> ({results}):"
        for tensor in graph.initializer:
            if _is_small(tensor) and tensor.name.startswith("constant"):
                self._shown[tensor.name] = _tensor(tensor)
            else:
                yield f"  weight {tensor.name}: {_dtype(tensor.data_type)}{list(tensor.dims)}"
        for node in graph.node:
            yield from (f"  {line}" for line in self._node(node))
        yield f"  return {', '.join(self._uses(value.name for value in graph.output))}"

    def _node(self, node: onnx.NodeProto) -> Iterator[str]:
        values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        bodies = {name: v for name, v in values.items() if isinstance(v, onnx.GraphProto)}
        settings = [f"{name}={_attribute(v)}" for name, v in values.items() if name not in bodies]
        operator = ".".join(filter(None, [node.domain, node.op_type]))
        call = f"{operator}({', '.join([*self._uses(node.input), *settings])})"
        note = " ".join(
            filter(None, [node.name, node.doc_string * (node.doc_string not in node.name)])
        )
        yield f"{', '.join(map(self._define, node.output))} = {call}{'  # ' * bool(note)}{note}"
        for name, body in bodies.items():
            yield from (f"  {line}" for line in self.graph(body, name, is_main=False))
