"""What keeps a library from writing a tensor: a read-only flag, repeats, or an overlap."""

import itertools
from dataclasses import replace

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.memory.joins import Fact, Facts, Joins
from tensorscript.frontend.memory.layouts import Layouts, long_axes
from tensorscript.frontend.memory.strides import Strides, is_dense, overlap_partly, source_axes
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
    quotient,
    total,
    where,
)
from tensorscript.frontend.staging.memory_notes import Notes
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.dtypes import numpy_dtype
from tensorscript.ir.edit.structure import ancestors
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import TensorType, dims_of, dtype_of

_BEYOND_ARGUMENTS, _ROOM = 2**60, 2**40


class Access:
    """Answers whether a tensor may be written, as terms over the graph's values."""

    def __init__(
        self, joins: Joins, notes: Notes, shapes: Shapes, quick: Layouts, exact: Layouts
    ) -> None:
        self._joins, self._notes, self._shapes = joins, notes, shapes
        self._quick, self._exact = quick, exact
        self._facts = Facts(joins, may_carry=True)
        self._places: dict[SSAValue, int] = {}

    def is_read_only(self, value: SSAValue, *, if_given_so: bool) -> Term:
        """Whether the tensor is read-only. `if_given_so` also counts the caller's own flag.

        A back end refuses a write to the caller's read-only array, but no handler sees that.
        """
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
        if isinstance(op, ops.GetOp) and (stored := self._joins.just_stored(op)) is not None:
            return self._facts.of(stored, fact)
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
        """Whether all that a join may be, or a list may hold, is read-only. None if they differ."""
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
        shapes = self._shapes.dims(target), self._shapes.dims(source)
        roots = viewed(target)[-1], viewed(source)[-1]
        layouts, found = self._exact, []
        if roots[0] is not roots[1]:
            if dtype_of(target) != dtype_of(source):
                return False
            if all(map(self._joins.is_given, roots)):
                layouts = self._quick
            elif not self._may_be_parts_of_one(*roots):
                return False
        for a, b in itertools.product(layouts.cases(target), layouts.cases(source)):
            first, second, is_placed = a.strides, b.strides, True
            if first.base is not second.base:
                if roots[0] is roots[1]:
                    continue
                (first, is_known), (second, too) = self._placed(first), self._placed(second)
                is_placed = all_of([is_known, too])
            conditions = [is_placed, a.condition, b.condition]
            found.append(all_of([*conditions, overlap_partly(shapes, first, second)]))
        counts = (product(*shape) for shape in shapes)
        return all_of([any_of(found), not unless_broadcast or equal(*counts)])

    def _may_be_parts_of_one(self, first: SSAValue, second: SSAValue) -> bool:
        """Whether a join may hide that they are different views of a tensor that has a place."""
        pending = [value for value in (first, second) if self._joins.is_join(value)]
        seen, has_views = set(pending), False
        while pending and not has_views:
            sources = [v for v in self._joins.sources(pending.pop()) if v is not None]
            has_views = any(self._is_view(value) for value in sources)
            pending += [v for v in sources if v not in seen and self._joins.is_join(v)]
            seen.update(pending)
        if not has_views:
            return False
        roots = self._joins.aliases.roots
        return any(self._start(root) != 0 for root in roots(first) & roots(second))

    def _is_view(self, value: SSAValue) -> bool:
        return value not in self._notes.made and isinstance(value.owner, ops.ViewOp | ops.ReshapeOp)

    def _placed(self, strides: Strides) -> tuple[Strides, Term]:
        """With an offset that can be compared to any other tensor's, and whether there is one."""
        start = self._facts.of(strides.base, Fact(self._start, usual=0, unknown=0))
        return replace(strides, offset=total(start, strides.offset)), negated(equal(start, 0))

    def _start(self, value: SSAValue) -> Term:
        """Where its first element is, counted in elements, or else 0.

        A tensor that is made once in a call is given a place beyond any argument's.
        """
        graph, op = self._joins.graph, value.owner
        if not isinstance(value.type, TensorType):
            return 0
        if self._joins.is_given(value):
            return quotient(formula(ops.AddressOp, value), numpy_dtype(value.type.dtype).itemsize)
        if self._is_view(value):
            found: Term = 0
            for case in self._exact.cases(value):
                strides, is_known = (
                    self._placed(case.strides)
                    if case.strides.base is not value
                    else (case.strides, False)
                )
                found = where(all_of([case.condition, is_known]), strides.offset, found)
            return found
        if value not in self._notes.made and self._joins.is_join(value):
            return self._facts.at_join(value, Fact(self._start, usual=0, unknown=0))
        if not isinstance(op, Operation) or not graph.entry.is_ancestor(op):
            return 0
        is_repeated = any(isinstance(outer, ops.LoopOp) for outer in ancestors(op))
        if is_repeated or self._exact.made(value) is None:
            return 0
        return self._places.setdefault(value, _BEYOND_ARGUMENTS + len(self._places) * _ROOM)
