"""Has the product of a complex matrix and a vector read the matrix once.

The front end gives four real products, so each part of the matrix would be read twice.
"""

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.backends.native.passes.joint_reductions import DTYPES, reduce_jointly
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of, dtype_of
from tensorscript.passes.rewriter import conform

_LEAST_ITEMS = 1 << 14  # of a matrix that does not stay in the nearest caches
Pair = Sequence[SSAValue]


def merge_complex_products(graph: Graph) -> None:
    for real in [op for op in graph.module.walk() if isinstance(op, ops.SubOp)]:
        if (found := _match(real)) is None or dtype_of(real.result) not in DTYPES:
            continue
        imag, left, right = found
        build = Builder.before(real)
        if dims_of(left[0])[-2] == 1 and _may_be_large(right[0]):
            if right[0].owner is real.parent is graph.block:
                parts = _by_sums(build, right, [_transposed(build, it) for it in left], -2)
            else:
                parts = _by_rows(build, left, right)
        elif dims_of(right[0])[-1] == 1 and _may_be_large(left[0]):
            rows = [_transposed(build, part) for part in right]
            if isinstance(left[0].owner, ops.TransposeOp | ops.WeightOp):
                turned = _by_rows(build, rows, [_transposed(build, part) for part in left])
                parts = [build.value(ops.CopyOp, _transposed(build, it)) for it in turned]
            else:
                parts = _by_sums(build, left, rows, -1)
        else:
            continue
        for op, part in zip((real, imag), parts, strict=True):
            op.result.replace_all_uses_with(conform(build, part, op.result.type))
        for dead in (real, imag, *(it.owner for it in (*real.operands, *imag.operands))):
            assert isinstance(dead, Operation)
            structure.erase(dead)


def _may_be_large(matrix: SSAValue) -> bool:
    sizes = (dim if isinstance(dim, int) else _LEAST_ITEMS for dim in dims_of(matrix)[-2:])
    return math.prod(sizes) >= _LEAST_ITEMS and 1 not in dims_of(matrix)[-2:]


def _factors(op: ops.SubOp | ops.AddOp) -> list[SSAValue]:
    """Those of its operands that are products for it alone."""
    products = (it.owner for it in op.operands if it.has_one_use())
    return [factor for it in products if isinstance(it, ops.MatmulOp) for factor in it.operands]


def _match(real: ops.SubOp) -> tuple[ops.AddOp, Pair, Pair] | None:
    """For `a @ c - b @ d`: the `a @ d + b @ c` that follows before any write, and the pairs."""
    if len(factors := _factors(real)) != 4:
        return None
    a, c, b, d = factors
    op: object = real.lhs.owner
    seen = set[object]()
    while isinstance(op, ops.ValueOp):
        seen.add(op)
        if isinstance(op, ops.AddOp) and _factors(op) == [a, d, b, c]:
            needed = {real, real.rhs.owner, op.lhs.owner, op.rhs.owner}
            return (op, (a, b), (c, d)) if needed <= seen else None
        op = op.next_op
    return None


def _transposed(build: Builder, matrix: SSAValue) -> SSAValue:
    *batch, rows, columns = range(len(dims_of(matrix)))
    return build.value(ops.TransposeOp, matrix, order=(*batch, columns, rows))


def _multipliers(build: Builder, row: Pair) -> list[SSAValue]:
    """For each part of the matrix, its two factors in the real and imaginary part of the result."""
    real, imag = row
    axis, pairs = len(dims_of(real)) - 2, (row, (build.value(ops.NegOp, imag), real))
    return [build.value(ops.ConcatOp, *pair, axis=axis) for pair in pairs]


def _halves(build: Builder, both: SSAValue) -> list[SSAValue]:
    axis = len(dims_of(both)) - 2
    views = (build.value(ops.SliceOp, both, part, 1, 1, axis=axis) for part in range(2))
    return [build.value(ops.CopyOp, view) for view in views]


def _by_rows(build: Builder, row: Pair, matrix: Pair) -> list[SSAValue]:
    """As two products of two rows."""
    pairs = zip(_multipliers(build, row), matrix, strict=True)
    products = [build.value(ops.MatmulOp, *pair) for pair in pairs]
    return _halves(build, build.value(ops.AddOp, *products))


def _by_sums(build: Builder, matrix: Pair, vector: Pair, axis: int) -> list[SSAValue]:
    """As two sums along an axis in one pass, which can read an argument's parts where they lie."""
    ac, bd, ad, bc = (
        build.value(ops.MulOp, matrix[n], vector[m]) for n, m in ((0, 0), (1, 1), (0, 1), (1, 0))
    )
    terms = build.value(ops.SubOp, ac, bd), build.value(ops.AddOp, ad, bc)
    axis += len(dims_of(ac))
    sums = reduce_jointly(build, terms, [axis], ["add", "add"])
    return [build.value(ops.UnsqueezeOp, build.value(ops.CopyOp, it), axis=axis) for it in sums]
