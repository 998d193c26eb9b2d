"""Jumps and joins. Every kind of control transfer is a path that parks at a label.

A path that returns, breaks or raises to a handler stops where it is, and evaluation goes on
in its sibling. When the label's turn comes, its paths are joined where they first parted.
Paths to other labels that lie in between pass through that join behind a tag.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NoReturn, TypeVar

from xdsl.ir import SSAValue

from tensorscript.frontend.core.control import tree
from tensorscript.frontend.core.joins import slots
from tensorscript.frontend.core.joins.leaves import Flattener, Leaves, defined, leaf_types
from tensorscript.frontend.core.joins.slots import PAYLOAD, Layout
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Label, session
from tensorscript.frontend.core.state.values import Union, Value
from tensorscript.frontend.staging.exceptions import PathEnded, Raises
from tensorscript.frontend.staging.numbers import Bool, BoolLike, number_of, operand, to_bool
from tensorscript.frontend.staging.stage import Node, stage
from tensorscript.ir import ops
from tensorscript.ir.types import INT

_MOST_NESTED_EXITS = 12
Thunk = Callable[[], Value]
T = TypeVar("T")
U = TypeVar("U")


def park(label: Label, payload: Value = None) -> NoReturn:
    node = stage().node
    node.label, node.payload = label, payload
    raise PathEnded


def arrive(label: Label, evaluate: Thunk) -> None:
    """Evaluate, and park the result at the label unless the path has ended otherwise."""
    try:
        try:
            payload = evaluate()
        except Raises as failure:
            session().fail(failure)
        park(label, payload)
    except PathEnded:
        pass


def has_arrivals(label: Label) -> bool:
    return any(path.label is label for path in tree.live_paths(label.node))


def resume(label: Label) -> Value:
    """Join the paths that are parked at the label, go on from there, and give their payload."""
    return resume_with(label, object)


def resume_with(label: Label, made_by: Callable[..., T]) -> T:
    """`resume`, where each payload is a result of this function, which gives the join its type."""
    live = tree.live_paths(label.node)
    is_alone = len(live) == 1 and live[0].label is label
    arrived = live if is_alone else [path for path in live if path.label is label]
    if not arrived:
        raise PathEnded
    if len(arrived) > 1:
        _merge(tree.common_ancestor(arrived))
        return resume_with(label, made_by)
    path = stage().node = arrived[0]
    payload: T = path.payload
    path.label = path.payload = None
    if len(live) == 1 and path is not label.node:
        tree.collapse(label.node, path)
    return payload


def joined(evaluate: Callable[[Label], Value]) -> Value:
    """The value of `evaluate`, joined with what it parks at the label that it is given."""
    label = Label()
    arrive(label, lambda: evaluate(label))
    return resume(label)


def keep_shallow(start: Node) -> None:
    """Join the paths that have parked below `start`, if early exits have nested too deep there.

    Each early exit nests the rest of the sequence one level deeper, and deep regions
    overflow the stack of whatever walks them.
    """
    node = stage().node
    if start is not node and start not in islice(node.chain(), _MOST_NESTED_EXITS):
        going_on = stage().node.label = Label()
        going_on.node = start
        _merge(start)
        resume(going_on)


def tentatively(evaluate: Callable[[], T]) -> T:
    """The value of `evaluate`. If it refuses or restarts, all that it emitted is discarded."""
    label = Label()
    with tree.trial():
        arrive(label, evaluate)
    return resume_with(label, evaluate)


def by_label(paths: Sequence[Node]) -> dict[Label, list[Node]]:
    groups: dict[Label, list[Node]] = {}
    for path in paths:
        groups.setdefault(path.label, []).append(path)
    return groups


def _flatten_group(top: Node, label: Label, paths: list[Node]) -> tuple[Layout, list[Leaves]]:
    since = top.forked_at
    while True:
        carried = [*slots.written_slots(paths, top, since, label), PAYLOAD]
        layout = {slot: slots.join_branches(slot, paths, since) for slot in carried}
        flatteners, rows = [Flattener(since) for _ in paths], []
        for path, flattener in zip(paths, flatteners, strict=True):
            stage().node = path
            rows.append(list(chain(*slots.flatten_slots(layout, flattener).values())))
        if not any(flattener.converted for flattener in flatteners):
            break
    for path, flattener in zip(paths, flatteners, strict=True):
        stage().node = path
        slots.commit_moves(flattener)
    return layout, rows


def _merge(top: Node) -> None:
    """Close the tree below `top`, leaving one parked path for each label that it reaches."""
    groups = by_label(tree.live_paths(top))
    flattened = {label: _flatten_group(top, label, paths) for label, paths in groups.items()}
    group_types = [leaf_types(slots.layout_spec(layout)) for layout, _ in flattened.values()]
    types = [INT, *chain(*group_types)]
    results: dict[Node, Leaves] = {}
    for tag, (label, paths) in enumerate(groups.items()):
        before = sum(map(len, group_types[:tag]))
        for path, row in zip(paths, flattened[label][1], strict=True):
            stage().node = path
            leaves: Leaves = [operand(tag) if len(groups) > 1 else None, *[None] * before, *row]
            results[path] = leaves + [None] * (len(types) - len(leaves))
    moved = slots.moves_below(results, top, top.forked_at)
    closed = tree.close(top, results, types)
    assert closed is not None
    top.known.update({("moved", target): target for target in moved})
    status, *values = closed
    layouts = {label: layout for label, (layout, _) in flattened.items()}
    dispatch(status, layouts, iter(defined(values, types[1:])))


def dispatch(
    status: SSAValue | None, layouts: dict[Label, Layout], leaves: Iterator[SSAValue]
) -> None:
    """Park one path at each label, for its value of `status`, with its slots restored."""
    for tag, (label, layout) in enumerate(layouts.items()):
        rest = None
        if tag < len(layouts) - 1:
            assert status is not None
            test = number_of(stage().pure(ops.EqOp, status, tag))
            stage().node, rest = tree.fork(test if isinstance(test, Bool) else Bool(operand(test)))
        node = stage().node
        node.payload, node.label = slots.restore_slots(layout, leaves), label
        if rest is not None:
            stage().node = rest


def decided(condition: BoolLike) -> BoolLike:
    """The condition, or its outcome if this path knows it."""
    return condition if isinstance(condition, bool) else to_bool(condition)


def branch(condition: BoolLike, then: Callable[[], T], otherwise: Callable[[], U]) -> T | U:
    """`then() if condition else otherwise()`, with the heap joined afterwards."""
    condition = decided(condition)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    label, location = Label(), stage().builder.location
    for node, evaluate in zip(tree.fork(condition), (then, otherwise), strict=True):
        stage().node = node
        arrive(label, evaluate)
        stage().builder.location = location
    return resume_with(label, then)


def leave_if(condition: BoolLike, leave: Thunk) -> None:
    """Run `leave`, which ends its path, where the condition holds, and go on where it does not."""
    branch(condition, leave, lambda: None)


def tag_test(union: Union, tags: Sequence[int]) -> BoolLike:
    """Whether the union holds one of these options. A branch on it narrows the union."""
    others = [tag for tag in heap.live_options(union) if tag not in tags]
    if not tags or not others:
        return bool(tags)
    test: BoolLike = False
    for tag in tags:
        test = test | (union.tag == tag)
    if isinstance(test, bool):
        return test
    narrowing = Bool(test.value)
    narrowing.narrows = {True: heap.narrowing(union, tags), False: heap.narrowing(union, others)}
    return narrowing
