"""Whether a kernel may read what it writes: by the graph's aliases, and then by addresses."""

from collections.abc import Iterable

from xdsl.ir import SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.expressions import Address, Axis, Expr, Index, Load, walk


def reads_of(frame: FunctionLowering, target: SSAValue, roots: Iterable[Expr]) -> list[Load]:
    """The loads that may be of the target's storage."""
    loads = (node for node in walk(roots) if isinstance(node, Load))
    may_alias = frame.program.aliases.may_alias
    return [load for load in loads if load.origin is not None and may_alias(load.origin, target)]


def distance(first: Expr, second: Load) -> Index | None:
    """How many elements apart two loads are, or None unless both are loads from one base."""
    ours, theirs = first.pointer if isinstance(first, Load) else None, second.pointer
    if not (isinstance(ours, Address) and isinstance(theirs, Address) and ours.base is theirs.base):
        return None
    return ours.offset + first.children[1] - theirs.offset - second.offset


def is_same_element(first: Expr, second: Load) -> bool:
    return distance(first, second) == 0


def _address_range(frame: FunctionLowering, load: Load) -> tuple[tir.Value, tir.Value] | None:
    """The first byte that a load may touch and the one after the last, if it moves evenly."""
    axes = [node for node in walk([load.offset]) if isinstance(node, Axis)]
    steps = [load.offset.step(axis) for axis in axes]
    if load.has_loops or any(step is None or step.axes for step in steps):
        return None
    if not frame.processor.shares_memory and any(it.has_loads for it in load.children):
        return None
    start, size = frame.evaluate(load.pointer).address, tir.item_size(load.dtype)
    low, high = start, start + size
    for axis, step in zip(axes, steps, strict=True):
        reach = frame.evaluate((axis.extent - 1) * (step or 0) * size)
        low, high = low + tir.minimum(reach, 0), high + tir.maximum(reach, 0)
    return low, high


def are_apart(frame: FunctionLowering, place: Load, reads: list[Load]) -> tir.Value:
    """Whether, in this run, the reads all lie outside the bytes that are written."""
    written, found = _address_range(frame, place), tir.as_value(True)
    for read in (_address_range(frame, load) for load in reads):
        if written is None or read is None:
            return tir.as_value(False)
        found &= (read[1] <= written[0]) | (written[1] <= read[0])
    return found
