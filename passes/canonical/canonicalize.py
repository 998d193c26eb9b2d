"""All the clean-up that keeps results bit for bit, repeated until it finds no more."""

from dataclasses import dataclass

from tensorscript.ir.graph import Graph
from tensorscript.passes.base import GraphPass
from tensorscript.passes.canonical.copies import drop_needless_copies
from tensorscript.passes.canonical.cse import merge_common_subexpressions
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.canonical.fixed_lists import dissolve_fixed_lists
from tensorscript.passes.canonical.simplify import simplify

_STEPS = (
    remove_dead_code,
    merge_common_subexpressions,
    simplify,
    dissolve_fixed_lists,
    drop_needless_copies,
)


@dataclass(frozen=True)
class Canonicalize(GraphPass):
    """The pass that repeats all the clean-up steps, for at most `rounds` rounds."""

    name = "ts-canonicalize"
    rounds: int = 8

    def run(self, graph: Graph) -> None:
        unchanged = 0
        for step in _STEPS * self.rounds:
            unchanged = 0 if step(graph) else unchanged + 1
            if unchanged == len(_STEPS):
                return
        remove_dead_code(graph)


@dataclass(frozen=True)
class PropagateConstants(GraphPass):
    """The pass that only folds constants, and the branches and loops that they decide."""

    name = "ts-constants"

    def run(self, graph: Graph) -> None:
        simplify(graph, constants_only=True)
        remove_dead_code(graph)
