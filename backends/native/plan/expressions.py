"""Pure expressions over loop axes. A kernel's body is one graph of them.

A node knows the axes that it depends on, so it is computed in the outermost loop that can.
Nodes are equal only if they are one object, except that an `Index` compares by its terms.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS
from tensorscript.passes.polynomial_ring import Polynomial

_serials = itertools.count()
_NO_AXES: frozenset["Axis"] = frozenset()


class Expr:
    """A node of an expression, with its dtype, its children and the axes that it depends on."""

    def __init__(self, dtype: str, children: Sequence["Expr"] = ()) -> None:
        self.dtype = dtype
        self.children = tuple(children)
        self.order = next(_serials)  # It does not depend on addresses.
        axes, is_fixed, has_loops, has_loads = _NO_AXES, True, False, False
        for child in children:
            if child.axes:
                axes = axes | child.axes if axes else child.axes
            is_fixed &= child.is_fixed
            has_loops |= child.has_loops
            has_loads |= child.has_loads
        self.axes: frozenset[Axis] = axes
        self.is_fixed: bool = is_fixed
        self.has_loops: bool = has_loops
        self.has_loads: bool = has_loads

    def rebuilt(self, children: Sequence["Expr"]) -> "Expr":
        raise NotImplementedError


class Const(Expr):
    """A constant number."""

    def __init__(self, value: bool | int | float, dtype: str) -> None:
        super().__init__(dtype)
        self.value = value


class Known(Expr):
    """A number or a pointer that the host function has in a register.

    For a factor of a stride, `usual` is a value that repays a version of the loop, or else 0.
    """

    def __init__(self, value: Any, *, usual: int = 0) -> None:
        super().__init__(value.dtype)
        self.value, self.usual = value, usual
        self.is_fixed = False


class HostMemory(Known):
    """A pointer to `count` items that only the host can reach, wherever tensors are kept."""

    def __init__(self, value: Any, count: "Index") -> None:
        super().__init__(value)
        self.count = count


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out in Python code each time."""
    return dtype.name


class Weight(Expr):
    """A pointer to a constant. Only those that some code reads are kept."""

    def __init__(self, name: str, array: np.ndarray[Any, Any], dtype: str | None = None) -> None:
        super().__init__(dtype or _name_of(array.dtype))
        self.name, self.array = name, array
        self.is_fixed = False


class Axis(Expr):
    """A loop variable, which runs from 0 up to its extent."""

    def __init__(self, extent: "Index") -> None:
        super().__init__("int64", [extent])
        self.extent = extent
        self.axes = frozenset([self])
        self.is_fixed = False


Monomial = tuple[Expr, ...]


class Index(Polynomial[Expr, Expr | int], Expr):
    """A size, stride or position: a polynomial whose variables are int64 expressions."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        Polynomial.__init__(self, terms)
        atoms = () if self.constant is not None else dict.fromkeys(itertools.chain(*terms))
        Expr.__init__(self, "int64", tuple(atoms))

    @classmethod
    def of(cls, value: Expr | int) -> "Index":
        if isinstance(value, Index):
            return value
        if isinstance(value, Const):
            value = int(value.value)
        return _constant_index(value) if isinstance(value, int) else Index({(value,): 1})

    def __floordiv__(self, other: "Expr | int") -> "Index":
        divisor = Index.of(other).constant
        # Floor division carries over the terms that it divides exactly.
        if divisor and all(f % divisor == 0 for m, f in self.terms.items() if m):
            return Index.sum_of((monomial, f // divisor) for monomial, f in self.terms.items())
        return Index.of(Apply(ops.FloorDivOp, [self, Index.of(other)]))

    def without(self, axes: frozenset[Axis]) -> "Index":
        """The terms that depend on none of these axes."""
        if self.axes.isdisjoint(axes):
            return self
        kept = self.terms.items()
        return Index({m: f for m, f in kept if all(axes.isdisjoint(atom.axes) for atom in m)})

    def step(self, axis: Axis) -> "Index | None":
        """How much it grows with each step of the axis, or None if it is not linear in it."""
        if axis not in self.axes:
            return ZERO
        terms: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            moving = [atom for atom in monomial if axis in atom.axes]
            if moving == [axis]:
                terms[tuple(atom for atom in monomial if atom is not axis)] = factor
            elif moving:
                return None
        return Index(terms)

    def rebuilt(self, children: Sequence[Expr]) -> "Index":
        return self.composed(dict(zip(self.children, children, strict=True)))


@functools.lru_cache(maxsize=4096, typed=True)
def _constant_index(value: int) -> Index:
    return Index({(): value} if value else {})


ZERO, ONE = Index.of(0), Index.of(1)


def product(factors: Iterable[Expr | int]) -> Index:
    result = ONE
    for factor in factors:
        result = result * factor
    return result


class Apply(Expr):
    """An elementwise operation of the dialect."""

    def __init__(
        self, function: type[ops.ElementwiseOp], operands: Sequence[Expr], dtype: str | None = None
    ) -> None:
        is_comparison = issubclass(function, ops.CompareOp)
        super().__init__(dtype or ("bool" if is_comparison else operands[-1].dtype), operands)
        self.function = function

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        return Apply(self.function, children, self.dtype)


def cast(value: Expr, dtype: str) -> Expr:
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and (dtype in FLOATS or value.dtype not in FLOATS):
        with np.errstate(over="ignore"):
            return Const(np.array(value.value, value.dtype).astype(dtype).item(), dtype)
    return Apply(ops.CastOp, [value], dtype)


class Address(Expr):
    """A pointer `offset` elements after another. A pointer's dtype is that of its elements."""

    def __init__(self, base: Expr, offset: Index) -> None:
        super().__init__(base.dtype, [base, offset])
        self.base, self.offset = base, offset

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        return Address(children[0], Index.of(children[1]))


