"""Sums up the gradient of each value while a backward pass is being built.

A sum is a plain value for as long as it can be. It gets a buffer, which is written in place, when a
branch or a loop adds to a value from outside it, or when a write to a part has to be undone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.types import BOOL, ListType, TensorType
from tensorscript.passes.autodiff.activity import source_of
from tensorscript.passes.autodiff.backward.presence import Presence
from tensorscript.passes.autodiff.backward.views import Views
from tensorscript.passes.autodiff.contributions import (
    Contribution,
    Piece,
    Product,
    add_into,
    dense,
    joined,
    replayed,
)
from tensorscript.passes.autodiff.doubts import Doubts, absent, of_sum, unless
from tensorscript.passes.autodiff.expressions import Expr, new_list, only_if
from tensorscript.passes.autodiff.shadows import Shadows

# The products of a loop's trips wait until they have this many rows together.
_BATCHED_ROWS = 512
# A matrix with a side shorter than this is as cheap to add to as its rows are to keep.
_THIN = 8

# For each matrix from outside a loop, the lists of the operands of its waiting products.
Waiting = dict[SSAValue, tuple[Expr, Expr]]


class Cotangent(NamedTuple):
    """A value's gradient."""

    value: Expr
    doubts: Doubts


@dataclass
class _Sum:
    term: Expr | None = None
    pieces: list[Piece] = field(default_factory=list)
    buffer: Expr | None = None
    # Those of what its own block has added.
    doubts: Doubts | None = None
    # A list of one bool: whether an inner block has added a gradient.
    cell: Expr | None = None

    def add(self, term: Expr) -> None:
        self.term = term if self.term is None else self.term + term

    def join(self, like: Expr, *, with_gaps: bool) -> None:
        """Make a term of the pieces, if that needs no buffer."""
        if self.pieces and self.buffer is None:
            whole = joined(self.pieces, like, with_gaps=with_gaps)
            if whole is not None:
                self.add(whole)
                self.pieces = []


@dataclass
class _Frame:
    """A block of the backward pass, with the forward block that it undoes."""

    forward: Block | None
    backward: Block
    is_loop: bool = False
    waiting: Waiting = field(default_factory=dict)


