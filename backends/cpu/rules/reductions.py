"""Lowers a joint reduction to one nest, whose loop has an accumulator for each source."""

from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.passes.joint_reductions import JointReduceOp
from tensorscript.backends.native.plan.expressions import ZERO, Index
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.reductions import joint_reduction, reduction
from tensorscript.backends.native.plan.tensors import new_axes
from tensorscript.backends.native.rules.formulas import with_inner
from tensorscript.ir.types import dtype_of


def _joint_reduce(frame: FunctionLowering, op: JointReduceOp) -> None:
    sources, combines = list(map(frame.tensor, op.sources)), op.combines.data.split()
    result = frame.allocate(dtype_of(op.result), frame.sizes_of(op), op.result)
    frame.values[op.result] = result
    axes, index = new_axes(result.sizes[:-1])
    bound, inner = new_axes([sources[0].sizes[axis] for axis in op.axes.data])
    terms = [source.at(with_inner(index, op.axes.data, inner)) for source in sources]
    if bound and all(term.axes.issuperset([*axes, *bound]) for term in terms):
        value = joint_reduction(combines, bound, terms)
        run_nest(frame, Nest(axes, result.at((*index, ZERO)), value))
        return
    # What a loop does not change is saved ahead of it, and that takes one value at a time.
    for number, (combine, term) in enumerate(zip(combines, terms, strict=True)):
        place = result.at((*index, Index.of(number)))
        run_nest(frame, Nest(axes, place, reduction(combine, bound, term)))


RULES: dict[type, Rule] = {JointReduceOp: _joint_reduce}
