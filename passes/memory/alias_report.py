"""Prints what the alias database has found."""

import sys
from dataclasses import dataclass

from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import GraphPass


@dataclass(frozen=True)
class AliasReport(GraphPass):
    """The pass that prints the alias analysis.

    The findings go to standard error as comments, since the IR goes to standard output.
    """

    name = "ts-alias"

    def run(self, graph: Graph) -> None:
        for line in str(AliasDb(graph)).splitlines():
            print(f"// {line}", file=sys.stderr)
