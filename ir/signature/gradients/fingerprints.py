"""Notices a change to a tensor between a call and its backward pass.

A write through `.data` or through a NumPy view moves no version counter, so the elements are
hashed too.
"""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.signature.torch_arrays import GpuArray

# A GPU hashes each row of so many words, and so many rows at once.
_WIDTH, _ROWS = 1024, 4096


@functools.cache
def _hasher() -> Any:
    import xxhash

    return xxhash.xxh3_64_intdigest


def _digest(array: NDArray[Any]) -> int:
    is_plain = array.flags.c_contiguous and array.dtype.kind != "V"
    found: int = _hasher()(array if is_plain else array.ravel("K").view(np.uint8))
    return found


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
    """Some tensors as they are now, each with the array that shows its memory."""

    def __init__(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        self._pairs = pairs
        self._on_gpu = [at for at, (_, array) in enumerate(pairs) if isinstance(array, GpuArray)]
        self._before = self._now()

    def _now(self) -> tuple[list[object], Any]:
        found: list[object] = [
            (tensor._version, tensor.data_ptr(), type(array) is np.ndarray and _digest(array))
            for tensor, array in self._pairs
        ]
        if not self._on_gpu:
            return found, None
        return found, _row_hashes([self._pairs[at][0] for at in self._on_gpu])

    def changed(self) -> list[int]:
        """The positions of the tensors that have changed since."""
        (before, old), (now, new) = self._before, self._now()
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
