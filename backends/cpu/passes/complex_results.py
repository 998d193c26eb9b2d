"""Gives the two parts of a complex result one storage, laid out as the libraries' arrays are.

The caller then takes a view of it, where it would have had to copy both parts.
"""

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def

from tensorscript.backends.native.plan.arguments import real_parts
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import is_allocated
from tensorscript.ir.attributes import FlagAttr
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import Size, Sizes
from tensorscript.ir.types import TensorType, dims_of
from tensorscript.passes.rewriter import conform

_LEAST_ELEMENTS = 1024  # fewer are quicker to copy


@irdl_op_definition
class InterleavedFftOp(ops.FourierOp):
    """`ts.fft` of two parts or `ts.real_fft` of one, with the result's parts on the last axis."""

    name = "cpu.interleaved_fft"
    parts = var_operand_def(TensorType)
    is_swapped = prop_def(FlagAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        size = sizes.dims(self.parts[0])[self.axis.data]
        return [*self.resized(sizes, size if len(self.parts) == 2 else size // 2 + 1), 2]


def interleave_complex_results(graph: Graph) -> None:
    end = structure.terminator(graph.block)
    places = [at for at in real_parts([graph.schema.result]) if _may_be_large(end.operands[at])]
    calls = (op for op in graph.module.walk() if isinstance(op, ops.CallOp))
    if not places or any(call.function() is graph.entry for call in calls):
        return
    places = [at for at in places if not _interleave_transform(end, at)]
    aliases, build = AliasDb(graph), Builder.before(end)
    for at in [at for at in places if _is_alone(aliases, at) and _is_alone(aliases, at + 1)]:
        parts, axis = end.operands[at : at + 2], len(dims_of(end.operands[at]))
        columns = [build.value(ops.UnsqueezeOp, part, axis=axis) for part in parts]
        whole = build.value(ops.ConcatOp, *columns, axis=axis)
        for number, part in enumerate(parts):
            view = build.value(ops.SelectOp, whole, number, axis=axis)
            end.operands[at + number] = conform(build, view, part.type)


def _interleave_transform(end: Operation, position: int) -> bool:
    """If the result is a Fourier transform's, which nothing else reads, let that write pairs."""
    parts = [part.owner for part in end.operands[position : position + 2]]
    views = [it for it in parts if isinstance(it, ops.SelectOp) and it.result.has_one_use()]
    if len(views) < 2 or not isinstance(op := views[0].source.owner, ops.FftOp | ops.RealFftOp):
        return False
    numbers = [ops.constant_number(it.index) for it in views if it.axis.data == 0]
    if {use.operation for use in op.result.uses} != set(views) or set(numbers) != {0, 1}:
        return False
    build, axis = Builder.before(op), len(dims_of(op.result)) - 1
    settings = {"axis": op.axis.data, "is_swapped": numbers[0] == 1}
    whole = build.value(InterleavedFftOp, *op.operands, kind=None, dtype=None, **settings)
    for number, view in enumerate(views):
        part = build.value(ops.SelectOp, whole, number, axis=axis)
        view.result.replace_all_uses_with(conform(build, part, view.result.type))
    for replaced in (*views, op):
        structure.erase(replaced)
    return True


def _may_be_large(value: SSAValue) -> bool:
    sizes = (dim if isinstance(dim, int) else _LEAST_ELEMENTS for dim in dims_of(value))
    return math.prod(sizes) >= _LEAST_ELEMENTS


def _is_alone(aliases: AliasDb, position: int) -> bool:
    """Whether the caller can reach this result's memory in no other way."""
    others = [*aliases.graph.outputs, *aliases.graph.inputs]
    value = others.pop(position)
    is_made = all(map(is_allocated, aliases.roots(value)))
    return is_made and not any(aliases.may_contain_alias(value, other) for other in others)
