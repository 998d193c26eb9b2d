"""Hands products and convolutions with narrow weights to the kernels that read them as they are.

Those are the weights that `precision=` rounded, and those that a model's author did.
"""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tensorscript.backends.cpu.kernels.narrow.codings import Coding, coding_for
from tensorscript.backends.cpu.kernels.narrow.winograd import TAPS
from tensorscript.backends.native import tir
from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.passes.halves import (
    before_widening,
    is_bfloat16_exact,
    stored_dtype,
)
from tensorscript.backends.native.passes.narrow_operations import (
    NarrowConvOp,
    NarrowMatmulOp,
    NarrowOp,
)
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of, dtype_of, tensor_type, type_of_tensor
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.canonical.folding import add_constant
from tensorscript.passes.weights.views import WeightViews

# Marks a `ts.dequantize` whose operands some product packs, so that they are kept only that way.
PACKED = "cpu.packed"
# Marks attention in a program that `precision=` has rounded.
MAY_ROUND = "cpu.may_round"

_KINDS = {16: "bfloat16", 8: "int8", 4: "int4"}
_LEAST_ITEMS = 1024
_LEAST_COLUMNS = 8


@dataclass(frozen=True)
class _Weights:
    """The weight of a narrow product, as the operands and properties of the new operation."""

    kind: str
    values: list[SSAValue]
    order: tuple[int, ...]
    matrix: Operand = 0
    is_rounded: bool = False  # by `precision=`, so that the product need not be exact


def narrow_products(graph: Graph, target: tir.Target | None = None) -> None:
    every = list(graph.module.walk())
    products = [op for op in every if isinstance(op, ops.MatmulOp | ops.ConvOp)]
    rounded = [op for op in every if isinstance(op, ops.DequantizeOp)]
    if not products or not (rounded or any(map(_widens, every))):
        return
    if rounded:
        for attention in (op for op in every if isinstance(op, AttendOp)):
            attention.attributes[MAY_ROUND] = UnitAttr()
    narrower = _Narrower(graph, target or tir.target_named("cpu"))
    for op in products:
        if (result := narrower.rewritten(op)) is not None:
            structure.set_type(result, op.result.type)
            op.result.replace_all_uses_with(result)
            structure.erase(op)
    for weight in rounded:
        if _key(weight.codes) in narrower.packed:
            weight.attributes[PACKED] = UnitAttr()
    remove_dead_code(graph)


def _key(weight: SSAValue) -> str | None:
    return weight.owner.key.data if isinstance(weight.owner, ops.WeightOp) else None


def _widens(op: Operation) -> bool:
    return isinstance(op, ops.CastOp) and dtype_of(op.source) in ("bfloat16", "int8", "uint8")


