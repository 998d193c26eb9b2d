"""Finds the broadcasts, index wrapping and checks that ONNX's operators do themselves.

A check can go if an operator soon after it fails in the same cases. That operator must take
tensors from before the check, since the sizes of later ones are known only if it passed.
"""

from collections.abc import Hashable, Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.exceptions import is_raise_statement
from tensorscript.ir.types import INT, NumberType, TensorType
from tensorscript.passes.sizes import Poly, SizeAnalysis
from tensorscript.passes.sizes.polynomials import poly

# What an operator enforces: its kind, then sizes or ints in normal form.
Demand = tuple[Hashable, ...]
_ONE = poly(1)


def _terms(value: SSAValue, joint: type[ops.BinaryOp]) -> Iterator[SSAValue]:
    pending = [value]
    while pending:
        term = pending.pop()
        if isinstance(term.owner, joint):
            pending += term.owner.operands
        else:
            yield term


def _before_expanding(value: SSAValue) -> SSAValue:
    return value.owner.source if isinstance(value.owner, ops.ExpandOp) else value


def _before_unsqueezing(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, ops.UnsqueezeOp):
        value = value.owner.source
    return value


def _is_range(indices: SSAValue) -> bool:
    """ONNX Runtime turns a `Gather` of a `Range` into a `Slice`, which never fails."""
    while isinstance(indices.owner, ops.CopyOp | ops.CastOp | ops.ViewOp | ops.ViewOrCopyOp):
        indices = indices.owner.source
    return isinstance(indices.owner, ops.IotaOp)


def _inputs_behind(value: SSAValue, depth: int = 6) -> Iterator[SSAValue]:
    """The value, and the sizes and tensors that conditions and broadcasts make it from."""
    yield value
    op = value.owner
    on_numbers = isinstance(op, ops.ElementwiseOp) and isinstance(value.type, NumberType)
    if depth and isinstance(op, ops.ValueOp) and (on_numbers or isinstance(op, ops.ExpandOp)):
        for operand in op.operands:
            yield from _inputs_behind(operand, depth - 1)


class LocalSizes(SizeAnalysis):
    """A size analysis that also keeps sizes as each check or broadcast sees them.

    Those follow from the equalities found up to that operation.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._local: dict[tuple[Operation, SSAValue], tuple[Poly, ...]] = {}
        self.run()

    def visit(self, op: Operation) -> None:
        entries, resolve = self.state.entries, self.state.facts.resolve
        if isinstance(op, ops.CheckOp) or _broadcasts(op):
            for value in {found for operand in op.operands for found in _inputs_behind(operand)}:
                self._local[op, value] = tuple(map(resolve, entries.get(value, ())))
        super().visit(op)

    def at(self, op: Operation, value: SSAValue) -> tuple[Poly, ...]:
        """A tensor's sizes, or an int alone."""
        return self._local.get((op, value)) or self.state.entries[value]


def _broadcasts(op: Operation) -> bool:
    can = isinstance(op, ops.BinaryOp | ops.WhereOp | ops.MatmulOp)
    return can and isinstance(op.results[0].type, TensorType)


