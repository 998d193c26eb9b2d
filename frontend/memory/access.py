"""What keeps a library from writing a tensor: a read-only flag, repeats, or an overlap."""

from xdsl.ir import SSAValue

from tensorscript.frontend.memory.joins import Fact, Facts, Joins
from tensorscript.frontend.memory.layouts import Layouts, long_axes
from tensorscript.frontend.memory.notes import Notes, viewed
from tensorscript.frontend.memory.strides import is_dense, overlap_partly, source_axes
from tensorscript.frontend.memory.terms import (
    Shapes,
    Term,
    all_of,
    any_of,
    equal,
    formula,
    less,
    negated,
    product,
)
from tensorscript.ir import ops
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import dims_of


class Access:
    def __init__(
        self, joins: Joins, notes: Notes, shapes: Shapes, quick: Layouts, exact: Layouts
    ) -> None:
        self._joins, self._notes, self._shapes = joins, notes, shapes
        self._quick, self._exact = quick, exact
        self._facts = Facts(joins, may_carry=True)

    def is_read_only(self, value: SSAValue, *, if_given_so: bool) -> Term:
        """A back end itself refuses a write to the caller's read-only array, but past handlers."""
        if not (if_given_so or self._notes.read_only):
            return False
        return self._facts.of(value, Fact(self._is_read_only, (if_given_so,)))

    def _is_read_only(self, value: SSAValue, if_given_so: bool) -> Term:
        op, fact = value.owner, Fact(self._is_read_only, (if_given_so,))
        if value in self._notes.read_only or value in self._notes.made:
            return value in self._notes.read_only
        if isinstance(op, ops.ViewOp):
            return self._facts.of(op.source, fact)
        if isinstance(op, ops.ViewOrCopyOp):
            inherited = self._facts.of(op.source, fact)
            return inherited is not False and all_of([inherited, negated(self._exact.is_copy(op))])
        if self._joins.is_given(value):
            return if_given_so and formula(ops.IsReadOnlyOp, value)
        if not self._joins.is_join(value):
            return False
        is_stranded = isinstance(op, ops.GetOp) and not self._joins.can_mirror(op.source)
        if is_stranded and self.are_read_only(value) is None:
            assert isinstance(op, ops.GetOp)
            raise error_at(
                op,
                "this list holds read-only views beside other arrays, and the program takes or "
                "keeps a list of such arrays, so it cannot tell which may be written",
                "Copy each view where it goes into the list, with `.copy()`.",
            )
        return self._facts.at_join(value, fact)

    def are_read_only(self, join: SSAValue) -> Term | None:
        """For all that a join may be or that a list may hold, if they agree."""
        return self._facts.agreed(join, Fact(self._is_read_only, (False,)))

    def is_expanded(self, value: SSAValue) -> Term:
        shape = self._shapes.dims(value)
        repeats = any_of(
            all_of([self._repeats(value, axis), less(1, shape[axis])]) for axis in long_axes(value)
        )
        return all_of([repeats, less(0, product(*shape))])

    def _repeats(self, value: SSAValue, axis: int) -> Term:
        """Whether the axis has a stride of 0."""
        is_long = axis >= 0 and dims_of(value)[axis] != 1
        return is_long and self._facts.of(value, Fact(self._has_no_stride, (axis,)))

    def _has_no_stride(self, value: SSAValue, axis: int) -> Term:
        op = value.owner
        if self._quick.made(value) is not None or isinstance(op, ops.ContiguousOp):
            return False
        if isinstance(op, ops.ViewOp):
            found = [self._repeats(op.source, source_axes(op)[axis])]
            if isinstance(op, ops.ExpandOp):
                sizes = (self._shapes.dims(v)[axis] for v in (op.source, value))
                found.append(negated(equal(*sizes)))
            if isinstance(op, ops.DiagonalOp) and axis == len(dims_of(value)) - 1:
                return all_of([*found, self._repeats(op.source, axis + 1)])
            return any_of(found)
        if self._joins.is_join(value):
            return self._facts.at_join(value, Fact(self._has_no_stride, (axis,)))
        if isinstance(op, ops.ReshapeOp):
            inherited = self.is_expanded(op.source)
            cases = [] if inherited is False else self._layouts_for(value).cases(value)
        else:
            cases = self._quick.cases(value)
            inherited = negated(is_dense(self._shapes.dims(value), cases[0].strides.steps))
        is_zero = any_of(all_of([c.condition, equal(c.strides.steps[axis], 0)]) for c in cases)
        return all_of([inherited, is_zero])

    def _layouts_for(self, value: SSAValue) -> Layouts:
        is_expanded = any(isinstance(link.owner, ops.ExpandOp) for link in viewed(value))
        return self._exact if is_expanded else self._quick

    def overlap(self, target: SSAValue, source: SSAValue, *, unless_broadcast: bool) -> Term:
        """Of two views of one tensor."""
        shapes = self._shapes.dims(target), self._shapes.dims(source)
        found = any_of(
            all_of([a.condition, b.condition, overlap_partly(shapes, a.strides, b.strides)])
            for a in self._exact.cases(target)
            for b in self._exact.cases(source)
            if a.strides.base is b.strides.base
        )
        counts = (product(*shape) for shape in shapes)
        return all_of([found, not unless_broadcast or equal(*counts)])