class _Narrower:
    def __init__(self, graph: Graph, target: tir.Target) -> None:
        self._graph, self._target, self._views = graph, target, WeightViews(graph)
        self._aliases = self._views.aliases
        self._narrowed: dict[tuple[object, ...], SSAValue] = {}
        self.packed: set[str | None] = set()

    def rewritten(self, op: ops.MatmulOp | ops.ConvOp) -> SSAValue | None:
        build = Builder.before(op)
        if isinstance(op, ops.ConvOp):
            return self._convolution(build, op)
        rank = len(dims_of(op.result))
        for side in (1, 0):
            weight, other = op.operands[side], op.operands[1 - side]
            *leading, down, across = range(len(dims_of(weight)))
            if len(dims_of(other)) != rank or any(dims_of(weight)[axis] != 1 for axis in leading):
                continue
            order = (*leading, across, down) if side else (*leading, down, across)
            if (found := self._weights(build, weight, order, other, is_matrix=True)) is None:
                continue
            coding, swap = (
                coding_for(found.kind, self._target),
                (*range(rank - 2), rank - 1, rank - 2),
            )
            rows = other if side else build.value(ops.TransposeOp, other, order=swap)
            depth = int(dims_of(weight)[order[-1]] or 0)
            words = self._narrow(build, rows, coding, depth)
            result = build.value(
                NarrowMatmulOp,
                words,
                found.matrix,
                *found.values,
                dtype=coding.dtype,
                coding=coding.name,
                order=found.order,
            )
            if side:
                return result
            return build.value(ops.CopyOp, build.value(ops.TransposeOp, result, order=swap))
        return None

    def _convolution(self, build: Builder, op: ops.ConvOp) -> SSAValue | None:
        (filters, channels, *window), groups = dims_of(op.weight), op.groups.data
        if not (isinstance(filters, int) and isinstance(channels, int)):
            return None
        if filters < _LEAST_COLUMNS * groups or (groups > 1 and channels % ops.GROUP):
            return None
        rank = len(window) + 2
        last = (0, *range(2, rank), 1)
        if (found := self._weights(build, op.weight, last, op.source, is_matrix=False)) is None:
            return None
        coding, pads = coding_for(found.kind, self._target), (op.before.data, op.after.data)
        if coding.items == "float32" and channels < ops.GROUP // 2:
            return None  # it would only add padding
        image = op.source
        if not (found.is_rounded and found.kind == "bfloat16" and _suits_pairs(op)):
            words = self._narrow(build, op.source, coding, groups * channels, last, pads)
            image = build.value(ops.TransposeOp, words, order=(0, rank - 1, *range(1, rank - 1)))
            pads = (0,) * len(window), (0,) * len(window)
        return build.value(
            NarrowConvOp,
            image,
            *found.values,
            dtype=coding.dtype,
            coding=coding.name,
            order=found.order,
            groups=groups,
            strides=op.strides.data,
            dilations=op.dilations.data,
            before=pads[0],
            after=pads[1],
        )

    def _narrow(
        self,
        build: Builder,
        source: SSAValue,
        coding: Coding,
        length: int,
        order: tuple[int, ...] = (),
        pads: tuple[tuple[int, ...], tuple[int, ...]] = ((), ()),
    ) -> SSAValue:
        """Products in one block share it, as those of queries, keys and values do."""
        key = source, build.block, coding.name, length, order, pads
        if key not in self._narrowed or self._aliases.has_writers(source):
            rows = build.value(ops.TransposeOp, source, order=order) if order else source
            self._narrowed[key] = build.value(
                NarrowOp,
                rows,
                coding=coding.name,
                length=length,
                words=coding.steps(length) * coding.step_words,
                before=pads[0],
                after=pads[1],
            )
        return self._narrowed[key]

    def _weights(
        self,
        build: Builder,
        weight: SSAValue,
        order: tuple[int, ...],
        other: SSAValue,
        *,
        is_matrix: bool,
    ) -> _Weights | None:
        """`order` brings the weight's summed axis last."""
        if self._aliases.has_writers(weight):
            return None
        if found := self._dequantized(weight, order, is_matrix):
            return found
        stored = stored_dtype(other)
        if stored == dtype_of(other) or self._aliases.has_writers(other):
            return None
        if (stored, dtype_of(other)) == ("bfloat16", "float32"):
            kind = "bfloat16"
        elif stored in ("int8", "uint8") and dtype_of(other) == "int32":
            kind = f"exact {stored}"
        else:
            return None
        name = self._views.name(weight)
        if name is None and is_matrix and kind == "bfloat16":
            return self._live(build, weight, order)
        items = None if name is None else self._views.items(weight)
        if name is None or items is None or items.size < _LEAST_ITEMS:
            return None
        rows, whole = items.transpose(order), self._graph.weights[name]
        rows = rows.reshape(rows.shape[-2:]) if is_matrix else rows
        if len(rows) < _LEAST_COLUMNS or not _is_narrow(rows, kind):
            return None
        typed = type_of_tensor(weight).kind
        if (axes := _permutation(whole, rows)) is None:
            return _Weights(
                kind, [add_constant(build, self._graph, rows, typed)], tuple(range(rows.ndim))
            )
        types = [tensor_type(typed, whole.dtype.name, whole.shape)]
        return _Weights(kind, [*build.add(ops.WeightOp, types=types, key=name)], axes)

    def _live(self, build: Builder, weight: SSAValue, order: tuple[int, ...]) -> _Weights | None:
        """A matrix that comes with the call, if it likely has a row for each column."""
        sizes = [size for axis in order if isinstance(size := dims_of(weight)[axis], int)]
        if len(sizes) != len(order) or len(order) != 2:
            return None
        columns, depth = sizes
        if depth % 2 or columns < _LEAST_COLUMNS or columns * depth < _LEAST_ITEMS:
            return None
        if order != (0, 1):
            if not (isinstance(op := weight.owner, ops.TransposeOp) and op.order.data == order):
                return None
            weight = op.source
        halves = before_widening(build, self._aliases, weight)
        return None if halves is None else _Weights("live bfloat16", [halves], (0, 1))

    def _dequantized(
        self, weight: SSAValue, order: tuple[int, ...], is_matrix: bool
    ) -> _Weights | None:
        """It may be one of a stack of matrices, which the program picks as it runs."""
        axes = list(order[-2:] if is_matrix else order)
        while isinstance(op := weight.owner, ops.TransposeOp | ops.UnsqueezeOp):
            if isinstance(op, ops.TransposeOp):
                axes = [op.order.data[axis] for axis in axes]
            elif op.axis.data in axes:
                return None
            else:
                axes = [axis - (axis > op.axis.data) for axis in axes]
            weight = op.source
        matrix: Operand = 0
        if is_matrix and isinstance(op, ops.SelectOp) and op.axis.data == 0 and axes == [0, 1]:
            matrix, op, axes = op.index, op.source.owner, [1, 2]
        if not isinstance(op, ops.DequantizeOp) or None in map(_key, op.operands):
            return None
        rank = len(dims_of(op.result))
        if axes != list(range(rank - len(axes), rank)) or 0 in dims_of(op.result):
            return None
        if int(dims_of(op.result)[axes[0]] or 0) < _LEAST_COLUMNS:
            return None
        self.packed.update([_key(op.codes)] if rank == 2 else [])
        return _Weights(_KINDS[op.bits.data], list(op.operands), tuple(range(rank)), matrix, True)


