"""Notices a change to a tensor between a call and its backward pass.

A write through `.data` or through a NumPy view moves no version counter, so the elements are
hashed too.
"""

import functools
import itertools
import sys
import weakref
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.signature.torch_arrays import GpuArray

# How many elements show whether a weight is worth hashing again.
_SAMPLES = 64
# A GPU hashes each row of so many words, and so many rows at once.
_WIDTH, _ROWS = 1024, 4096

# By the id of a tensor: that tensor, its sample, and the hash that it had with that sample.
Hashes = dict[int, tuple[weakref.ref[Any], object, int]]


@functools.cache
def _hasher() -> Any:
    import xxhash

    return xxhash.xxh3_64_intdigest


def digest(array: NDArray[Any]) -> int:
    is_plain = array.flags.c_contiguous and array.dtype.kind != "V"
    found: int = _hasher()(array if is_plain else array.ravel("K").view(np.uint8))
    return found


def _remembered(earlier: Hashes, tensor: Any, array: NDArray[Any]) -> int:
    key, elements = id(tensor), array.flat[:: array.size // _SAMPLES | 1]
    sample = tensor._version, tensor.data_ptr(), elements.tobytes()
    if key not in earlier or earlier[key][1] != sample:
        earlier[key] = weakref.ref(tensor, lambda _: earlier.pop(key, None)), sample, digest(array)
    return earlier[key][2]


@functools.cache
def _multipliers(device: Any) -> Any:
    odd = np.random.default_rng(0).integers(-(2**63), 2**63, _WIDTH) | 1
    return sys.modules["torch"].from_numpy(odd).to(device)


def _row_hashes(tensors: Sequence[Any]) -> Any:
    """Random multiples of the 32-bit words, summed for each row. A few launches serve all."""
    torch, row = sys.modules["torch"], _WIDTH * 4
    padding = torch.zeros(row, dtype=torch.uint8, device=tensors[0].device)
    parts = []
    for tensor in tensors:
        flat = tensor.detach().resolve_neg().contiguous().view(-1)
        parts += [
            flat.as_strided(flat.shape, [1]).view(torch.uint8),
            padding[tensor.nbytes % row :],
        ]
    rows, factors = (
        torch.cat(parts).view(torch.int32).view(-1, _WIDTH),
        _multipliers(padding.device),
    )
    return torch.cat([(it * factors).sum(1) for it in rows.split(_ROWS)])


class Watch:
    """Some tensors as they are now, each with the array that shows its memory.

    Those at the positions `lasting` keep the hashes that `earlier` has for them, unless a sample
    has changed. A write since those hashes then counts as a write since now.
    """

    def __init__(
        self, pairs: Sequence[tuple[Any, Any]], earlier: Hashes, lasting: Container[int] = ()
    ) -> None:
        self._pairs = pairs
        self._on_gpu = [at for at, (_, array) in enumerate(pairs) if isinstance(array, GpuArray)]
        self._before = self._now(earlier, lasting)

    def _now(self, earlier: Hashes, lasting: Container[int]) -> tuple[list[object], Any]:
        found: list[object] = [
            (
                tensor._version,
                tensor.data_ptr(),
                type(array) is np.ndarray
                and (_remembered(earlier, tensor, array) if at in lasting else digest(array)),
            )
            for at, (tensor, array) in enumerate(self._pairs)
        ]
        if not self._on_gpu:
            return found, None
        return found, _row_hashes([self._pairs[at][0] for at in self._on_gpu])

    def changed(self) -> list[int]:
        """The positions of the tensors that have changed since."""
        (before, old), (now, new) = self._before, self._now({}, ())
        found = [] if before == now else [at for at, it in enumerate(now) if it != before[at]]
        if old is not None and old.shape == new.shape and not old.equal(new):
            counts = (self._pairs[at][1].nbytes // (_WIDTH * 4) + 1 for at in self._on_gpu)
            differs = iter((old != new).tolist())
            found += [
                at
                for at, count in zip(self._on_gpu, counts, strict=True)
                if sum(itertools.islice(differs, count))
            ]
        return found
