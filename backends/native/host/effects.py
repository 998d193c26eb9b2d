"""Lowers checks, printing, suspensions, random numbers and conversions between floats and text."""

from dataclasses import replace

from tensorscript.backends.native import tir
from tensorscript.backends.native.host import generators, words
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import fill
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import Index, Known, product
from tensorscript.backends.native.random import splitmix
from tensorscript.backends.native.rules.index_checks import unless_plain_index
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support import coroutines, limits, tasks, text
from tensorscript.backends.runtime.abi import Context, Status
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of


def _check(frame: FunctionLowering, op: ops.CheckOp) -> None:
    status = frame.program.add_check(op, op.error.data, op.message.data, op.details.types)
    with unless_plain_index(frame, op), tir.if_(~frame.register(op.condition), likely=False):
        details = [words.words_of(frame, detail) for detail in op.details]
        words.store_words(frame.context + Context.VALUES, details)
        limits.fail(frame.context, status)


def _text(
    frame: FunctionLowering, op: ops.PrintOp | ops.ParseFloatOp
) -> tuple[tir.Pointer, tir.Value]:
    points = contiguous(frame, frame.stored(op.text))
    return frame.evaluate(points.pointer), frame.evaluate(points.sizes[0])


def _print(frame: FunctionLowering, op: ops.PrintOp) -> None:
    points, length = _text(frame, op)
    status = coroutines.call_back(
        frame.context, frame.context[Context.PRINT], points.address, length
    )
    with tir.if_(status != 0, likely=False):
        limits.fail(frame.context, Status.STOPPED)


def _suspend(frame: FunctionLowering, op: ops.SuspendOp) -> None:
    row = frame.context + Context.VALUES
    if frame.program.claims.forks:
        limits.fail_unless(tasks.finish_all(frame.context))
    words.store_words(row, [words.owning_words(frame, value, op) for value in op.operands])
    # The caller tells by the counts which of its items the call still holds.
    frame.release_dying(op)
    coroutines.suspend(frame.context)
    for result, given in zip(op.results, words.load_words(row, op.result_types), strict=True):
        words.receive(frame, result, given, owning=True)
    for original, copy in frame.packed:
        with tir.if_(tir.as_value(copy.owner) != original.owner, likely=False), tir.rarely():
            fill(frame, copy, original)


def _random(frame: FunctionLowering, op: ops.RandomOp) -> None:
    result = frame.allocate(dtype_of(op.result), frame.sizes_of(op), op.result)
    out, count = frame.evaluate(result.pointer), frame.evaluate(product(result.sizes))
    tir.outline("random", lambda: splitmix.fill(out, count, op.distribution.data))
    frame.values[op.result] = result


def _format_float(frame: FunctionLowering, op: ops.FormatFloatOp) -> None:
    precision = frame.register(op.precision)
    room = tir.as_value(text.format_bytes(precision)) // 4 + 1
    result = frame.allocate("int32", (Index.of(Known(room)),), op.result)
    out = frame.evaluate(result.pointer)
    length = text.format_float(
        frame.register(op.value), precision, op.style.data, out.cast("uint8")
    )
    frame.values[op.result] = replace(result, sizes=(Index.of(Known(length)),))


def _parse_float(frame: FunctionLowering, op: ops.ParseFloatOp) -> None:
    points, length = _text(frame, op)
    frame.values[op.result] = text.parse_float(points, length, frame.scratch(length + 1))


RULES: dict[type, Rule] = {
    **generators.RULES,
    ops.CheckOp: _check,
    ops.PrintOp: _print,
    ops.SuspendOp: _suspend,
    ops.RandomOp: _random,
    ops.SeedOp: lambda frame, op: splitmix.seed(frame.register(op.seed)),
    ops.FormatFloatOp: _format_float,
    ops.ParseFloatOp: _parse_float,
}
