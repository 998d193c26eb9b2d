"""The rule of matrix products."""

from tensorscript.ir import ops
from tensorscript.passes.autodiff.contributions import Contribution, Product
from tensorscript.passes.autodiff.expressions import Expr
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


@rule(ops.MatmulOp)
def _matmul(step: Step) -> Contributions:
    (a, b), g = step.operands, step.g

    def by_lhs() -> Contribution:
        if a.rank == 2 and _is_shared(step, 0):
            return Product(_rows(g.transposed()), _rows(b.transposed()))
        return _laid_out_like(a, g, b.transposed())

    def by_rhs() -> Contribution:
        return Product(_rows(a), _rows(g)) if b.rank == 2 else _laid_out_like(b, a.transposed(), g)

    return step.each(by_lhs, by_rhs)


def _rows(x: Expr) -> Expr:
    """A batch of matrices as one."""
    # A reshape alone may be merged with one before it, and then makes a second copy.
    return x if x.rank == 2 else x.emit(ops.ContiguousOp).flatten(0, x.rank - 1)


def _laid_out_like(operand: Expr, left: Expr, right: Expr) -> Expr:
    """The product, computed as its transpose if the operand is one."""
    op = operand.value.owner
    if isinstance(op, ops.TransposeOp) and op.order.data[-2] == operand.rank - 1:
        return (right.transposed() @ left.transposed()).transposed().summed_to(operand.dims)
    return (left @ right).summed_to(operand.dims)


def _is_shared(step: Step, position: int) -> bool:
    """Whether an operand serves a whole batch, or comes from outside the product's block."""
    owner = step.op.operands[position].owner
    return step.g.rank > 2 or step.op.parent not in (owner, owner.parent)
