"""Drawings of a graph by Graphviz, with each region nested in its operation."""

import itertools
from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.text.info import NodeInfo, settings_of
from tensorscript.ir.text.labels import quoted, type_label, value_names
from tensorscript.ir.types import NumberType

_INPUT, _NUMBER, _TENSOR, _EFFECT = "#d9f0d3", "#f2f2f2", "#dbe9f8", "#fde0d0"
_REGION, _BLOCK = "#fff6d6", "#ffffff"
_LONGEST_SETTING = 28


def to_dot(graph: Graph) -> str:
    """The graph in Graphviz's DOT language."""
    writer = _Writer(graph)
    lines = ['node [shape=box, style="rounded,filled", fontname=monospace];']
    for name, function in graph.functions.items():
        lines += writer.block(f"@{name}", function.body.block)
    return "\n".join([*_braced("digraph", [*lines, *writer.edges]), ""])


def to_svg(graph: Graph) -> str:
    """The graph as an SVG image."""
    import pygraphviz  # It loads Graphviz and its font libraries.

    image: bytes = pygraphviz.AGraph(string=to_dot(graph)).draw(format="svg", prog="dot")
    # Without the XML prologue, it can also stand inside an HTML page.
    return image[image.index(b"<svg") :].decode()


class _Writer:
    """Writes the nodes and clusters of blocks, and collects the edges between the nodes."""

    def __init__(self, graph: Graph) -> None:
        self.edges: list[str] = []
        self._names = value_names(graph.module)
        self._numbers = itertools.count()
        self._homes: dict[SSAValue, str] = {}

    def block(self, title: str, block: Block) -> list[str]:
        lines = [self._node([], _INPUT, [], [argument]) for argument in block.args]
        for op in block.ops:
            if not (op.results and _literal(op.results[0])):
                lines += self._operation(op)
        return self._cluster(title, _BLOCK, lines)

    def _operation(self, op: Operation) -> list[str]:
        arguments = [_literal(value) or self._names[value] for value in op.operands]
        settings = {k: v for k, v in settings_of(op).items() if k not in ("message", "value")}
        arguments += [f"{name}={value!s:.{_LONGEST_SETTING}}" for name, value in settings.items()]
        call = f"{op.name.partition('.')[2]}({', '.join(arguments)})"
        lines = [self._node([call], _colour(op), op.operands, op.results)]
        if not op.regions:
            return lines
        titles = ["then", "else"] if isinstance(op, ops.IfOp) else ["body"]
        for title, region in zip(titles, op.regions, strict=True):
            lines += self.block(title, region.block)
        return self._cluster("", _REGION, lines)

    def _node(
        self, heading: list[str], colour: str, used: Sequence[SSAValue], made: Sequence[SSAValue]
    ) -> str:
        node = f"n{next(self._numbers)}"
        sources = [self._homes[value] for value in dict.fromkeys(used) if value in self._homes]
        self.edges += [f"{source} -> {node};" for source in sources]
        self._homes.update(dict.fromkeys(made, node))
        typed = [f"{self._names[value]}: {type_label(value.type)}" for value in made]
        return f'{node} [label={quoted(*heading, *typed)}, fillcolor="{colour}"];'

    def _cluster(self, title: str, colour: str, lines: list[str]) -> list[str]:
        style = f'style=filled; fillcolor="{colour}"; label={quoted(title)};'
        return _braced(f"subgraph cluster_{next(self._numbers)}", [style, *lines])


def _braced(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _literal(value: SSAValue) -> str | None:
    """Constant numbers are written where they are used, not drawn."""
    number = ops.constant_number(value)
    return None if number is None else repr(number)


def _colour(op: Operation) -> str:
    if op.regions:
        return _REGION
    if NodeInfo(op).has_effects:
        return _EFFECT
    if not op.results:
        return _INPUT
    return _NUMBER if isinstance(op.results[0].type, NumberType) else _TENSOR
