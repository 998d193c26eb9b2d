"""Gives loops that fill tensors one element at a time a second, quicker version.

If no trip reads what another writes, they become a nest, in vectors. If each needs its
neighbours, they become a wavefront. A test before the loop picks the version.
"""

from collections.abc import Callable
from functools import partial

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.fusion.expressions import ZERO, Index, Load
from tensorscript.backends.cpu.host import overlaps, wavefronts
from tensorscript.backends.cpu.host.frame import Frame
from tensorscript.backends.cpu.host.nests import Nest, run_inline, run_nest
from tensorscript.backends.cpu.host.trips import Trips, read_trips
from tensorscript.backends.cpu.host.wavefronts import Neighbour
from tensorscript.ir import ops


def quicker_version(frame: Frame, loop: ops.LoopOp) -> tuple[tir.Value, Callable[[], None]] | None:
    """Whether it does in this run all the loop's writes, and a function that emits it.

    If the loop has results, it must then run again for them, without its writes.
    """
    if (trips := read_trips(frame, loop)) is None:
        return None
    nests = [Nest(trips.axes, write.place, write.value) for write in trips.writes]
    if any(ZERO in _steps(nest) for nest in nests):
        return None
    neighbours, others = _sort_reads(trips, nests)
    is_wavefront = wavefronts.repays(neighbours)
    if not is_wavefront and (
        loop.results or nests[1:] or any(any(n.shift) for n in neighbours.values())
    ):
        return None
    if loop.results and not all(neighbour.is_earlier for neighbour in neighbours.values()):
        return None
    fits = trips.holds()
    reach = [0, *(neighbour.shift[-1] for neighbour in neighbours.values())]
    for nest, loads in zip(nests, others, strict=True):
        fits &= overlaps.are_apart(frame, nest.place, loads)
        fits &= _are_distinct(frame, nest, max(reach) - min(reach))
    if is_wavefront:
        return fits, partial(wavefronts.run, frame, nests, neighbours)
    is_hot_row = frame.loop_depth and len(trips.axes) == 1
    return fits, partial(run_inline if is_hot_row else run_nest, frame, nests[0])


def _steps(nest: Nest) -> list[Index]:
    return [nest.place.offset.step(axis) or ZERO for axis in nest.axes]


def _sort_reads(trips: Trips, nests: list[Nest]) -> tuple[dict[Load, Neighbour], list[list[Load]]]:
    """The loads of nearby cells, and for each write the others that may be of its memory."""
    neighbours: dict[Load, Neighbour] = {}
    others: list[list[Load]] = []
    for number, (write, nest) in enumerate(zip(trips.writes, nests, strict=True)):
        rivals = [other.place for other in nests if other is not nest]
        others.append(overlaps.reads_of(trips.frame, write.target, rivals))
        for load in overlaps.reads_of(trips.frame, write.target, trips.reads):
            if (shift := wavefronts.shift_of(load, nest.place, _steps(nest))) is None:
                others[-1].append(load)
            else:
                neighbours[load] = Neighbour(number, shift)
    return neighbours, others


def _are_distinct(frame: Frame, nest: Nest, margin: int) -> tir.Value:
    """Whether each position has an element of its own, in rows that are wider by `margin`."""
    *outer, inner = (abs(tir.as_value(frame.evaluate(step))) for step in _steps(nest))
    width = frame.evaluate(nest.axes[-1].extent + margin)
    return (inner > 0) & (outer[0] >= inner * width if outer else True)