class Load(Expr):
    """The element `offset` after `pointer`. `origin` is the graph's name for its storage.

    Where it has a `guard` that is false, it reads nothing and gives zero.
    """

    def __init__(
        self,
        pointer: Expr,
        offset: Index,
        origin: SSAValue | None = None,
        guard: Expr | None = None,
    ) -> None:
        super().__init__(pointer.dtype, [pointer, offset, *filter(None, [guard])])
        self.pointer, self.offset, self.origin, self.guard = pointer, offset, origin, guard
        self.has_loads = True

    def rebuilt(self, children: Sequence[Expr]) -> "Load":
        return Load(children[0], Index.of(children[1]), self.origin, *children[2:])


class Loop(Expr):
    """A node that runs its body over axes of its own."""

    def __init__(self, dtype: str, bound: Sequence[Axis], body: Expr) -> None:
        super().__init__(dtype, [*bound, body])
        self.bound, self.body = tuple(bound), body
        self.axes = body.axes.difference(bound)
        self.has_loops = True


class Reduce(Loop):
    """The combination of the body's values, in any order."""

    def __init__(self, combine: str, bound: Sequence[Axis], body: Expr) -> None:
        super().__init__(body.dtype, bound, body)
        self.combine = combine

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        return type(self)(self.combine, self.bound, children[-1])


class LongSum(Reduce):
    """A sum of float32 terms in float64. Short runs of them may be added up as they are."""

    @property
    def term(self) -> Expr:
        is_widened = isinstance(self.body, Apply) and self.body.function is ops.CastOp
        # A body that no axis moves is a kernel's parameter, whose operand the kernel lacks.
        return self.body.children[0] if is_widened and self.body.axes else self.body


class ArgReduce(Loop):
    """The first position of the body's "max" or "min"."""

    def __init__(self, combine: str, axis: Axis, body: Expr) -> None:
        super().__init__("int64", [axis], body)
        self.combine = combine

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        return ArgReduce(self.combine, self.bound[0], children[-1])


class Row(Loop):
    """A pointer to a buffer of the body's values along one axis, stored once for many to read.

    It stores them at `place`, and is that load's pointer. With none, they go on the stack.
    """

    def __init__(self, axis: Axis, body: Expr, place: Load | None = None) -> None:
        super().__init__(body.dtype, [axis], body)
        self.place = place
        if place is not None:
            self.children = (axis, place, body)
            self.axes |= place.axes - {axis}

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        place = children[1] if self.place else None
        assert place is None or isinstance(place, Load)
        return Row(self.bound[0], children[-1], place)


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] = bool) -> Iterator[Expr]:
    """Visit each node once, children first. It enters only the nodes that pass `enter`."""
    seen: set[Expr] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            if node.children and enter(node):
                pending.append((node, True))
                for child in reversed(node.children):
                    if child not in seen:
                        pending.append((child, False))
            else:
                yield node


def replace(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """The roots with some nodes replaced. What does not change stays shared."""
    done = dict(replacements)
    for node in walk(roots, lambda node: node not in replacements):
        if node not in done and any(child in done for child in node.children):
            done[node] = node.rebuilt([done.get(child, child) for child in node.children])
    return [done.get(root, root) for root in roots]
