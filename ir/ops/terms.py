"""The language in which an elementwise operation is written in terms of simpler ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tensorscript.ir.ops.base import OPERATIONS, Op

V = TypeVar("V")


@dataclass(frozen=True)
class Algebra(Generic[V]):
    """The arithmetic that a decomposition runs on: a graph's values, or a kernel's registers."""

    # Given an elementwise operation's class, its operands and its result's dtype.
    apply: Callable[[type[Op], Sequence[V], str], V]
    constant: Callable[[float, str], V]

    def evaluate(self, formula: Callable[..., "Term"], operands: Sequence[V], dtype: str) -> V:
        """The value of a function of terms, on operands of this dtype."""
        result: V = formula(*(Term(self, operand, dtype) for operand in operands)).value
        return result


def _operator(
    name: str, dtype: str | None = None, *, reflected: bool = False
) -> Callable[["Term", "Term | float"], "Term"]:
    def apply(self: "Term", other: "Term | float") -> "Term":
        lhs, rhs = (self.like(other), self) if reflected else (self, other)
        return lhs.apply(name, rhs, dtype=dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Term:
    """One element in a decomposition. A Python number takes the dtype of the term that it meets."""

    algebra: Algebra[Any]
    value: Any
    dtype: str

    def like(self, other: "Term | float") -> "Term":
        if isinstance(other, Term):
            return other
        return Term(self.algebra, self.algebra.constant(other, self.dtype), self.dtype)

    def apply(self, name: str, *others: "Term | float", dtype: str | None = None) -> "Term":
        """The operation `ts.<name>`. `dtype` is the result's, where it is not this term's."""
        operands, dtype = [self.value, *(self.like(x).value for x in others)], dtype or self.dtype
        value = self.algebra.apply(OPERATIONS[f"ts.{name}"], operands, dtype)
        return Term(self.algebra, value, dtype)

    def cast(self, dtype: str) -> "Term":
        return self if dtype == self.dtype else self.apply("cast", dtype=dtype)

    def where(self, chosen: "Term | float", otherwise: "Term | float") -> "Term":
        """Choose by this condition. At least one of the choices must be a term."""
        typed = next(x for x in (chosen, otherwise) if isinstance(x, Term))
        return self.apply("where", typed.like(chosen), typed.like(otherwise), dtype=typed.dtype)

    def __neg__(self) -> "Term":
        return self.apply("neg")

    def __abs__(self) -> "Term":
        return self.apply("abs")

    def __invert__(self) -> "Term":
        return self.apply("not")

    def __bool__(self) -> bool:
        raise TypeError("a decomposition cannot branch on an element: use `where`")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("lt", "bool"), _operator("lt", "bool", reflected=True)
    __le__, __ge__ = _operator("le", "bool"), _operator("le", "bool", reflected=True)
    equals, differs = _operator("eq", "bool"), _operator("ne", "bool")
