"""Makes constants of state that the graph only reads, and folds batch norms into weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import Attribute, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import boundary, structure
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.types import (
    OPAQUE,
    ListType,
    TensorType,
    dims_of,
    innermost_type,
    type_of_tensor,
)
from tensorscript.passes.base import GraphPass
from tensorscript.passes.canonical.canonicalize import Canonicalize
from tensorscript.passes.canonical.folding import Array, Folder, add_constant
from tensorscript.passes.rewriter import Rewriter


@dataclass(frozen=True)
class Freeze(GraphPass):
    """The pass that freezes state.

    Folding a batch norm changes the rounding, so `batch_norm=false` leaves those alone.
    """

    name = "ts-freeze"
    batch_norm: bool = True

    def run(self, graph: Graph) -> None:
        _freeze_state(graph)
        Canonicalize().run(graph)
        if self.batch_norm and _fold_batch_norms(graph):
            Canonicalize().run(graph)


def _freeze_state(graph: Graph) -> None:
    state = graph.schema.state
    if not state.keys or graph.find_all("ts.python_call"):
        return
    if any(isinstance(op, ops.CallOp) and op.callee.data == ENTRY for op in graph.module.walk()):
        return
    aliases = AliasDb(graph)
    # The roots tell arguments apart, which the database otherwise takes to overlap.
    changing = frozenset().union(*map(aliases.roots, _written_or_handed_on(graph)))
    given = graph.inputs[len(graph.inputs) - len(state.leaves) :]
    held = dict(
        zip(given, Marshal(arrays_for_tensors=True).flatten(state, graph.state), strict=True)
    )
    changing |= _overlapping(held, changing)
    inputs = iter(given)
    rewriter, build = Rewriter(graph), Builder.before(structure.first_op(graph.block))
    kept = []
    for key, field in zip(state.keys, state.fields, strict=True):
        mine = [next(inputs) for _ in field.leaves]
        if not changing.isdisjoint(mine) or any(innermost_type(it.type) == OPAQUE for it in mine):
            kept.append((key, field))
            continue
        for value in mine:
            rewriter.forward(value, _constant(build, graph, held[value], value.type), build)
        boundary.set_inputs(graph, [a for a in graph.block.args if a not in mine])
    keys, fields = tuple(key for key, _ in kept), tuple(field for _, field in kept)
    graph.schema = replace(graph.schema, state=replace(state, keys=keys, fields=fields))
    graph.state = {key: graph.state[key] for key in keys}
    rewriter.finish()


def _written_or_handed_on(graph: Graph) -> Iterator[SSAValue]:
    yield from graph.outputs
    for op in graph.module.walk():
        if isinstance(op, ops.ListOp | ops.ListWriteOp):
            yield from op.operands
        elif isinstance(op, ops.Op) and op.WRITES:
            yield op.operands[0]


def _overlapping(held: dict[SSAValue, Any], changing: frozenset[SSAValue]) -> set[SSAValue]:
    """The state that shares memory with state that changes."""

    def arrays(leaf: Any) -> list[Array]:
        if isinstance(leaf, list):
            return [array for item in leaf for array in arrays(item)]
        return [leaf] if isinstance(leaf, np.ndarray) else []

    moving = arrays([leaf for value, leaf in held.items() if value in changing])
    lists = {
        id(leaf) for value, leaf in held.items() if value in changing and isinstance(leaf, list)
    }
    return {
        value
        for value, leaf in held.items()
        if id(leaf) in lists or any(np.may_share_memory(a, b) for a in arrays(leaf) for b in moving)
    }


def _constant(build: Builder, graph: Graph, leaf: Any, found: Attribute) -> SSAValue:
    if leaf is None:
        return build.undefined(found)
    if isinstance(found, ListType):
        items = [_constant(build, graph, item, found.item) for item in leaf]
        return build.add(ops.ListOp, *items, types=[found])[0]
    if isinstance(found, TensorType):
        return add_constant(build, graph, leaf, found.kind)
    return build.operand(leaf)


def _fold_batch_norms(graph: Graph) -> bool:
    rewriter = Rewriter(graph)
    folder = Folder(rewriter)
    for op in list(graph.module.walk()):
        if isinstance(op, ops.ValueOp):
            folder.note(op)
    for op in list(graph.module.walk()):
        if isinstance(op, ops.CompositeOp) and ops.composite_name(op) == "batch_norm":
            _fold_batch_norm(op, folder, rewriter)
    return rewriter.finish()


def _only_for(value: SSAValue, user: ops.Op) -> bool:
    return all(user.is_ancestor(use.operation) for use in value.uses)


def _fold_batch_norm(op: ops.CompositeOp, folder: Folder, rewriter: Rewriter) -> None:
    """After a convolution, or a product of matrices, with or without a bias."""
    x, *vectors, epsilon = op.operands
    arrays = [array for array in map(folder.array, vectors) if array is not None]
    if len(arrays) < 4 or (small := folder.uniform(epsilon)) is None or not _only_for(x, op):
        return
    product, offset = x.owner, np.zeros(())
    if isinstance(product, ops.AddOp) and (added := folder.array(product.rhs)) is not None:
        if not product.lhs.has_one_use():
            return
        product, offset = product.lhs.owner, added
    is_linear = isinstance(product, ops.MatmulOp) and len(dims_of(x)) == 2
    if not (is_linear or isinstance(product, ops.ConvOp)) or not isinstance(product, ops.ValueOp):
        return
    if (weight := folder.array(product.operands[1])) is None or dims_of(product.result) != dims_of(
        x
    ):
        return
    gain, bias, mean, variance = (array.astype("float64") for array in arrays)
    scale = gain / np.sqrt(variance + small)
    channels = (-1, *[1] * (len(dims_of(x)) - 2))
    shift = (offset - mean.reshape(channels)) * scale.reshape(channels) + bias.reshape(channels)
    scaled = weight * (scale if is_linear else scale.reshape(*channels, 1))

    def constant(array: Array, before: ops.Op) -> SSAValue:
        kind = type_of_tensor(x).kind
        return add_constant(
            Builder.before(before), rewriter.graph, array.astype(weight.dtype), kind
        )

    rewriter.set_operand(product, 1, constant(scaled, product))
    shifted = Builder.before(op).value(ops.AddOp, product.result, constant(shift, op))
    rewriter.replace(op, [shifted])
