"""Lowers scatters, with a thread for each element that is stored."""

import functools
from dataclasses import replace

from tensorscript.backends.cuda.launches import Launcher
from tensorscript.backends.cuda.schedules.pointwise import run_pointwise
from tensorscript.backends.native.plan.expressions import ZERO, Apply, Const, Load
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.rules.formulas import indexed
from tensorscript.backends.native.rules.writes import scatter_nest
from tensorscript.ir import ops


def scatter(launcher: Launcher, op: ops.ScatterOp) -> None:
    """Where indices repeat, the last one must win. So they first agree on which that is."""
    frame = launcher.frame
    nest, indices, position = scatter_nest(frame, op)
    axes = [axis for axis in nest.axes if axis in nest.sequential]
    if axes and not nest.combine:
        # Only the items that the indices name are ever read, so the table needs no clearing.
        table = frame.allocate("int64", frame.dims(op.target)[op.axis.data :][: len(indices)])
        winner = indexed(table, indices, 0, position)
        assert isinstance(winner, Load)
        number = functools.reduce(lambda flat, axis: flat * axis.extent + axis, axes, ZERO)
        run_pointwise(launcher, Nest(axes, winner, Const(0, "int64")))
        run_pointwise(launcher, Nest(axes, winner, number, combine="max"))
        wins = Apply(ops.EqOp, [winner, number])
        place = Load(nest.place.pointer, nest.place.offset, nest.place.origin, wins)
        nest = replace(nest, place=place, sequential=frozenset())
    run_pointwise(launcher, nest)
