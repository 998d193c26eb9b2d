"""Lowers the sums of runs of rows: threads share the runs, and each total stays in registers."""

from tensorscript.backends.cpu.launches import launch
from tensorscript.backends.cpu.vectorize import schedule, sharing
from tensorscript.backends.cpu.vectorize.reductions import accumulate
from tensorscript.backends.cpu.vectorize.scope import Scope, Span
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.passes.segments import SegmentSumOp
from tensorscript.backends.native.plan.expressions import Axis, Index, LongSum, Reduce, cast
from tensorscript.backends.native.plan.kernels import Parts
from tensorscript.backends.native.plan.tensors import new_axes


def _segment_sum(frame: FunctionLowering, op: SegmentSumOp) -> None:
    source, edges, sizes = frame.tensor(op.source), frame.tensor(op.edges), frame.sizes_of(op)
    result = frame.values[op.result] = frame.allocate(source.dtype, sizes, op.result)
    segment, row, (columns, index) = Axis(sizes[0]), Axis(source.sizes[0]), new_axes(sizes[1:])
    place, term = result.at((Index.of(segment), *index)), source.at((Index.of(row), *index))
    start, stop = (edges.at((Index.of(segment) + side,)) for side in (0, 1))
    total = (Reduce if term.dtype == "float64" else LongSum)("add", [row], cast(term, "float64"))
    # An axis that the term lacks would be outside the sum's lanes.
    across, cost = schedule.choose_vector_axis([it for it in columns if it in term.axes], [total])
    along = None if across else schedule.own_vector_axis(total)
    plan = schedule.plan_vectors(across, [place, total], accumulates=False) if across else None
    axes, roots = [segment, *schedule.innermost(columns, across)], [*place.children, start, stop]

    def add_up(scope: Scope, _: int) -> None:
        span = scope.value(start), scope.value(stop)
        (found,) = accumulate(scope, total, [total], along, span)
        scope.store(place, found.cast(result.dtype))

    def emit(scope: Scope) -> None:
        def part(span: Span | None) -> None:
            scope.inside({}).run(axes, roots, plan, add_up, span)

        if (cycles := sharing.estimate_cycles(scope, [total], cost)) is None:
            part(None)
        else:
            sharing.share_out(scope.value(segment.extent), 1, cycles, part)

    parts: Parts = {
        "over": axes,
        "between": [start, stop],
        "store at": place.children,
        "value": [total],
    }
    launch(frame, "segment_sum", parts, emit)


RULES: dict[type, Rule] = {SegmentSumOp: _segment_sum}
