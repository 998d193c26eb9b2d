"""Keeps returned complex tensors that overlap in one memory.

A program may hold the real and the imaginary parts apart. Joining each pair would make copies.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.ir.dtypes import complex_dtype
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients.recording import items_of, overlapping
from tensorscript.ir.signature.torch_arrays import GpuArray

# An array, and whether it shows real (0) or imaginary (1) parts.
_Part = tuple[NDArray[Any], int]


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
    groups: dict[int, dict[int, Sequence[NDArray[Any]]]] = defaultdict(dict)
    for real, imag in ((results[at], results[at + 1]) for at in positions):
        if is_free(real) and is_free(imag) and real.size and real.strides == imag.strides:
            groups[imag.ctypes.data - real.ctypes.data][id(real)] = real, imag
    moved: dict[int, NDArray[Any]] = {}
    others = list(filter(is_free, _others(positions, results)))
    for distance, group in groups.items():
        pairs = [*group.values()]
        if distance == pairs[0][0].itemsize or isinstance(pairs[0][0], GpuArray):
            continue
        chosen, shared = overlapping([real for real, _ in pairs]), list[_Part]()
        for (at, pair), other, side in product(enumerate(pairs), others, (0, 1)):
            if other.dtype == pair[side].dtype and np.shares_memory(other, pair[side]):
                chosen.add(at)
                shared.append((other, side))
        shared += [(pairs[at][side], side) for at in chosen for side in (0, 1)]
        while shared:
            moved |= _interleaved(shared, distance)
    return [moved.get(id(it), it) for it in results]


def shared_parts(positions: Sequence[int], results: Sequence[Any], lent: Sequence[Any]) -> set[int]:
    """The ids of the real parts of those that overlap another result, or a `lent` array."""
    pairs = {(id(results[at]), id(results[at + 1])): at for at in positions}
    parts = [results[at + step] for at in pairs.values() for step in (0, 1)]
    arrays = [
        *parts,
        *(it for it in items_of(_others(positions, results)) if isinstance(it, np.ndarray)),
    ]
    if not all(isinstance(it, np.ndarray) for it in parts):
        return set()
    return {id(parts[at - at % 2]) for at in overlapping(arrays, lent) if at < len(parts)}


def _others(positions: Sequence[int], results: Sequence[Any]) -> list[Any]:
    """The results that are no part of a complex one."""
    return [it for at, it in enumerate(results) if at not in positions and at - 1 not in positions]


def _interleaved(parts: list[_Part], distance: int) -> dict[int, NDArray[Any]]:
    """Take out the parts in the first stretch of memory, and give them new places."""

    def bounds(part: _Part) -> list[int]:
        return [it - part[1] * distance for it in byte_bounds(part[0])]

    parts.sort(key=bounds, reverse=True)
    taken = [parts.pop()]
    start, end = bounds(taken[0])
    while parts and bounds(parts[-1])[0] < end:
        taken.append(parts.pop())
        end = max(end, bounds(taken[-1])[1])
    dtype = taken[0][0].dtype
    memory = np.empty((end - start) // dtype.itemsize, complex_dtype(dtype.name))
    found: dict[int, NDArray[Any]] = {}
    for array, side in taken:
        offset = 2 * (array.ctypes.data - side * distance - start) + side * dtype.itemsize
        strides = [2 * it for it in array.strides]
        found[id(array)] = np.ndarray(array.shape, dtype, memory, offset, strides)
        found[id(array)][...] = array
    return found
