"""Rough estimates of sizes and of work, which choose between ways to compute one result."""

import math

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.native.passes.narrow_operations import NarrowMatmulOp
from tensorscript.backends.native.plan.expressions import Axis, Expr, Index, Known
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of

USUAL_EXTENT = 100  # stands for a size that is known only at run time

# Beside so many multiplications, the cost of calling a kernel does not show.
_HEAVY_MULTIPLICATIONS = 8192
_MULTIPLICATIONS_PER_CYCLE = 32


_ROUNDING = (ops.FloorOp, ops.CeilOp, ops.TruncOp, ops.RoundOp)


_DIVIDING = (ops.DivOp, ops.SqrtOp, ops.GatherOp)


_ELEMENTARY = (ops.FloatUnaryOp, ops.PowOp, ops.Atan2Op, ops.FloorDivOp, ops.ModOp, ops.RemOp)


def is_elementary(function: type[Operation]) -> bool:
    """Whether an elementwise function takes more than one instruction on any processor."""
    return issubclass(function, _ELEMENTARY) and not issubclass(function, _ROUNDING + _DIVIDING)


def function_cost(function: type[Operation]) -> int:
    if issubclass(function, _DIVIDING):
        return 4
    return 12 if is_elementary(function) else 1


def is_heavy(block: Block) -> bool:
    """Whether the matrix products that it always runs dwarf a call for each of its operations."""
    products = (op for op in block.ops if not isinstance(op, ops.ConvOp))
    work = sum(_multiplications(op, unknown=1) for op in products)
    return work > 0 and work >= _HEAVY_MULTIPLICATIONS * sum(1 for _ in block.walk())


def product_cycles(block: Block) -> int:
    """About how long the products with fixed weights that it always runs take, at usual sizes."""
    fixed = (op for op in block.ops if not isinstance(op, ops.MatmulOp) or _is_fixed(op.rhs))
    return sum(_multiplications(op, USUAL_EXTENT) for op in fixed) // _MULTIPLICATIONS_PER_CYCLE


def _is_fixed(value: SSAValue) -> bool:
    return all(isinstance(size, int) for size in dims_of(value))


def _multiplications(op: Operation, unknown: int) -> int:
    """Those of a product or a convolution, with a guess for each size that its types lack."""
    if isinstance(op, ops.MatmulOp):
        sizes = (*dims_of(op.result), dims_of(op.lhs)[-1])
    elif isinstance(op, ops.ConvOp):
        sizes = (*dims_of(op.result), *dims_of(op.weight)[1:])
    elif isinstance(op, NarrowMatmulOp):
        sizes = dims_of(op.weights[0])[-2:]
    else:
        return 0
    return math.prod(size if isinstance(size, int) else unknown for size in sizes)


def usual_extent(axis: Axis) -> int:
    return usual_size(axis.extent)


def usual_size(size: Index) -> int:
    """An estimate of a size or a stride, without its sign."""
    if size.constant is not None:
        return abs(size.constant)

    def guess(atom: Expr) -> int:
        return (isinstance(atom, Known) and atom.usual) or USUAL_EXTENT

    return sum(abs(factor) * math.prod(map(guess, atoms)) for atoms, factor in size.terms.items())
