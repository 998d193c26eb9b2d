"""Writes a model, with its weights inside it or in a file beside it."""

from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import external_data_helper, numpy_helper

from tensorscript.export.onnx.model import Model
from tensorscript.export.onnx.nodes import element_type

# Protocol Buffers stop at 2 GiB.
MOST_BYTES = 2**31 - 1
# Room for a tensor's name and shape.
_BYTES_PER_ENTRY = 1024
# Runtimes can map a tensor that starts on a page. The smallest are not worth a look-up.
_PAGE, _LEAST_EXTERNAL = 4096, 1024


def _stored(weight: NDArray[Any]) -> memoryview:
    """Its bytes in a file, where 4-bit integers come in pairs."""
    if weight.dtype.name == "int4":
        return memoryview(numpy_helper.from_array(weight).raw_data)
    return np.ascontiguousarray(weight).view("uint8").data


def _size(weight: NDArray[Any]) -> int:
    return -(-weight.size // 2) if weight.dtype.name == "int4" else weight.nbytes


def fits_in_one_file(model: Model) -> bool:
    weights = sum(_size(weight) + _BYTES_PER_ENTRY for weight in model.initializers.values())
    return int(model.proto.ByteSize()) + weights <= MOST_BYTES


def keeps_weights_in(path: Path, location: str) -> bool:
    """Whether the file is a model whose external data has this name."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except (OSError, DecodeError):
        return False
    entries = (entry for tensor in proto.graph.initializer for entry in tensor.external_data)
    return any((entry.key, entry.value) == ("location", location) for entry in entries)


def serialized(model: Model, data_file: IO[bytes] | None = None, location: str = "") -> bytes:
    """The model as the bytes of an ONNX file.

    With a `data_file`, the weights are written there, and the model calls it `location`.
    """
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for name, weight in model.initializers.items():
        if data_file is None or weight.nbytes < _LEAST_EXTERNAL:
            proto.graph.initializer.append(numpy_helper.from_array(weight, name))
            continue
        tensor = proto.graph.initializer.add(
            name=name, dims=weight.shape, data_type=element_type(weight.dtype.name), raw_data=b""
        )
        data_file.write(bytes(-data_file.tell() % _PAGE))
        data = _stored(weight)
        external_data_helper.set_external_data(tensor, location, data_file.tell(), data.nbytes)
        tensor.ClearField("raw_data")
        data_file.write(data)
    return bytes(proto.SerializeToString(deterministic=True))
