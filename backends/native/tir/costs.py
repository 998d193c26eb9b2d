"""Finds the functions that are cold: their own code takes a negligible part of their time.

Most of a model's host program is so, and the code around a large parallel loop. LLVM takes a
tenth of the time for a cold function, whose nodes then cost a cycle or two each.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tensorscript.backends.native.tir.nodes import Block, Definition, Node

_CYCLES_PER_NODE = 200  # of the work that hides one
_DEEPEST = 12


class _Cost(NamedTuple):
    nodes: float  # that run, at most
    cycles: int  # of the work that they start, at least, if each loop has a trip


def least_value(node: Node, depth: int = _DEEPEST) -> int:
    """The value of a sum of products of sizes, if each size that is not known is 1."""
    if node.op == "constant":
        return int(node.detail)
    if node.op in ("param", "load", "read"):
        return 1
    if not depth or node.op not in ("add", "mul", "rshift", "select"):
        return 0
    first, second = (least_value(operand, depth - 1) for operand in node.operands[-2:])
    match node.op:
        case "add":
            return first + second
        case "mul":
            return first * second
        case "rshift":
            return first >> max(second, 0)
    return min(first, second)


def weigh(definition: Definition, functions: Mapping[str, Definition]) -> None:
    """Set the costs of a finished function, and mark it if it is cold."""
    definition.own_nodes, definition.cycles = cost = _cost(definition.body, functions)
    if _is_hidden(cost):
        definition.is_cold = True
        definition.stack_bytes += _spilled_bytes(definition)


def _is_hidden(cost: _Cost) -> bool:
    return cost.cycles > cost.nodes * _CYCLES_PER_NODE


def _cost(block: Block, functions: Mapping[str, Definition]) -> _Cost:
    nodes, cycles = float(len(block.nodes)), block.cycles
    for node in block.nodes:
        if node.op == "call":
            callee = functions[node.detail]
            nodes += callee.own_nodes if callee.is_inline else 0
            cycles += callee.cycles
        elif node.op == "if":
            arms = [_cost(body, functions) for body in node.bodies]
            if node.detail is False and math.isfinite(arms[0].nodes):
                del arms[0]  # it is seldom taken, and soon over
            nodes += max((arm.nodes for arm in arms if not _is_hidden(arm)), default=0)
            cycles += min(arm.cycles for arm in arms) if len(arms) == 2 else 0
        elif node.op == "forever":
            if _is_hidden(trip := _cost(node.bodies[0], functions)):
                cycles += trip.cycles
            else:
                nodes += trip.nodes * (node.detail or math.inf)
    return _Cost(nodes, cycles)


def _spilled_bytes(definition: Definition) -> int:
    """Unoptimised code gives a value a place on the stack if it outlives a call or a branch."""
    spilled: set[Node] = set()

    def visit(block: Block) -> None:
        recent: set[Node] = set()
        for node in block.nodes:
            spilled.update(it for it in node.operands if it.block and it not in recent)
            if node.bodies or node.op in ("call", "extern", "snippet"):
                recent.clear()
            recent.add(node)
            for body in node.bodies:
                visit(body)

    visit(definition.body)
    return sum(8 * node.lanes for node in spilled)
