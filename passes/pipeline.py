"""Runs passes, by name or as objects."""

from collections.abc import Sequence

from tensorscript.ir.graph import Graph


def optimize(graph: Graph, passes: str | Sequence[object] | None = None) -> None:
    """Run the default pipeline, or `passes`, in place."""