class Adjoints:
    """The gradients of one function's values, as far as the backward pass has come."""

    def __init__(self, shadows: Shadows, presence: Presence, views: Views, build: Builder) -> None:
        self._shadows, self.activity, self._views = shadows, shadows.activity, views
        self._presence, self._build = presence, build
        self._frames = [_Frame(None, build.block)]
        self._sums: dict[SSAValue, _Sum] = {}

    @contextmanager
    def inside(self, forward: Block, backward: Block) -> Iterator[Waiting]:
        """Build the reverse of a branch or a loop's body. Gives what `finish` takes after it."""
        self._frames.append(_Frame(forward, backward, isinstance(forward.parent_op(), ops.LoopOp)))
        with self._build.inside(backward):
            yield self._frames[-1].waiting
        self._frames.pop()

    def finish(self, waiting: Waiting) -> None:
        """Compute the products that are still waiting after a loop."""
        for value, lists in waiting.items():
            with only_if(lists[0].length() > 0):
                self._multiply(self.accumulator(value), *lists)

    def add(self, value: SSAValue, part: Contribution, doubts: Doubts) -> None:
        activity = self.activity
        if value not in activity.active:
            return
        depth = self._depth(value)
        is_here = depth == len(self._frames) - 1
        if activity.is_view(value):
            # A later write may change what a view shows, so its gradient cannot wait.
            moves = activity.is_mutable(value) or isinstance(part, Product)
            if moves or not (is_here or activity.overlaps(value)):
                return self.pass_on(value, part, doubts)
        self.note(value, doubts)
        if isinstance(part, Product) and self._postpone(value, part, depth):
            return None
        if not is_here or value in activity.shared:
            return add_into(self.accumulator(value), part)
        found = self._sums[value]
        if isinstance(part, Piece):
            found.pieces.append(part)
        else:
            found.add(dense(part, self.expr(value)))
        return None

    def note(self, value: SSAValue, doubts: Doubts) -> None:
        """Record that a contribution is added to the value's sum."""
        build = self._build
        if value in self.activity.shared:
            return self._presence.note(value, doubts.is_present(build))
        found = self._sums.setdefault(value, _Sum())
        if self.is_here(value):
            found.doubts = doubts if found.doubts is None else of_sum(found.doubts, doubts)
        elif found.doubts is None or found.doubts.flags:
            cell, flag = self._cell(value), doubts.is_present(build)
            build.add(ops.SetOp, cell.value, 0, (cell.get(0) | flag).value)
        return None

    def _cell(self, value: SSAValue) -> Expr:
        found = self._sums.setdefault(value, _Sum())
        if found.cell is None:
            with self._build.inside(self._frames[self._depth(value)].backward):
                (made,) = self._build.add(ops.ListOp, False, types=[ListType(BOOL)])
            found.cell = self.expr(made)
        return found.cell

    def _doubts(self, value: SSAValue) -> Doubts:
        """Those of all that has been added so far."""
        if value in self.activity.shared:
            return self._presence.of(value, self.accumulator(value))
        found = self._sums.get(value, _Sum())
        if found.doubts is not None and not found.doubts.flags:
            return found.doubts
        # In a loop, what is yet to be reversed may have run on an earlier trip.
        if found.cell is None and self.is_here(value):
            return found.doubts or absent(self._build)
        inner = unless(self._cell(value).get(0))
        return inner if found.doubts is None else of_sum(found.doubts, inner)

    def pass_on(self, view: SSAValue, part: Contribution, doubts: Doubts) -> None:
        """Add a contribution to a view's gradient to that of its operand."""
        assert isinstance(view.owner, Operation)
        pulled = self._views.pulled(view.owner, part, is_plain=self._is_plain_view(view))
        self.add(source_of(view), pulled, doubts)

    def undo_view(self, view: SSAValue) -> None:
        """Pass all of a view's gradient on. Pieces stay pieces, so that they cost their size."""
        found = self._sums.get(view)
        if found is None:
            return
        if found.buffer is None and self._is_plain_view(view):
            found.join(self.expr(view), with_gaps=False)
            while found.pieces:
                self.pass_on(view, found.pieces.pop(), self._doubts(view))
        if total := self.take(view):
            self.pass_on(view, *total)

    def take(self, value: SSAValue) -> Cotangent | None:
        """The whole gradient of a value of the present block, which then starts again from none."""
        if value not in self._sums:
            return None
        doubts, found = self._doubts(value), self._sums.pop(value)
        like = self.expr(value)
        found.join(like, with_gaps=True)
        if found.pieces:
            self._flush(found, like)
        total = found.term
        if found.buffer is not None:
            held = found.buffer.item() if like.is_number else found.buffer
            total = held if total is None else held + total
        return None if total is None else Cotangent(total.typed(value.type), doubts)

    def current(self, value: SSAValue) -> Cotangent | None:
        """The gradient so far of a tensor that is written. Later additions may change it."""
        root = self.activity.root(value)
        found = self._sums.get(root)
        if self.is_here(root):
            if found is None:
                return None
            if (
                value is root
                and found.term is not None
                and not found.pieces
                and found.buffer is None
            ):
                return Cotangent(found.term.typed(value.type), self._doubts(root))
        return Cotangent(self.accumulator(value), self._doubts(root))

    def reached(self, value: SSAValue) -> Doubts | None:
        """The doubts about the gradient that the value has got so far, if it may have any."""
        activity = self.activity
        root = activity.root(value)
        names = [it for it in activity.views_of(value) if it in self._sums]
        names += [root] if root in self._sums or not self.is_here(root) else []
        is_active = bool(names) and value in activity.active
        return reduce(of_sum, map(self._doubts, names)) if is_active else None

    def is_here(self, root: SSAValue) -> bool:
        """Whether only the present block knows its gradient, so that it can be taken."""
        return root not in self.activity.shared and self._depth(root) == len(self._frames) - 1

    def accumulator(self, value: SSAValue) -> Expr:
        """A tensor that holds the value's gradient so far, and that takes additions in place."""
        if self._is_plain_view(value):
            assert isinstance(value.owner, Operation)
            return replayed(value.owner, self.accumulator(source_of(value)))
        if value in self.activity.shared:
            return self.expr(self._shadows.twin(value))
        found = self._sums.setdefault(value, _Sum())
        with self._build.inside(self._frames[self._depth(value)].backward):
            return self._flush(found, self.expr(value))

    def note_accumulated(self, value: SSAValue, doubts: Doubts) -> None:
        """Record a contribution that has gone straight to the value's `accumulator`."""
        while self._is_plain_view(value):
            value = source_of(value)
        self.note(value, doubts)

    def lend(self, value: SSAValue, buffer: SSAValue) -> None:
        """Have the value's gradient added to this tensor, by `settle` at the latest."""
        self._sums[value] = _Sum(buffer=self.expr(buffer))

    def settle(self, value: SSAValue) -> Expr:
        """Gives a bool: whether it has got any gradient."""
        doubts = self._doubts(value)
        self._flush(self._sums.pop(value), self.expr(value))
        return doubts.is_present(self._build)

    def expr(self, value: SSAValue) -> Expr:
        return Expr(self._build, value)

    def _is_plain_view(self, value: SSAValue) -> bool:
        return self.activity.is_view(value) and not self.activity.overlaps(value)

    def _depth(self, value: SSAValue) -> int:
        block = structure.home(value)
        return next((at for at, it in enumerate(self._frames) if it.forward is block), 0)

    def _flush(self, found: _Sum, like: Expr) -> Expr:
        is_zero = found.buffer is None and found.term is None
        if found.buffer is None:
            start = like.zeros() if found.term is None else found.term
            is_number, found.term = like.is_number, None
            found.buffer = like.full(start) if is_number else start.typed(like.value.type).copy()
        if found.term is not None:
            add_into(found.buffer, found.term)
        for part in found.pieces:
            add_into(found.buffer, part, is_zero=is_zero)
            is_zero = False
        found.term, found.pieces = None, []
        return found.buffer

    def _postpone(self, value: SSAValue, part: Product, depth: int) -> bool:
        """In a loop, keep the operands of a product, so that one product serves many trips."""
        frames, (left, right) = self._frames, (part.left, part.right)
        loops = [at for at in range(depth + 1, len(frames)) if frames[at].is_loop]
        is_thin = any(it.dims[1] is not None and it.dims[1] < _THIN for it in (left, right))
        is_tall = (left.dims[0] or 0) * 4 > _BATCHED_ROWS
        if not loops or is_thin or is_tall or self.activity.is_mutable(value):
            return False
        waiting = frames[loops[0]].waiting
        if value not in waiting:
            with self._build.inside(frames[loops[0] - 1].backward):
                kinds = (it.value.type for it in (left, right))
                first, second = (new_list(self._build, _any_rows(it)) for it in kinds)
            waiting[value] = first, second
        for items, operand in zip(waiting[value], (left, right), strict=True):
            items.append(operand)
        total = self.accumulator(value)
        with only_if(waiting[value][0].length() * left.size(0) >= _BATCHED_ROWS):
            self._multiply(total, *waiting[value])
        return True

    def _multiply(self, total: Expr, *lists: Expr) -> None:
        add_into(total, Product(*(it.emit(ops.ConcatListOp, axis=0, stack=False) for it in lists)))
        for items in lists:
            self._build.add(ops.TruncateOp, items.value, 0)


def _any_rows(found: Attribute) -> TensorType:
    assert isinstance(found, TensorType)
    return found.with_dims([None, found.dims[1]])
