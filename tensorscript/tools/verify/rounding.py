"""Finds the layers whose rounding costs most, by rounding one at a time on the interpreter."""

import copy
import io
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from tensorscript.backends.interpreter import Interpreter
from tensorscript.backends.interpreter.primitives import PRIMITIVES
from tensorscript.backends.native.passes.derived_weights import fold_derived_weights
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.objects.generator_loans import rewinding
from tensorscript.ir.signature import calling, specs
from tensorscript.ir.signature.examples import Example
from tensorscript.ir.types import dtype_of, tensor_type
from tensorscript.passes.pipeline import optimize
from tensorscript.passes.weights.quantize import quantized
from tensorscript.passes.weights.views import WeightViews
from tensorscript.tools.verify.differences import Difference
from tensorscript.tools.verify.report import LayerError

# The operations that read a layer's weight, each with that operand's position and its bits.
Uses = dict[Operation, tuple[int, int]]


def rounds_coarsely(graph: Graph) -> bool:
    """Whether it has wide results that come of products in 16 bits or fewer.

    Sums in another order then move a few items by a whole step, which the results' dtype hides.
    """
    found = list(graph.module.walk())
    casts = (dtype_of(op.result) for op in found if isinstance(op, ops.CastOp))
    narrows = "quantize_linear" in map(ops.composite_name, found) or any(map(_is_half, casts))
    results = (it.dtype for it in specs.walk(graph.schema.result) if isinstance(it, specs.Tensor))
    multiplies = any(isinstance(op, ops.MatmulOp | ops.ConvOp) for op in found)
    return narrows and multiplies and "float32" in results


def _is_half(dtype: str) -> bool:
    return dtype in ("bfloat16", "float16")


def _rounded(values: NDArray[Any], bits: int, axis: int) -> NDArray[Any]:
    """The nearest values that have so many bits, in groups along the axis."""
    rows = np.moveaxis(values, axis, -1)
    if not rows.size or (stored := quantized(rows, bits)) is None:
        return values
    result = tensor_type("array", "float32", rows.shape)
    op = ops.DequantizeOp.of([], [result], bits=bits, length=rows.shape[-1])
    restored: NDArray[Any] = PRIMITIVES[ops.DequantizeOp](op, *stored)
    return np.moveaxis(restored, -1, axis).astype(values.dtype)


class _Rounder:
    """An observer that replaces some products by those of rounded operands, as native code has."""

    def __init__(self, uses: Uses) -> None:
        self._uses = uses
        self._operands: dict[SSAValue, Any] = {it: None for op in uses for it in op.operands}

    def __call__(self, name: SSAValue, value: Any) -> None:
        if isinstance(op := name.owner, Operation) and op in self._uses:
            value[...] = self._result(op, value, *self._uses[op])
        if name in self._operands:
            self._operands[name] = value

    def _result(self, op: Operation, exact: NDArray[Any], side: int, bits: int) -> Any:
        if isinstance(op, ops.GatherOp):
            return _rounded(exact, bits, -1)
        axes = (1, 1) if isinstance(op, ops.ConvOp) else (-1, -2)
        operands = (
            _rounded(self._operands[it], bits if at == side else max(bits, 8), axes[at])
            for at, it in enumerate(op.operands)
        )
        kind = ops.ConvOp if isinstance(op, ops.ConvOp) else ops.MatmulOp
        return PRIMITIVES[kind](op, *operands)


def _layer_of(weight: str) -> str:
    """The name by which `keep_float32` takes it. A derived weight has its sources' names."""
    return weight.partition("+")[0].removesuffix(".weight")


def _uses_by_layer(graph: Graph, bits: Mapping[str, int]) -> dict[str, Uses]:
    views, found = WeightViews(graph), defaultdict[str, Uses](dict)
    for op in graph.module.walk():
        if isinstance(op, ops.MatmulOp | ops.ConvOp | ops.GatherOp):
            for side in (0,) if isinstance(op, ops.GatherOp) else (1, 0):
                if (name := views.name(op.operands[side])) and name in bits:
                    found[_layer_of(name)].setdefault(op, (side, bits[name]))
    return found


def _outcomes(graph: Graph, examples: Sequence[Example], observer: _Rounder | None) -> list[Any]:
    """For each example, the result and the arguments, or the class of the exception."""
    state, interpreter = copy.deepcopy(graph.state), Interpreter(graph, observer)
    found: list[Any] = []
    for example in copy.deepcopy(examples):
        try:
            with rewinding(), redirect_stdout(io.StringIO()):
                result = calling.call(
                    graph.schema, interpreter, example.args, example.kwargs, state
                )
            found.append(copy.deepcopy((result, example.args, example.kwargs)))
        except Exception as error:
            found.append(type(error))
    return found


def _bits_by_weight(rounded: Graph) -> dict[str, int]:
    """The name of a weight's codes is its own, a number, and a word."""
    return {
        codes.key.data.rsplit(".", 2)[0]: op.bits.data
        for op in rounded.module.walk()
        if isinstance(op, ops.DequantizeOp) and isinstance(codes := op.codes.owner, ops.WeightOp)
    }


def costly_layers(graph: Graph, rounded: Graph, examples: Sequence[Example]) -> list[LayerError]:
    """Each layer that `rounded` has in fewer bits, with the error that it causes alone."""
    graph = graph.copy()
    fold_derived_weights(graph, is_early=True)
    # Folding would rename the weights.
    weights, graph.weights = graph.weights, {}
    optimize(graph)
    graph.weights |= weights
    exact, errors = _outcomes(graph, examples, None), {}
    for layer, uses in _uses_by_layer(graph, _bits_by_weight(rounded)).items():
        outcomes = _outcomes(graph, examples, _Rounder(uses))
        found = Difference(math.inf).add(outcomes, exact, "")
        errors[layer] = 1.0 if found.problem else max(found.overall.values(), default=0.0)
    # Independent errors add up in their squares.
    total = sum(min(error, 1) ** 2 for error in errors.values()) or 1
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)
    return [LayerError(name, errors[name], min(errors[name], 1) ** 2 / total) for name in ranked]
