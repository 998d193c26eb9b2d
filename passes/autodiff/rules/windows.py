"""The rules of convolution and pooling.

What they allocate has its channels last, as the kernels' own results do.
"""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorscript.ir import ops
from tensorscript.passes.autodiff.contributions import Piece
from tensorscript.passes.autodiff.expressions import Expr, Size, each_trip, product, where
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule

# A pooling window with more places than this is searched by a reduction.
_MOST_UNROLLED = 16


class _Sliding:
    """The windows of one operation over its source."""

    def __init__(self, op: ops.SlidingOp, step: Step, widths: Sequence[Size]) -> None:
        self.op, self.source, self.g, self.widths = op, step.operands[0], step.g, widths
        self.axes = range(2, self.source.rank)

    def new_padded(self, fill: float) -> Expr:
        x, op = self.source, self.op
        margins = zip(x.shape[2:], op.before.data, op.after.data, strict=True)
        space = [size + (before + after) for size, before, after in margins]
        return x.full(fill, [x.size(0), *space, x.size(1)]).as_image()

    def inside(self, padded: Expr) -> Expr:
        for axis, before in zip(self.axes, self.op.before.data, strict=True):
            padded = padded.narrow(axis, before, self.source.size(axis))
        return padded

    def padded(self, fill: float) -> Expr:
        if not any((*self.op.before.data, *self.op.after.data)):
            return self.source
        whole = self.new_padded(fill)
        self.inside(whole).write(self.source)
        return whole

    def unpadded(self) -> Expr | None:
        """[1, 1, *space]: whether each place of the padded source is real. None if all are."""
        op, found = self.op, list[Expr]()
        for axis, before, after in zip(self.axes, op.before.data, op.after.data, strict=True):
            size = self.source.size(axis)
            places = self.source.iota(size + (before + after)).spread(self.source.rank - 1 - axis)
            found.append((places >= before) & (places < size + before))
        is_padded = any((*op.before.data, *op.after.data))
        return functools.reduce(operator.and_, found).unsqueeze(0, 0) if is_padded else None

    def windows(self, fill: float) -> Expr:
        """[batch, channels, *positions, *widths]"""
        x, op = self.padded(fill), self.op
        settings = zip(self.axes, self.widths, op.strides.data, op.dilations.data, strict=True)
        for axis, width, stride, gap in settings:
            x = x.emit(ops.WindowOp, (width - 1) * gap + 1, stride, axis=axis)
            x = x if gap == 1 else x.narrow(-1, 0, width, gap)
        return x

    def offsets(self, place: Size) -> Iterator[Size]:
        """How far a place of the flattened window is from its corner, along each axis."""
        for at, gap in enumerate(self.op.dilations.data):
            yield _wrapped(place, product(self.widths[at + 1 :]), self.widths[at]) * gap

    def at(self, padded: Expr, place: Size) -> Expr:
        """The element of each window at one place of the flattened window."""
        settings = zip(self.axes, self.offsets(place), self.op.strides.data, strict=True)
        for axis, offset, stride in settings:
            padded = padded.narrow(axis, offset, self.g.size(axis), stride)
        return padded

    @contextmanager
    def each_place(self, total: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Build a loop over a window's places. Gives the place, and that view of `total`."""
        with each_trip(total.build, product(self.widths)) as place:
            yield place, self.at(total, place)


def _wrapped(place: Size, inner: Size, width: Size) -> Size:
    if isinstance(place, Expr):
        return place // inner % width
    assert isinstance(inner, int) and isinstance(width, int)
    return place // inner % width


def _in_groups(x: Expr, axis: int, groups: int) -> Expr:
    shape = x.shape
    return x.reshape([*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]])


def _group_rows(x: Expr, groups: int, count: int) -> Expr:
    """[groups, batch * positions, rest * channels], from [batch, channels, *positions, *rest]."""
    x = _in_groups(x, 1, groups) if groups > 1 else x.unsqueeze(1)
    x = x.permute([1, 0, *range(3, x.rank), 2]).emit(ops.ContiguousOp)
    return x.flatten(2 + count, x.rank).flatten(1, 2 + count)


