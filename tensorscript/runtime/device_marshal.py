"""Lets a program that runs on a GPU take and give tensors that are there."""

import functools
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.cuda import arrays
from tensorscript.backends.runtime.cuda.arrays import DeviceArray, DeviceTensor
from tensorscript.backends.runtime.cuda.crossing import on_host
from tensorscript.backends.runtime.cuda.gpus import Gpu, gpu_at
from tensorscript.ir.dtypes import complex_dtype
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.objects.generators import family_in
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import Mismatch, is_torch_tensor
from tensorscript.ir.signature.torch_arrays import as_view_among
from tensorscript.runtime.dlpack import ExchangingMarshal


class DeviceMarshal(ExchangingMarshal):
    """A `Marshal` that leaves tensors on their GPU, as `DeviceArray`s.

    A result that is still there becomes a PyTorch tensor if it is one. But a caller that gave only
    other libraries' arrays gets `DeviceTensor`s. Any other result is downloaded.
    """

    gpu: Gpu
    _has_tensors = _has_foreign_arrays = False

    def _array(self, spec: specs.Tensor, value: Any) -> NDArray[Any]:
        if is_torch_tensor(value) and value.is_cuda:
            if spec.kind != "torch" and not self._is_foreign(spec, value):
                raise Mismatch(spec, value)
            return self._of_tensor(spec, value)
        if self._is_foreign(spec, value) and hasattr(value, "__dlpack_device__"):
            kind, index = value.__dlpack_device__()
            if kind == arrays.CUDA:
                self._require_here(index)
                return self._of_foreign(spec, value)
        return super()._array(spec, value)

    def _require_here(self, index: int) -> None:
        if index != self.gpu.index:
            raise ArgumentError(
                f"the program runs on {self.gpu}, but got a tensor on cuda:{index}. Pass "
                f'`x.to("{self.gpu}")`, or load the program with device="cuda:{index}".'
            )

    def _of_tensor(self, spec: specs.Tensor, tensor: Any) -> DeviceArray:
        self._require_here(tensor.device.index)
        try:
            plain = self._resolve(tensor) if tensor.is_conj() else tensor
            array = DeviceArray.of_tensor(plain)
        except (TypeError, RuntimeError):
            raise Mismatch(f"{spec}, dense", tensor) from None
        self._require_fit(spec, array, tensor)
        self._originals[id(array)], self._has_tensors = (array, tensor), True
        return array

    def _of_foreign(self, spec: specs.Tensor, producer: Any) -> DeviceArray:
        try:
            array = arrays.imported(producer, self.gpu, self.gpu.callers_stream())
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise Mismatch(f"{spec} (DLPack said: {error})", producer) from None
        self._require_fit(spec, array, producer)
        self._originals[id(array)], self._has_foreign_arrays = (array, producer), True
        return array

    def _require_fit(self, spec: specs.Tensor, array: DeviceArray, value: Any) -> None:
        # One element on the host, stretched, stands in for it.
        stand_in = np.broadcast_to(np.empty((), array.dtype), array.shape)
        try:
            super()._array(replace(spec, kind="array"), stand_in)
        except Mismatch as mismatch:
            expected = str(mismatch.expected).replace(str(replace(spec, kind="array")), str(spec))
            raise Mismatch(expected, value if is_torch_tensor(value) else stand_in) from None

    def gives_tensors(self) -> bool:
        torch = sys.modules.get("torch")
        is_usable = torch is not None and (torch.cuda.is_initialized() or torch.cuda.is_available())
        return self._has_tensors or (is_usable and not self._has_foreign_arrays)

    def write_back(self) -> None:
        if self._has_foreign_arrays:
            # Their library may use them next on any stream.
            with self.gpu.current():
                self.gpu.wait(self.gpu.callers_stream())
        super().write_back()

    def rebuild(self, spec: specs.Spec, leaves: Iterator[Any]) -> Any:
        if isinstance(spec, specs.Text) or (isinstance(spec, specs.Tuple) and family_in(spec)):
            leaves = iter([on_host(next(leaves))])
        return super().rebuild(spec, leaves)

    def _complex(self, real: NDArray[Any], imag: NDArray[Any]) -> NDArray[Any]:
        key = id(real), id(imag)
        if key not in self._complexes and DeviceArray in (type(real), type(imag)):
            self._complexes[key] = self._joined(real, imag), real, imag
        return super()._complex(real, imag)

    def _joined(self, real: Any, imag: Any) -> NDArray[Any]:
        if type(real) is type(imag):
            address, dtype = memory.address_of(real), np.dtype(complex_dtype(real.dtype.name))
            is_next = memory.address_of(imag) == address + real.itemsize
            if is_next and real.strides == imag.strides and real.storage is imag.storage:
                whole: DeviceArray = real.storage.array(address, dtype, real.shape, real.strides)
                return whole
            if self.gives_tensors():
                parts = real.to_tensor(), imag.to_tensor()
                return DeviceArray.of_tensor(sys.modules["torch"].complex(*parts))
        return super()._complex(on_host(real), on_host(imag))

    def _tensor(self, spec: specs.Tensor, array: NDArray[Any]) -> Any:
        if not isinstance(array, DeviceArray):
            return super()._tensor(spec, array)
        if spec.kind == "scalar":
            return array.on_host()[()]
        if id(array) not in self._originals:
            self._originals[id(array)] = array, self._result(spec, array)
        return self._originals[id(array)][1]

    def _result(self, spec: specs.Tensor, array: DeviceArray) -> Any:
        if spec.kind == "torch" and self.gives_tensors():
            tensor = array.to_tensor()
            if self.may_return_views and id(array) not in self._on_new:
                return as_view_among(tensor, (owner for _, owner in self.tensors.values()))
            return tensor
        if self._has_foreign_arrays and not array.storage.is_constant:
            return DeviceTensor(array)
        return super()._tensor(spec, array.on_host())


@functools.cache
def marshal_for(index: int) -> type[DeviceMarshal]:
    return type(DeviceMarshal.__name__, (DeviceMarshal,), {"gpu": gpu_at(index)})
