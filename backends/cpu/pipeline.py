"""The rewrites that a graph goes through before the CPU's rules lower it."""

from collections.abc import Callable

from tensorscript.backends.cpu.parallel_loops.splitting import split_off_totals
from tensorscript.backends.cpu.passes.bit_tables import tabulate_bit_chains
from tensorscript.backends.cpu.passes.complex_products import merge_complex_products
from tensorscript.backends.cpu.passes.complex_results import interleave_complex_results
from tensorscript.backends.cpu.passes.exponents import read_exponents
from tensorscript.backends.cpu.passes.forks import outline_forks
from tensorscript.backends.cpu.passes.hoist_fork_checks import version_loops_in_forks
from tensorscript.backends.cpu.passes.narrow_products import narrow_products
from tensorscript.backends.cpu.passes.sibling_reductions import join_sibling_reductions
from tensorscript.backends.cpu.passes.sorts import name_sorts
from tensorscript.backends.native import tir
from tensorscript.backends.native.passes.attention import fuse_attention, inline_all_but_attention
from tensorscript.backends.native.passes.derived_weights import fold_derived_weights
from tensorscript.backends.native.passes.half_biases import widen_biased_matmuls
from tensorscript.backends.native.passes.if_conversion import flatten_cheap_branches
from tensorscript.backends.native.passes.reshaping import copy_before_reshaping
from tensorscript.backends.native.passes.segments import name_segment_sums
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import named_passes
from tensorscript.passes.legalize.capabilities import Capabilities, legalize
from tensorscript.passes.legalize.half_biases import widen_biased
from tensorscript.passes.loops.batch_matmuls import batch_products
from tensorscript.passes.memory.whole_writes import rename_whole_writes

CAPABILITIES = Capabilities(
    dict.fromkeys((ops.FloorDivOp, ops.ModOp, ops.SigmoidOp), FLOATS),
    forks=True,
    calls=True,
    memory=True,
    generators=True,
    routines=True,
)

# They run in this order. One may give notes, which head the listing of the kernels.
_REWRITES: dict[str, Callable[[Graph], list[str] | None]] = {
    "cpu-legalize": lambda graph: legalize(graph, CAPABILITIES),
    "cpu-hoist-fork-checks": version_loops_in_forks,
    "cpu-sorts": name_sorts,
    "cpu-exponents": read_exponents,
    "cpu-segment-sums": name_segment_sums,
    "cpu-inline-composites": inline_all_but_attention,
    "cpu-whole-writes": rename_whole_writes,
    "cpu-complex-products": merge_complex_products,
    "cpu-complex-results": interleave_complex_results,
    "cpu-conv-biases": lambda graph: widen_biased(graph, ops.ConvOp),
    "cpu-derived-weights": fold_derived_weights,
    "cpu-batch-matmuls": batch_products,
    "cpu-copy-before-reshape": copy_before_reshaping,
    "cpu-if-conversion": flatten_cheap_branches,
    "cpu-bit-tables": tabulate_bit_chains,
    "cpu-split-loops": split_off_totals,
    "cpu-outline-forks": outline_forks,
    "cpu-attention": fuse_attention,
    "cpu-matmul-biases": widen_biased_matmuls,
    "cpu-sibling-reductions": join_sibling_reductions,
}


def prepare(graph: Graph, target: tir.Target | None = None) -> list[str]:
    """Run every rewrite, in place, and give their notes. The target is this machine by default."""
    notes = [note for rewrite in _REWRITES.values() for note in rewrite(graph) or ()]
    narrow_products(graph, target)
    return notes


PASSES = named_passes(
    {**_REWRITES, "cpu-narrow-products": narrow_products, "cpu-pipeline": prepare}
)
