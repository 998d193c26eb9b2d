"""Shares a loop among threads, if its sizes turn out large enough at run time."""

import math
from collections.abc import Callable, Sequence

from tensorscript.backends.cpu.vectorize.scope import Scope, Span
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.costs import usual_size
from tensorscript.backends.native.plan.expressions import Axis, Expr, walk
from tensorscript.backends.native.support.threads import parallel_for

LEAST_CYCLES = 8000
# A part of a vector loop starts on a multiple of this, so that it has only whole vectors.
VECTOR_UNIT = 64
_MOST_CYCLES = 10**15


def estimate_cycles(scope: Scope, roots: Sequence[Expr], cost: int) -> tir.Index | None:
    """Scale a cost from the usual sizes to those of this run. None if it is surely small."""
    extents = (node.extent for node in walk(roots) if isinstance(node, Axis))
    varying = dict.fromkeys(extent for extent in extents if extent.constant is None)
    if not varying:
        return min(cost, _MOST_CYCLES) if cost >= LEAST_CYCLES else None
    estimate = tir.as_value(cost / math.prod(map(usual_size, varying)))
    for extent in varying:
        estimate *= scope.value(extent).cast("float64")
    return tir.minimum(estimate, float(_MOST_CYCLES)).cast("int64")


def share_out(
    extent: tir.Value, unit: int, cycles: tir.Index, part: Callable[[Span], None]
) -> None:
    def run_units(start: tir.Value, stop: tir.Value) -> None:
        part((start * unit, stop if unit == 1 else tir.minimum(stop * unit, extent)))

    parallel_for((extent + unit - 1) // unit, run_units, cycles)
