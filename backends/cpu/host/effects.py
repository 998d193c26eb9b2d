"""Checks, printing, random numbers and the text of floats."""

from collections.abc import Callable
from typing import Any

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.host import words
from tensorscript.backends.cpu.host.frame import Frame
from tensorscript.backends.cpu.host.reshapes import contiguous
from tensorscript.backends.cpu.library import limits
from tensorscript.backends.runtime.abi import Context, Status
from tensorscript.ir import ops


def _check(frame: Frame, op: ops.CheckOp) -> None:
    status = frame.program.add_check(op, op.error.data, op.message.data, list(op.details))
    with tir.if_(~frame.register(op.condition), likely=False):
        details = [words.words_of(frame, detail) for detail in op.details]
        words.store_words(frame.context + Context.VALUES, details)
        limits.fail(frame.context, status)


def _text(frame: Frame, op: ops.PrintOp | ops.ParseFloatOp) -> tuple[tir.Pointer, tir.Value]:
    text = contiguous(frame, frame.stored(op.text))
    return frame.evaluate(text.pointer), frame.evaluate(text.sizes[0])


def _print(frame: Frame, op: ops.PrintOp) -> None:
    status = tir.call_address(frame.context[Context.PRINT], "int32", *_text(frame, op))
    with tir.if_(status != 0, likely=False):
        limits.fail(frame.context, Status.STOPPED)


RULES: dict[type, Callable[[Frame, Any], None]] = {
    ops.CheckOp: _check,
    ops.PrintOp: _print,
}