def _suits_pairs(op: ops.ConvOp) -> bool:
    """Whether Winograd's schedule takes it."""
    _, channels, *window = (int(dim or 0) for dim in dims_of(op.weight))
    is_plain = op.groups.data == op.strides.data[-1] == op.dilations.data[-1] == 1
    has_few_taps = window[-1] == TAPS and len(window) <= 2 and window[0] <= TAPS
    return is_plain and has_few_taps and channels % ops.GROUP == 0


def _is_narrow(rows: NDArray[Any], kind: str) -> bool:
    if kind != "bfloat16":
        return bool(rows.dtype == "int8")
    if rows.dtype != "float32":
        return bool(rows.dtype.name == "bfloat16")
    return is_bfloat16_exact(rows)


def _permutation(whole: NDArray[Any], view: NDArray[Any]) -> tuple[int, ...] | None:
    """The order of axes that makes the view of the array, if one does."""
    if whole.ndim != view.ndim or whole.ctypes.data != view.ctypes.data:
        return None

    def form(array: NDArray[Any], axis: int) -> tuple[int, int]:
        return array.shape[axis], array.strides[axis] * (array.shape[axis] > 1)

    left, order = list(range(whole.ndim)), []
    for axis in range(view.ndim):
        matches = [it for it in left if form(whole, it) == form(view, axis)]
        if not matches:
            return None
        order.append(matches[0])
        left.remove(matches[0])
    return tuple(order)
