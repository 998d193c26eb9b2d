"""Whether an operation can change places with others of its block."""

from xdsl.ir import Operation
from xdsl.traits import IsTerminator

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.text.info import is_ordered
from tensorscript.ir.types import NumberType


def obstacle(aliases: AliasDb, op: Operation, anchor: Operation, *, after: bool) -> str | None:
    """Why `op` cannot move to just before or after `anchor`, or None if it can."""
    if op.parent is None or op.parent is not anchor.parent:
        return "it can move only within its block"
    if op.has_trait(IsTerminator) or (after and anchor.has_trait(IsTerminator)):
        return "a terminator must stay last"
    order = list(op.parent.ops)
    start, end = order.index(op), order.index(anchor) + after
    crossed = [(other, op) for other in order[end:start]]
    crossed += [(op, other) for other in order[start + 1 : end]]
    return next(filter(None, (_dependence(aliases, *pair) for pair in crossed)), None)


def _dependence(aliases: AliasDb, first: Operation, second: Operation) -> str | None:
    if any(value.owner is first for inner in second.walk() for value in inner.operands):
        return f"{second.name} uses the result of {first.name}"
    for writer, other in (first, second), (second, first):
        written = aliases.written_by(writer)
        if written and written & (aliases.read_by(other) | aliases.written_by(other)):
            return f"{writer.name} writes memory that {other.name} uses"
        if written & aliases.escaped and is_ordered(other):
            return f"the caller could see whether {writer.name} came before {other.name}"
    if is_ordered(first) and is_ordered(second):
        return f"{first.name} and {second.name} both have effects"
    for barrier, other in (first, second), (second, first):
        if ops.is_barrier(barrier) and not _needs_no_guard(other):
            return f"{other.name} must stay on its side of a stream operation"
    if _may_guard(first) and not _needs_no_guard(second):
        return f"{first.name} may guard {second.name}"
    return None


def _may_guard(op: Operation) -> bool:
    return any(isinstance(inner, ops.CheckOp | ops.CallOp) for inner in op.walk())


def _needs_no_guard(op: Operation) -> bool:
    on_numbers = isinstance(op, ops.ElementwiseOp) and isinstance(op.result.type, NumberType)
    return on_numbers or isinstance(op, ops.DeclaredOp | ops.OverflowsOp | ops.SizeOp)
