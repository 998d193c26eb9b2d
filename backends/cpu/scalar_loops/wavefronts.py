"""Fills tables in which each cell needs its neighbours, a strip of rows at a time.

Along one row every cell waits for the last. So the rows of a strip are the lanes of a vector,
each a little behind the one above it, and a cell's neighbours come from the last few vectors.
The two ragged ends of a strip are scalar. Each cell's arithmetic is unchanged.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorscript.backends.cpu.launches import host_scope
from tensorscript.backends.cpu.vectorize.scope import Lanes, Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.expressions import Axis, Expr, Index, Load, replace
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.rules import overlaps
from tensorscript.backends.native.support import limits

Shift = tuple[int, ...]  # in trips of each loop
_ROWS = 8
_FARTHEST = 2
_LEFT = (0, -1)
_FUEL_FOR_STRIP = 16


class Neighbour(NamedTuple):
    """A nearby cell that a trip reads: its table, and its distance in trips."""

    table: int  # the number of the nest that writes it
    shift: Shift

    @property
    def is_earlier(self) -> bool:
        return self.shift < (0,) * len(self.shift)


def shift_of(load: Load, place: Load, steps: Sequence[Index]) -> Shift | None:
    """The nearby trip that writes what the load reads, if there is one."""
    if (gap := overlaps.distance(load, place)) is None:
        return None
    shifts = itertools.product(range(-_FARTHEST, _FARTHEST + 1), repeat=len(steps))
    for shift in sorted(shifts, key=lambda shift: sum(map(abs, shift))):
        if (
            sum((step * count for step, count in zip(steps, shift, strict=True)), Index.of(0))
            == gap
        ):
            return shift
    return None


def repays(neighbours: Mapping[Load, Neighbour]) -> bool:
    """Whether a wavefront is needed. Otherwise the inner loop alone can run in vectors."""
    return any(neighbour.shift == _LEFT for neighbour in neighbours.values())


def run(
    frame: FunctionLowering, tables: Sequence[Nest], neighbours: Mapping[Load, Neighbour]
) -> None:
    """Emit the wavefront that fills the tables, whose nests have the same two axes."""
    down, across = tables[0].axes
    wavefront, rows, done = (
        _Wavefront(tables, neighbours),
        frame.evaluate(down.extent),
        tir.Variable(0),
    )
    roots = [across, *(root for nest in tables for root in (*nest.place.children, nest.value))]
    with tir.forever():
        top = done.get()
        tir.break_if(top >= rows)
        limits.burn_fuel(frame.context, _FUEL_FOR_STRIP)
        if all(neighbour.is_earlier for neighbour in neighbours.values()):
            # Cells that read no old values may be filled twice, so the last strip can be whole.
            top = tir.minimum(top, tir.maximum(rows - _ROWS, 0))
        count = tir.minimum(rows - top, _ROWS)
        scope = host_scope(frame)
        scope.hoist(roots, loops=False)
        tir.outline("strip", lambda: wavefront.fill_strip(scope, top, count))
        done.set(top + count)


@dataclass(frozen=True)
class _Wavefront:
    tables: Sequence[Nest]
    neighbours: Mapping[Load, Neighbour]

    @property
    def lag(self) -> int:
        """The columns between two rows: so that no cell is read too early, or too late."""
        shifts = [neighbour.shift for neighbour in self.neighbours.values()]
        return max(1, *(right + 1 if below < 0 else -right * below for below, right in shifts))

    def delay(self, neighbour: Neighbour) -> int:
        """How many steps ago it was computed."""
        below, right = neighbour.shift
        return -below * self.lag - right

    def fill_strip(self, outer: Scope, top: tir.Value, count: tir.Value) -> None:
        down, across = self.tables[0].axes
        width, lag = outer.value(across.extent), self.lag
        steps = width - (_ROWS - 1) * lag
        is_whole = (count == _ROWS) & (steps >= max(map(self.delay, self.neighbours.values())))
        with tir.loop(0, 2) as side:
            with tir.loop(0, count) as row:
                lead = tir.select(is_whole, (_ROWS - 1 - row) * lag, width)
                start, stop = (
                    tir.select(side == 0, 0, lead + steps),
                    tir.select(side == 0, lead, width),
                )
                with tir.loop(start, stop) as column:
                    _fill_cells(outer.inside({down: top + row, across: column}), self.tables)
            tir.break_if(~is_whole | (side == 1))
            self._fill_middle(outer, top, steps)

    def _fill_middle(self, outer: Scope, top: tir.Value, steps: tir.Value) -> None:
        """The first lane is the lowest row, so that the columns rise with the lanes."""
        down, across = self.tables[0].axes
        lane, step, first = Axis(Index.of(_ROWS)), Axis(across.extent), Axis(down.extent)
        skew: dict[Expr, Expr] = {
            down: Index.of(first) + (_ROWS - 1) - lane,
            across: Index.of(lane) * self.lag + step,
        }
        earlier = {load: n for load, n in self.neighbours.items() if n.is_earlier}
        roots = [root for nest in self.tables for root in (nest.place, nest.value)]
        skewed = dict(zip([*earlier, *roots], replace([*earlier, *roots], skew), strict=True))
        tables = [Nest((), _as_load(skewed[t.place]), skewed[t.value]) for t in self.tables]
        strip = outer.inside({first: top})
        vectors = strip.inside({lane: 0}, Lanes(lane, _ROWS))
        vectors.hoist([root for nest in tables for root in (*nest.place.children, nest.value)])
        queues = {
            load: [
                tir.Variable(vectors.inside({step: at}).value(skewed[load]))
                for at in range(self.delay(neighbour))
            ]
            for load, neighbour in earlier.items()
        }
        with tir.loop(0, steps) as now:
            given = {skewed[load]: queue[0].get() for load, queue in queues.items()}
            values = _fill_cells(vectors.inside({step: now}, given=given), tables)
            for load, queue in queues.items():
                table, (below, _) = earlier[load]
                later = tir.minimum(now + len(queue), steps - 1)
                above = [
                    strip.inside({lane: number, step: later}).value(skewed[load])
                    for number in range(_ROWS + below, _ROWS)
                ]
                for variable, value in zip(
                    queue,
                    [*(v.get() for v in queue[1:]), _lowered(values[table], above)],
                    strict=True,
                ):
                    variable.set(value)


def _as_load(node: Expr) -> Load:
    assert isinstance(node, Load)
    return node


def _fill_cells(scope: Scope, tables: Sequence[Nest]) -> list[tir.Value]:
    values = [scope.value(nest.value) for nest in tables]
    for nest, value in zip(tables, values, strict=True):
        scope.store(nest.place, value)
    return values


def _lowered(cells: tir.Value, above: Sequence[tir.Value]) -> tir.Value:
    """The cells as the rows below them see them, with these from above the strip."""
    cells = tir.broadcast(cells, _ROWS)
    for cell in above:
        cells = tir.shuffle(cells, range(1, _ROWS + 1), tir.broadcast(cell, _ROWS))
    return cells
