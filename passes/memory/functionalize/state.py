"""Refuses state that shares written memory, since it goes from call to call as separate values."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.passes.memory.functionalize.families import (
    Families,
    Layer,
    is_write,
    level_of,
    top,
)
from tensorscript.passes.memory.functionalize.sharing import Sharing


def refuse_shared_state(graph: Graph) -> None:
    state = graph.inputs[len(graph.inputs) - len(graph.schema.state.leaves) :]
    if not state:
        return
    families = Families(graph)
    sharing = Sharing(graph, families)
    at_start = _shared_at_start(graph, state) & sharing.changed
    at_end = sharing.shared_at_end(state) & set(map(families.of, sharing.changed))
    shared = at_end | set(map(families.of, at_start))
    for op in filter(is_write, graph.module.walk()):
        if families.of(top(op.operands[0])) in shared:
            raise error_at(
                op,
                "this writes memory that two attributes may share from one call to the next",
                "Give each attribute a copy of its own.",
            )


def _memory_in(leaf: Any, value: SSAValue, level: int) -> Iterator[tuple[Layer, Any]]:
    if level >= 0 and leaf is not None:
        yield (value, level), leaf
        for item in leaf if isinstance(leaf, list) and level else ():
            yield from _memory_in(item, value, level - 1)


def _shared_at_start(graph: Graph, state: Sequence[SSAValue]) -> set[Layer]:
    # A graph that was read from text has no values for its state.
    if not graph.state:
        return set()
    leaves = Marshal(arrays_for_tensors=True).flatten(graph.schema.state, graph.state)
    pairs = zip(leaves, state, strict=True)
    held = [found for leaf, v in pairs for found in _memory_in(leaf, v, level_of(v.type))]
    return {
        layer
        for first, second in combinations(held, 2)
        if _overlap(first[1], second[1])
        for layer in (first[0], second[0])
    }


def _overlap(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        # The two parts of a complex tensor interleave, but share nothing.
        return np.shares_memory(first, second)
    return first is second
