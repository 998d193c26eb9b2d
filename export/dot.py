"""Pictures of a graph, with each region nested in its operation: Graphviz's text, and SVG."""

import html
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.text.info import NodeInfo, settings_of
from tensorscript.ir.text.labels import printable, quoted, type_label, value_names
from tensorscript.ir.types import NumberType

_INPUT, _NUMBER, _TENSOR, _EFFECT = "#d9f0d3", "#f2f2f2", "#dbe9f8", "#fde0d0"
_REGION, _BLOCK = "#fff6d6", "#ffffff"
_CHARACTER, _LINE, _PAD, _GAP, _ROW_GAP = 6.7, 14, 8, 16, 26
_LONGEST_SETTING = 28


@dataclass(eq=False)
class _Box:
    """An argument, an operation or a block. Its position is that of its top left corner."""

    lines: list[str]
    colour: str
    rows: list[list["_Box"]] = field(default_factory=list)
    sources: list["_Box"] = field(default_factory=list)
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0

    def walk(self) -> Iterator["_Box"]:
        yield self
        for child in itertools.chain(*self.rows):
            yield from child.walk()


def _literal(value: SSAValue) -> str | None:
    """Constant numbers are written where they are used, not drawn."""
    number = ops.constant_number(value)
    return None if number is None else repr(number)


class _Boxes:
    def __init__(self, graph: Graph) -> None:
        self._names = value_names(graph.module)
        self._homes: dict[SSAValue, _Box] = {}
        functions = graph.functions.items()
        self.root = _Box([], _BLOCK, [[self._block(f"@{n}", f.body.block) for n, f in functions]])

    def _typed(self, values: Sequence[SSAValue]) -> list[str]:
        return [f"{self._names[value]}: {type_label(value.type)}" for value in values]

    def _block(self, title: str, block: Block) -> _Box:
        """Each operation is below its operands, and effects keep their order."""
        depths: dict[_Box, int] = {}
        for argument in block.args:
            self._homes[argument] = _Box(self._typed([argument]), _INPUT)
            depths[self._homes[argument]] = 0
        last_effect = last = -1 if not block.args else 0
        for op in block.ops:
            if op.results and _literal(op.results[0]):
                continue
            box = self._operation(op)
            needed = [depths.get(source, -1) for inner in box.walk() for source in inner.sources]
            depth = 1 + max([*needed, last_effect, last if op is block.last_op else -1])
            if NodeInfo(op).has_effects:
                depth = last_effect = max(depth, last)
            depths[box], last = depth, max(last, depth)
        rows: list[list[_Box]] = [[] for _ in range(last + 1)]
        for box, depth in depths.items():
            rows[depth].append(box)
        return _Box([title], _BLOCK, rows)

    def _operation(self, op: Operation) -> _Box:
        arguments = [_literal(value) or self._names[value] for value in op.operands]
        settings = {k: v for k, v in settings_of(op).items() if k not in ("message", "value")}
        arguments += [f"{name}={value!s:.{_LONGEST_SETTING}}" for name, value in settings.items()]
        name = op.name.partition(".")[2]
        box = _Box([f"{name}({', '.join(arguments)})", *self._typed(op.results)], _colour(op))
        box.sources = [self._homes[v] for v in dict.fromkeys(op.operands) if v in self._homes]
        titles = ["then", "else"] if isinstance(op, ops.IfOp) else ["body"]
        if op.regions:
            box.rows = [[self._block(t, r.block) for t, r in zip(titles, op.regions, strict=True)]]
        self._homes.update(dict.fromkeys(op.results, box))
        return box


def _colour(op: Operation) -> str:
    if op.regions:
        return _REGION
    if NodeInfo(op).has_effects:
        return _EFFECT
    if not op.results:
        return _INPUT
    return _NUMBER if isinstance(op.results[0].type, NumberType) else _TENSOR


