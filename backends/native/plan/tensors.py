"""A tensor during lowering: strided memory, or a formula that its users compute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.backends.native.plan.expressions import (
    ONE,
    ZERO,
    Address,
    Axis,
    Expr,
    Index,
    Load,
    cast,
)

Indices = tuple[Index, ...]
# From a view's position to its operand's. It is linear.
IndexMap = Callable[[Indices], Sequence[Index]]


def dense_strides(sizes: Indices, order: Sequence[int] | None = None) -> Indices:
    """Strides with no gaps. `order` lists the axes from the outermost; the default is C's."""
    strides, stride = [ONE] * len(sizes), ONE
    for axis in reversed(order or range(len(sizes))):
        strides[axis], stride = stride, stride * sizes[axis]
    return tuple(strides)


def new_axes(sizes: Sequence[Index]) -> tuple[list[Axis], Indices]:
    """A loop axis for each size other than 1, and the position that they run through."""
    axes = [None if size == 1 else Axis(size) for size in sizes]
    return [axis for axis in axes if axis], tuple(Index.of(axis or 0) for axis in axes)


class Formula:
    """A tensor with no memory: a function from a position to that element's expression.

    One position always gives the same node, so that a kernel computes it once.
    """

    def __init__(self, dtype: str, sizes: Sequence[Index], at: Callable[[Indices], Expr]) -> None:
        self.dtype, self.sizes = dtype, tuple(sizes)
        self._compute = at
        self._elements: dict[Indices, Expr] = {}

    def at(self, index: Indices) -> Expr:
        if index not in self._elements:
            self._elements[index] = self._compute(index)
        return self._elements[index]

    def viewed(self, sizes: Indices, source_index: IndexMap) -> "Formula":
        return Formula(self.dtype, sizes, lambda index: self.at(tuple(source_index(index))))


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor in strided memory."""

    dtype: str
    sizes: Indices
    strides: Indices
    base: Expr  # a pointer
    owner: Any  # see `abi`: an int, or a register that holds one
    offset: Index = ZERO
    # The value whose storage this is. A temporary, which nothing else can see, has none.
    origin: SSAValue | None = None
    # Whether its strides are our choice, and so may not be those that the dialect gives it.
    is_relaid: bool = False

    @cached_property
    def pointer(self) -> Address:
        return Address(self.base, self.offset)

    @cached_property
    def _loads(self) -> dict[Indices, Load]:
        return {}

    def _offset_of(self, index: Sequence[Index]) -> Index:
        steps = zip(index, self.strides, strict=True)
        return sum((at * stride for at, stride in steps if at.terms), self.offset)

    def at(self, index: Indices) -> Load:
        if index not in self._loads:
            offset = self._offset_of(index)
            # What no loop moves goes in the pointer, so that more kernels are equal.
            fixed = offset.without(offset.axes)
            pointer = self.pointer if fixed == self.offset else Address(self.base, fixed)
            self._loads[index] = Load(pointer, offset - fixed, self.origin)
        return self._loads[index]

    def viewed(self, sizes: Indices, source_index: IndexMap) -> "Stored":
        axes = [Axis(size) for size in sizes]
        offset = self._offset_of(source_index(tuple(map(Index.of, axes))))
        strides = tuple(offset.step(axis) or ZERO for axis in axes)
        return replace(self, sizes=sizes, strides=strides, offset=offset.without(frozenset(axes)))

    def has_strides(self, strides: Indices) -> bool:
        """Whether it is known to have these strides. That of an axis of size 1 is ignored."""
        triples = zip(self.sizes, self.strides, strides, strict=True)
        return all(size == 1 or ours == theirs for size, ours, theirs in triples)

    @property
    def is_contiguous(self) -> bool:
        return self.has_strides(dense_strides(self.sizes))


Tensor = Formula | Stored


def broadcast_at(tensor: Tensor, index: Indices) -> Expr:
    """The element for a position in a larger shape that the tensor stretches to."""
    aligned = zip(tensor.sizes, index[len(index) - len(tensor.sizes) :], strict=True)
    return tensor.at(tuple(ZERO if size == 1 else position for size, position in aligned))


def converted(tensor: Tensor, dtype: str) -> Formula:
    return Formula(dtype, tensor.sizes, lambda index: cast(tensor.at(index), dtype))


def sliced(tensor: Stored, axis: int, start: Index, length: Index) -> Stored:
    sizes = (*tensor.sizes[:axis], length, *tensor.sizes[axis + 1 :])
    return replace(tensor, sizes=sizes, offset=tensor.offset + start * tensor.strides[axis])


def selected(source: Tensor, axis: int, position: Index) -> Tensor:
    """The view of one position along an axis, without that axis."""
    sizes = (*source.sizes[:axis], *source.sizes[axis + 1 :])
    return source.viewed(sizes, lambda index: (*index[:axis], position, *index[axis:]))
