"""Answers the questions about the inputs' memory, for a target that takes tensors as values."""

from dataclasses import replace

from xdsl.ir import BlockArgument

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at


def _drop_addresses(graph: Graph) -> None:
    """Inputs and new tensors are all apart. Of any other tensor, that takes its address to tell."""
    found = [op for op in graph.module.walk() if isinstance(op, ops.IdentityOp)]
    # Sharing among the results does not show in such a target, so only a write can tell.
    writes = found and any(
        isinstance(op, ops.WriteOp | ops.ScatterOp) for op in graph.module.walk()
    )
    for op in found:
        maker = op.source.owner
        is_new = isinstance(maker, ops.Op) and maker.ALIASING is ops.Aliasing.FRESH
        if writes and isinstance(op, ops.ElementAddressOp) and not (is_new or maker is graph.block):
            raise error_at(
                op,
                "this target cannot tell whether the tensors that `deepcopy` copies share memory, "
                "and the program writes a copy",
                "Copy each tensor with `.clone()` or `.copy()`.",
            )
        op.result.replace_all_uses_with(Builder.before(op).operand(0))
        structure.erase(op)


def assume_plain_inputs(graph: Graph) -> None:
    """Take each input to be contiguous, writable and apart. Where values need it, demand it."""
    _drop_addresses(graph)
    queries = [op for op in graph.module.walk() if isinstance(op, ops.MemoryQueryOp)]
    deciding = [op for op in queries if isinstance(op, ops.StrideOp) and op.decides_values.data]
    if deciding:
        aliases = AliasDb(graph)
        roots = {root for op in deciding for root in aliases.roots(op.source)}
        demanded = {root.index for root in roots if isinstance(root, BlockArgument)}
        contiguous = tuple(sorted(demanded.union(graph.schema.contiguous)))
        graph.schema = replace(graph.schema, contiguous=contiguous)
    for op in queries:
        plain = 0 if isinstance(op, ops.AddressOp) else False
        answer = op.dense if isinstance(op, ops.StrideOp) else Builder.before(op).operand(plain)
        op.result.replace_all_uses_with(answer)
        structure.erase(op)
