"""Starts forked calls, and finishes those that an operation has to wait for."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host import words
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.program import layout_of
from tensorscript.backends.native.plan.fork_footprints import Claim, Space
from tensorscript.backends.native.plan.tensors import Stored
from tensorscript.backends.native.support import blocks, limits, lists, tasks
from tensorscript.backends.native.support.tasks import Task
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.abi import Block, Context
from tensorscript.ir import ops
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import ListType

# Each space has this many addresses, one after another.
_SPACE_SIZE = 1 << 58


def wait_before(frame: FunctionLowering, op: Operation) -> None:
    for claim in frame.program.claims.before.get(op, ()):
        with tir.if_(frame.context[Context.TASKS] != 0), tir.if_(_may_conflict(frame, claim)):
            limits.fail_unless(tasks.finish(frame.context, *_claim_words(frame, claim)))


def _may_conflict(frame: FunctionLowering, claim: Claim) -> tir.Value | bool:
    """In a deep recursion most forks have run at once, and their results need no search."""
    if claim.space is not Space.RESULTS or claim.value is None or claim.writes:
        return True
    address = frame.register(claim.value)
    return blocks.words_at(address).load(tasks.IS_AWAITED, mask=address != 0) != 0


def _claim_words(frame: FunctionLowering, claim: Claim) -> list[tir.Value]:
    low, high = (0, _SPACE_SIZE) if claim.value is None else _addresses(frame, claim.value)
    return _placed(claim.space, low, high, writes=claim.writes)


def _placed(space: Space, low: tir.Index, high: tir.Index, *, writes: bool) -> list[tir.Value]:
    start = space * _SPACE_SIZE
    return [tir.as_value(word) for word in (start + low, start + high, int(writes))]


def _addresses(frame: FunctionLowering, value: SSAValue) -> tuple[tir.Value, tir.Value]:
    """The first byte, and one after the last. A list goes by its first byte alone."""
    if isinstance(value.type, ListType):
        return frame.register(value), frame.register(value) + 1
    return addresses_of(frame, frame.stored(value))


def addresses_of(frame: FunctionLowering, tensor: Stored) -> tuple[tir.Value, tir.Value]:
    """The first byte of a tensor, and one after the last."""
    size, low = tir.item_size(tensor.dtype), frame.evaluate(tensor.pointer).address
    high, is_empty = low + size, tir.as_value(False)
    for length, stride in zip(tensor.sizes, tensor.strides, strict=True):
        reach = frame.evaluate((length - 1) * stride * size)
        low, high = low + tir.minimum(reach, 0), high + tir.maximum(reach, 0)
        is_empty |= frame.evaluate(length) == 0
    return low, tir.select(is_empty, low, high)


def call_or_offer(
    frame: FunctionLowering, op: ops.CallOp, callee: tir.Function, row: tir.Pointer
) -> None:
    """Offer a forked call as a task if there is room, and otherwise make the call now.

    Either way the row ends up with the result lists, which an offered task fills later.
    """
    with tir.if_(tasks.has_room()):
        results = [_awaiting_list(frame, result) for result in op.results]
        limits.fail_unless(tasks.start(frame.context, _task(frame, op, callee, results)))
        words.store_words(row, [results])
    with tir.else_():
        limits.fail_unless(callee(frame.context, frame.depth, row))


def _awaiting_list(frame: FunctionLowering, result: SSAValue) -> tir.Value:
    step = abi.item_words(layout_of(item_type(result)))
    address: tir.Value = lists.new_list(frame.context, step, 1)
    limits.fail_unless(address != 0)
    block = blocks.words_at(address)
    block[tasks.IS_AWAITED], blocks.words_at(block[Block.ITEMS])[0] = 1, abi.UNDEFINED_OWNER
    return address


def _task(
    frame: FunctionLowering, op: ops.CallOp, callee: tir.Function, results: Sequence[tir.Value]
) -> tir.Pointer:
    arguments = [words.words_of(frame, argument) for argument in op.arguments]
    pairs = zip(op.operand_types, arguments, strict=True)
    held = [*results, *(given[0] for found, given in pairs if words.is_counted(found))]
    claims = [_placed(Space.RESULTS, result, result + 1, writes=True) for result in results]
    claims += [_claim_words(frame, claim) for claim in frame.program.claims.before[op]]
    row_words = max(sum(map(len, arguments)), len(results))
    count = Task.HELD + len(held) + len(claims) * tasks.CLAIM_WORDS + row_words
    address = blocks.allocate(frame.context, count * abi.WORD - abi.HEADER_BYTES)
    limits.fail_unless(address != 0)
    task = blocks.words_at(address)
    task[Task.FUNCTION], task[Task.DEPTH] = callee.address, frame.depth
    task[Task.RESULT_COUNT], task[Task.HELD_COUNT] = len(results), len(held)
    task[Task.CLAIM_COUNT] = len(claims)
    words.store_words(task + Task.HELD, [held, *claims, *arguments])
    return task
