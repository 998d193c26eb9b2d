"""Hands a nest that is built around a matrix product to the register-tiled kernel.

The rest of the nest becomes the kernel's epilogue, and a constant operand is packed. The
rule sees only sums of products of loads, so views and merged axes need no cases of their own.
"""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorscript.backends.cpu.kernels.matmul.few_rows import MAX_ROWS
from tensorscript.backends.cpu.kernels.matmul.schedules import matmul
from tensorscript.backends.cpu.kernels.matmul.tiles import Steps
from tensorscript.backends.cpu.kernels.operands import Matrix, Packed
from tensorscript.backends.cpu.launches import launch
from tensorscript.backends.cpu.nests import Epilogue
from tensorscript.backends.cpu.rules.packed import is_streamed, packed_view
from tensorscript.backends.cpu.vectorize.scope import Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.plan.costs import usual_size
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Address,
    Apply,
    Axis,
    Expr,
    Index,
    Load,
    Reduce,
    Weight,
    cast,
    product,
    replace,
)
from tensorscript.backends.native.plan.kernels import Parts
from tensorscript.backends.native.plan.nests import Nest, with_merged_axes
from tensorscript.backends.native.plan.reductions import factors_of
from tensorscript.ir import ops

_MOST_UNROLLED = 1024  # multiplications; so few are quicker as plain loops of fixed length
_LEAST_HALVED = 96
_HIDING_DEPTH = 128  # sums of so many terms take far longer than the code around their tiles


@dataclass(frozen=True)
class _Product:
    node: Reduce
    lhs: Load
    rhs: Load
    batch: list[Axis]
    row: Axis | None
    column: Axis

    @property
    def inner(self) -> Axis:
        return self.node.bound[0]

    @property
    def tiled(self) -> frozenset[Axis]:
        return frozenset(filter(None, (self.row, self.column, self.inner)))

    @property
    def is_symmetric(self) -> bool:
        """Whether it is a matrix times its own transpose, and may be large enough to gain."""
        size, first, second = self.column.extent, self.lhs.pointer, self.rhs.pointer
        if (
            self.row is None
            or self.row.extent != size
            or 0 <= (size.constant or -1) < _LEAST_HALVED
        ):
            return False
        if not (isinstance(first, Address) and isinstance(second, Address)):
            return False
        (turned,) = replace([self.lhs.offset], {self.row: Index.of(self.column)})
        return first.base is second.base and (first.offset, turned) == (
            second.offset,
            self.rhs.offset,
        )


def _as_stored(factor: Expr) -> Expr:
    is_cast = isinstance(factor, Apply) and factor.function is ops.CastOp
    is_half = is_cast and (factor.children[0].dtype, factor.dtype) == ("float16", "float32")
    return factor.children[0] if is_half else factor


def _widened(frame: FunctionLowering, load: Load, dtype: str) -> Load:
    """The load, or one from a temporary that has its items in this dtype."""
    if load.dtype == dtype:
        return load
    axes = sorted(load.axes, key=lambda it: (-usual_size(_step(load, it)), it.order))
    place = frame.allocate(dtype, tuple(it.extent for it in axes)).at(tuple(map(Index.of, axes)))
    run_nest(frame, Nest(axes, place, cast(load, dtype)))
    return place


def _match(nest: Nest) -> _Product | None:
    if (found := factors_of(nest.value)) is None or found[0].axes != set(nest.axes):
        return None
    node, lhs, rhs = found[0], *map(_as_stored, found[1:])
    if not (len(node.bound) == 1 and isinstance(lhs, Load) and isinstance(rhs, Load)):
        return None
    work = product(axis.extent for axis in (*nest.axes, *node.bound)).constant
    unshared = [axis for axis in nest.axes if axis not in lhs.axes & rhs.axes]
    if not unshared or (work is not None and work <= _MOST_UNROLLED):
        return None
    column = unshared[-1]
    if column in lhs.axes:
        lhs, rhs = rhs, lhs
    row = next((axis for axis in reversed(unshared) if axis in lhs.axes), None)
    batch = [axis for axis in nest.axes if axis not in (row, column)]
    matched = _Product(node, lhs, rhs, batch, row, column)
    steps = [load.offset.step(axis) for load in (lhs, rhs) for axis in matched.tiled]
    return matched if all(step is not None and not step.axes for step in steps) else None


