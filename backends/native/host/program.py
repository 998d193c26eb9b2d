"""What the functions of one module share: the analyses, the constants and the checks."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute, Operation

from tensorscript.backends.native.host.processor import Processor
from tensorscript.backends.native.host.profiler import Sites
from tensorscript.backends.native.plan.descriptors import Boundaries
from tensorscript.backends.native.plan.fork_footprints import Claims
from tensorscript.backends.native.plan.placement import Placements
from tensorscript.backends.runtime.abi import Layout, Status
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import source_place
from tensorscript.ir.types import ListType, TensorType


def layout_of(found: Attribute) -> Layout:
    if isinstance(found, TensorType):
        return ["tensor", found.dtype, found.rank]
    if isinstance(found, ListType):
        return ["list", layout_of(found.item)]
    return [found.name.removeprefix("ts.")]


class Program:
    """The analyses of one graph, and the tables of constants and checks that lowering fills."""

    def __init__(self, graph: Graph, processor: Processor, *, with_sites: bool = False) -> None:
        self.graph, self.processor = graph, processor
        self.functions = graph.functions
        self.aliases = AliasDb(graph)
        self.boundaries = Boundaries(graph, self.aliases, shares_memory=processor.shares_memory)
        self.claims = Claims(self.aliases)
        self.placements = Placements(
            graph, self.aliases, self.boundaries, self.claims, processor.has_masks
        )
        self.layouts = processor.layouts(graph, self.boundaries)
        calls = [op for op in graph.module.walk() if isinstance(op, ops.CallOp)]
        # The functions that may be in a recursion. A forked one that calls nothing is not.
        self.sites = Sites(self.placements) if with_sites else None
        self.called = {op.callee.data for op in calls} - {
            fork.callee.data
            for fork in self.claims.forks
            if not any(map(fork.function().is_ancestor, calls))
        }
        self.weight_bytes = sum(weight.nbytes for weight in graph.weights.values())
        self.constants: dict[str, NDArray[Any]] = {}
        # For a packed constant, the weight that it holds and the steps that give that back.
        self.unpacking: dict[str, dict[str, Any]] = {}
        # How many of a constant's first items are read only for unusual data.
        self.reserves: dict[str, int] = {}
        self.checks: list[dict[str, Any]] = []
        self.kernels: dict[str, None] = {}  # the text of each, in the order of first use
        self.notes: list[str] = []  # for whoever reads the kernels
        self._constant_numbers: dict[str, int] = {}

    def constant_number(self, name: str, array: NDArray[Any]) -> int:
        """Add an array to the table of constants, and give its position."""
        if name not in self.constants:
            self._constant_numbers[name] = len(self.constants)
            self.constants[name] = np.require(array, requirements="C")
        return self._constant_numbers[name]

    def add_check(
        self, op: Operation, error: str, message: str, details: Sequence[Attribute]
    ) -> int:
        """Add a check to the table, and give the status that stands for its exception."""
        place = source_place(op)
        self.checks.append(
            {
                "error": error,
                "message": message,
                "details": list(map(layout_of, details)),
                "place": place and list(astuple(place)),
            }
        )
        return Status.FIRST_CHECK + len(self.checks) - 1
