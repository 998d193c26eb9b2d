"""The forms in which a rule can give its part of an operand's gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import Operation

from tensorscript.ir import ops
from tensorscript.passes.autodiff.expressions import Expr, concat
from tensorscript.passes.autodiff.marks import VariableOp


@dataclass(frozen=True)
class Piece:
    """A gradient that is zero outside one view, or outside some positions of that view.

    Attributes:
        views: the operations that make the view, first to last.
        indices: as for `ts.scatter`, with `axis`.
    """

    values: Expr
    views: tuple[Operation, ...] = ()
    indices: tuple[Expr, ...] = ()
    axis: int = 0


@dataclass(frozen=True)
class Product:
    """The matrix `left.T @ right`. A sum of them is the product of their joined rows."""

    left: Expr
    right: Expr

    def computed(self) -> Expr:
        if self.right.dims[1] == 1 and self.left.dims[1] != 1:
            # The kernels are at their best with a single row, and not a single column.
            return Product(self.right, self.left).computed().transposed()
        return self.left.transposed() @ self.right


Contribution: TypeAlias = Expr | Piece | Product


def replayed(op: Operation, source: Expr) -> Expr:
    """The same view of another tensor of the same shape."""
    if isinstance(op, VariableOp):
        return source
    view = source.build.insert(op.clone({op.operands[0]: source.value}))
    return Expr(source.build, view.results[0])


def add_into(total: Expr, part: Contribution, *, is_zero: bool = False) -> None:
    """Add a contribution to a tensor, in place. If it `is_zero`, it need not be read."""
    if isinstance(part, Piece):
        for op in part.views:
            total = replayed(op, total)
        if part.indices:
            total.scatter(part.values, part.indices, part.axis, "add")
            return
        part = part.values
    elif isinstance(part, Product):
        part = part.computed()
    total.write(part if is_zero else total + part)


def dense(part: Contribution, like: Expr) -> Expr:
    """The contribution as a tensor of the operand's shape."""
    if isinstance(part, Piece):
        total = like.zeros()
        add_into(total, part, is_zero=True)
        return total
    return part.computed() if isinstance(part, Product) else part


def _span(piece: Piece) -> tuple[int, int, int] | None:
    """The axis, start and length of a piece that is one fixed range."""
    op = piece.views[0] if len(piece.views) == 1 and not piece.indices else None
    if not isinstance(op, ops.SelectOp | ops.SliceOp):
        return None
    start, length, step = (*map(ops.constant_number, op.operands[1:]), 1, 1)[:3]
    if start is None or length is None or step != 1:
        return None
    return op.axis.data, int(start), int(length)


def joined(pieces: Sequence[Piece], like: Expr, *, with_gaps: bool) -> Expr | None:
    """The sum of pieces as a concatenation, if they are ranges of one axis that do not overlap."""
    parts: dict[tuple[int, int, int], list[Expr]] = {}
    for piece in pieces:
        if (span := _span(piece)) is None:
            return None
        parts.setdefault(span, []).append(piece.values)
    axis, spans = next(iter(parts))[0], sorted(parts)
    size = like.dims[axis]
    if size is None or any(span[0] != axis for span in spans):
        return None
    ends = [0, *(start + length for _, start, length in spans)]
    gaps = [start - end for start, end in zip([*(it[1] for it in spans), size], ends, strict=True)]
    if min(gaps) < 0 or (any(gaps) and not with_gaps):
        return None
    found: list[Expr] = []
    for gap, terms in zip(gaps, [*map(parts.__getitem__, spans), []], strict=True):
        if gap:
            shape = [gap if at == axis else like.size(at) for at in range(like.rank)]
            found.append(like.full(0, shape))
        if terms:
            terms = [it if it.rank == like.rank else it.unsqueeze(axis) for it in terms]
            found.append(sum(terms[1:], terms[0]))
    return concat(found, axis)
