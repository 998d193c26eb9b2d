"""Tensors in device memory, as flat values and as DLPack's capsules."""

import ctypes
import struct
import sys
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.abi import WORD
from tensorscript.backends.runtime.cuda.gpus import Gpu, gpu_at
from tensorscript.backends.runtime.memory import BYTES, WORDS
from tensorscript.ir.dtypes import numpy_dtype
from tensorscript.ir.signature.torch_arrays import GpuArray

CUDA = 2  # DLPack's number for the kind of device
_BFLOAT = 4
_KINDS = {0: "int", 1: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex", 6: "bool"}
# A DLTensor: data, kind and number of device, rank, code, bits, lanes, sizes, strides, offset.
_DL_TENSOR = struct.Struct("QiiiBBHQQQ")
_DL_DEVICE, _DL_CODE = struct.Struct("ii"), 20
_LEGACY_STREAM = 1  # DLPack's name for the stream 0

_VERSIONED, _FLAGS, _READ_ONLY = b"dltensor_versioned", 3, 1  # its DLTensor follows the flags

_Capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_pointer_in = _Capsule(("PyCapsule_GetPointer", ctypes.pythonapi))
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> tuple[int, bool]:
    """The address of a capsule's DLTensor, and whether it says that it may be written."""
    start = _pointer_in(capsule, name := _name_of(capsule))
    if name != _VERSIONED:
        return start, False
    return start + (_FLAGS + 1) * WORD, not WORDS[start // WORD + _FLAGS] & _READ_ONLY


class Storage:
    """A span of device memory, which lasts as long as `keeper` does, and is used on `stream`."""

    is_on_other_streams = False
    is_constant = False  # it is the program's, so a result is a copy of it

    def __init__(self, gpu: Gpu, stream: int, address: int, size: int, keeper: Any = None) -> None:
        self.gpu, self.stream, self.address, self.size = gpu, stream, address, size
        self.keeper = keeper

    @property
    def __array_interface__(self) -> dict[str, object]:
        # NumPy takes no null pointer, even for no elements.
        data = self.address or id(self), False
        return {"version": 3, "data": data, "typestr": "|u1", "shape": (self.size,)}

    def storage_offset(self) -> int:
        return int(self.keeper.storage_offset()) if hasattr(self.keeper, "storage_offset") else 0

    def array(
        self, address: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> "DeviceArray":
        """A view of it. The strides are in bytes."""
        if 0 in shape:
            return DeviceArray(shape, dtype, np.asarray(self))
        return DeviceArray(shape, dtype, np.asarray(self), address - self.address, strides)

    @cached_property
    def host_copy(self) -> NDArray[np.uint8]:
        with self.gpu.current():
            copy = self.gpu.start_download(self.address, self.size, self.stream)
            self.gpu.wait(self.stream)
        return copy


def span_of(
    address: int, item_size: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[int, int]:
    """The lowest address of a tensor, and the number of bytes from there to its end."""
    if 0 in shape:
        return address, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return address + sum(it for it in reaches if it < 0), sum(map(abs, reaches)) + item_size


class DeviceArray(GpuArray):
    """The flat value of a tensor on a GPU: an array whose address is the device's.

    NumPy makes its views and answers for its layout, but must never read its elements. So users
    are never given one.
    """

    __array_ufunc__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on a GPU, at {memory.address_of(self):#x}>"

    __str__ = __repr__

    @classmethod
    def of_tensor(cls, tensor: Any) -> "DeviceArray":
        """A view of a tensor's memory, or TypeError or RuntimeError if it has no plain one."""
        if tensor.is_neg():
            raise TypeError("its negation is put off")
        gpu, dtype = gpu_at(tensor.get_device()), str(tensor.dtype).removeprefix("torch.")
        layout = tensor.data_ptr(), numpy_dtype(dtype), tuple(tensor.shape), tensor.stride()
        return array_in(gpu, gpu.callers_stream(), *layout, keeper=tensor)

    def to_tensor(self) -> Any:
        """A tensor that shares its memory, if it may and PyTorch can view it."""
        backwards = [axis for axis, stride in enumerate(self.strides) if stride < 0]
        steps = (slice(None, None, -1 if it < 0 else 1) for it in self.strides)
        forwards = self[tuple(steps)] if backwards else self
        tensor = sys.modules["torch"]._C._from_dlpack(capsule_of(forwards, self.storage.gpu.index))
        if backwards:
            return tensor.flip(backwards)
        return tensor.clone() if self.storage.is_constant else tensor

    def copy(self, order: object = "C") -> "DeviceArray":
        return self.of_tensor(self.to_tensor().clone())

    @property
    def storage(self) -> Storage:
        base: Any = self.base
        while not isinstance(base, Storage):
            base = base.base
        return base

    def on_host(self) -> NDArray[Any]:
        """A copy, which shares memory as it does with the others of its storage."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        storage = self.storage
        offset = memory.address_of(self) - storage.address
        view: NDArray[Any]
        view = np.ndarray(self.shape, self.dtype, storage.host_copy, offset, self.strides)
        return view.copy() if storage.is_constant else view


def capsule_of(array: NDArray[Any], index: int, version: tuple[int, int] | None = None) -> Any:
    """A DLPack capsule for an array whose address is on a GPU. It keeps the array alive."""
    is_bfloat16 = array.dtype.kind == "V"
    capsule = (array.view("u2") if is_bfloat16 else array).__dlpack__(max_version=version)
    tensor = _tensor_in(capsule)[0] if version else _pointer_in(capsule, b"dltensor")
    _DL_DEVICE.pack_into(BYTES, tensor + WORD, CUDA, index)
    if not array.size:
        WORDS[tensor // WORD] = 0
    if is_bfloat16:
        BYTES[tensor + _DL_CODE] = _BFLOAT
    return capsule


def array_in(
    gpu: Gpu,
    stream: int,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    steps: tuple[int, ...],
    keeper: object,
) -> DeviceArray:
    """A view of memory that lasts as long as `keeper` does. Its steps count elements."""
    strides = tuple([step * dtype.itemsize for step in steps])
    storage = Storage(gpu, stream, *span_of(address, dtype.itemsize, shape, strides), keeper)
    return storage.array(address, dtype, shape, strides)


def imported(producer: Any, gpu: Gpu, stream: int) -> DeviceArray:
    """Another library's array, which it makes ready for the stream. The capsule keeps it."""
    try:
        capsule = producer.__dlpack__(stream=stream or _LEGACY_STREAM, max_version=(1, 0))
    except TypeError:
        capsule = producer.__dlpack__(stream=stream or _LEGACY_STREAM)
    tensor, is_writable = _tensor_in(capsule)
    fields = _DL_TENSOR.unpack_from(BYTES, tensor)
    data, _, _, rank, code, bits, lanes, sizes, strides, offset = fields
    if code not in _KINDS or lanes != 1:
        raise TypeError("its dtype is none of ours")
    dtype = numpy_dtype("bool" if _KINDS[code] == "bool" else f"{_KINDS[code]}{bits}")
    shape = tuple(WORDS[sizes // WORD : sizes // WORD + rank])
    dense = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(rank))
    steps = tuple(WORDS[strides // WORD : strides // WORD + rank]) if strides else dense
    array = array_in(gpu, stream, data + offset, dtype, shape, steps, capsule)
    array.flags.writeable = is_writable
    return array


class DeviceTensor:
    """A result on a GPU, for any library to take with its `from_dlpack`."""

    def __init__(self, array: DeviceArray) -> None:
        self._array = array
        self.shape, self.dtype = array.shape, array.dtype

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self._array.storage.gpu}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._array.storage.gpu.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        **options: object,
    ) -> Any:
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("it is handed on only where it is. `x.numpy()` gives a host's copy.")
        storage = self._array.storage
        if (stream or _LEGACY_STREAM) != (storage.stream or _LEGACY_STREAM):
            storage.is_on_other_streams = True
            with storage.gpu.current():
                storage.gpu.wait(storage.stream)
        return capsule_of(self._array, storage.gpu.index, max_version)

    def numpy(self) -> NDArray[Any]:
        """A copy in the host's memory."""
        array, storage = self._array, self._array.storage
        start, end = byte_bounds(array)
        fresh = Storage(storage.gpu, storage.stream, start, end - start, array)
        return fresh.array(
            memory.address_of(array), array.dtype, array.shape, array.strides
        ).on_host()
