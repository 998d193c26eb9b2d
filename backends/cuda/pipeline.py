"""The rewrites that a graph goes through before a GPU's rules lower it."""

from collections.abc import Callable

from tensorscript.backends.native.passes.attention import fuse_attention, inline_all_but_attention
from tensorscript.backends.native.passes.derived_weights import fold_derived_weights
from tensorscript.backends.native.passes.device_numbers import keep_numbers_on_device
from tensorscript.backends.native.passes.half_biases import widen_biased_matmuls
from tensorscript.backends.native.passes.halves import decode_in_products
from tensorscript.backends.native.passes.if_conversion import flatten_cheap_branches
from tensorscript.backends.native.passes.reshaping import copy_before_reshaping
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import named_passes
from tensorscript.passes.legalize.capabilities import Capabilities, legalize
from tensorscript.passes.loops.batch_matmuls import batch_products
from tensorscript.passes.memory.whole_writes import rename_whole_writes

CAPABILITIES = Capabilities({ops.SigmoidOp: FLOATS}, calls=True, memory=True, generators=True)
# With fewer, as in a step of decoding, the attention kernel would leave most of a block idle.
_FEWEST_QUERIES = 8

_REWRITES: dict[str, Callable[[Graph], None]] = {
    "cuda-legalize": lambda graph: legalize(graph, CAPABILITIES),
    "cuda-inline-composites": inline_all_but_attention,
    "cuda-whole-writes": rename_whole_writes,
    "cuda-derived-weights": fold_derived_weights,
    "cuda-batch-matmuls": batch_products,
    "cuda-decode-in-products": decode_in_products,
    "cuda-copy-before-reshape": copy_before_reshaping,
    "cuda-if-conversion": flatten_cheap_branches,
    "cuda-device-numbers": keep_numbers_on_device,
    "cuda-attention": lambda graph: fuse_attention(graph, _FEWEST_QUERIES),
    "cuda-matmul-biases": widen_biased_matmuls,
}


def prepare(graph: Graph) -> None:
    """Run every rewrite, in place."""
    for rewrite in _REWRITES.values():
        rewrite(graph)


PASSES = named_passes({**_REWRITES, "cuda-pipeline": prepare})
