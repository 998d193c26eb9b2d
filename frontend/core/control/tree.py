"""The tree of paths: forking it, and closing a finished part of it into `ts.if` operations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.ir import Attribute, Block, SSAValue

from tensorscript.frontend.core.joins.leaves import Leaves, defined
from tensorscript.frontend.staging.numbers import Bool
from tensorscript.frontend.staging.stage import Node, stage, tick
from tensorscript.ir import ops
from tensorscript.ir.xdsl_shortcuts import splice


def known_outcome(condition: Bool, outcome: bool) -> dict[object, object]:
    """The facts that a node learns from a condition having this outcome."""
    known = {("holds", condition.value): outcome, **condition.narrows[outcome]}
    if isinstance(owner := condition.value.owner, ops.NotOp):
        known["holds", owner.source] = not outcome
    return known


def fork(condition: Bool) -> tuple[Node, Node]:
    """Split the current path. The caller goes on in the children."""
    node = stage().node
    chosen, otherwise = Node(node), Node(node)
    chosen.known.update(known_outcome(condition, True))
    otherwise.known.update(known_outcome(condition, False))
    node.condition, node.children, node.forked_at = condition.value, (chosen, otherwise), tick()
    return chosen, otherwise


def nodes_below(top: Node) -> Iterator[Node]:
    pending = [top]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


def live_paths(top: Node) -> list[Node]:
    if not top.children:
        return [] if top.dead else [top]
    return [node for node in nodes_below(top) if not node.children and not node.dead]


def common_ancestor(paths: Sequence[Node]) -> Node:
    shared = list(paths[0].chain())
    for path in paths[1:]:
        above = set(path.chain())
        shared = [node for node in shared if node in above]
    return shared[0]


def close(top: Node, results: Mapping[Node, Leaves], types: Sequence[Attribute]) -> Leaves | None:
    """Emit all that is below `top` into its block, and give the results of the path taken.

    With no live path there are none. `top` becomes the current node, with no children.
    """
    closed: dict[Node, Leaves | None] = {}
    for node in reversed(list(nodes_below(top))):
        if node.children:
            closed[node] = _close_fork(node, [closed[child] for child in node.children], types)
            node.condition, node.children = None, ()
        else:
            closed[node] = None if node.dead else results[node]
    stage().node = top
    return closed[top]


def _close_fork(node: Node, arms: list[Leaves | None], types: Sequence[Attribute]) -> Leaves | None:
    chosen, otherwise = arms
    if chosen is None or otherwise is None:
        return _close_guard(node, arms)
    differing = [i for i in range(len(types)) if chosen[i] is not otherwise[i]]
    result_types = [types[i] for i in differing]
    for child, leaves in zip(node.children, (chosen, otherwise), strict=True):
        stage().node = child
        stage().builder.add(ops.YieldOp, *defined([leaves[i] for i in differing], result_types))
    joined = list(chosen)
    blocks = [child.block for child in node.children]
    for i, result in zip(differing, _emit_if(node, blocks, result_types), strict=True):
        joined[i] = result
    return joined


def _close_guard(node: Node, arms: list[Leaves | None]) -> Leaves | None:
    """An arm that always raises needs no join, so the other follows the branch, unnested."""
    going_on = int(arms[1] is not None)
    blocks = [Block() if i == going_on else child.block for i, child in enumerate(node.children)]
    for block in blocks:
        block.add_op(ops.YieldOp.of([]))
    _emit_if(node, blocks, [])
    splice(node.children[going_on].block, node.block)
    return arms[going_on]


def _emit_if(node: Node, blocks: list[Block], types: Sequence[Attribute]) -> Sequence[SSAValue]:
    assert node.condition is not None
    stage().node = node
    return stage().builder.add(ops.IfOp, node.condition, types=types, blocks=blocks)


def collapse(top: Node, path: Node) -> None:
    """Make the only live path below `top` a part of it, which keeps the tree shallow."""
    between = []
    for node in path.chain():
        if node is top:
            break
        between.append(node)
    close(top, {path: []}, [])
    for node in reversed(between):
        top.writes.update(node.writes)
        top.known.update(node.known)


def discard(top: Node) -> None:
    """Forget the operations of a part of the tree that will never be attached."""
    for node in nodes_below(top):
        node.block.drop_all_references()


@contextmanager
def trial() -> Iterator[Node]:
    """A context that evaluates on a new node, which is discarded if an exception leaves it."""
    outer = stage().node
    inner = stage().node = Node(outer)
    try:
        yield inner
    except BaseException:
        discard(inner)
        stage().node = outer
        raise
    _absorb(outer, inner)


@contextmanager
def apart() -> Iterator[Node]:
    """A context that evaluates on a new node, which then has just what that has added."""
    outer = stage().node
    inner = stage().node = Node(outer)
    try:
        yield inner
    finally:
        _absorb(outer, inner)


def _absorb(outer: Node, inner: Node) -> None:
    splice(inner.block, outer.block)
    outer.writes.update(inner.writes)
    outer.known.update(inner.known)
    for name in ("condition", "children", "forked_at", "label", "payload", "dead"):
        setattr(outer, name, getattr(inner, name))
    for child in outer.children:
        child.parent = outer
    if stage().node is inner:
        stage().node = outer