@rule(ops.ConvOp)
def _conv(step: Step) -> Contributions:
    op, weight, g = step.op, step.operands[1], step.g
    assert isinstance(op, ops.ConvOp)
    it, groups, count = _Sliding(op, step, weight.shape[2:]), op.groups.data, g.rank - 2
    is_depthwise = weight.dims[:2] == [groups, 1]

    def by_source() -> Expr:
        if (margins := _turned_margins(op, it.widths)) is not None:
            turned = _in_groups(weight, 0, groups).move(1, 2).flatten(0, 2)
            for axis in it.axes:
                turned = turned.flip(axis)
            dilations = tuple(op.dilations.data)
            before, after = margins
            return g.emit(
                ops.ConvOp,
                turned.copy(),
                groups=groups,
                strides=(1,) * count,
                dilations=dilations,
                before=before,
                after=after,
            )
        total, filters = it.new_padded(0), weight.flatten(2, weight.rank)
        rows = _group_rows(g, groups, count)
        with it.each_place(total) as (place, view):
            if is_depthwise:
                view.write(view + g * filters.select(2, place).spread(count - 1))
            else:
                part = rows @ _in_groups(filters.select(2, place), 0, groups)
                part = part.move(0, 1).reshape([g.size(0), *g.shape[2:], total.size(1)])
                view.write(view + part.move(-1, 1))
        return it.inside(total)

    def by_weight() -> Expr:
        if is_depthwise:
            return (g.spread(count) * it.windows(0)).reduce("add", [0, *it.axes]).unsqueeze(1)
        patches = _group_rows(it.windows(0), groups, count)
        found = _group_rows(g, groups, count).transposed() @ patches
        return found.reshape([weight.size(0), *it.widths, weight.size(1)]).move(-1, 1)

    return step.each(by_source, by_weight)


def _turned_margins(op: ops.ConvOp, widths: Sequence[Size]) -> list[tuple[int, ...]] | None:
    """The padding of the convolution that is this one's transpose, if there is one."""
    fixed = [width for width in widths if isinstance(width, int)]
    if len(fixed) < len(widths) or set(op.strides.data) != {1}:
        return None
    reaches = [(width - 1) * gap for width, gap in zip(fixed, op.dilations.data, strict=True)]
    margins = [
        tuple(reach - margin for reach, margin in zip(reaches, side.data, strict=True))
        for side in (op.before, op.after)
    ]
    return margins if min(map(min, margins)) >= 0 else None


@rule(ops.PoolOp)
def _pool(step: Step) -> Contributions:
    op, g = step.op, step.g
    assert isinstance(op, ops.PoolOp)
    it, count = _Sliding(op, step, op.window.data), math.prod(op.window.data)
    if op.combine.data == "max" and count > _MOST_UNROLLED:
        return [_at_first_maximum(it)]
    best = _first_maximum(it, step.results[0], count) if op.combine.data == "max" else None
    total = it.new_padded(0)
    with it.each_place(total) as (place, view):
        view.write(view + (g if best is None else where(best.equals(place), g, 0)))
    return [it.inside(total)]


def _first_maximum(it: _Sliding, largest: Expr, count: int) -> Expr:
    """Its place in each flattened window, as a float. As in PyTorch, the last NaN wins."""
    padded, real = it.padded(math.nan), it.unpadded()
    best = largest.full(count)
    for place in range(count):
        x = it.at(padded, place)
        is_nan = x.differs(x) if real is None else x.differs(x) & it.at(real, place)
        best = where(is_nan | (x.equals(largest) & best.equals(count)), largest.full(place), best)
    return best


def _at_first_maximum(it: _Sliding) -> Piece:
    g, op, windows = it.g, it.op, it.windows(-math.inf)
    best = windows.flatten(g.rank, windows.rank).emit(ops.ArgReduceOp, axis=g.rank, combine="max")
    indices = [g.positions(0), g.positions(1)]
    settings = it.axes, it.offsets(best), op.strides.data, op.before.data
    for axis, offset, stride, before in zip(*settings, strict=True):
        place = g.positions(axis) * stride - before + offset
        # The padding wins only where all is minus infinity.
        indices.append(place.apply("max", 0).apply("min", it.source.size(axis) - 1))
    return Piece(g, indices=tuple(indices))
