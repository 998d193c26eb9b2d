"""Writes the table of rules by which a program's results take their order in memory."""

from collections.abc import Iterator, Sequence

from xdsl.ir import SSAValue

from tensorscript.frontend.memory.joins import Joins
from tensorscript.frontend.memory.layouts import Layouts, indexed_axes, long_axes
from tensorscript.frontend.memory.strides import source_axes
from tensorscript.frontend.memory.terms import Shapes, Term, product
from tensorscript.frontend.staging.memory_notes import Made, Order
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.signature.order_rules import (
    EITHER,
    EXPANDED,
    INPUT,
    KINDS,
    RESULT,
    SHORT,
    Layout,
    Rule,
    channels_last,
    dense,
    layout_of,
    layouts_of,
)
from tensorscript.ir.types import ListType, TensorType, dims_of, innermost_type

_UNKNOWN = Rule(EITHER)
# In the place of memory that the call has not made, whose order is never changed.
_OUTSIDE = Rule(EITHER, (), (0,))
# These give a new tensor, and the same order if they are applied to it again.
_IDEMPOTENT = ("torch", "numpy", "strides", "channels", "all_channels", "fortran")


def _tensor_type(value: SSAValue) -> TensorType | None:
    found = innermost_type(value.type)
    return found if isinstance(found, TensorType) else None


def c_layout(value: SSAValue) -> Layout:
    """Of a tensor, or of the tensors in a list."""
    found = _tensor_type(value)
    return dense(tuple(SHORT if dim == 1 else 1 for dim in found.dims)) if found else ()


def has_order(value: SSAValue) -> bool:
    """Whether it is, or holds, a tensor with two axes that may be long."""
    return max(c_layout(value), default=0) > 1


