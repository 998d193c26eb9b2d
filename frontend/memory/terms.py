"""Formulas of ints and bools, which fold as they are built and are emitted only if needed."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from typing import Any
from weakref import WeakValueDictionary

from xdsl.ir import Block, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import ValueLimitError
from tensorscript.ir.types import dims_of

# A `Formula`, a value of the graph or a constant. Equal formulas are one object.
Term = Any
_SHAPE_KEEPING = (
    ops.ViewOp,
    ops.ViewOrCopyOp,
    ops.ElementwiseOp,
    ops.CopyOp,
    ops.FullOp,
    ops.MatmulOp,
)


class Formula:
    """A term that applies an operation to other terms, and is not yet emitted."""

    def __init__(self, op: type[ops.ValueOp], operands: tuple[Term, ...], **settings: Any) -> None:
        self.op, self.operands, self.settings = op, operands, settings

    @cached_property
    def leaves(self) -> frozenset[SSAValue]:
        return frozenset().union(*map(leaves_of, self.operands))


_FORMULAS: WeakValueDictionary[Any, Formula] = WeakValueDictionary()


def formula(op: type[ops.ValueOp], *operands: Term, **settings: Any) -> Formula:
    parts = [(type(operand), operand) for operand in operands]
    is_commutative = op in (ops.AndOp, ops.OrOp, ops.MulOp, ops.AddOp, ops.EqOp)
    key = op, tuple(sorted(parts, key=hash) if is_commutative else parts), *settings.items()
    return _FORMULAS.setdefault(key, Formula(op, operands, **settings))


def leaves_of(term: Term) -> frozenset[SSAValue]:
    if isinstance(term, Formula):
        return term.leaves
    return frozenset([term] if isinstance(term, SSAValue) else [])


def _flattened(op: type[ops.ValueOp], terms: Iterable[Term]) -> Iterable[Term]:
    for term in terms:
        yield from term.operands if isinstance(term, Formula) and term.op is op else [term]


def _logical(op: type[ops.ValueOp], neutral: bool, terms: Iterable[Term]) -> Term:
    found: dict[Term, None] = {}
    for term in _flattened(op, terms):
        if term is (not neutral):
            return term
        if term is not neutral:
            found[term] = None
    return formula(op, *found) if len(found) > 1 else next(iter(found), neutral)


def all_of(terms: Iterable[Term]) -> Term:
    return _logical(ops.AndOp, True, terms)


def any_of(terms: Iterable[Term]) -> Term:
    return _logical(ops.OrOp, False, terms)


def negated(term: Term) -> Term:
    if isinstance(term, Formula) and term.op is ops.NotOp:
        return term.operands[0]
    return not term if isinstance(term, bool) else formula(ops.NotOp, term)


def _arithmetic(
    op: type[ops.ValueOp], fold: Callable[[list[int]], int], terms: Iterable[Term]
) -> Term:
    parts = list(_flattened(op, terms))
    constant = fold([part for part in parts if isinstance(part, int)])
    rest = [part for part in parts if not isinstance(part, int)]
    if not rest or (op is ops.MulOp and not constant):
        return constant
    rest += [constant] * (constant != fold([]))
    return formula(op, *rest) if len(rest) > 1 else rest[0]


def product(*terms: Term) -> Term:
    return _arithmetic(ops.MulOp, math.prod, terms)


def total(*terms: Term) -> Term:
    return _arithmetic(ops.AddOp, sum, terms)


def _binary(op: type[ops.ValueOp], fold: Callable[[int, int], Term], a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int):
        return fold(a, b)
    return fold(1, 1) if a is b else formula(op, a, b)


def equal(a: Term, b: Term) -> Term:
    return _binary(ops.EqOp, operator.eq, a, b)


def less(a: Term, b: Term) -> Term:
    return _binary(ops.LtOp, operator.lt, a, b)


def quotient(a: Term, b: Term) -> Term:
    """`a // b`, for sizes. It is `a` where `b` is 0."""
    return _binary(ops.FloorDivOp, operator.floordiv, a, where(equal(b, 0), 1, b))


def magnitude(term: Term) -> Term:
    return abs(term) if isinstance(term, int) else formula(ops.AbsOp, term)


def where(condition: Term, chosen: Term, otherwise: Term) -> Term:
    if isinstance(condition, bool) or chosen is otherwise:
        return otherwise if condition is False else chosen
    return formula(ops.WhereOp, condition, chosen, otherwise)


class Shapes:
    """The sizes of tensors as terms, traced back so that equal ones are seen to be."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, list[Term]] = {}

    def dims(self, tensor: SSAValue) -> Sequence[Term]:
        if tensor not in self._known:
            op, typed = tensor.owner, dims_of(tensor)
            if all(isinstance(dim, int) for dim in typed):
                return typed
            if isinstance(op, _SHAPE_KEEPING) and not isinstance(op, ops.WindowOp):
                found = op.shape(self)
            else:
                found = [formula(ops.SizeOp, tensor, axis=axis) for axis in range(len(typed))]
            pairs = zip(typed, found, strict=True)
            self._known[tensor] = [dim if isinstance(dim, int) else size for dim, size in pairs]
        return self._known[tensor]

    def number(self, value: SSAValue) -> Term:
        if isinstance(op := value.owner, ops.SizeOp):
            return self.dims(op.source)[op.axis.data]
        if isinstance(op, ops.MulOp):
            return product(*map(self.number, op.operands))
        known = ops.constant_number(value)
        return value if known is None else known

    def from_data(self) -> Term:
        raise AssertionError("only sizes that follow from the operands are traced")


def after_definition(value: SSAValue) -> Builder:
    owner = value.owner
    following = structure.first_op(owner) if isinstance(owner, Block) else owner.next_op
    assert following is not None
    return Builder.before(following)


def emitted(term: Term, build: Builder, done: dict[Term, SSAValue] | None = None) -> SSAValue:
    """Add the operations of a term, at a place that its leaves reach."""
    if not isinstance(term, Formula):
        return build.operand(term)
    done = {} if done is None else done
    if term not in done:
        if issubclass(term.op, ops.MemoryQueryOp):
            build, inner = after_definition(term.operands[0]), {}
        else:
            inner = done
        operands = [emitted(operand, build, inner) for operand in term.operands]
        if issubclass(term.op, ops.BinaryOp):
            done[term] = reduce(lambda a, b: build.value(term.op, a, b), operands)
        else:
            done[term] = build.value(term.op, *operands, **term.settings)
    return done[term]


def require(condition: Term, build: Builder, refusal: tuple[str, str]) -> None:
    """Add a check of a limit. The refusal has what is wrong, and what to do."""
    if condition is not True:
        message = "{}. {}".format(*refusal)
        build.add(
            ops.CheckOp, emitted(condition, build), error=ValueLimitError.__name__, message=message
        )
