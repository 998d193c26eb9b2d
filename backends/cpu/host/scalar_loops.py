"""Gives loops that fill a tensor one element at a time a second, quicker version.

If no trip reads what another writes, they become a nest, in vectors. If each needs its
neighbours, they become a wavefront. A test before the loop picks the version.
"""

from collections.abc import Callable
from functools import partial

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.fusion.expressions import ZERO, Index
from tensorscript.backends.cpu.host import overlaps, wavefronts
from tensorscript.backends.cpu.host.frame import Frame
from tensorscript.backends.cpu.host.nests import Nest, run_inline, run_nest
from tensorscript.backends.cpu.host.trips import read_trips
from tensorscript.ir import ops


def quicker_version(frame: Frame, loop: ops.LoopOp) -> tuple[tir.Value, Callable[[], None]] | None:
    """Whether it does in this run what the loop does, and a function that emits it."""
    if (trips := read_trips(frame, loop)) is None:
        return None
    assert trips.write is not None
    nest = Nest(trips.axes, trips.write.place, trips.write.value)
    steps = [nest.place.offset.step(axis) or ZERO for axis in nest.axes]
    if ZERO in steps:
        return None
    reads = overlaps.reads_of(frame, trips.write.target, [nest.value])
    shifts = {load: wavefronts.shift_of(load, nest.place, steps) for load in reads}
    neighbours = {load: shift for load, shift in shifts.items() if shift and any(shift)}
    if neighbours and not wavefronts.repays(neighbours):
        return None
    others = [load for load, shift in shifts.items() if shift is None]
    reach = [0, *(shift[-1] for shift in neighbours.values())]
    fits = trips.holds() & overlaps.are_apart(frame, nest.place, others)
    fits &= _are_distinct(frame, nest, steps, max(reach) - min(reach))
    if neighbours:
        return fits, partial(wavefronts.run, frame, nest, neighbours)
    is_hot_row = frame.loop_depth and len(nest.axes) == 1
    return fits, partial(run_inline if is_hot_row else run_nest, frame, nest)


def _are_distinct(frame: Frame, nest: Nest, steps: list[Index], margin: int) -> tir.Value:
    """Whether each position has an element of its own, in rows that are wider by `margin`."""
    *outer, inner = (abs(tir.as_value(frame.evaluate(step))) for step in steps)
    width = frame.evaluate(nest.axes[-1].extent + margin)
    return (inner > 0) & (outer[0] >= inner * width if outer else True)
