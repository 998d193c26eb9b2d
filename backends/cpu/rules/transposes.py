"""Hands a nest that only copies, from one order of the axes to another, to its own kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.indices import unravel
from tensorscript.backends.cpu.kernels.operands import Matrix
from tensorscript.backends.cpu.kernels.transposes import copy_transposed
from tensorscript.backends.cpu.vectorize.costs import is_usually_one
from tensorscript.backends.cpu.vectorize.scope import Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.expressions import ZERO, Axis, Expr, Index, Load, product

_SHORTEST_SIDE = 16
_FEWEST_ITEMS = 1024


@dataclass(frozen=True)
class Transposition:
    """A nest that only copies, between layouts whose contiguous axes differ."""

    source: Load
    target: Load
    batch: list[Axis]
    row: Axis  # along which the source is contiguous
    column: Axis  # along which the target is

    def emit(self, outer: Scope) -> None:
        def number(index: Index | None) -> tir.Value:
            value: tir.Value = outer.inside({}).value(index or ZERO)
            return value

        def matrices(batch: tir.Value) -> tuple[Matrix, Matrix]:
            position = unravel(batch, [number(axis.extent) for axis in self.batch])
            scope = outer.inside(dict(zip(self.batch, position, strict=True)))
            square = self.row, self.column
            source, target = (
                Matrix(
                    scope.value(load.pointer) + scope.value(load.offset.without(frozenset(square))),
                    *(number(load.offset.step(axis)) for axis in square),
                )
                for load in (self.source, self.target)
            )
            return source, target

        batches = number(product(axis.extent for axis in self.batch))
        copy_transposed((batches, number(self.row.extent), number(self.column.extent)), matrices)


def _contiguous_axis(load: Load, axes: Sequence[Axis]) -> Axis | None:
    """None too unless every axis moves the load by a fixed step."""
    steps = [load.offset.step(axis) for axis in axes]
    if load.has_loops or load.pointer.axes or any(s is None or s == 0 or s.axes for s in steps):
        return None
    return next((axis for axis in axes if is_usually_one(load.offset.step(axis))), None)


def _is_below(size: Index, least: int) -> bool:
    return size.constant is not None and size.constant < least


def match_transposition(axes: Sequence[Axis], target: Load, value: Expr) -> Transposition | None:
    if not isinstance(value, Load) or tir.item_size(value.dtype) < 4:
        return None
    row, column = _contiguous_axis(value, axes), _contiguous_axis(target, axes)
    if row is None or column is None or row is column:
        return None
    is_narrow = any(_is_below(axis.extent, _SHORTEST_SIDE) for axis in (row, column))
    if is_narrow or _is_below(product(axis.extent for axis in axes), _FEWEST_ITEMS):
        return None
    return Transposition(value, target, [a for a in axes if a not in (row, column)], row, column)
