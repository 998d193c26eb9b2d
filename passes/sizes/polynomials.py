"""Integer expressions in a normal form: polynomials over symbols, maxima and quotients.

These are mathematical integers, which never wrap.
"""

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self, TypeAlias
from weakref import WeakValueDictionary

from tensorscript.passes.polynomial_ring import Polynomial, by_order

_serial = itertools.count()


class Atom:
    """An integer that is not a sum or a product. Equal atoms are one object."""

    def __init__(self, rank: int, symbols: frozenset["Symbol"], depth: int) -> None:
        # An atom comes after those that it is made from, and after earlier values' atoms.
        self.order = rank, depth, next(_serial)
        self.symbols = symbols
        self.depth = depth

    @cached_property
    def poly(self) -> "Poly":
        return Poly({(self,): 1})


class Symbol(Atom):
    """An unknown. `rank` is its place in the program, and `origin` what it stands for."""

    def __init__(self, name: str, rank: int, *, is_size: bool, origin: Any = None) -> None:
        super().__init__(rank, frozenset([self]), 0)
        self.name, self.is_size, self.origin = name, is_size, origin

    def __repr__(self) -> str:
        return self.name


class Compound(Atom):
    """An atom that is a function of polynomials, its `parts`."""

    _made: ClassVar[WeakValueDictionary[Any, Any]] = WeakValueDictionary()

    def __init__(self, parts: tuple["Poly", ...]) -> None:
        symbols = frozenset().union(*(part.symbols for part in parts))
        depth = 1 + max(part.depth for part in parts)
        super().__init__(max(symbol.order[0] for symbol in symbols), symbols, depth)
        self.parts = parts

    @classmethod
    def of(cls, *parts: "Poly") -> Self:
        found: Self | None = cls._made.get((cls, parts))
        if found is None:
            found = cls._made[cls, parts] = cls(parts)
        return found


class Ramp(Compound):
    """max(x, 0), from which `max`, `min` and `abs` are made."""

    def __repr__(self) -> str:
        return f"max({self.parts[0]}, 0)"


class Quotient(Compound):
    """The floor of a quotient whose divisor is positive."""

    def __repr__(self) -> str:
        top, bottom = (str(p) if str(p).isalnum() else f"({p})" for p in self.parts)
        return f"({top} // {bottom})"


Monomial: TypeAlias = tuple[Atom, ...]
PolyLike: TypeAlias = "Poly | int"