class OrderTable:
    """The rules that lead to some tensors of a graph. Equal rules share a row."""

    def __init__(self, joins: Joins, layouts: Layouts, shapes: Shapes) -> None:
        self._joins, self._made, self._shapes = joins, layouts.made, shapes
        self._rules: list[Rule] = []
        self._rows: dict[Rule, int] = {}
        self._values: dict[tuple[SSAValue, bool], int] = {}
        # The joins whose sources are being visited, and whether one of those has led back to it.
        self._open: dict[int, bool] = {}
        self._usual: list[dict[Layout, None]] = []

    def usual_layouts(self, value: SSAValue) -> list[Layout]:
        """Those that it may have where the arguments are contiguous."""
        if (row := self._row_of(value)) >= len(self._usual):
            self._usual = layouts_of(self._rules, {})
        return [*self._usual[row]]

    def for_results(self, results: Sequence[SSAValue]) -> list[Rule]:
        """The table for a signature, without the results that are always new and in C order."""
        ends = [
            Rule(RESULT, (row,), (at,))
            for at, value in enumerate(results)
            if self._rules[row := self._row_of(value, if_new=True)]
            not in (_OUTSIDE, Rule("fixed", (), c_layout(value)))
        ]
        kept = sorted(traverse([it.rows[0] for it in ends], lambda it: self._rules[it].rows))
        places = {row: place for place, row in enumerate(kept)}
        rules = [*map(self._rules.__getitem__, kept), *ends]
        return [it._replace(rows=tuple(map(places.__getitem__, it.rows))) for it in rules]

    def _is_made(self, value: SSAValue) -> bool:
        return not isinstance(value.type, ListType) and self._made(value) is not None

    def _add(self, rule: Rule) -> int:
        if rule not in self._rows:
            self._rows[rule] = len(self._rules)
            self._rules.append(rule)
        return self._rows[rule]

    def _fixed(self, layout: Layout) -> int:
        return self._add(Rule("fixed", (), layout))

    def _rule(self, kind: str, rows: Sequence[int], numbers: Layout) -> int:
        """A row for the rule. A long chain of operations mostly comes to few."""
        rows = rows if kind == "nested" else [*dict.fromkeys(rows)]
        operands = [self._rules[row] for row in rows]
        known = [it.numbers for it in operands if it.kind == "fixed"]
        if len(known) == len(operands):
            return self._fixed(KINDS[kind](numbers, *known) if known else numbers)
        first = operands[0]
        is_whole = first.kind in _IDEMPOTENT and first.numbers == numbers
        if kind == "torch" and first.kind == "fixed" and dense(first.numbers) == numbers:
            is_whole = EXPANDED not in first.numbers
        if is_whole and (kind == "torch" or (len(rows) == 1 and kind in (first.kind, "numpy"))):
            return rows[0]
        if kind == "numpy" and numbers in known:
            return self._fixed(numbers)
        if kind == "channels" and known and all(it == dense(it) for it in known):
            return self._rule(kind, [it for it in rows if self._rules[it].kind != "fixed"], numbers)
        return self._add(Rule(kind, (*rows,), numbers))

    def _row_of(self, value: SSAValue, *, if_new: bool = False) -> int:
        """With `if_new`, the row is only for the paths on which the call makes its memory."""
        if_new = if_new and not self._is_made(viewed(value)[-1])
        if (value, if_new) not in self._values:
            self._values[value, if_new] = self._new_row(value, if_new)
        if (row := self._values[value, if_new]) in self._open:
            self._open[row] = True
        return row

    def _new_row(self, value: SSAValue, if_new: bool) -> int:
        op, usual, graph = value.owner, c_layout(value), self._joins.graph
        if not has_order(value):
            return self._fixed(usual)
        if isinstance(value.type, ListType):
            return self._joined(value, if_new)
        if (made := self._made(value)) is not None:
            return self._new_tensor(value, made)
        if if_new and (self._joins.is_given(value) or isinstance(op, ops.WeightOp)):
            return self._add(_OUTSIDE)
        if op is graph.block:
            return self._add(Rule(INPUT, (), (graph.inputs.index(value), *usual)))
        if isinstance(op, ops.WeightOp):
            weight = graph.weights[op.key.data]
            return self._fixed(layout_of(weight.shape, weight.strides))
        if isinstance(op, ops.ViewOp):
            old = dims_of(op.source)
            sources = [
                SHORT if step == SHORT else EXPANDED if old[axis] == 1 else axis + 1
                for axis, step in zip(source_axes(op), usual, strict=True)
            ]
            if isinstance(op, ops.SliceOp) and _is_at_most_one(op.length):
                sources[op.axis.data] = SHORT
            return self._view(op.source, sources, if_new=if_new)
        if isinstance(op, ops.ReshapeOp) and has_order(op.source):
            groups = _groups(op, self._shapes)
            marked = [*groups[: -len(usual)], *map(_unless_short, groups[-len(usual) :], usual)]
            return self._rule("reshape", [self._row_of(op.source)], (*marked,))
        if isinstance(op, ops.GetOp):
            return self._row_of(op.source, if_new=if_new)
        return self._joined(value, if_new) if self._joins.is_join(value) else self._fixed(usual)

    def _view(self, source: SSAValue, axes: Sequence[int], *, if_new: bool = False) -> int:
        if self._rules[row := self._row_of(source, if_new=if_new)] == _OUTSIDE:
            return row
        same = [_unless_short(axis, step) for axis, step in enumerate(c_layout(source), 1)]
        return row if [*axes] == same else self._rule("view", [row], (*axes,))

    def _joined(self, join: SSAValue, if_new: bool) -> int:
        """Its row is taken first, since a loop may lead back to it."""
        self._values[join, if_new] = row = len(self._rules)
        self._rules.append(_UNKNOWN)
        self._open[row] = False
        found = dict.fromkeys(self._sources(join, if_new))
        rows = [it for it in found if it != row and self._rules[it] != _OUTSIDE]
        self._rules[row] = Rule(EITHER, (*rows,)) if rows else _OUTSIDE
        return row if self._open.pop(row) or len(rows) != 1 else rows[0]

    def _sources(self, join: SSAValue, if_new: bool) -> Iterator[int]:
        usual, inputs = c_layout(join), self._joins.graph.inputs
        for source in self._joins.sources(join):
            if source is not None:
                yield self._row_of(source, if_new=if_new)
            if source is not None or if_new:
                continue
            given = [
                at
                for at, it in enumerate(inputs)
                if it in self._joins.aliases.roots(join) and c_layout(it) == usual
            ]
            yield from (self._add(Rule(INPUT, (), (at, *usual))) for at in given)
            yield from [self._fixed(usual)] * (not given)

    def _new_tensor(self, value: SSAValue, made: Made) -> int:
        usual, is_torch = c_layout(value), getattr(value.type, "kind", None) == "torch"
        rank, elementwise = len(usual), "torch" if is_torch else "numpy"
        operands = [it for it in made.operands if has_order(it)]
        peers = [it for it in operands if len(c_layout(it)) == rank]

        def following(kind: str, values: Sequence[SSAValue]) -> int:
            return self._rule(kind, [*map(self._row_of, values)], usual)

        match made.order:
            case Order.UNKNOWN:
                return self._add(_UNKNOWN)
            case Order.COLUMNS:
                return self._fixed(dense(usual, (*range(rank - 2), rank - 1, rank - 2)))
            case Order.CHANNELS_LAST:
                return self._fixed(dense(usual, channels_last(rank)))
            case Order.SAMPLED | Order.FIXED:
                return self._fixed(dense(usual, made.axes))
            case Order.ELEMENTWISE:
                return following(elementwise, [it for it in operands if len(c_layout(it)) <= rank])
            case Order.LIKE:
                model = [it for it in peers[:1] if it is made.operands[0]]
                return following("torch" if is_torch else "strides", model)
            case Order.CHANNELS:
                return following("channels", peers)
            case Order.JOINED if is_torch:
                return following("all_channels", peers)
            case Order.FORTRAN:
                return following("fortran", peers[:1])
            case Order.MAPPED if operands:
                axes = [it + 1 if it >= 0 else SHORT for it in made.axes]
                alike = (it for it in operands if len(c_layout(it)) == len(c_layout(operands[0])))
                return self._rule(elementwise, [self._view(it, axes) for it in alike], usual)
            case Order.JOINED | Order.SIMILAR:
                return following(elementwise, peers)
            case Order.INDEXED:
                return self._indexed(value, made, is_torch=is_torch)
        return self._fixed(usual)

    def _indexed(self, value: SSAValue, made: Made, *, is_torch: bool) -> int:
        """PyTorch goes over the source and the indices together. NumPy puts the indices outside."""
        assert isinstance(value.owner, ops.GatherOp)
        (new, kept), usual = indexed_axes(value.owner), c_layout(value)
        source, *indices = made.operands
        old = {axis: at + 1 for at, axis in kept.items() if at in long_axes(source)}
        inner = self._view(source, [old.get(axis, min(step, 0)) for axis, step in enumerate(usual)])
        outer = []
        for index in indices:
            own = dict(zip(new[::-1], range(len(dims_of(index)), 0, -1), strict=False))
            outer.append(self._view(index, [own.get(axis, SHORT) for axis in range(len(usual))]))
        if is_torch:
            return self._rule("torch", [inner, *outer], usual)
        leading = dense(tuple(step if axis in new else SHORT for axis, step in enumerate(usual)))
        followed = [] if old else outer
        return self._rule("nested", [self._rule("numpy", followed, leading), inner], usual)


