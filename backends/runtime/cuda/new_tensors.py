"""Makes the tensors that the fast path returns."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.backends.runtime.cuda.arrays import DeviceArray, array_in, capsule_of
from tensorscript.backends.runtime.cuda.frames import AdoptedStorage, DeviceState
from tensorscript.backends.runtime.memory import BYTES


class _Result(DeviceArray):
    """A new tensor's memory, with the block that owns it. It is quicker to make than a storage."""

    __slots__ = ("owner",)
    owner: tuple[DeviceState, int]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            state, block = self.owner
            state.take_back(block)


def new_tensor(state: DeviceState, dtype: np.dtype[Any], words: tuple[int, ...]) -> Any:
    """The tensor of a result's words, which shares its memory with nothing."""
    middle, size = len(words) // 2 + 1, dtype.itemsize
    owner, address, shape, steps = words[0], words[1], words[2:middle], words[middle:]
    if owner <= 0 or 0 in shape:
        view = array_in(state.gpu, state.stream, address, dtype, shape, steps, None)
        return view.to_tensor().clone()
    strides = tuple([step * size for step in steps])
    if dtype.kind == "V" or (steps and min(steps) < 0):
        return AdoptedStorage(state, owner).array(address, dtype, shape, strides).to_tensor()
    result = _Result(shape, dtype, BYTES[address:], 0, strides)
    state.adopt(owner)
    result.owner = state, owner
    return sys.modules["torch"]._C._from_dlpack(capsule_of(result, state.gpu.index))
