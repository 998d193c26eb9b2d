"""Gives loops that fill tensors one element at a time a second, quicker version.

If no trip reads what another writes, they become a nest, in vectors. If each needs its
neighbours, they become a wavefront. A test before the loop picks the version. Where the first
row or column takes a branch of its own, those are filled first.
"""

from functools import partial
from itertools import product

from tensorscript.backends.cpu.nests import run_inline
from tensorscript.backends.cpu.scalar_loops import wavefronts
from tensorscript.backends.cpu.scalar_loops.trips import Trips, read_trips
from tensorscript.backends.cpu.scalar_loops.wavefronts import Neighbour
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.host.processor import Version
from tensorscript.backends.native.plan.expressions import ZERO, Expr, Index, Load, replace
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.rules import overlaps
from tensorscript.ir import ops


def quicker_version(frame: FunctionLowering, loop: ops.LoopOp) -> Version | None:
    """A vector version of the loop, if it has one.

    It is a run-time test of whether that version does all the loop's writes, and a function that
    emits it. If the loop has results, it must then run again for them, without its writes.
    """
    if _tests_first_trips(loop) and (version := _with_edges(frame, loop)):
        return version
    trips = read_trips(frame, loop)
    return _version_of(trips, loop) if trips else None


def _tests_first_trips(loop: ops.LoopOp) -> bool:
    trips = [op.body.block.args[0] for op in loop.walk() if isinstance(op, ops.LoopOp)]
    users = [use.operation for trip in trips for use in trip.uses]
    tests = [user for user in users if isinstance(user, ops.CompareOp)]
    numbers = {ops.constant_number(operand) for test in tests for operand in test.operands}
    return len(trips) == 2 and not loop.results and not numbers.isdisjoint((0, 1))


def _with_edges(frame: FunctionLowering, loop: ops.LoopOp) -> Version | None:
    """The corner, the first row and the first column of one table, and then the rest."""
    parts = [read_trips(frame, loop, firsts) for firsts in product((None, 1), repeat=2)]
    found = [part for part in parts if part and len(part.writes) == 1]
    if len(found) < len(parts):
        return None
    *edges, rest = found
    if len(rest.axes) != 2 or not (version := _version_of(rest, loop, 1)):
        return None
    fits, emit_rest = version
    places = [part.writes[0].place for part in found]
    for part, place in zip(found, places, strict=True):
        own = iter(part.axes)
        at: dict[Expr, Expr] = {
            a: Index.of(next(own) if first else -1)
            for a, first in zip(rest.axes, part.firsts, strict=True)
        }
        neighbours, (others,) = _sort_reads(part, [Nest(part.axes, place, place)])
        is_early = any(n.shift > (0,) * len(n.shift) for n in neighbours.values())
        if is_early or not overlaps.is_same_element(replace([places[-1]], at)[0], place):
            return None
        for written in places:
            fits &= overlaps.are_apart(frame, written, others)
    for edge in edges:
        fits &= edge.holds()

    def emit() -> None:
        for edge in edges:
            (write,) = edge.writes
            run_nest(frame, Nest(edge.axes, write.place, write.value, frozenset(edge.axes)))
        emit_rest()

    return fits, emit


def _version_of(trips: Trips, loop: ops.LoopOp, edges: int = 0) -> Version | None:
    """`edges` is the number of columns before those of these trips."""
    frame = trips.frame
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
    reach = [0, -edges, *(neighbour.shift[-1] for neighbour in neighbours.values())]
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


def _are_distinct(frame: FunctionLowering, nest: Nest, margin: int) -> tir.Value:
    """Whether each position has an element of its own, in rows that are wider by `margin`."""
    *outer, inner = (abs(tir.as_value(frame.evaluate(step))) for step in _steps(nest))
    width = frame.evaluate(nest.axes[-1].extent + margin)
    return (inner > 0) & (outer[0] >= inner * width if outer else True)
