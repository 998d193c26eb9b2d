"""The order and the strides that a tensor has in its library, as terms over the graph's values."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.memory.joins import Fact, Facts, Joins
from tensorscript.frontend.memory.strides import (
    Strides,
    dense_strides,
    is_dense,
    is_nested,
    is_reshapable,
    reshaped_strides,
    source_axes,
    through_view,
)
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
    where,
)
from tensorscript.frontend.staging.memory_notes import Made, Notes, Order
from tensorscript.ir import ops
from tensorscript.ir.ops.base import references
from tensorscript.ir.signature.order_rules import Axes, channels_last
from tensorscript.ir.types import ListType, TensorType, dims_of, type_of_tensor

# From 256 KiB on, NumPy may store an operator's result in a temporary operand, in any order.
_FEWEST_REUSED = 256 * 1024 // 16
_C_FROM_C = Order.PLAIN, Order.CHANNELS, Order.JOINED, Order.FORTRAN, Order.SIMILAR, Order.MAPPED


@dataclass(frozen=True)
class Case:
    """A tensor's layout, where the condition holds. Where no case does, it is not known."""

    condition: Term
    strides: Strides


def long_axes(value: SSAValue) -> Axes:
    return tuple(axis for axis, dim in enumerate(dims_of(value)) if dim != 1)


def _only_long(value: SSAValue, axes: Sequence[int]) -> Axes:
    return tuple(axis for axis in axes if dims_of(value)[axis] != 1)


def _by_columns(rank: int) -> Axes:
    return (*range(rank - 2), rank - 1, rank - 2)


def _distinct(value: SSAValue, orders: Sequence[Sequence[int]]) -> list[Axes]:
    """C's order first."""
    return list(dict.fromkeys([long_axes(value), *(_only_long(value, o) for o in orders)]))