def _is_at_most_one(length: SSAValue) -> bool:
    """As that of `x[:1]` is, although its type leaves it open."""
    bounds = length.owner.operands if isinstance(length.owner, ops.MinOp) else ()
    return any(ops.constant_number(it) in (0, 1) for it in bounds)


def _unless_short(number: int, step: int) -> int:
    return SHORT if step == SHORT else number


def _groups(op: ops.ReshapeOp, shapes: Shapes) -> list[int]:
    """Numbers the axes before and after a reshape, alike where they hold the same elements."""
    old, new = shapes.dims(op.source), shapes.dims(op.result)
    # Sizes cannot be traced through all operations, but types show a `flatten` of the last axes.
    kept = len(new) - 1
    is_flattened = len(old) > len(new) and dims_of(op.source)[:kept] == dims_of(op.result)[:kept]
    cuts = [
        (i, j)
        for i in range(1, len(old))
        for j in range(1, len(new))
        if _is_equal(old[:i], new[:j]) or _is_equal(old[i:], new[j:]) or (is_flattened and i == j)
    ]
    return [
        sum(cut[side] <= axis for cut in cuts) + 1
        for side, shape in enumerate((old, new))
        for axis in range(len(shape))
    ]


def _is_equal(first: Sequence[Term], second: Sequence[Term]) -> bool:
    a, b = product(*first), product(*second)
    return a is b or (isinstance(a, int) and a == b)
