"""The arithmetic of strides, in elements, as both libraries do it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from xdsl.ir import SSAValue

from tensorscript.frontend.memory.terms import (
    Shapes,
    Term,
    all_of,
    any_of,
    equal,
    less,
    magnitude,
    negated,
    product,
    quotient,
    total,
    where,
)
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of

Terms = Sequence[Term]


@dataclass(frozen=True)
class Strides:
    """Where a tensor's elements are, counted from the first of `base`."""

    base: SSAValue
    offset: Term
    steps: Terms


def dense_strides(shape: Terms, order: Sequence[int] | None = None) -> list[Term]:
    """The strides of a tensor with no gaps.

    `order` has the axes from the outermost. It may leave out those of size 1.
    """
    axes = list(range(len(shape)) if order is None else order)
    inner = {axis: axes[place + 1 :] for place, axis in enumerate(axes)}
    return [product(*(shape[other] for other in inner.get(axis, ()))) for axis in range(len(shape))]


def is_dense(shape: Terms, steps: Terms, *, exactly: bool = True) -> Term:
    """Whether it is contiguous. Not `exactly`, it may be empty, or turn out to have short axes."""
    triples = zip(shape, steps, dense_strides(shape), strict=True)
    fits = all_of(
        any_of([equal(step, dense), size == 1 if exactly else equal(size, 1)])
        for size, step, dense in triples
    )
    return fits if exactly else any_of([fits, equal(product(*shape), 0)])


def is_nested(shape: Terms, steps: Terms, axes: Sequence[int], *, loosely: bool) -> Term:
    """Whether each of these axes steps over the later ones, as then do its slices."""

    def steps_over(outer: int, inner: int) -> Term:
        reach = product(total(shape[inner], -1), magnitude(steps[inner]))
        moves = negated(equal(steps[inner], 0))
        is_over = all_of([less(reach, magnitude(steps[outer])), loosely or moves])
        ignored = [equal(steps[axis], 0) for axis in (outer, inner) if loosely]
        return any_of([less(shape[outer], 2), less(shape[inner], 2), is_over, *ignored])

    return all_of(steps_over(*pair) for pair in combinations(axes, 2))


def source_axes(op: ops.ViewOp) -> list[int]:
    """For each axis of a view, the one of its operand that it runs along, or -1."""
    axes = list(range(len(dims_of(op.source))))
    if isinstance(op, ops.TransposeOp):
        return list(op.order.data)
    if isinstance(op, ops.UnsqueezeOp):
        axes.insert(op.axis.data, -1)
    elif isinstance(op, ops.SelectOp):
        del axes[op.axis.data]
    elif isinstance(op, ops.WindowOp):
        axes.append(op.axis.data)
    elif isinstance(op, ops.DiagonalOp):
        del axes[-1]
    return axes


def keeps_contiguity(op: ops.ViewOp) -> bool:
    if isinstance(op, ops.SelectOp | ops.SliceOp):
        is_stepped = isinstance(op, ops.SliceOp) and ops.constant_number(op.step) != 1
        return not (op.axis.data or is_stepped)
    return isinstance(op, ops.UnsqueezeOp)


def through_view(op: ops.ViewOp, old: Strides, shapes: Shapes) -> Strides:
    steps, offset = [old.steps[axis] if axis >= 0 else 1 for axis in source_axes(op)], old.offset
    if isinstance(op, ops.SelectOp | ops.SliceOp):
        offset = total(offset, product(shapes.number(op.operands[1]), old.steps[op.axis.data]))
    if isinstance(op, ops.SliceOp | ops.WindowOp):
        steps[op.axis.data] = product(steps[op.axis.data], shapes.number(op.step))
    elif isinstance(op, ops.DiagonalOp):
        steps[-1] = total(*old.steps[-2:])
    elif isinstance(op, ops.ExpandOp):
        triples = zip(shapes.dims(op.source), shapes.dims(op.result), steps, strict=True)
        steps = [where(equal(before, after), step, 0) for before, after, step in triples]
    return replace(old, offset=offset, steps=steps)


def _breaks(shape: Terms, steps: Terms | None) -> Iterator[tuple[Term, Term, Term]]:
    """From the last axis: whether it fails to go on from those after, their elements, its step."""
    inside: Term = 1
    expected: Term = 1
    for axis, size in reversed(list(enumerate(shape))):
        step = 1 if steps is None else steps[axis]
        goes_on = steps is not None and equal(step, expected)
        yield all_of([negated(goes_on), negated(equal(size, 1))]), inside, step
        is_skipped = goes_on is not True and equal(size, 1)
        inside, expected = product(inside, size), where(is_skipped, expected, product(step, size))


def is_reshapable(shape: Terms, steps: Terms | None, new: Terms) -> Term:
    """Whether a view can have the new shape: with these strides, or if they are None with any."""
    starts = [1, *dense_strides(new)]
    fits = all_of(
        any_of([negated(is_break), *(equal(inside, start) for start in starts)])
        for is_break, inside, _ in _breaks(shape, steps)
    )
    return any_of([fits, equal(product(*shape), 0)])


def reshaped_strides(shape: Terms, steps: Terms, new: Terms) -> list[Term]:
    """The strides of a reshaped view, where there is such a view."""
    found = starts = dense_strides(new)
    for is_break, inside, step in _breaks(shape, steps):
        found = [
            where(
                all_of([is_break, negated(less(start, inside))]),
                product(step, quotient(start, inside)),
                earlier,
            )
            for start, earlier in zip(starts, found, strict=True)
        ]
    return found


def overlap_partly(shapes: Sequence[Terms], first: Strides, second: Strides) -> Term:
    """Whether two tensors partly overlap, by PyTorch's test.

    That tells only for tensors that have no gaps and repeat no element.
    """
    counts = [product(*shape) for shape in shapes]
    found = []
    for shape, count, strides in zip(shapes, counts, (first, second), strict=True):
        pairs = zip(shape, strides.steps, strict=True)
        reach = total(1, *(product(total(size, -1), step) for size, step in pairs))
        is_gapless = any_of([is_dense(shape, strides.steps), equal(reach, count)])
        found += [is_gapless, less(0, count)]
    aligned = zip(shapes[1][::-1], first.steps[::-1], second.steps[::-1], strict=False)
    same_steps = all_of(any_of([equal(size, 1), equal(a, b)]) for size, a, b in aligned)
    is_same = all_of([equal(first.offset, second.offset), equal(*counts), same_steps])
    found.append(less(first.offset, total(second.offset, counts[1])))
    found.append(less(second.offset, total(first.offset, counts[0])))
    return all_of([*found, negated(is_same)])