class RepeatedChecks:
    """The checks and broadcasts in a graph that ONNX's operators would only repeat."""

    def __init__(self, graph: Graph, sizes: LocalSizes) -> None:
        self._sizes = sizes
        # The operands of each operation that can broadcast them itself.
        self.unexpanded: dict[Operation, list[SSAValue]] = {}
        # The terms of each check's condition that are left to check.
        self.remaining: dict[Operation, list[SSAValue]] = {}
        # The results of the operations that stand in for the other terms.
        self.enforcers: set[SSAValue] = set()
        for block in graph.entry.walk_blocks():
            self._block(block)

    def _block(self, block: Block) -> None:
        enforced: dict[Demand, Operation] = {}
        later: set[SSAValue] = set()
        for op in reversed(block.ops):
            later.update(op.results)
            if isinstance(op, ops.IfOp | ops.LoopOp):
                enforced.clear()
            elif isinstance(op, ops.CheckOp):
                terms = _terms(op.condition, ops.AndOp)
                self.remaining[op] = [t for t in terms if not self._drops(op, t, enforced, later)]
            else:
                if _broadcasts(op):
                    self._note_broadcast(op)
                enforced.update(dict.fromkeys(self._demands(op), op))

    def _drops(
        self,
        check: ops.CheckOp,
        term: SSAValue,
        enforced: dict[Demand, Operation],
        later: set[SSAValue],
    ) -> bool:
        enforcer = enforced.get(self._meaning(check, term))
        if enforcer is None or is_raise_statement(check.error.data):
            return False
        operands = self.unexpanded.get(enforcer, enforcer.operands)
        if not later.isdisjoint(_before_unsqueezing(v) for v in operands if v.type != INT):
            return False
        self.enforcers.update(enforcer.results)
        return True

    def _meaning(self, check: ops.CheckOp, term: SSAValue) -> Demand:
        op, number = term.owner, self._sizes.number
        if isinstance(op, ops.InRangeOp):
            return "indices", op.indices, number(op.low), number(op.high)
        if isinstance(op, ops.LtOp | ops.LeOp) and op.lhs.type == INT:
            return "not negative", number(op.rhs) - number(op.lhs) - int(isinstance(op, ops.LtOp))
        options = [option.owner for option in _terms(term, ops.OrOp)]
        tests = [test for test in options if isinstance(test, ops.EqOp) and test.lhs.type == INT]
        if len(tests) < len(options):
            return ()
        if len(tests) == 1:
            return "equal", frozenset(map(number, tests[0].operands))
        pairs = {frozenset(self._sizes.at(check, v)[0] for v in test.operands) for test in tests}
        sizes = frozenset().union(*pairs) - {_ONE}
        stretches = {frozenset([size, _ONE]) for size in sizes if size.constant is None}
        return ("broadcast", sizes) if pairs == {sizes, *stretches} else ()

    def _demands(self, op: Operation) -> Iterator[Demand]:
        dims = self._sizes.dims
        if isinstance(op, ops.SelectOp | ops.GetOp):
            found = self.index_of(op)
            index = poly(found) if isinstance(found, int) else self._sizes.number(found)
            for size in self._lengths(op):
                yield from [("not negative", index + size), ("not negative", size - index - 1)]
        elif isinstance(op, ops.GatherOp) and len(op.indices) == 1 and not _is_range(op.indices[0]):
            size = dims(op.source)[op.axis.data]
            yield "indices", op.indices[0], -size, size
        elif isinstance(op, ops.MatmulOp):
            yield "equal", frozenset([dims(op.lhs)[-1], dims(op.rhs)[-2]])
        if op in self.unexpanded and isinstance(op, _ALWAYS_BROADCASTING):
            for column in self._columns(op, self.unexpanded[op]):
                yield "broadcast", frozenset(column) - {_ONE}

    def _lengths(self, op: ops.SelectOp | ops.GetOp) -> list[Poly]:
        if isinstance(op, ops.SelectOp):
            return [self._sizes.dims(op.source)[op.axis.data]]
        users = (use.operation for use in op.source.uses)
        return [self._sizes.number(user.result) for user in users if isinstance(user, ops.LengthOp)]

    def index_of(self, op: ops.SelectOp | ops.GetOp) -> SSAValue | int:
        """The index as Python wrote it, before a negative one had the length added."""
        number, choice = self._sizes.number, op.index.owner
        for size in self._lengths(op):
            from_end = (number(op.index) - size).constant
            if from_end is not None and from_end < 0 and size.constant is None:
                return from_end
            if isinstance(choice, ops.WhereOp) and isinstance(
                test := choice.condition.owner, ops.LtOp
            ):
                wrapped = choice.chosen.owner
                if (
                    test.lhs is choice.otherwise
                    and ops.constant_number(test.rhs) == 0
                    and isinstance(wrapped, ops.AddOp)
                    and set(map(number, wrapped.operands)) == {number(test.lhs), size}
                ):
                    return test.lhs
        return op.index

    def _columns(self, op: Operation, tensors: Sequence[SSAValue]) -> list[list[Poly]]:
        """For each axis that broadcasts, from the last, the sizes that meet there."""
        skipped = 2 * isinstance(op, ops.MatmulOp)
        shapes = [self._sizes.at(op, tensor)[::-1][skipped:] for tensor in tensors]
        rank = max(map(len, shapes))
        return [[shape[axis] for shape in shapes if axis < len(shape)] for axis in range(rank)]

    def _note_broadcast(self, op: Operation) -> None:
        sources = list(map(_before_expanding, op.operands))
        columns = self._columns(op, sources)
        if isinstance(op, ops.MatmulOp):
            columns = [[], [], *columns]
        for operand in op.operands:
            if isinstance(expand := operand.owner, ops.ExpandOp):
                old = self._sizes.at(op, expand.source)[::-1]
                for size, before, column in zip(expand.sizes[::-1], old, columns, strict=False):
                    if not self._is_common_size(op, size, [before, *column]):
                        return
        self.unexpanded[op] = sources

    def _is_common_size(self, op: Operation, size: SSAValue, given: Sequence[Poly]) -> bool:
        """Whether it is one of the sizes, or `b if a == 1 else a` of two that are."""
        if self._sizes.at(op, size)[0] in given:
            return True
        choice = size.owner
        if not isinstance(choice, ops.WhereOp) or not isinstance(
            test := choice.condition.owner, ops.EqOp
        ):
            return False
        return (
            test.lhs is choice.otherwise
            and ops.constant_number(test.rhs) == 1
            and all(self._is_common_size(op, option, given) for option in choice.operands[1:])
        )


# The rules of the others may look at one operand only, when the other is a constant.
_ALWAYS_BROADCASTING = (
    ops.AddOp,
    ops.SubOp,
    ops.MulOp,
    ops.DivOp,
    ops.MaxOp,
    ops.MinOp,
    ops.CompareOp,
    ops.WhereOp,
    ops.MatmulOp,
)