class Layouts:
    """Works out the axis order and the strides that each tensor has in its library.

    If it `is_exact`, it may add to what the graph carries. Otherwise it gives up sooner.
    """

    def __init__(
        self,
        joins: Joins,
        notes: Notes,
        shapes: Shapes,
        *,
        is_exact: bool,
        has_plain_inputs: bool = False,
    ) -> None:
        self._has_plain_inputs = has_plain_inputs
        self._joins, self._notes, self._shapes, self._is_exact = joins, notes, shapes, is_exact
        self._facts = Facts(joins, may_carry=is_exact)
        self._candidates: dict[SSAValue, list[Axes]] = {}

    def made(self, value: SSAValue) -> Made | None:
        """The note of how the value was made, if it is a new tensor."""
        op = value.owner
        if value in self._notes.made:
            return self._notes.made[value]
        if not isinstance(op, ops.ValueOp | ops.CompositeOp):
            return None
        if isinstance(op, ops.ValueOp) and op.ALIASING is not ops.Aliasing.FRESH:
            return None
        if isinstance(op, ops.CastOp):
            order = Order.LIKE
        elif isinstance(op, ops.ElementwiseOp):
            order = Order.ELEMENTWISE
        else:
            is_matrix = isinstance(op, ops.MatmulOp) and len(dims_of(value)) == 2
            order = Order.C if is_matrix or isinstance(op, ops.CopyOp) else Order.PLAIN
        return Made(order, references(op.operands), op)

    def orders(self, value: SSAValue) -> list[tuple[Axes, Term]]:
        """The orders that a new tensor may have, each with the condition under which it does."""
        found: list[tuple[Axes, Term]] = self._facts.remembered(value, lambda: self._orders(value))
        return found

    def _orders(self, value: SSAValue) -> list[tuple[Axes, Term]]:
        made, found = self.made(value), []
        assert made is not None
        for axes in self._likely_orders(value):
            condition = len(axes) < 2 or self._is_made_in(value, made, axes)
            if condition is True:
                return [(axes, True)]
            found += [(axes, condition)] * (condition is not False)
        return found

    def _likely_orders(self, value: SSAValue) -> list[Axes]:
        if value not in self._candidates:
            self._candidates[value] = _distinct(value, [])
            if len(long_axes(value)) > 1:
                self._candidates[value] = _distinct(value, list(self._guessed_orders(value)))
        return self._candidates[value]

    def _guessed_orders(self, value: SSAValue) -> Iterator[Sequence[int]]:
        op, rank, made = value.owner, len(dims_of(value)), self.made(value)
        if made is not None and made.order in (Order.ELEMENTWISE, Order.LIKE):
            for operand in made.operands:
                if len(dims_of(operand)) == rank and long_axes(operand) == long_axes(value):
                    yield from self._likely_orders(operand)
        elif made is not None and made.order is Order.JOINED:
            yield range(rank)[::-1]
        elif made is not None and made.order is Order.COLUMNS:
            yield _by_columns(rank)
        elif made is not None and made.order in (Order.SAMPLED, Order.FIXED):
            yield made.axes
        elif made is not None and made.order in (Order.CHANNELS, Order.CHANNELS_LAST):
            yield channels_last(rank)
        elif made is not None and made.order is Order.INDEXED:
            assert isinstance(op, ops.GatherOp)
            new, kept = indexed_axes(op)
            for axes in self._likely_orders(op.source):
                yield [*new, *(kept[axis] for axis in axes if axis in kept)]
        elif made is not None or isinstance(op, ops.ViewOrCopyOp | ops.ConstantOp):
            return
        elif isinstance(op, ops.ViewOp):
            sources = source_axes(op)
            for axes in self._likely_orders(op.source):
                places = [axes.index(axis) if axis in axes else -1 for axis in sources]
                yield sorted(range(rank), key=places.__getitem__)
        elif isinstance(op, ops.WeightOp):
            yield np.argsort([-abs(s) for s in self._weight_strides(op)], kind="stable").tolist()
        else:
            yield from (range(rank)[::-1], channels_last(rank))
            if self._is_exact and rank == 3:
                yield from itertools.permutations(range(rank))

    def _is_made_in(self, value: SSAValue, made: Made, axes: Axes) -> Term:
        is_c, is_torch = axes == long_axes(value), type_of_tensor(value).kind == "torch"
        operands = made.operands
        match made.order:
            case Order.C:
                return is_c
            case Order.COLUMNS:
                return axes == _only_long(value, _by_columns(len(dims_of(value))))
            case Order.CHANNELS_LAST:
                return axes == _only_long(value, channels_last(len(dims_of(value))))
            case Order.SAMPLED | Order.FIXED if axes == _only_long(value, made.axes):
                sizes = (self._shapes.dims(it)[axis] for it in operands for axis in long_axes(it))
                needed = operands if made.order is Order.SAMPLED else ()
                return all_of([*map(self._is_in_c_order, needed), *(less(1, it) for it in sizes)])
            case Order.CHANNELS if not is_c:
                peers = (v for v in operands if isinstance(v.type, TensorType))
                rank = len(dims_of(value))
                return any_of(self._is_channels_last(v) for v in peers if len(dims_of(v)) == rank)
            case Order.JOINED if not (is_c or is_torch):
                return self._is_joined_in(value, operands, axes)
            case order if order in _C_FROM_C:
                return is_c and all_of(map(self._is_in_c_order, operands))
            case Order.LIKE if operands and len(dims_of(operands[0])) == len(dims_of(value)):
                return self.is_ordered(operands[0], axes, loosely=is_torch and is_c)
            case Order.LIKE:
                return is_c
            case Order.ELEMENTWISE:
                return self._is_broadcast_in(value, operands, axes)
            case Order.INDEXED:
                assert isinstance(value.owner, ops.GatherOp)
                new, kept = indexed_axes(value.owner)
                first = _only_long(value, new)
                if not (is_c if is_torch else axes[: len(first)] == first):
                    return False
                rest = [old for axis in axes for old in kept if kept[old] == axis]
                source, *indices = operands
                in_order = self.is_ordered(source, rest, loosely=is_torch)
                return all_of([in_order, *map(self._is_in_c_order, indices)])
        return False

    def _is_joined_in(self, value: SSAValue, operands: Sequence[SSAValue], axes: Axes) -> Term:
        """All have the order, and one has no axis so short that it leaves a doubt."""
        rank = len(dims_of(value))
        if not all(isinstance(v.type, TensorType) and v.type.rank == rank for v in operands):
            return False
        shapes = map(self._shapes.dims, operands)
        decides = any_of(all_of(less(1, shape[axis]) for axis in axes) for shape in shapes)
        return all_of([decides, *(self.is_ordered(operand, axes) for operand in operands)])

    def _is_channels_last(self, value: SSAValue) -> Term:
        """With gaps or an axis of size 1, PyTorch goes by strides that are not followed."""
        shape = self._shapes.dims(value)
        axes = channels_last(len(shape))
        found = all_of(less(1, size) for size in shape)
        if found is False or (is_ordered := self.is_ordered(value, axes)) is False:
            return False
        packed = dense_strides(shape, axes)
        is_packed = any_of(
            all_of([case.condition, *map(equal, case.strides.steps, packed)])
            for case in self.cases(value)
        )
        return all_of([found, is_ordered, is_packed])

    def _is_in_c_order(self, value: SSAValue) -> Term:
        """Of a tensor, or of all that a list holds."""
        if not isinstance(value.type, ListType):
            return self.is_ordered(value, long_axes(value), loosely=True)
        if not isinstance(item := value.type.item, TensorType) or item.rank < 2:
            return True
        return self._facts.agreed(value, Fact(self._is_in_c_order, usual=True)) or False

    def _is_broadcast_in(self, value: SSAValue, operands: Sequence[SSAValue], axes: Axes) -> Term:
        """Where operands disagree, PyTorch follows the first, and NumPy prefers C's order."""
        shape, is_c = self._shapes.dims(value), axes == long_axes(value)
        operands = [v for v in operands if len(long_axes(v)) > 1 and len(dims_of(v)) <= len(shape)]

        def agrees(operand: SSAValue) -> Term:
            missing = len(shape) - len(dims_of(operand))
            own = [axis - missing for axis in axes if axis >= missing]
            return self.is_ordered(operand, own, loosely=True)

        def decides(operand: SSAValue) -> Term:
            own = [1] * (len(shape) - len(dims_of(operand))) + [*self._shapes.dims(operand)]
            is_whole = len(dims_of(operand)) == len(shape) and all_of(map(equal, own, shape))
            return is_whole is not False and all_of([is_whole, self.is_ordered(operand, axes)])

        agreed = all_of(map(agrees, operands))
        if agreed is not False and not is_c:
            agreed = all_of([agreed, any_of(map(decides, operands))])
        if agreed is True or len(operands) < 2:
            return agreed
        if type_of_tensor(value).kind == "torch":
            return any_of([agreed, decides(operands[0])])
        if not is_c:
            return agreed
        is_small = less(product(*shape), _FEWEST_REUSED)
        return any_of([agreed, all_of([is_small, any_of(map(decides, operands))])])

    def is_ordered(self, value: SSAValue, axes: Sequence[int], *, loosely: bool = False) -> Term:
        """Whether these axes certainly lie in this order. `loosely` ignores expanded ones."""
        axes = _only_long(value, axes)
        fact = Fact(self._is_ordered, (axes, loosely), usual=True)
        return len(axes) < 2 or self._facts.of(value, fact)

    def _is_ordered(self, value: SSAValue, axes: Axes, loosely: bool) -> Term:
        if axes != _only_long(value, axes):  # One arm of a join may have a size of 1.
            return self.is_ordered(value, axes, loosely=loosely)
        op, shape = value.owner, self._shapes.dims(value)
        if self.made(value) is not None:
            return self._has_order(value, self.orders(value), axes)
        if isinstance(op, ops.ViewOrCopyOp | ops.ConstantOp):
            is_c = not isinstance(op, ops.ReshapeOp) or any_of(
                [self.is_ordered(op.source, long_axes(op.source)), self.is_copy(op)]
            )
            return self._has_order(value, [(long_axes(value), is_c)], axes)
        if isinstance(op, ops.ViewOp):
            sources = source_axes(op)
            old = [sources[axis] for axis in axes]
            if len(set(old)) < len(old):
                return False
            found = [self.is_ordered(op.source, old, loosely=loosely)]
            if isinstance(op, ops.ExpandOp) and not loosely:
                found += [equal(self._shapes.dims(op.source)[axis], shape[axis]) for axis in axes]
            return all_of(found)
        if self._joins.is_join(value):
            return self._facts.at_join(value, Fact(self._is_ordered, (axes, loosely), usual=True))
        steps = self._given_strides(value)
        is_plain, nested = is_dense(shape, steps), is_nested(shape, steps, axes, loosely=loosely)
        if axes == tuple(sorted(axes)):
            return any_of([is_plain, nested])
        # This leaves nothing to compute for a target whose inputs are contiguous.
        return all_of([self._is_exact or negated(is_plain), nested])

    def _has_order(self, value: SSAValue, orders: list[tuple[Axes, Term]], axes: Axes) -> Term:
        shape = self._shapes.dims(value)

        def is_implied(order: Axes) -> Term:
            pairs = itertools.combinations(axes, 2)
            swapped = [(a, b) for a, b in pairs if order.index(a) > order.index(b)]
            return all_of(any_of([less(shape[a], 2), less(shape[b], 2)]) for a, b in swapped)

        if not self._is_exact:
            return any_of(holds for order, holds in orders if is_implied(order) is True)
        return any_of(all_of([holds, is_implied(order)]) for order, holds in orders)

    def _weight_strides(self, op: ops.WeightOp) -> list[int]:
        array = self._joins.graph.weights[op.key.data]
        return [stride // array.itemsize for stride in array.strides]

    def _given_strides(self, value: SSAValue) -> Sequence[Term]:
        if isinstance(value.owner, ops.WeightOp):
            return self._weight_strides(value.owner)
        return [
            dense
            if dims_of(value)[axis] == 1 or self._has_plain_inputs
            else formula(ops.StrideOp, value, dense, axis=axis, decides_values=self._is_exact)
            for axis, dense in enumerate(dense_strides(self._shapes.dims(value)))
        ]

    def cases(self, value: SSAValue) -> list[Case]:
        found: list[Case] = self._facts.remembered((value, Case), lambda: self._cases(value))
        return found

    def _cases(self, value: SSAValue) -> list[Case]:
        op, shape = value.owner, self._shapes.dims(value)
        if self.made(value) is not None:
            return [
                Case(holds, Strides(value, 0, dense_strides(shape, axes)))
                for axes, holds in self.orders(value)
            ]
        if isinstance(op, ops.ViewOp):
            return [
                replace(case, strides=through_view(op, case.strides, self._shapes))
                for case in self.cases(op.source)
            ]
        if isinstance(op, ops.ReshapeOp):
            return [new for old in self.cases(op.source) for new in self._reshaped(op, old)]
        if isinstance(op, ops.ContiguousOp | ops.ConstantOp | ops.UndefinedOp):
            return [Case(True, Strides(value, 0, dense_strides(shape)))]
        if not self._joins.is_join(value):
            return [Case(True, Strides(value, 0, self._given_strides(value)))]
        is_plain = self._facts.of(value, Fact(self._has_dense_strides, usual=True))
        if is_plain is True or not self._is_exact:
            return [Case(is_plain, Strides(value, 0, dense_strides(shape)))]
        steps = [self._facts.of(value, self._stride_fact(axis)) for axis in range(len(shape))]
        return [Case(self.is_known(value), Strides(value, 0, steps))]

    def _reshaped(self, op: ops.ReshapeOp, old: Case) -> Iterator[Case]:
        before, after = self._shapes.dims(op.source), self._shapes.dims(op.result)
        is_plain, steps = is_dense(before, old.strides.steps), dense_strides(after)
        yield Case(all_of([old.condition, is_plain]), replace(old.strides, steps=steps))
        if is_plain is not True and self._is_exact:
            is_view = is_reshapable(before, old.strides.steps, after)
            viewed = reshaped_strides(before, old.strides.steps, after)
            condition = all_of([old.condition, negated(is_plain), is_view])
            yield Case(condition, replace(old.strides, steps=viewed))
            yield Case(all_of([old.condition, negated(is_view)]), Strides(op.result, 0, steps))

    def _stride_fact(self, axis: int) -> Fact:
        return Fact(self._stride, (axis,), usual=1, unknown=1)

    def _is_joined(self, value: SSAValue) -> bool:
        return value not in self._notes.made and self._joins.is_join(value)

    def _stride(self, value: SSAValue, axis: int) -> Term:
        if self._is_joined(value):
            return self._facts.at_join(value, self._stride_fact(axis))
        cases = self.cases(value)
        found = cases[-1].strides.steps[axis] if cases else 1
        for case in cases[:-1]:
            found = where(case.condition, case.strides.steps[axis], found)
        return found

    def is_known(self, value: SSAValue) -> Term:
        return self._facts.of(value, Fact(self._is_known, usual=True))

    def _is_known(self, value: SSAValue) -> Term:
        if self._is_joined(value):
            return self._facts.at_join(value, Fact(self._is_known, usual=True))
        return any_of(case.condition for case in self.cases(value))

    def _has_dense_strides(self, value: SSAValue) -> Term:
        if self._is_joined(value):
            return self._facts.at_join(value, Fact(self._has_dense_strides, usual=True))
        shape = self._shapes.dims(value)
        return any_of(
            all_of([case.condition, is_dense(shape, case.strides.steps)])
            for case in self.cases(value)
        )

    def is_contiguous(self, value: SSAValue) -> Term:
        shape = self._shapes.dims(value)
        return any_of(
            all_of([case.condition, is_dense(shape, case.strides.steps, exactly=False)])
            for case in self.cases(value)
        )

    def _is_view_in(self, op: Operation, steps: Sequence[Term] | None) -> Term:
        before, after = self._shapes.dims(op.operands[0]), self._shapes.dims(op.results[0])
        if isinstance(op, ops.ReshapeOp):
            is_plain = steps is not None and is_dense(before, steps)
            return is_plain is True or any_of([is_plain, is_reshapable(before, steps, after)])
        return steps is not None and is_dense(before, steps, exactly=False)

    def is_always_view(self, op: ops.ViewOrCopyOp) -> bool:
        """Whether a reshape is a view for any strides, as it is where axes are only split."""
        return self._is_view_in(op, None) is True

    def is_copy(self, op: ops.ViewOrCopyOp) -> Term:
        """Whether the library certainly cannot give a view."""
        return not self.is_always_view(op) and any_of(
            all_of([negated(self._is_view_in(op, case.strides.steps)), case.condition])
            for case in self.cases(op.source)
        )

    def is_decided(self, op: ops.ViewOrCopyOp) -> Term:
        """Whether it is known if the library gives a view."""
        return self.is_always_view(op) or any_of(
            [self._is_view_in(op, None), *(case.condition for case in self.cases(op.source))]
        )


def indexed_axes(op: ops.GatherOp) -> tuple[range, dict[int, int]]:
    """The result's axes that come from the indices, and where each other one of the source is."""
    first, count, old_rank = op.axis.data, len(op.indices), len(dims_of(op.source))
    growth = len(dims_of(op.result)) - old_rank
    kept = {axis: axis for axis in range(first)}
    kept |= {axis: axis + growth for axis in range(first + count, old_rank)}
    return range(first, first + count + growth), kept
