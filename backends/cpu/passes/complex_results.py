"""Gives the two parts of a complex result one storage, laid out as the libraries' arrays are.

The caller then takes a view of it, where it would have had to copy both parts.
"""

import math

from xdsl.ir import SSAValue

from tensorscript.backends.native.plan.arguments import real_parts
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import is_allocated
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of
from tensorscript.passes.rewriter import conform

_LEAST_ELEMENTS = 1024  # fewer are quicker to copy


def interleave_complex_results(graph: Graph) -> None:
    end = structure.terminator(graph.block)
    places = [at for at in real_parts([graph.schema.result]) if _may_be_large(end.operands[at])]
    calls = (op for op in graph.module.walk() if isinstance(op, ops.CallOp))
    if not places or any(call.function() is graph.entry for call in calls):
        return
    aliases, build = AliasDb(graph), Builder.before(end)
    for at in [at for at in places if _is_alone(aliases, at) and _is_alone(aliases, at + 1)]:
        parts, axis = end.operands[at : at + 2], len(dims_of(end.operands[at]))
        columns = [build.value(ops.UnsqueezeOp, part, axis=axis) for part in parts]
        whole = build.value(ops.ConcatOp, *columns, axis=axis)
        for number, part in enumerate(parts):
            view = build.value(ops.SelectOp, whole, number, axis=axis)
            end.operands[at + number] = conform(build, view, part.type)


def _may_be_large(value: SSAValue) -> bool:
    sizes = (dim if isinstance(dim, int) else _LEAST_ELEMENTS for dim in dims_of(value))
    return math.prod(sizes) >= _LEAST_ELEMENTS


def _is_alone(aliases: AliasDb, position: int) -> bool:
    """Whether the caller can reach this result's memory in no other way."""
    others = [*aliases.graph.outputs, *aliases.graph.inputs]
    value = others.pop(position)
    is_made = all(map(is_allocated, aliases.roots(value)))
    return is_made and not any(aliases.may_contain_alias(value, other) for other in others)
