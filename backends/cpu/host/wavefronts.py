"""Fills a table in which each cell needs its neighbours, several rows at a time.

Along one row every cell waits for the last, and the processor idles. So a strip of rows runs
together, each a few columns behind the one above it. Each cell's arithmetic is unchanged.
"""

import itertools
from collections.abc import Mapping, Sequence

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.fusion.expressions import Expr, Index, Load
from tensorscript.backends.cpu.fusion.scope import Scope
from tensorscript.backends.cpu.host import overlaps
from tensorscript.backends.cpu.host.frame import Frame
from tensorscript.backends.cpu.host.nests import Nest, launch
from tensorscript.backends.cpu.library import limits

Shift = tuple[int, ...]  # in trips of each loop
_ROWS = 3
_FARTHEST = 2
_LEFT = (0, -1)
_FUEL_FOR_STRIP = 16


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


def repays(neighbours: Mapping[Load, Shift]) -> bool:
    """Otherwise the inner loop alone can run in vectors."""
    return _LEFT in neighbours.values()


def run(frame: Frame, nest: Nest, neighbours: Mapping[Load, Shift]) -> None:
    down, across = nest.axes
    lag = 1 + max(abs(shift[1]) for shift in neighbours.values())
    lefts = [load for load, shift in neighbours.items() if shift == _LEFT]
    rows, done = frame.evaluate(down.extent), tir.Variable(0)
    with tir.forever():
        top = done.get()
        tir.break_if(top >= rows)
        limits.burn_fuel(frame.context, _FUEL_FOR_STRIP)
        count = tir.select(rows - top >= _ROWS, _ROWS, 1)
        roots = [across, *nest.place.children, nest.value]
        launch(
            frame, roots, lambda scope: _strip(scope, nest, lefts, lag, top, count), name="strip"
        )
        done.set(top + count)


def _strip(
    outer: Scope, nest: Nest, lefts: list[Load], lag: int, top: tir.Value, count: tir.Value
) -> None:
    """`count` rows from `top` on: a whole strip, or one row."""
    down, across = nest.axes
    width = outer.value(across.extent)

    def cell(row: tir.Index, column: tir.Index, left: tir.Variable | None = None) -> None:
        given: dict[Expr, tir.Value] = dict.fromkeys(lefts, left.get()) if left else {}
        scope = outer.inside({down: top + row, across: column}, given=given)
        value = scope.value(nest.value)
        scope.store(nest.place, value)
        if left:
            left.set(value)

    # The middle, where all rows run. Before it the upper rows gain their lead.
    middle = tir.select(count > 1, tir.maximum(width - (_ROWS - 1) * lag, 0), 0)
    with (
        tir.loop(0, count) as row,
        tir.loop(0, tir.minimum((_ROWS - 1 - row) * lag, width)) as column,
    ):
        cell(row, column)
    with tir.if_(middle > 0):
        leads = [(_ROWS - 1 - row) * lag for row in range(_ROWS)]
        starts = [outer.inside({down: top + row, across: lead}) for row, lead in enumerate(leads)]
        last = [tir.Variable(start.load(lefts[0])) for start in starts]
        with tir.loop(0, middle) as column:
            for number, lead in enumerate(leads):
                cell(number, column + lead, last[number])
    with tir.loop(0, count) as row, tir.loop((_ROWS - 1 - row) * lag + middle, width) as column:
        cell(row, column)