class Poly(Polynomial[Atom, PolyLike]):
    """An integer expression in normal form: a polynomial over atoms."""

    @classmethod
    def of(cls, value: PolyLike) -> "Poly":
        return value if isinstance(value, Poly) else _constant(int(value))

    @cached_property
    def atoms(self) -> list[Atom]:
        """The atoms in its terms, the earliest in the program first."""
        return sorted({atom for monomial in self.terms for atom in monomial}, key=by_order)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for atom in self.atoms))

    @property
    def depth(self) -> int:
        return max((atom.depth for atom in self.atoms), default=0)

    @property
    def rank(self) -> int:
        """The place in the program of its latest symbol."""
        return self.atoms[-1].order[0] if self.atoms else -1

    def __floordiv__(self, other: PolyLike) -> "Poly":
        """For a positive divisor."""
        divisor = poly(other)
        if (exact := self.exact_quotient(divisor)) is not None:
            return exact
        if (by := divisor.constant) is None:
            return Quotient.of(self, divisor).poly
        by = max(by, 1)
        whole = Poly.sum_of((monomial, factor // by) for monomial, factor in self.terms.items())
        rest = self - whole * by
        if rest.constant is not None:
            return whole
        inner = rest.atoms[0]
        if isinstance(inner, Quotient) and rest - rest.offset == inner.poly:
            top, bottom = inner.parts
            return whole + (top + bottom * rest.offset) // (bottom * by)
        return whole + Quotient.of(rest, divisor).poly

    def __rfloordiv__(self, other: int) -> "Poly":
        return poly(other) // self

    def exact_quotient(self, divisor: "Poly") -> "Poly | None":
        if self == divisor:
            return poly(1)
        if len(divisor.terms) != 1:
            return None
        ((atoms, by),) = divisor.terms.items()
        terms = {}
        for monomial, factor in self.terms.items():
            left = list(monomial)
            for atom in atoms:
                if atom not in left:
                    return None
                left.remove(atom)
            if factor % by:
                return None
            terms[tuple(left)] = factor // by
        return Poly(terms)

    def split(self, atom: Atom) -> tuple["Poly", "Poly"] | None:
        """(a, b) such that this is a * atom + b, or None if it has a higher power."""
        slope, rest = {}, {}
        for monomial, factor in self.terms.items():
            if atom not in monomial:
                rest[monomial] = factor
            elif monomial.count(atom) == 1:
                slope[tuple(other for other in monomial if other is not atom)] = factor
            else:
                return None
        return Poly(slope), Poly(rest)

    def map_atoms(self, function: Callable[[Atom], "Poly"]) -> "Poly":
        mapped = {atom: function(atom) for atom in self.atoms}
        if all(new is atom.poly for atom, new in mapped.items()):
            return self
        return self.composed(mapped)

    def substitute(self, values: Mapping[Symbol, "Poly"]) -> "Poly":
        def replace(atom: Atom) -> Poly:
            if atom.symbols.isdisjoint(values):
                return atom.poly
            if isinstance(atom, Symbol):
                return values[atom]
            assert isinstance(atom, Compound)
            parts = [part.substitute(values) for part in atom.parts]
            return ramp(parts[0]) if isinstance(atom, Ramp) else parts[0] // parts[1]

        return self.map_atoms(replace)

    def __repr__(self) -> str:
        text = ""
        for monomial in sorted(self.terms, key=lambda m: (not m, [atom.order for atom in m])):
            factor = self.terms[monomial]
            scale = [abs(factor)] if abs(factor) != 1 or not monomial else []
            sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
            text += sign + "*".join(map(str, [*scale, *monomial]))
        return text or "0"


@lru_cache(maxsize=4096)
def _constant(value: int) -> Poly:
    return Poly({(): value} if value else {})


poly = Poly.of


def ramp(value: Poly) -> Poly:
    """max(value, 0).

    Clamps of one expression, such as those that slices make, get one form however they nest:
    a linear part, and a multiple of max(x - k, 0) for each point k where the slope changes.
    """
    if value.constant is not None:
        return poly(max(value.constant, 0))
    if (line := Polyline.of(value)) is not None:
        return line.ramp()
    # max(x, 0) = x + max(-x, 0), so the sign can be fixed.
    if _leading_factor(value) < 0:
        return value + Ramp.of(-value).poly
    return Ramp.of(value).poly


def _leading_factor(value: Poly) -> int:
    return value.terms[max(value.terms, key=lambda m: [atom.order for atom in reversed(m)])]


class Polyline:
    """offset + slope * x + the sum of bend * max(x - k, 0) over the `bends`."""

    def __init__(self, x: Poly, offset: int, slope: int, bends: dict[int, int]) -> None:
        self.x, self.offset, self.slope, self.bends = x, offset, slope, bends

    @classmethod
    def of(cls, value: Poly) -> "Polyline | None":
        bends, variables, linear = {}, set(), {}
        for monomial, factor in value.terms.items():
            if len(monomial) == 1 and isinstance(monomial[0], Ramp):
                (inside,) = monomial[0].parts
                variables.add(inside - inside.offset)
                bends[-inside.offset] = factor
            elif monomial:
                linear[monomial] = factor
        if len(variables) != 1:
            return None
        (x,) = variables
        monomial, factor = next(iter(x.terms.items()))
        slope = linear.get(monomial, 0) // factor
        return cls(x, value.offset, slope, bends) if x * slope == Poly(linear) else None

    def at(self, x: int) -> int:
        bent = sum(bend * max(x - k, 0) for k, bend in self.bends.items())
        return self.offset + self.slope * x + bent

    def least(self, low: int, high: int) -> int:
        """Its minimum for x in this interval."""
        return min(map(self.at, [low, high, *(k for k in self.bends if low < k < high)]))

    def ramp(self) -> Poly:
        points = set(self.bends)
        for k in self.bends:
            for slope in self.at(k) - self.at(k - 1), self.at(k + 1) - self.at(k):
                if slope:
                    crossing = k + -self.at(k) // slope
                    points |= {crossing, crossing + 1}

        def clamped(x: int) -> int:
            return max(self.at(x), 0)

        first = min(points)
        slope = clamped(first) - clamped(first - 1)
        total = (self.x - first) * slope + clamped(first)
        for k in sorted(points):
            if bend := clamped(k + 1) - 2 * clamped(k) + clamped(k - 1):
                total += Ramp.of(self.x - k).poly * bend
        return total
