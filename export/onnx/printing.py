"""Prints an ONNX file in ONNX's own text syntax, without the values of its weights."""

import math
import os

import onnx
from google.protobuf.message import DecodeError, Message

from tensorscript.ir.errors import Error
from tensorscript.ir.text.labels import printable

_MOST_SHOWN = 8


def model_text(path: str | os.PathLike[str]) -> str:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise Error(f"{os.fspath(path)} is not an ONNX model") from None
    if not model.HasField("graph"):
        raise Error(f"{os.fspath(path)} is not an ONNX model: it has no graph")
    _prepare(model)
    try:
        return onnx.printer.to_text(model).rstrip()
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise Error(f"{os.fspath(path)} is a damaged ONNX model: {error}") from None


def _prepare(part: Message) -> None:
    """Edit a model for `onnx.printer`, which shows all values and no `doc_string`."""
    if isinstance(part, onnx.TensorProto) and math.prod(part.dims) > _MOST_SHOWN:
        summary = onnx.TensorProto(dims=part.dims, data_type=part.data_type)
        summary.name, summary.data_location = _escaped(part.name), part.EXTERNAL
        summary.external_data.add(key="values", value="not shown")
        part.CopyFrom(summary)
    for field, value in part.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                _prepare(child)
        elif field.type in (field.TYPE_STRING, field.TYPE_BYTES) and field.name != "raw_data":
            if isinstance(value, str | bytes):
                setattr(part, field.name, _escaped(value).encode())
            else:
                value[:] = [_escaped(text).encode() for text in value]
    if isinstance(part, onnx.NodeProto) and part.doc_string not in part.name:
        part.name = f"{part.name} {part.doc_string}".lstrip()


def _escaped(text: str | bytes) -> str:
    """The printer would pass control characters on to the terminal."""
    return printable(text if isinstance(text, str) else text.decode(errors="backslashreplace"))
