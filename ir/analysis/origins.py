"""Where a value comes from, as far as the operations around it show without alias analysis."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops

Node = TypeVar("Node", bound=Hashable)


def traverse(start: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """These nodes and all that `following` leads to from them, each once, depth first.

    A node is yielded before it is followed, so a caller that stops early pays for no more.
    """
    pending = list(dict.fromkeys(start))
    seen = set(pending)
    while pending:
        yield (node := pending.pop())
        for found in following(node):
            if found not in seen:
                seen.add(found)
                pending.append(found)


def joins(op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each value that an operation passes into or out of its regions, and what receives it."""
    if isinstance(op, ops.LoopOp):
        carried = op.body.block.args[1:]
        yield from zip(op.initial, carried, strict=True)
        yield from zip(ops.yielded(op.body)[1:], carried, strict=True)
        yield from zip(carried, op.results, strict=True)
    elif isinstance(op, ops.CustomGradientOp):
        yield from zip(op.outputs(), op.results, strict=True)
        yield from zip(op.outputs(), op.backward.block.args, strict=False)
    elif isinstance(op, ops.RegionOp):
        for region in op.regions:
            yield from zip(ops.yielded(region), op.results, strict=True)


def is_allocated(value: SSAValue) -> bool:
    """Whether the operation that defines the value makes new memory for it."""
    op = value.owner
    return isinstance(op, ops.ValueOp) and op.ALIASING is ops.Aliasing.FRESH


def viewed(value: SSAValue) -> list[SSAValue]:
    """The value, and each that it may in turn be a view of."""
    chain = [value]
    while isinstance(op := chain[-1].owner, ops.ViewOp | ops.ViewOrCopyOp):
        chain.append(op.source)
    return chain
