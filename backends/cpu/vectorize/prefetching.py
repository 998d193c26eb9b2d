"""Prefetches the rows that a sum looks up in a table, as a bag of embeddings does."""

from collections.abc import Callable

from tensorscript.backends.cpu.vectorize.costs import is_usually_one
from tensorscript.backends.cpu.vectorize.scope import Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.expressions import Load, Loop
from tensorscript.backends.native.plan.nests import moved_by

_DISTANCE = 24  # rows
_LEAST_LANES = 16


def start_prefetching(scope: Scope, node: Loop, *, is_whole: bool) -> Callable[[Scope], None]:
    """Fetch the first rows of a loop in a vector loop. Gives what each trip does for the rest."""
    axis, lanes = node.bound[-1], scope.lanes_of(node)
    if lanes is None or lanes.count < _LEAST_LANES or len(node.bound) > 1 or node.body.has_loops:
        return lambda trip: None
    loads = [it for it in moved_by([node.body], [axis]) if isinstance(it, Load) and not it.guard]
    steps = {it: it.offset.step(lanes.axis) for it in loads if it.offset.step(axis) is None}
    rows = [load for load, step in steps.items() if is_usually_one(step)]
    if not rows:
        return lambda trip: None
    scope.hoist([node.body])
    extent = scope.value(axis.extent)

    def fetch(position: tir.Value) -> None:
        ahead = scope.inside({axis: position})
        for load in (load for load, step in steps.items() if step == 0 or load in rows):
            line = tir.CACHE_LINE // tir.item_size(load.dtype)
            for offset in range(0, lanes.count if load in rows else 1, line):
                ahead.locate(load)[0].prefetch(offset)

    def fetch_next(trip: Scope) -> None:
        with tir.if_((position := trip.positions[axis] + _DISTANCE) < extent):
            fetch(position)

    if is_whole:  # otherwise the span before this one has fetched them
        with tir.loop(0, tir.minimum(extent, _DISTANCE)) as position:
            fetch(position)
    return fetch_next
