"""PyTorch's tensors on a GPU as `DeviceArray`s, and back."""

import sys
from typing import Any

from tensorscript.backends.runtime.cuda.arrays import DeviceArray, array_in
from tensorscript.backends.runtime.cuda.gpus import Gpu
from tensorscript.ir.dtypes import numpy_dtype


def array_of(tensor: Any, gpu: Gpu) -> DeviceArray:
    """A view of a tensor's memory, or TypeError or RuntimeError if it has none that is plain."""
    if tensor.is_neg():
        raise TypeError("its negation is put off")
    dtype = numpy_dtype(str(tensor.dtype).removeprefix("torch."))
    layout = tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride()
    return array_in(gpu, gpu.callers_stream(), *layout, keeper=tensor)


def tensor_of(array: DeviceArray) -> Any:
    """A tensor that shares the array's memory, if it may and PyTorch can view it."""
    backwards = [axis for axis, stride in enumerate(array.strides) if stride < 0]
    forwards: Any = array
    if backwards:
        forwards = array[tuple(slice(None, None, -1 if it < 0 else 1) for it in array.strides)]
    tensor = sys.modules["torch"]._C._from_dlpack(forwards.capsule())
    if backwards:
        return tensor.flip(backwards)
    return tensor.clone() if array.storage.is_constant else tensor
