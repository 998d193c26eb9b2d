"""The graph as users hold it: one that can be called, inspected and edited."""

from typing import Any, Self

from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir import graph as ir
from tensorscript.ir.aliases import AliasDb


class Graph(ir.Graph):
    @classmethod
    def of(cls, graph: ir.Graph) -> Self:
        """The same graph, not a copy, with the methods of this class."""
        if isinstance(graph, cls):
            return graph
        return cls(graph.module, graph.schema, graph.weights, graph.callbacks, graph.state)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run on the reference interpreter."""
        return self.schema.call(Interpreter(self), args, kwargs, self.state)

    def alias_db(self) -> AliasDb:
        return AliasDb(self)
