"""Polynomials with integer coefficients over any kind of variable.

Size analysis has them over its symbols (`Poly`), and the CPU back end over the expressions of
a kernel (`Index`). Each adds its own division.
"""

import operator
from collections.abc import Iterable, Mapping
from typing import Generic, Self, TypeVar

# A variable has an attribute `order`, by which a monomial lists its variables.
Variable = TypeVar("Variable")
# What else converts to a polynomial.
Operand = TypeVar("Operand")

by_order = operator.attrgetter("order")


class Polynomial(Generic[Variable, Operand]):
    """An immutable sum of terms, each a monomial with a factor other than zero.

    `==` compares the terms, so it may miss an equality but never invents one. They keep the order
    in which they first appeared, and generated code adds them in that order.
    """

    def __init__(self, terms: dict[tuple[Variable, ...], int]) -> None:
        self.terms = terms
        self.offset = terms.get((), 0)
        self.constant = self.offset if len(terms) == bool(self.offset) else None
        self._hash: int | None = None

    @classmethod
    def of(cls, value: "Operand | Self") -> Self:
        raise NotImplementedError

    @classmethod
    def sum_of(cls, terms: Iterable[tuple[tuple[Variable, ...], int]]) -> Self:
        """The sum of terms that may be zero, or share a monomial."""
        total: dict[tuple[Variable, ...], int] = {}
        for monomial, factor in terms:
            total[monomial] = total.get(monomial, 0) + factor
        return cls({monomial: factor for monomial, factor in total.items() if factor})

    def __hash__(self) -> int:
        if self._hash is None:
            is_constant = self.constant is not None
            self._hash = hash(self.offset if is_constant else frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Polynomial):
            return self.terms == other.terms
        return self.constant is not None and self.constant == other

    def __add__(self, other: "Operand | Self", sign: int = 1) -> Self:
        # Most operands are ints, and it is quicker to make no polynomial of them.
        if not (added := {(): other} if type(other) is int and other else self.of(other).terms):
            return self
        if not self.terms and sign == 1 and isinstance(other, type(self)):
            return other
        terms = dict(self.terms)
        for monomial, factor in added.items():
            terms[monomial] = terms.get(monomial, 0) + factor * sign
            if not terms[monomial]:
                del terms[monomial]
        return type(self)(terms)

    def __sub__(self, other: "Operand | Self") -> Self:
        return self.__add__(other, -1)

    def __rsub__(self, other: "Operand | Self") -> Self:
        return -self + other

    def __neg__(self) -> Self:
        return self._scaled(-1)

    def __mul__(self, other: "Operand | Self") -> Self:
        if type(other) is int:
            return self._scaled(other)
        if (factor := self.of(other)).constant is not None:
            return self._scaled(factor.constant)
        return self.sum_of(
            (tuple(sorted(m + n, key=by_order)) if m and n else m + n, a * b)
            for n, b in factor.terms.items()
            for m, a in self.terms.items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def _scaled(self, scale: int) -> Self:
        if scale == 1:
            return self
        return type(self)({m: factor * scale for m, factor in self.terms.items()} if scale else {})

    def composed(self, values: Mapping[Variable, Operand]) -> Self:
        """The polynomial with each variable replaced by its value."""
        total = type(self)({})
        for monomial, factor in self.terms.items():
            product = type(self)({(): factor})
            for variable in monomial:
                product *= values[variable]
            total += product
        return total
