"""Lowers narrow products and convolutions, and the rounding of their activations.

The rounding takes a formula. If that is the epilogue of a narrow product, it ends that kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tensorscript.backends.cpu.kernels.blocks import Block
from tensorscript.backends.cpu.kernels.conv.windows import axes_of
from tensorscript.backends.cpu.kernels.indices import tail_mask, unravel
from tensorscript.backends.cpu.kernels.narrow import schedules
from tensorscript.backends.cpu.kernels.narrow.codings import CODINGS, Coding
from tensorscript.backends.cpu.kernels.narrow.rounding import store_run
from tensorscript.backends.cpu.kernels.narrow.tiles import NarrowSteps
from tensorscript.backends.cpu.kernels.narrow.winograd import PairedWindows
from tensorscript.backends.cpu.launches import host_scope, launch
from tensorscript.backends.cpu.nests import Epilogue, save_repeated
from tensorscript.backends.cpu.rules import windows
from tensorscript.backends.cpu.rules.matmuls import size_in
from tensorscript.backends.cpu.rules.narrow_weights import packed_weights
from tensorscript.backends.cpu.rules.packed import is_streamed
from tensorscript.backends.cpu.vectorize.scope import Lanes, Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering, element
from tensorscript.backends.native.host.nests import copy_of, fill
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.passes.narrow_operations import (
    NarrowConvOp,
    NarrowMatmulOp,
    NarrowOp,
)
from tensorscript.backends.native.plan.expressions import (
    ONE,
    ZERO,
    Axis,
    Const,
    Expr,
    Index,
    Known,
    Weight,
    product,
    walk,
)
from tensorscript.backends.native.plan.kernels import Parts
from tensorscript.backends.native.plan.nests import Nest, Produced
from tensorscript.backends.native.plan.tensors import (
    Formula,
    Stored,
    Tensor,
    converted,
    new_axes,
    sliced,
)
from tensorscript.backends.native.rules.formulas import define
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.ir import ops
from tensorscript.ir.ops import GROUP
from tensorscript.ir.types import dims_of

_CYCLES_PER_GROUP = 20


@dataclass(frozen=True)
class _RoundingNest(Nest):
    """A nest whose last axis is rounded to words. Its place is the start of a row of those."""

    coding: Coding | None = None

    @property
    def length(self) -> int:
        return self.axes[-1].extent.constant or 0

    def store(
        self, scope: Scope, first: tir.Index, value: Callable[[tir.Value | None], tir.Value]
    ) -> None:
        """Round the group that `value` gives under a mask."""
        assert self.coding is not None
        mask = tail_mask(first, self.length, GROUP)
        items = tir.broadcast(value(mask), GROUP)
        row = scope.value(self.place.pointer) + scope.value(self.place.offset)
        store_run(
            self.coding,
            row,
            first,
            items if mask is None else tir.select(mask, items, 0),
            self.length,
        )


def _narrow(frame: FunctionLowering, op: NarrowOp) -> None:
    source, coding = frame.tensor(op.source), CODINGS[op.coding.data]
    result = frame.values[op.result] = frame.allocate("int32", frame.sizes_of(op), op.result)
    if coding.items == "bfloat16" and op.length.data < GROUP // 2:
        _narrow_short_rows(frame, op, source, result)
        return
    (axes, index), item = new_axes(source.sizes[:-1]), Axis(Index.of(op.length.data))
    pads = [*[0] * (len(index) - len(op.before.data)), *op.before.data]
    place = result.at((*(at + pad for at, pad in zip(index, pads, strict=True)), ZERO))
    nest = _RoundingNest([*axes, item], place, source.at((*index, Index.of(item))), coding=coding)
    if any(op.before.data + op.after.data):
        _clear_borders(frame, result, op)
    if any(axis.extent == 0 for axis in axes):
        return
    for node in walk([nest.value], lambda it: it.has_loops):
        if isinstance(node, Produced):
            node.run(node, nest)
            return
    with frame.temporaries():
        _round_rows(frame, replace(nest, value=save_repeated(frame, nest.axes, item, nest.value)))


def _narrow_short_rows(
    frame: FunctionLowering, op: NarrowOp, source: Tensor, words: Stored
) -> None:
    """Plain loops can run in vectors along another axis."""
    fill(frame, words, element(Const(0, "int32")))
    base = Known(frame.evaluate(words.pointer).cast("bfloat16"))
    strides = (*(stride * 2 for stride in words.strides[:-1]), ONE)
    pads = zip(reversed(op.before.data), reversed(strides[:-1]), strict=False)
    offset = sum((stride * pad for pad, stride in pads), ZERO)
    items = Stored("bfloat16", source.sizes, strides, base, words.owner, offset)
    fill(frame, items, converted(source, "bfloat16"))


def _clear_borders(frame: FunctionLowering, words: Stored, op: NarrowOp) -> None:
    first = len(words.sizes) - 1 - len(op.before.data)
    for axis, (before, after) in enumerate(zip(op.before.data, op.after.data, strict=True), first):
        for start, length in ((ZERO, before), (words.sizes[axis] - after, after)):
            fill(frame, sliced(words, axis, start, Index.of(length)), element(Const(0, "int32")))


def _positions(scope: Scope, axes: Sequence[Axis], row: tir.Index) -> dict[Axis, tir.Index]:
    places = unravel(row, [size_in(scope, axis.extent) for axis in axes])
    return dict(zip(axes, places, strict=True))


def _round_rows(frame: FunctionLowering, nest: _RoundingNest) -> None:
    *axes, item = nest.axes

    def emit(outer: Scope) -> None:
        def part(start: tir.Value, stop: tir.Value) -> None:
            with tir.loop(start, stop) as row:
                scope = outer.inside(_positions(outer, axes, row))
                scope.hoist([*nest.place.children, nest.value])
                with tir.loop(0, nest.length, GROUP) as first:
                    nest.store(
                        scope,
                        first,
                        lambda mask: scope.inside({item: first}, Lanes(item, GROUP, mask)).value(
                            nest.value
                        ),
                    )

        rows = size_in(outer, product(axis.extent for axis in axes))
        parallel_for(rows, part, rows * (_CYCLES_PER_GROUP * -(-nest.length // GROUP)))

    assert nest.coding is not None
    launch(frame, "narrow", nest.parts, emit, nest.coding.name)


def _steps_in(
    frame: FunctionLowering, scope: Scope, coding: Coding, weights: Sequence[Expr]
) -> NarrowSteps:
    codes, scales = scope.value(weights[0]).cast("int32"), scope.value(weights[-1]).cast("bfloat16")
    return NarrowSteps(coding, codes, scales, is_streamed(frame))


def _matmul(frame: FunctionLowering, op: NarrowMatmulOp) -> None:
    dtype, run = CODINGS[op.coding.data].dtype, partial(_run_matmul, frame, op)
    formula = Formula(dtype, frame.sizes_of(op), lambda index: Produced(dtype, index, run))
    define(frame, op.result, formula)


def _run_matmul(frame: FunctionLowering, op: NarrowMatmulOp, node: Produced, nest: Nest) -> None:
    *axes, column = (axis for position in node.children for axis in position.axes)
    coding, source = CODINGS[op.coding.data], frame.stored(op.source)
    matrix, is_live = frame.index(op.matrix), not isinstance(op.weights[0].owner, ops.WeightOp)
    weights: Sequence[Expr]
    if is_live:
        given = frame.stored(op.weights[0])
        weights = [(given if given.is_contiguous else copy_of(frame, given)).pointer]
    else:
        weights = packed_weights(frame, op.weights, op.order.data, None)
    epilogue = Epilogue.of(frame, nest, node, [*axes, column])
    count = (source.sizes[-1].constant or 0) // coding.step_words

    def emit(outer: Scope) -> None:
        def drain(block: Block) -> None:
            lanes = (
                GROUP
                if isinstance(nest, _RoundingNest)
                else tir.current_target().lanes(coding.dtype)
            )
            with tir.loop(0, block.rows) as row:
                scope = outer.inside(_positions(outer, axes, block.first_row + row))
                scope.hoist([*epilogue.place.children, epilogue.value], loops=False)
                with tir.loop(0, block.columns, lanes) as offset:
                    first = block.first_column + offset
                    vector = block.results.load(row * block.width + offset, lanes)
                    at: dict[Axis, tir.Index] = {column: first}
                    arguments = scope, at, column, vector
                    if isinstance(nest, _RoundingNest):
                        nest.store(scope, first, partial(epilogue.compute, *arguments))
                    else:
                        epilogue.store(*arguments, block.mask(offset, lanes))

        rows = size_in(outer, product(axis.extent for axis in axes))
        sizes, words = (rows, column.extent.constant or 0, count), outer.value(source.pointer)
        if is_live:
            schedules.live_matmul(words, sizes, coding, outer.value(weights[0]), drain)
        else:
            steps = _steps_in(frame, outer, coding, weights)
            schedules.matmul(words, sizes, steps, size_in(outer, matrix), drain)

    parts: Parts = {
        "rows": axes,
        "columns": [column],
        "factors": [source.pointer, *weights, matrix],
        **epilogue.parts,
    }
    rounded = f", to {nest.coding.name}" if isinstance(nest, _RoundingNest) and nest.coding else ""
    launch(
        frame,
        "narrow_matmul",
        parts,
        emit,
        f"{coding.name}, {count} steps{', live' * is_live}{rounded}",
    )


def _conv(frame: FunctionLowering, op: NarrowConvOp) -> None:
    coding, source, groups = CODINGS[op.coding.data], frame.stored(op.source), op.groups.data
    weights = packed_weights(frame, op.weights, op.order.data, groups)
    filters, words = int(dims_of(op.result)[1] or 0), source.sizes[1].constant or 0

    if source.dtype == "float32":
        windows.define_sliding(frame, op, partial(_in_pairs, frame, op, *weights))
        return

    def kernel(scope: Scope, store: windows.Store) -> None:
        image = windows.strided_in(scope, source)
        sizes = groups, filters // groups, words // groups // coding.step_words
        steps = _steps_in(frame, scope, coding, weights)
        schedules.convolve(image, axes_of(op, image, op.window), sizes, steps, store)

    windows.define_sliding(frame, op, lambda: ([*windows.parts_of(source), *weights], kernel))


def _in_pairs(
    frame: FunctionLowering, op: NarrowConvOp, codes: Weight
) -> tuple[list[Expr], Callable[[Scope, windows.Store], None]]:
    source, filters = frame.stored(op.source), int(dims_of(op.result)[1] or 0)

    def schedule(scope: Scope) -> PairedWindows:
        image = windows.strided_in(scope, source)
        return PairedWindows(image, axes_of(op, image, op.window), filters, CODINGS[op.coding.data])

    def kernel(scope: Scope, store: windows.Store) -> None:
        schedule(scope).emit(scope.value(codes).cast("int32"), scope.value(scratch), store)

    scratch = Known(frame.scratch(schedule(host_scope(frame)).scratch_bytes))
    return [scratch, *windows.parts_of(source), codes], kernel


RULES: dict[type, Rule] = {NarrowOp: _narrow, NarrowMatmulOp: _matmul, NarrowConvOp: _conv}
