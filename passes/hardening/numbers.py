"""Ints and bools of a graph, with operators that emit operations."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.attributes import Plain
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import INT_MAX, INT_MIN


def _operator(cls: type[ops.ValueOp], *, swap: bool = False) -> Callable[..., "Number"]:
    def apply(self: "Number", other: "Term") -> "Number":
        return self.emitter.value(cls, *((other, self) if swap else (self, other)))

    return apply


@dataclass(frozen=True)
class Number:
    """A value that is known only at run time. `==` tells whether two are one value."""

    emitter: "Emitter"
    value: SSAValue

    __add__ = __radd__ = _operator(ops.AddOp)
    __mul__ = __rmul__ = _operator(ops.MulOp)
    __and__ = __rand__ = _operator(ops.AndOp)
    __or__ = __ror__ = _operator(ops.OrOp)
    __sub__, __rsub__ = _operator(ops.SubOp), _operator(ops.SubOp, swap=True)
    __floordiv__, __rfloordiv__ = _operator(ops.FloorDivOp), _operator(ops.FloorDivOp, swap=True)
    __lt__, __gt__ = _operator(ops.LtOp), _operator(ops.LtOp, swap=True)
    __le__, __ge__ = _operator(ops.LeOp), _operator(ops.LeOp, swap=True)


Term = Number | int


def equal(first: Term, second: Term) -> Term:
    for term in (first, second):
        if isinstance(term, Number) and first != second:
            return term.emitter.value(ops.EqOp, first, second)
    return first == second


class Emitter:
    """Emits each computation and each check once for all the code that it comes before."""

    def __init__(self, build: Builder) -> None:
        self.build = build
        self._done: ChainMap[tuple[object, ...], SSAValue] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a region: forget at its end the values that were emitted in it."""
        outer, build = self._done, self.build
        self._done = outer.new_child()
        yield
        self._done, self.build = outer, build

    def operand(self, term: Term | float | SSAValue) -> SSAValue:
        if isinstance(term, Number):
            return term.value
        if type(term) is int:
            # Only a size that a failed check has ruled out is as large as this.
            term = max(INT_MIN, min(term, INT_MAX))
        if isinstance(term, SSAValue):
            return term
        if (key := (type(term), term)) not in self._done:
            self._done[key] = self.build.operand(term)
        return self._done[key]

    def value(
        self, cls: type[ops.ValueOp], *terms: Term | float | SSAValue, **settings: Plain
    ) -> Number:
        """Emit an operation, or reuse an equal one.

        The operation must not read memory that can change.
        """
        operands = tuple(map(self.operand, terms))
        if (key := (cls, operands, *settings.values())) not in self._done:
            dtype = "float64" if cls is ops.CastOp else None
            op = cls.inferred(operands, dtype, None, **settings)
            self._done[key] = self.build.insert(op).result
        return Number(self, self._done[key])

    def fits(self, operation: str, lhs: Term | SSAValue, rhs: Term | SSAValue) -> Number:
        """Whether "add", "sub" or "mul" stays within 64 bits."""
        return self.value(ops.NotOp, self.value(ops.OverflowsOp, lhs, rhs, operation=operation))

    def is_new(self, fact: str, value: SSAValue) -> bool:
        """Whether this is the first time in the scope that a fact is asked about a value."""
        is_new = (fact, value) not in self._done
        self._done[fact, value] = value
        return is_new

    def require(self, condition: Term, error: str, reason: str) -> None:
        if condition is not True and self.is_new("holds", value := self.operand(condition)):
            self.build.add(ops.CheckOp, value, error=error, message=f"the IR is unsafe: {reason}")
