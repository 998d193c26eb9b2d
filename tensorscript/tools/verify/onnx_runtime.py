"""An ONNX file on ONNX Runtime, whose usual calls take and give no bfloat16."""

import ctypes
import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from tensorscript.ir.dtypes import numpy_dtype
from tensorscript.ir.errors import Error


class Session:
    """An ONNX Runtime session for one model file."""

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            self._runtime = importlib.import_module("onnxruntime")
        except ImportError:
            raise Error(
                "ONNX Runtime is not installed: install tensorscript[onnxruntime]"
            ) from None
        settings = self._runtime.SessionOptions()
        settings.log_severity_level = 4
        self._session = self._runtime.InferenceSession(path, settings)
        ends = self._session.get_inputs(), self._session.get_outputs()
        self.inputs, self.outputs = ([port.name for port in ports] for ports in ends)
        self._has_bfloat16 = any("bfloat16" in port.type for ports in ends for port in ports)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        if not self._has_bfloat16:
            return list(self._session.run(None, feeds))
        values = {name: self._value(array) for name, array in feeds.items() if array is not None}
        return list(map(_array, self._session.run_with_ort_values(None, values)))

    def _value(self, array: Any) -> Any:
        if isinstance(array, list):
            raise Error("ONNX Runtime cannot be given a list of tensors beside bfloat16")
        make = self._runtime.OrtValue
        if array.dtype.name == "bfloat16":
            return make.ortvalue_from_numpy_with_onnx_type(array, TensorProto.BFLOAT16)
        return make.ortvalue_from_numpy(array)


def _array(value: Any) -> Any:
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise Error("ONNX Runtime cannot give a list of tensors beside bfloat16")
    if value.element_type() != TensorProto.BFLOAT16:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, numpy_dtype("bfloat16")).reshape(value.shape())
