"""Notices a change to a tensor between a call and its backward pass.

A write through `.data` or through a NumPy view moves no version counter, so the elements are
summed up too.
"""

import sys
import weakref
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.signature.torch_arrays import GpuArray

# An array of at most this many bytes is kept whole. A larger one leaves so many elements.
_SMALL, _SAMPLES = 4096, 64
# A single sum would miss a swap, and an even number of changed signs. So there is one for each
# column of a table of this width, which is prime so that no tensor's rows line up with it.
_WIDTH = 1021
_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}

# By the id of a tensor: that tensor, its stamp, and the sums that it had with that stamp.
Sums = dict[int, tuple[weakref.ref[Any], object, bytes]]


def _stamp(tensor: Any, array: Any) -> object:
    """What is quick to read."""
    if type(array) is not np.ndarray:
        return tensor._version, tensor.data_ptr()
    sample = array if array.nbytes <= _SMALL else array.flat[:: array.size // _SAMPLES | 1]
    return tensor._version, tensor.data_ptr(), sample.tobytes()


def _sums(array: NDArray[Any]) -> bytes:
    words = array.view(_WORDS[array.itemsize]).ravel("K")
    end = words.size - words.size % _WIDTH
    sums: NDArray[Any] = np.add.reduce(words[:end].reshape(-1, _WIDTH), 0, words.dtype)
    sums[: words.size - end] += words[end:]
    return sums.tobytes()


def _norms(tensors: Sequence[Any]) -> Any:
    """Those of each tensor and of its positive part. A few launches serve all on a GPU."""
    torch = sys.modules["torch"]
    with torch.no_grad():
        parts = [*tensors, *torch._foreach_clamp_min(tensors, 0)]
        return torch.stack(torch._foreach_norm(parts, 1, dtype=torch.float64)).view(2, -1)


def _remembered(earlier: Sums, tensor: Any, array: NDArray[Any], stamp: object) -> bytes:
    key = id(tensor)
    if key not in earlier or earlier[key][1] != stamp:
        earlier[key] = weakref.ref(tensor, lambda _: earlier.pop(key, None)), stamp, _sums(array)
    return earlier[key][2]


class Watch:
    """Some tensors as they are now, each with the array that shows its memory.

    Those at the positions `lasting` keep the sums that `earlier` has for them, unless their stamps
    have changed. A write since those sums then counts as a write since now.
    """

    def __init__(
        self, pairs: Sequence[tuple[Any, Any]], earlier: Sums, lasting: Container[int] = ()
    ) -> None:
        self._pairs = pairs
        self._on_gpu = [
            at
            for at, (tensor, array) in enumerate(pairs)
            if isinstance(array, GpuArray) and tensor.is_floating_point()
        ]
        self._before = self._now(earlier, lasting)

    def _now(self, earlier: Sums, lasting: Container[int]) -> tuple[list[object], Any]:
        found: list[object] = []
        for at, (tensor, array) in enumerate(self._pairs):
            stamp = _stamp(tensor, array)
            if type(array) is not np.ndarray or array.nbytes <= _SMALL:
                found.append(stamp)
            elif at in lasting:
                found.append((stamp, _remembered(earlier, tensor, array, stamp)))
            else:
                found.append((stamp, _sums(array)))
        return found, _norms([self._pairs[at][0] for at in self._on_gpu]) if self._on_gpu else None

    def changed(self) -> list[int]:
        """The positions of the tensors that have changed since."""
        (before, old), (now, new) = self._before, self._now({}, ())
        found = [] if before == now else [at for at, it in enumerate(now) if it != before[at]]
        if old is not None:
            is_same = old.isclose(new, 0, 0, equal_nan=True).all(0).tolist()
            found += [at for at, it in zip(self._on_gpu, is_same, strict=True) if not it]
        return found