def to_dot(graph: Graph) -> str:
    root = _Boxes(graph).root
    numbers = {box: number for number, box in enumerate(root.walk())}

    def statements(box: _Box, indent: str) -> Iterator[str]:
        label = f"label={quoted(*box.lines)}"
        if not box.rows:
            yield f'{indent}n{numbers[box]} [{label}, fillcolor="{box.colour}"];'
            return
        yield f"{indent}subgraph cluster_{numbers[box]} {{"
        yield f'{indent}  style=filled; fillcolor="{box.colour}";'
        if box.colour == _BLOCK:
            yield f"{indent}  {label};"
        else:
            yield f'{indent}  label=""; n{numbers[box]} [{label}, fillcolor="{box.colour}"];'
        for child in itertools.chain(*box.rows):
            yield from statements(child, indent + "  ")
        yield f"{indent}}}"

    lines = ["digraph {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
    lines += [line for function in root.rows[0] for line in statements(function, "  ")]
    lines += [f"  n{numbers[s]} -> n{numbers[box]};" for box in numbers for s in box.sources]
    return "\n".join([*lines, "}\n"])


def _row_width(row: list[_Box]) -> float:
    return sum(box.width + _GAP for box in row) - _GAP


def _measure(box: _Box) -> None:
    for child in itertools.chain(*box.rows):
        _measure(child)
    rows = [row for row in box.rows if row]
    widths = [*(len(line) * _CHARACTER for line in box.lines), *map(_row_width, rows)]
    box.width = max(widths) + 2 * _PAD
    inside = sum(max(child.height for child in row) + _ROW_GAP for row in rows)
    box.height = len(box.lines) * _LINE + _PAD + (inside - _ROW_GAP + 2 * _PAD if rows else 0)


def _place(box: _Box, x: float, y: float) -> None:
    box.x, box.y = x, y
    y += len(box.lines) * _LINE + 2 * _PAD

    def pull(child: _Box) -> float:
        middles = [source.x + source.width / 2 for source in child.sources]
        return sum(middles) / len(middles) if middles else box.x + box.width

    for row in filter(None, box.rows):
        left = x + (box.width - _row_width(row)) / 2
        for child in sorted(row, key=pull):
            _place(child, left, y)
            left += child.width + _GAP
        y += max(child.height for child in row) + _ROW_GAP


def _rectangle(box: _Box) -> Iterator[str]:
    size = f'x="{box.x:.0f}" y="{box.y:.0f}" width="{box.width:.0f}" height="{box.height:.0f}"'
    yield f'<rect {size} rx="5" fill="{box.colour}" stroke="#777"/>'
    for number, line in enumerate(box.lines, 1):
        place = f'x="{box.x + _PAD:.0f}" y="{box.y + number * _LINE:.0f}"'
        text = html.escape(printable(line))
        yield f'<text {place} fill="{"#000" if number == 1 else "#456"}">{text}</text>'


def _arrow(source: _Box, target: _Box, position: int) -> str:
    x, y = source.x + source.width / 2, source.y + source.height
    u, v = target.x + target.width * (position + 1) / (len(target.sources) + 1), target.y
    bend = min((v - y) / 2, 40)
    curve = f"M{x:.0f},{y:.0f} C{x:.0f},{y + bend:.0f} {u:.0f},{v - bend:.0f} {u:.0f},{v:.0f}"
    colour = "#bbb" if source.colour == _NUMBER else "#47a"
    # A long one passes behind other boxes, which it should not seem to join.
    faint = ' stroke-dasharray="3" opacity="0.4"' if v - y > 4 * _ROW_GAP else ""
    return f'<path d="{curve}" fill="none" stroke="{colour}"{faint} marker-end="url(#head)"/>'


def to_svg(graph: Graph) -> str:
    """A layered drawing that needs no Graphviz."""
    root = _Boxes(graph).root
    _measure(root)
    _place(root, 0, 0)
    boxes = list(root.walk())[1:]
    size = f'width="{root.width:.0f}" height="{root.height + _PAD:.0f}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="11">',
        '<defs><marker id="head" markerWidth="6" markerHeight="6" refX="6" refY="3" orient="auto">'
        '<path d="M0,0 L6,3 L0,6 z" fill="#678"/></marker></defs>',
        *(line for box in boxes if box.rows for line in _rectangle(box)),
        *(_arrow(source, box, i) for box in boxes for i, source in enumerate(box.sources)),
        *(line for box in boxes if not box.rows for line in _rectangle(box)),
    ]
    return "\n".join([*lines, "</svg>\n"])
