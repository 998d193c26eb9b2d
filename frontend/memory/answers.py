"""Answers the stand-ins' questions, and gives tensors their library's order where it shows.

A graph's new tensors are in C order, while those of PyTorch and NumPy often follow their
operands. That decides whether a later reshape gives a view or a copy.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.memory.access import Access
from tensorscript.frontend.memory.exposure import Exposure
from tensorscript.frontend.memory.joins import Joins
from tensorscript.frontend.memory.layouts import Layouts, long_axes
from tensorscript.frontend.memory.leaving import mark_leaving
from tensorscript.frontend.memory.order_table import OrderTable, has_order
from tensorscript.frontend.memory.strides import keeps_contiguity
from tensorscript.frontend.memory.terms import (
    Shapes,
    Term,
    all_of,
    any_of,
    emitted,
    equal,
    negated,
    product,
    require,
)
from tensorscript.frontend.staging.memory_notes import (
    ORDER_IS_ASKED,
    Ask,
    Notes,
    Order,
    Question,
    is_fresh,
)
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.analysis.pointwise import is_pointwise
from tensorscript.ir.analysis.suspensions import suspensions
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.order_rules import (
    POINTWISE,
    RESULT,
    Axes,
    Rule,
    axes_of,
    is_in_c_order,
)
from tensorscript.ir.types import ListType, TensorType, dims_of

_ORDER_SHOWS = (
    "whether this gives a view or a copy depends on a memory order that compiled code does not "
    "know, and the program could tell the difference",
    "Make the tensor contiguous where it is computed, with `.clone(memory_format="
    "torch.contiguous_format)` or NumPy's `.copy()`.",
)


def settle_memory(joins: Joins, notes: Notes) -> None:
    _Settler(joins, notes).run()


def _is_caught(question: Question) -> bool:
    return not all(isinstance(use.operation, ops.CheckOp) for use in question.placeholder.uses)


def _is_in_c_order(value: SSAValue) -> bool:
    """Whether the graph certainly has it in C order."""
    *views, root = (it.owner for it in viewed(value))
    keep_order = (not isinstance(op, ops.TransposeOp | ops.WindowOp) for op in views)
    return all(keep_order) and (is_fresh(viewed(value)[-1]) or isinstance(root, ops.RegionOp))


def _in_order(value: SSAValue, axes: Axes, build: Builder) -> SSAValue:
    if axes == long_axes(value):
        return value if is_fresh(value) else build.value(ops.ContiguousOp, value)
    order = (*(axis for axis in range(len(dims_of(value))) if axis not in axes), *axes)
    packed = build.value(ops.CopyOp, build.value(ops.TransposeOp, value, order=order))
    return build.value(ops.TransposeOp, packed, order=tuple(map(order.index, sorted(order))))


def _in_first_order(
    value: SSAValue, orders: Sequence[tuple[Axes, Term]], build: Builder
) -> SSAValue:
    """In the first order whose condition holds, or else in the last."""
    (axes, condition), *others = orders
    if not others:
        return _in_order(value, axes, build)
    test, arms = emitted(condition, build), (Block(), Block())
    for arm, choices in zip(arms, (orders[:1], others), strict=True):
        with build.inside(arm):
            build.add(ops.YieldOp, _in_first_order(value, choices, build))
    return build.add(ops.IfOp, test, types=[value.type], blocks=arms)[0]


_NOT_C = Order.COLUMNS, Order.CHANNELS_LAST


class _Settler:
    def __init__(self, joins: Joins, notes: Notes) -> None:
        self._joins, self._notes, shapes = joins, notes, Shapes()
        self._graph: Graph = joins.graph
        self._shapes = shapes
        self._quick = Layouts(joins, notes, shapes, is_exact=False)
        self._exact = Layouts(joins, notes, shapes, is_exact=True)
        self._plain = Layouts(joins, notes, shapes, is_exact=True, has_plain_inputs=True)
        self._access = Access(joins, notes, shapes, self._quick, self._exact)

    @cached_property
    def _exposure(self) -> Exposure:
        return Exposure(self._joins.aliases)

    def _is_kept(self, op: Operation) -> bool:
        """Evaluation leaves notes on paths that it then discards."""
        return op.get_toplevel_object() is self._graph.module

    def run(self) -> None:
        reshapes = [*filter(self._is_kept, self._notes.reshapes)]
        has_writes = reshapes and any(
            isinstance(op, ops.WriteOp | ops.ScatterOp | ops.CallOutOp)
            for op in self._graph.module.walk()
        )
        written = [op for op in reshapes if has_writes and self._is_written(op)]
        exposed = {value: op for op in written for value in self._exposed(op)}
        orders = {value: self._exact.orders(value) for value in exposed}
        questions = [q for q in self._notes.questions if self._is_kept(q.placeholder.op)]
        answers = [self._answer(question, written) for question in questions]
        leaving = self._leaving_orders()
        mark_leaving(self._joins, self._notes, self._access)
        for question, answer in zip(questions, answers, strict=True):
            build = Builder.before(question.placeholder.op)
            question.placeholder.replace_all_uses_with(emitted(answer, build))
        for value, op in exposed.items():
            self._require_known(value, orders[value], op)
        for value, choices in (leaving | orders).items():
            self._lay_out(value, choices)
        for question in questions:
            _drop(question.placeholder.op)
        for function in self._graph.functions.values():
            structure.update_function_type(function)

    def _is_written(self, op: ops.ViewOrCopyOp) -> bool:
        # Any vector can be reshaped in place, but only its stride says if it is contiguous.
        fewest_axes = 1 if isinstance(op, ops.ContiguousOp) else 2
        return len(long_axes(op.source)) >= fewest_axes and self._joins.aliases.has_writers(
            op.result
        )

    def _new_tensors_behind(
        self, values: Iterable[SSAValue], is_followed: Callable[[SSAValue], bool] = bool
    ) -> list[SSAValue]:
        def sources(value: SSAValue) -> Iterable[SSAValue]:
            op, found = value.owner, list[SSAValue | None]()
            if isinstance(value.type, ListType):
                found = self._joins.sources(value)
            elif self._exact.made(value) is not None:
                pass
            elif isinstance(op, ops.ViewOp | ops.ReshapeOp):
                found = [op.source]
            elif self._joins.is_join(value):
                found = self._joins.sources(value)
            return (it for it in found if it is not None and is_followed(it))

        behind = traverse(filter(is_followed, values), sources)
        return [it for it in behind if not isinstance(it.type, ListType) and self._exact.made(it)]

    def _exposed(self, op: ops.ViewOrCopyOp) -> list[SSAValue]:
        """The new tensors that must have their library's order, for this to do what it does."""
        if self._exact.is_always_view(op):
            return []
        return [
            value
            for value in self._new_tensors_behind([op.source])
            if len(axes := long_axes(value)) > 1
            and not (is_fresh(value) and self._quick.orders(value) == [(axes, True)])
            and self._exposure.shows(op, [value])
        ]

    def _last_op(self, value: SSAValue) -> Operation:
        """The call's own steps rely on C order, so another one starts after them."""
        made = self._exact.made(value)
        assert made is not None and isinstance(value.owner, Operation)
        return made.last_op if made.last_op.parent is value.owner.parent else value.owner

    def _require_known(
        self, value: SSAValue, orders: Sequence[tuple[Axes, Term]], reshape: Operation
    ) -> None:
        if not orders:
            raise error_at(reshape, *_ORDER_SHOWS)
        following = self._last_op(value).next_op
        assert following is not None
        build = Builder.before(following)
        build.location = reshape.location
        is_empty = equal(product(*self._shapes.dims(value)), 0)
        require(any_of([*(condition for _, condition in orders), is_empty]), build, _ORDER_SHOWS)

    def _lay_out(self, value: SSAValue, orders: Sequence[tuple[Axes, Term]]) -> None:
        last, spans = self._last_op(value), self._joins.aliases.spans
        assert last.next_op is not None
        later = [use for use in value.uses if spans.get(use.operation, (0, 0))[0] > spans[last][1]]
        build = Builder.before(last.next_op)
        build.location = last.location
        ordered = _in_first_order(value, orders, build)
        for use in later:
            use.operation.operands[use.index] = ordered

    def _leaving_orders(self) -> dict[SSAValue, list[tuple[Axes, Term]]]:
        """The new tensors that the caller gets, where contiguous arguments give another order.

        For other arguments the signature has the table, and the call copies what it must.
        """
        graph, table = self._graph, OrderTable(self._joins, self._quick, self._shapes)
        rules = table.for_results(graph.outputs)
        all_follow = sum(it.kind == RESULT for it in rules) == sum(map(has_order, graph.outputs))
        rules += [Rule(POINTWISE)] * (bool(rules) and all_follow and is_pointwise(graph))
        graph.schema = replace(graph.schema, orders=tuple(map(str, rules)))
        leaving = [it for at, it in enumerate(graph.outputs) if at not in graph.schema.leaf_results]
        if isinstance(graph.schema.result, specs.Stream):
            leaving += [it for op in suspensions(graph) for it in op.operands]

        def is_followed(value: SSAValue) -> bool:
            if not isinstance(value.owner, ops.ReshapeOp):
                return has_order(value)
            return not all(map(is_in_c_order, table.usual_layouts(value)))

        found: dict[SSAValue, list[tuple[Axes, Term]]] = {}
        for value in self._new_tensors_behind(leaving, is_followed):
            usual = long_axes(value)
            layouts = table.usual_layouts(value)
            orders = {tuple(it for it in axes_of(layout) if it in usual) for layout in layouts}
            if len(orders) > 1:
                choices = [(it, self._has_order(value, it)) for it in sorted(orders - {usual})]
                found[value] = [*(it for it in choices if it[1] is not False), (usual, True)]
            elif orders and not (usual in orders and _is_in_c_order(value)):
                found[value] = [(orders.pop(), True)]
        return found

    def _has_order(self, value: SSAValue, axes: Axes) -> Term:
        """Whether a new tensor has it, on the path that a call with contiguous arguments takes."""
        made, rank = self._plain.made(value), len(dims_of(value))
        if made is None or made.order not in (Order.SIMILAR, Order.MAPPED):
            return dict(self._plain.orders(value)).get(axes, False)
        model, sources = made.operands[0], made.axes or range(rank)
        fits = isinstance(model.type, TensorType) and bool(made.axes or model.type.rank == rank)
        return fits and self._plain.is_ordered(
            model, [sources[it] for it in axes if sources[it] >= 0]
        )

    def _answer(self, question: Question, written: Sequence[ops.ViewOrCopyOp]) -> Term:
        value, access = question.values[0], self._access
        match question.ask:
            case Ask.IS_WRITABLE:
                return negated(access.is_read_only(value, if_given_so=_is_caught(question)))
            case Ask.IS_UNEXPANDED:
                return negated(access.is_expanded(value))
            case Ask.IS_APART | Ask.IS_APART_OR_BROADCAST:
                lenient = question.ask is Ask.IS_APART_OR_BROADCAST
                return negated(access.overlap(*question.values, unless_broadcast=lenient))
            case Ask.IS_ORDERED:
                return self._exact.is_ordered(value, long_axes(value))
            case Ask.IS_CONTIGUOUS:
                build = Builder.before(question.placeholder.op)
                require(self._exact.is_known(value), build, ORDER_IS_ASKED)
                return self._exact.is_contiguous(value)
        op = value.owner
        assert isinstance(op, ops.ReshapeOp)
        if op in written and (
            self._joins.aliases.is_from_outside(value) or self._exposure.shows(op, [op.source])
        ):
            require(self._exact.is_decided(op), Builder.before(op), _ORDER_SHOWS)
        elif not (_is_caught(question) or self._is_of_argument(op)):
            is_unusual = self._is_unusual_before_a_join(op)
            if is_unusual is False:
                return negated(self._quick.is_copy(op))
            if is_unusual is not True:
                carried = all_of([is_unusual, self._exact.is_copy(op)])
                return negated(any_of([self._quick.is_copy(op), carried]))
        return negated(self._exact.is_copy(op))

    def _is_of_argument(self, op: ops.ReshapeOp) -> bool:
        """Other strides than the usual ones mostly fail here, so no target may ignore them."""
        *views, root = viewed(op.source)
        return root.owner is self._graph.block and all(
            isinstance(view.owner, ops.ViewOp) and view not in self._notes.made for view in views
        )

    def _is_unusual_before_a_join(self, op: ops.ReshapeOp) -> Term:
        """Only then is it worth carrying strides along, just to raise where the library does."""
        if self._quick.is_decided(op) is True:
            return False
        pending, seen, strided = [(op.source, False)], set[SSAValue](), []
        is_in_entry = self._graph.entry.is_ancestor(op)
        while pending:
            value, is_behind_join = pending.pop()
            maker, made = value.owner, self._quick.made(value)
            if value in seen or len(long_axes(value)) < 2:
                continue
            seen.add(value)
            if made is not None and made.order in (Order.ELEMENTWISE, Order.LIKE):
                pending += [(operand, is_behind_join) for operand in made.operands]
            elif made is not None and made.order in _NOT_C and is_behind_join:
                return True
            elif maker is self._graph.block and is_behind_join and is_in_entry:
                strided.append(negated(self._quick.is_contiguous(value)))
            elif made is None and isinstance(maker, ops.ViewOp):
                if is_behind_join and not keeps_contiguity(maker):
                    return True
                pending.append((maker.source, is_behind_join))
            elif made is None and self._joins.is_join(value):
                pending += [(v, True) for v in self._joins.sources(value) if v is not None]
        return any_of(strided)


def _drop(placeholder: Operation) -> None:
    """Its answer comes just before it. If that is true, the check after it goes too."""
    answer, following = placeholder.prev_op, placeholder.next_op
    structure.erase(placeholder)
    if isinstance(following, ops.CheckOp) and following.condition.owner is answer:
        assert answer is not None
        if ops.constant_number(following.condition) is True:
            structure.erase(following)
            structure.erase(answer)