def _step(load: Load, axis: Axis | None) -> Index:
    return (axis and load.offset.step(axis)) or ZERO


def size_in(scope: Scope, number: Index) -> tir.Index:
    return scope.value(number) if number.constant is None else number.constant


def matrix_in(scope: Scope, load: Load, down: Axis | None, across: Axis) -> Matrix:
    """The matrix that a load reads as these two axes run.

    The scope has the positions of its other axes.
    """
    corner = load.offset.without(frozenset(filter(None, (down, across))))
    steps = (size_in(scope, _step(load, axis)) for axis in (down, across))
    return Matrix(scope.value(load.pointer) + scope.value(corner), *steps)


def _packed(frame: FunctionLowering, found: _Product) -> Weight | None:
    """The right operand, if it is one fixed view of a weight."""
    pointer, axes = found.rhs.pointer, (found.inner, found.column)
    if not (isinstance(pointer, Address) and isinstance(weight := pointer.base, Weight)):
        return None
    start = pointer.offset + found.rhs.offset.without(found.tiled)
    numbers = [start, *(axis.extent for axis in axes), *(_step(found.rhs, axis) for axis in axes)]
    known = [number.constant for number in numbers if number.constant is not None]
    if len(known) < len(numbers) or 0 in known[1:]:
        return None
    return packed_view(frame, weight, *known)


def run_as_matmul(frame: FunctionLowering, nest: Nest) -> bool:
    """Emit the nest as a matrix product, or give False if it is not built around one."""
    if not (nest.value.has_loops and nest.axes):
        return False
    nest = with_merged_axes(nest)
    if (found := _match(nest)) is None:
        return False
    packed, dtype = _packed(frame, found), found.node.dtype
    rows = found.row.extent.constant if found.row else 1
    if not packed and found.rhs.dtype != dtype and rows is not None and rows <= MAX_ROWS:
        return False  # widening the matrix would take longer than plain loops do
    rhs_read = found.rhs if packed else _widened(frame, found.rhs, dtype)
    found = dataclasses.replace(found, lhs=_widened(frame, found.lhs, dtype), rhs=rhs_read)
    axes = [*found.batch, *filter(None, [found.row]), found.column]
    epilogue = Epilogue.of(frame, nest, found.node, axes)
    rhs: Expr = packed or found.rhs
    parts: Parts = {
        "batch": found.batch,
        "rows": [found.row] if found.row else [],
        "columns": [found.column],
        "sum over": [found.inner],
        "factors": [found.lhs, rhs],
        **epilogue.parts,
    }
    settings = "symmetric" * found.is_symmetric
    # Items of full width come sooner from a whole strip's panels at once than from one at a time.
    steps = Steps(packed is not None and packed.dtype != dtype and is_streamed(frame))
    launch(frame, "matmul", parts, partial(_emit, found, packed, epilogue, steps), settings)
    return True


def _emit(
    found: _Product, packed: Weight | None, epilogue: Epilogue, steps: Steps, outer: Scope
) -> None:
    size = partial(size_in, outer)
    if packed and (found.inner.extent.constant or 0) >= _HIDING_DEPTH:
        tir.mark_direct()

    def operands(batch: tir.Value) -> tuple[Matrix, Any, Any]:
        positions: dict[Axis, tir.Index] = {}
        for axis in found.batch[:0:-1]:
            batch, positions[axis] = tir.split_index(batch, size(axis.extent))
        positions.update((axis, batch) for axis in found.batch[:1])
        scope = outer.inside(positions)

        def store(row: tir.Index, column: tir.Index, vector: tir.Value, mask: Any) -> None:
            place = {found.column: column} | ({found.row: row} if found.row else {})
            epilogue.store(scope, place, found.column, vector, mask)

        lhs = matrix_in(scope, found.lhs, found.row, found.inner)
        if packed is not None:
            return lhs, Packed(outer.value(packed)), store
        return lhs, matrix_in(scope, found.rhs, found.inner, found.column), store

    batches = size(product(axis.extent for axis in found.batch))
    rows = size(found.row.extent) if found.row else 1
    columns, inner = size(found.column.extent), size(found.inner.extent)
    matmul(
        *(batches, rows, columns, inner, found.node.dtype, operands),
        is_packed=bool(packed),
        steps=steps,
        is_symmetric=found.is_symmetric,
        strides=(size(_step(found.rhs, found.inner)), size(_step(found.rhs, found.column))),
    )
