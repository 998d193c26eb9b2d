"""Notices a change to a tensor between a call and its backward pass.

A write through `.data` or through a NumPy view moves no version counter, so the elements are
summed up too.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.signature.torch_arrays import GpuArray

# An array of at most this many bytes is kept whole. A larger one leaves so many elements.
_SMALL, _SAMPLES = 4096, 64
_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def _fingerprint(array: NDArray[Any], is_thorough: bool) -> object:
    if array.nbytes <= _SMALL:
        return array.tobytes()
    words = array.view(_WORDS[array.itemsize])
    total = np.add.reduce(words, None, words.dtype) if is_thorough else 0
    return total, words.flat[:: array.size // _SAMPLES | 1].tobytes()


def _norms(tensors: Sequence[Any]) -> Any:
    """One launch serves all the tensors on a GPU."""
    torch = sys.modules["torch"]
    with torch.no_grad():
        return torch.stack(torch._foreach_norm(tensors, 1, dtype=torch.float64))


class Watch:
    """Some tensors as they are now, each with the array that shows its memory.

    Unless it `is_thorough`, it reads only some elements of a large one.
    """

    def __init__(self, pairs: Sequence[tuple[Any, Any]], *, is_thorough: bool = True) -> None:
        self._pairs, self._is_thorough = pairs, is_thorough
        self._on_gpu = [
            at
            for at, (tensor, array) in enumerate(pairs)
            if isinstance(array, GpuArray) and tensor.is_floating_point()
        ]
        self._before = self._now()

    def _now(self) -> tuple[list[object], Any]:
        is_thorough, pairs = self._is_thorough, self._pairs
        found: list[object] = [
            (it._version, it.data_ptr(), type(x) is np.ndarray and _fingerprint(x, is_thorough))
            for it, x in pairs
        ]
        is_summed = self._on_gpu and is_thorough
        return found, _norms([pairs[at][0] for at in self._on_gpu]) if is_summed else None

    def changed(self) -> list[int]:
        """The positions of the tensors that have changed since."""
        (before, old), (now, new) = self._before, self._now()
        found = [] if before == now else [at for at, it in enumerate(now) if it != before[at]]
        if old is not None:
            is_same = old.isclose(new, 0, 0, equal_nan=True).tolist()
            found += [at for at, it in zip(self._on_gpu, is_same, strict=True) if not it]
        return found
