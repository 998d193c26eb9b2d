"""Differentiation, as a pass whose result is an ordinary graph."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.ir.graph import Graph


def expand_derivatives(graph: Graph) -> None:
    """Replace each `ts.gradient` and `ts.tangent`, in place. A graph without any is unchanged."""


@dataclass(frozen=True)
class Split:
    """A graph as two, so that its backward pass can run later.

    Attributes:
        forward: takes the graph's inputs, and gives its outputs and then the tape.
        backward: takes the inputs at `kept`, the tape and the cotangents, and gives the gradients.
        kept: the positions of the inputs that the backward pass needs.
    """

    forward: Graph
    backward: Graph
    kept: tuple[int, ...]


def split(graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> Split:
    raise NotImplementedError


def with_gradients(graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> Graph:
    raise NotImplementedError
