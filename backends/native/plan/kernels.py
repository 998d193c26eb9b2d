"""Closed kernels: expressions whose every outside value is an explicit parameter.

A kernel's text is its whole structure, so kernels with one text share their code.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.columns import Columns, JointReduce
from tensorscript.backends.native.plan.expressions import (
    Address,
    Apply,
    ArgReduce,
    Axis,
    Const,
    Expr,
    Index,
    Known,
    Load,
    LongSum,
    Reduce,
    Row,
    Weight,
    walk,
)

# The expressions of a kernel, by the part that they play in it.
Parts = Mapping[str, Sequence[Expr]]


@dataclass(frozen=True)
class Kernel:
    """The text of a kernel, and the host's expression for each of its parameters."""

    text: str
    arguments: tuple[Expr, ...]


def roots_of(parts: Parts) -> list[Expr]:
    return [root for roots in parts.values() for root in roots]


def is_outside(node: Expr) -> bool:
    """Whether no loop of a kernel changes the node, though the host's state may."""
    return not (node.axes or node.has_loops or node.is_fixed)


def parameter_type(node: Expr) -> str:
    """The node's type, as the builder names it."""
    if isinstance(node, Known):
        return str(node.value.type)
    return f"{node.dtype}*" if isinstance(node, Address | Weight | Row) else node.dtype


def literal(node: Expr) -> bool | int | float | None:
    """The number that a constant or a register is known to hold."""
    if isinstance(node, Known) and isinstance(node.value, tir.Value):
        return tir.literal(node.value)
    return node.value if isinstance(node, Const) else None


def close(name: str, parts: Parts, settings: str = "") -> Kernel:
    """Make a parameter of each value that the host can compute ahead of the loops.

    `settings` must hold all else that the kernel's code depends on. A polynomial is never a
    parameter, since schedules take it apart.
    """

    def is_parameter(node: Expr) -> bool:
        return is_outside(node) and not isinstance(node, Index) and literal(node) is None

    names: dict[Expr, str] = {}
    arguments: list[Expr] = []
    lines: list[str] = []
    for node in walk(roots_of(parts), lambda node: not is_parameter(node)):
        if is_parameter(node):
            names[node] = f"p{len(arguments)}"
            arguments.append(node)
        elif isinstance(node, Index):
            names[node] = _polynomial(node, names)
        elif (number := literal(node)) is not None:
            is_negative_nan = number != number and math.copysign(1, number) < 0
            names[node] = f"{node.dtype}({'-' * is_negative_nan}{number!r})"
        else:
            names[node] = f"{'i' if isinstance(node, Axis) else 'v'}{len(lines)}"
            lines.append(f"{names[node]} = {_definition(node, names)}")
    lines += [
        f"{role} {', '.join(names[it] for it in roots)}" for role, roots in parts.items() if roots
    ]
    parameters = ", ".join(f"{names[it]}: {parameter_type(it)}{_hint(it)}" for it in arguments)
    head = f"kernel {name}({parameters}) {settings}".rstrip()
    return Kernel("\n  ".join([head, *lines]), tuple(arguments))


def _hint(node: Expr) -> str:
    return f" usually {node.usual}" if isinstance(node, Known) and node.usual else ""


def _polynomial(node: Index, names: Mapping[Expr, str]) -> str:
    terms = (
        "*".join([*([] if factor == 1 and atoms else [str(factor)]), *(names[it] for it in atoms)])
        for atoms, factor in node.terms.items()
    )
    return " + ".join(terms) or "0"


def _definition(node: Expr, names: Mapping[Expr, str]) -> str:
    children = [names[child] for child in node.children]
    listed = ", ".join(children)
    match node:
        case Axis():
            return f"range({listed})"
        case Load():
            return " if ".join([f"{children[0]}[{children[1]}]", *children[2:]])
        case Apply():
            return f"{node.function.name.removeprefix('ts.')}({listed}): {node.dtype}"
        case Address():
            return f"&{children[0]}[{children[1]}]"
        case LongSum():
            return f"long_sum({listed})"
        case Reduce():
            return f"reduce_{node.combine}({listed})"
        case ArgReduce():
            return f"arg_{node.combine}({listed})"
        case JointReduce():
            kinds = ("long_sum" if isinstance(it, LongSum) else it.combine for it in node.members)
            return f"joint_{'_'.join(kinds)}({listed}): {node.dtype}"
        case Columns():
            return f"columns({listed})"
        case Row():
            return f"row({listed})"
    return f"given({listed}): {node.dtype}"
