"""Keeps returned complex tensors that overlap in one memory.

A program may hold the real and the imaginary parts apart. Joining each pair would make copies.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.ir.dtypes import complex_dtype
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.recording import overlapping

_Parts = tuple[NDArray[Any], NDArray[Any]]


def complex_leaves(spec: specs.Spec, first: int = 0) -> Iterator[int]:
    """The leaf of each complex tensor's real part, in containers of fixed form."""
    if isinstance(spec, specs.Tuple) and spec.cls == specs.COMPLEX_TENSOR:
        yield first
    elif isinstance(spec, specs.Tuple | specs.Record):
        for member in specs.members(spec):
            yield from complex_leaves(member, first)
            first += len(member.leaves)


def with_shared_parts(
    positions: Sequence[int], results: Sequence[Any], is_free: Callable[[Any], bool]
) -> Sequence[Any]:
    """The results, with the parts of those that overlap interleaved. Only free leaves move."""
    # The pairs that come from the same two storages lie equally far apart.
    groups: dict[int, dict[int, _Parts]] = defaultdict(dict)
    for real, imag in ((results[at], results[at + 1]) for at in positions):
        if is_free(real) and is_free(imag) and real.size and real.strides == imag.strides:
            groups[imag.ctypes.data - real.ctypes.data][id(real)] = real, imag
    moved: dict[int, NDArray[Any]] = {}
    for distance, group in groups.items():
        pairs = [*group.values()]
        shared = [pairs[at] for at in overlapping([real for real, _ in pairs])]
        while shared and distance != shared[0][0].itemsize:
            moved |= _interleaved(shared)
    return [moved.get(id(it), it) for it in results]


def _interleaved(pairs: list[_Parts]) -> dict[int, NDArray[Any]]:
    """Take out the pairs in the first stretch of memory, and give their parts new places."""
    pairs.sort(key=lambda pair: byte_bounds(pair[0]), reverse=True)
    taken = [pairs.pop()]
    start, end = byte_bounds(taken[0][0])
    while pairs and (bounds := byte_bounds(pairs[-1][0]))[0] < end:
        taken.append(pairs.pop())
        end = max(end, bounds[1])
    part = taken[0][0].dtype
    memory = np.empty((end - start) // part.itemsize, complex_dtype(part.name))
    found: dict[int, NDArray[Any]] = {}
    for real, imag in taken:
        offset, strides = 2 * (real.ctypes.data - start), [2 * it for it in real.strides]
        whole: NDArray[Any] = np.ndarray(real.shape, memory.dtype, memory, offset, strides)
        whole.real, whole.imag = real, imag
        found |= {id(real): whole.real, id(imag): whole.imag}
    return found
