"""The elements of PyTorch's tensors as NumPy arrays, and complex arrays as their two parts."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tensorscript.ir.dtypes import complex_dtype, numpy_dtype
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.placement import mirror_of


def array_of(tensor: Any) -> NDArray[Any]:
    """A tensor's memory as a NumPy array, or TypeError or RuntimeError if NumPy cannot view it."""
    tensor = tensor.detach() if tensor.requires_grad else tensor
    tensor = mirror_of(tensor) if tensor.is_cuda else tensor
    is_bfloat16 = tensor.dtype is find_imported("torch:bfloat16")
    array: NDArray[Any] = (
        tensor.view(find_imported("torch:int16")) if is_bfloat16 else tensor
    ).numpy()
    return array.view(numpy_dtype("bfloat16")) if is_bfloat16 else array


class GpuArray(np.ndarray[Any, np.dtype[Any]]):
    """An array whose address is a GPU's. The run time for GPUs supplies the class that is used."""

    @classmethod
    def of_tensor(cls, tensor: Any) -> "GpuArray":
        raise NotImplementedError

    def to_tensor(self) -> Any:
        raise NotImplementedError


def memory_of(tensor: Any) -> NDArray[Any]:
    """As `array_of`, but for a tensor that a program has used on a GPU too."""
    return GpuArray.__subclasses__()[0].of_tensor(tensor) if tensor.is_cuda else array_of(tensor)


def readable(array: NDArray[Any]) -> NDArray[Any]:
    """The array, or the host's copy of it if it is on a GPU."""
    return array_of(array.to_tensor().cpu()) if isinstance(array, GpuArray) else array


def tensor_of(torch: Any, array: NDArray[Any]) -> Any:
    """An array as a PyTorch tensor, which shares its memory if PyTorch can view it."""
    if isinstance(array, GpuArray):
        return array.to_tensor()
    strides, size = array.strides, array.itemsize
    fits = not strides or (min(strides) >= 0 and not math.gcd(*strides) % size)
    array = array if fits and array.flags.writeable else array.copy()
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_view_among(tensor: Any, owners: Iterable[Any], *, is_detached: bool = True) -> Any:
    """The tensor, as a view of the one of `owners` whose memory it shows.

    If it `is_detached`, they share only their version counter.
    """
    address, steps = tensor.data_ptr(), zip(tensor.shape, tensor.stride(), strict=True)
    reach = sum(max(size - 1, 0) * step for size, step in steps) * tensor.itemsize
    for owner in owners:
        if owner.dtype is tensor.dtype and not owner.is_conj():
            storage = owner.untyped_storage()
            if 0 <= (start := address - storage.data_ptr()) < storage.nbytes() - reach:
                offset = start // tensor.itemsize
                base = owner.detach() if is_detached else owner
                return base.as_strided(tensor.shape, tensor.stride(), offset)
    return tensor


def storage_offset(array: Any) -> int:
    """The storage offset of the tensor whose `array_of` this is, or else 0."""
    while isinstance(array, np.ndarray):
        array = array.base
    return int(array.storage_offset()) if hasattr(array, "storage_offset") else 0


def joined(real: NDArray[Any], imag: NDArray[Any]) -> NDArray[Any]:
    """A complex array. If the parts already lie as in one, it is a view of them."""
    dtype, size = complex_dtype(real.dtype.name), real.itemsize
    if real.size and real.strides == imag.strides and imag.ctypes.data == real.ctypes.data + size:
        return as_strided(real, (*real.shape, 2), (*real.strides, size)).view(dtype)[..., 0]
    whole = np.empty_like(real, dtype, subok=False)
    whole.real, whole.imag = real, imag
    return whole
