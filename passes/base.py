"""The base class of our passes."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.signature.specs import NEVER


@dataclass(frozen=True)
class GraphPass(ModulePass):
    """The base class of passes over a graph.

    It is an xDSL pass that also sees the weights and the signature. Its fields are its options.
    """

    @abstractmethod
    def run(self, graph: Graph) -> None:
        """Change the graph in place."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # xDSL's own tools have only the module, so nothing that needs a weight is folded.
        self.run(Graph(op, Signature("main", (), NEVER)))


PassTable = Mapping[str, type[GraphPass]]


def named_passes(rewrites: Mapping[str, Callable[[Graph], object]]) -> PassTable:
    """A pass without options for each of these functions, which change a graph in place."""

    def pass_for(title: str, rewrite: Callable[[Graph], object]) -> type[GraphPass]:
        class Rewrite(GraphPass):
            name = title

            def run(self, graph: Graph) -> None:
                rewrite(graph)

        return Rewrite

    return {name: pass_for(name, rewrite) for name, rewrite in rewrites.items()}
