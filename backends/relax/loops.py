"""Lowers loops for a VM that has only recursion, and about 2,000 frames of it.

The trips form a tree. A call at level `n` makes one trip and then two calls at level `n - 1`,
and stops as soon as the loop does. The first call is at level -1, and a negative level makes
one tree and then a larger one. So `t` trips need about 2 log2(t) frames.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.backends.relax.emitter import ANY, BOOL, INT, Emitter
from tensorscript.backends.relax.formulas import Expr
from tensorscript.ir import ops

# From the depth, the packed environment, the trip number and the carried values, to whether
# to go on and the new carried values.
Trip = Callable[[Expr, Expr, Expr, list[Expr]], Sequence[Any]]


def emit_loop(
    emit: Emitter,
    trip: Trip,
    *,
    trips: Any,
    go: Any,
    initial: Sequence[Any],
    types: Sequence[Any],
    environment: Sequence[Any],
    depth: Any,
) -> list[Expr]:
    """Emit a `ts.loop`. `trip` may use no value from outside but those in `environment`."""

    def state_before(index: Any, limit: Any, wanted: Any, carried: Sequence[Any]) -> Expr:
        goes_on = emit.number(
            ops.AndOp, "bool", wanted, emit.number(ops.LtOp, "bool", index, limit)
        )
        return emit.pack([*carried, index, limit, goes_on])

    def while_going(state: Expr, more: Callable[[], Expr]) -> Expr:
        return emit.branch(emit.field(state, len(types) + 2, BOOL), more, lambda: state)

    def tree(level: Expr, frames: Expr, outside: Expr, state: Expr) -> Expr:
        *carried, index, limit = emit.unpack(state, [*types, INT, INT])
        deeper = emit.number(ops.AddOp, "int64", frames, 1)
        wanted, *carried = trip(deeper, outside, index, carried)
        after = state_before(emit.number(ops.AddOp, "int64", index, 1), limit, wanted, carried)

        def subtrees() -> Expr:
            left = emit.number(ops.SubOp, "int64", emit.number(ops.AbsOp, "int64", level), 1)
            right = emit.number(ops.SubOp, "int64", level, 1)
            middle = emit.call(function, left, deeper, outside, after)
            return while_going(middle, lambda: emit.call(function, right, deeper, outside, middle))

        is_leaf = emit.number(ops.EqOp, "bool", level, 0)
        return emit.branch(is_leaf, lambda: after, lambda: while_going(after, subtrees))

    function = emit.declare("loop", [INT, INT, ANY, ANY])
    emit.define(function, tree)
    start = state_before(0, trips, go, initial)
    end = while_going(start, lambda: emit.call(function, -1, depth, list(environment), start))
    return emit.unpack(end, types)
