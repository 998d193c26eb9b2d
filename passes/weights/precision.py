"""Stores the weights of products, convolutions and embeddings in a lower precision."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dtype_of, tensor_type, type_of_tensor
from tensorscript.passes.weights.quantize import quantized
from tensorscript.passes.weights.views import WeightViews

BITS = {"bfloat16": 16, "int8": 8, "int4": 4}

# Smaller weights save nothing, and tend to be the delicate ones.
_LEAST_SIDE, _LEAST_ITEMS = 16, 1024
_LEAST_TABLE_ITEMS = 1 << 16


class Rounding:
    """Rounds the weights of a program's graphs, which then share the results.

    Attributes:
        rounded: the names of the weights that it has rounded.
    """

    def __init__(self, bits: int, is_kept: Callable[[str], bool]) -> None:
        self.bits, self.is_kept = bits, is_kept
        self.rounded: dict[str, None] = {}
        # Each original is kept, so that no other array takes its address.
        self._done: dict[tuple[object, ...], tuple[NDArray[Any], dict[str, NDArray[Any]]]] = {}

    def run(self, graph: Graph) -> None:
        """Put a `ts.dequantize` in the place of each such weight."""
        _GraphRounding(self, graph).run()

    def operands(self, name: str, values: NDArray[Any], bits: int) -> dict[str, NDArray[Any]]:
        """The weights that stand for a view of a weight, by name, if there are any."""
        place = values.ctypes.data, values.shape, values.strides, values.dtype, bits
        if place not in self._done:
            names = (f"{name}.{len(self._done)}.{part}" for part in ("codes", "scales"))
            self._done[place] = (
                values,
                dict(zip(names, quantized(values, bits) or (), strict=False)),
            )
        if found := self._done[place][1]:
            self.rounded[name] = None
        return found


def _is_worth_it(sizes: Sequence[int], rows_axis: int) -> bool:
    sides = sizes[rows_axis], sizes[-1]
    return min(sides) >= _LEAST_SIDE and math.prod(sizes) >= _LEAST_ITEMS


class _GraphRounding:
    def __init__(self, rounding: Rounding, graph: Graph) -> None:
        self._rounding, self._graph, self._bits = rounding, graph, rounding.bits
        self._operations = list(graph.module.walk())
        self._views = WeightViews(graph)
        # The weights to replace wherever they are used, each with its bits.
        self._whole: dict[str, int] = {}

    def run(self) -> None:
        for op in self._operations:
            if isinstance(op, ops.GatherOp):
                self._note_table(op)
        for op in self._operations:
            if isinstance(op, ops.MatmulOp | ops.ConvOp) and dtype_of(op.result) in FLOATS:
                self._round_product(op)
        for op in self._operations:
            if isinstance(op, ops.WeightOp) and op.key.data in self._whole:
                values, build = self._graph.weights[op.key.data], Builder.before(op)
                if rounded := self._dequantized(
                    build, op.key.data, values, self._whole[op.key.data], op.result
                ):
                    op.result.replace_all_uses_with(_cast(build, rounded, dtype_of(op.result)))

    def _name_of(self, value: SSAValue) -> str | None:
        """That of the weight behind a value, if it may be rounded."""
        name = self._views.name(value)
        if name is None or self._graph.weights[name].dtype.name not in (*FLOATS, "bfloat16"):
            return None
        return None if self._rounding.is_kept(name) else name

    def _note_table(self, op: ops.GatherOp) -> None:
        """An embedding is never below 8 bits, and nor is an output matrix that is tied to it."""
        if (name := self._name_of(op.source)) and (op.axis.data, len(op.indices)) == (0, 1):
            table = self._graph.weights[name]
            if (
                table.ndim == 2
                and table.size >= _LEAST_TABLE_ITEMS
                and _is_worth_it(table.shape, 0)
            ):
                self._whole[name] = max(self._bits, 8)

    def _round_product(self, op: ops.MatmulOp | ops.ConvOp) -> None:
        sides = (1,) if isinstance(op, ops.ConvOp) else (1, 0)
        for side in sides:
            operand = op.operands[side]
            if (name := self._name_of(operand)) is None:
                continue
            values = self._views.items(operand)
            if values is None or values.size > self._graph.weights[name].size:
                self._note_stack(name)
            else:
                self._round_operand(op, side, name, values)
            return

    def _note_stack(self, name: str) -> None:
        """The program picks a part of this weight as it runs, as it does one of many experts."""
        stack = self._graph.weights[name]
        if stack.ndim >= 2 and _is_worth_it(stack.shape, -2):
            self._whole.setdefault(name, self._bits)

    def _round_operand(self, op: Operation, side: int, name: str, values: NDArray[Any]) -> None:
        """Groups lie along the axis that is summed."""
        order, rank = list(range(values.ndim)), values.ndim
        if isinstance(op, ops.ConvOp):
            order = [0, *range(2, rank), 1]
            if op.groups.data > 1 and values.shape[1] % ops.GROUP:
                return
        elif side == 1:
            order[-2:] = rank - 1, rank - 2
        rows = values.transpose(order)
        sizes, bits = rows.shape, self._whole.get(name, self._bits)
        if isinstance(op, ops.ConvOp) and 1 < sizes[-1] < _LEAST_SIDE:
            # So few channels, as an image has, would fill little of a group.
            sizes, bits = (len(rows), rows[0].size), 16
        if not _is_worth_it(sizes, 0 if isinstance(op, ops.ConvOp) else -2):
            return
        build = Builder.before(op)
        if (rounded := self._dequantized(build, name, rows, bits, op.operands[side])) is None:
            return
        whole = self._graph.weights[name]
        if (rows.shape, rows.strides) == (whole.shape, whole.strides):
            self._whole.setdefault(name, bits)
        operands = [
            _cast(build, it, "float32") if at != side else rounded
            for at, it in enumerate(op.operands)
        ]
        if order != sorted(order):
            operands[side] = build.value(
                ops.TransposeOp, rounded, order=tuple(np.argsort(order).tolist())
            )
        (result,) = op.results
        typed = type_of_tensor(result)
        product = type(op).create(
            operands=operands,
            result_types=[tensor_type(typed.kind, "float32", typed.dims)],
            properties=op.properties,
            attributes=op.attributes,
        )
        result.replace_all_uses_with(_cast(build, build.insert(product).results[0], typed.dtype))
        structure.erase(op)

    def _dequantized(
        self, build: Builder, name: str, values: NDArray[Any], bits: int, like: SSAValue
    ) -> SSAValue | None:
        kind = type_of_tensor(like).kind
        if not (weights := self._rounding.operands(name, values, bits)):
            return None
        self._graph.weights.update(weights)
        operands = [
            build.add(ops.WeightOp, types=[tensor_type(kind, it.dtype.name, it.shape)], key=key)[0]
            for key, it in weights.items()
        ]
        return build.value(ops.DequantizeOp, *operands, bits=bits, length=values.shape[-1])


def _cast(build: Builder, value: SSAValue, dtype: str) -> SSAValue:
    return value if dtype_of(value) == dtype else build.value(ops.CastOp, value, dtype=dtype)
