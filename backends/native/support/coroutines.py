"""Runs a stream's call on a stack of its own, so that it can stop midway and go on later.

A *record* lies at the top of that stack. It holds the stack pointer of whichever side is not
running, so one routine switches in both directions.
"""

import enum
from collections.abc import Callable

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks, platform
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.tir.nodes import Effect
from tensorscript.backends.native.tir.snippets import snippet
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.abi import Context, Status

_STACK_BYTES = 8 << 20  # as a thread's, which libraries such as LAPACK count on
_RECORD_BYTES = 64


class Record(enum.IntEnum):
    """The words at the top of a call's own stack."""

    OTHER_STACK = 0
    CONTEXT = 1
    # A function that the call wants run on its caller's stack, or 0, and two arguments for it.
    FUNCTION = 2
    FIRST = 3  # and afterwards its result
    SECOND = 4


# Each side leaves its frame pointer and where to go on below the red zone. The record stays in the
# register of the first argument.
_X86 = (
    "leaq -128(%rsp), %rsp; leaq 1f(%rip), %rax; pushq %rax; pushq %rbp; "
    "movq (%rdi), %rax; movq %rsp, (%rdi); movq %rax, %rsp; "
    "popq %rbp; popq %rax; jmpq *%rax; 1: leaq 128(%rsp), %rsp"
)
_X86_REGISTERS = ["rdi", "rax", "rbx", "rcx", "rdx", "rsi", *(f"r{n}" for n in range(8, 16))]
_ARM = (
    "sub sp, sp, #128; adr x9, 1f; stp x29, x9, [sp, #-16]!; "
    "ldr x9, [x0]; mov x10, sp; str x10, [x0]; mov sp, x9; "
    "ldp x29, x9, [sp], #16; br x9; 1: add sp, sp, #128"
)
_ARM_REGISTERS = [
    *(f"x{n}" for n in range(29) if n != 18),
    "lr",
    *(f"d{n}" for n in range(8, 16)),
]


@tir.routine([WORDS])
def _switch(record: tir.Pointer) -> None:
    """It is never inlined, so its caller saves what the C convention leaves to a caller."""
    is_x86 = tir.current_target().is_x86
    text, (first, *others) = (_X86, _X86_REGISTERS) if is_x86 else (_ARM, _ARM_REGISTERS)
    text = text.replace("%", "\\25").replace("; ", "\\0A")
    changed = "".join(f",~{{{it}}}" for it in (*others, "memory", "cc"))
    call = f'%r = call i64 asm sideeffect "{text}", "={{{first}}},0{changed}"($0) nounwind'
    snippet(call, "int64", 1, [record.address.node], Effect.WRITES)


def enable() -> None:
    """Declare that this module's calls run on stacks of their own."""
    tir.current_module().options[enable] = True


def call_back(
    context: tir.Pointer, function: tir.Value, first: tir.Index = 0, second: tir.Index = 0
) -> tir.Value:
    """Call one of the caller's C functions. Python checks that it runs on its thread's stack."""
    if enable not in tir.current_module().options:
        result: tir.Value = tir.call_address(function, "int32", first, second)
    else:
        result = _call_back(context, function, first, second)
    return result


@tir.routine([WORDS, "int64", "int64", "int64"], ["int32"])
def _call_back(
    context: tir.Pointer, function: tir.Value, first: tir.Value, second: tir.Value
) -> tir.Value:
    record = words_at(context[Context.COROUTINE])
    depth = record.address - tir.stack("int64", 1).address
    with tir.if_((depth < 0) | (depth > _STACK_BYTES)):
        tir.return_(tir.call_address(function, "int32", first, second))
    record[Record.FUNCTION], record[Record.FIRST], record[Record.SECOND] = function, first, second
    _switch(record)
    return record[Record.FIRST].cast("int32")


def enter(context: tir.Pointer, run: Callable[[tir.Pointer], None]) -> None:
    """Go on with the context's call until it suspends or ends. The first time, `run` starts it."""

    def whole_call(record: tir.Pointer) -> None:
        run(words_at(record[Record.CONTEXT]))
        with tir.forever():
            _switch(record)

    start = tir.function(("stream",), [WORDS], [], whole_call)
    with tir.if_(context[Context.COROUTINE] == 0):
        bottom = platform.map_stack(_STACK_BYTES)
        with tir.if_(bottom == 0, likely=False):
            context[Context.STATUS] = Status.OUT_OF_MEMORY
        with tir.else_():
            record = words_at(bottom + _STACK_BYTES - _RECORD_BYTES)
            # A function on x86 expects a return address on its stack.
            frame = record + (-3 if tir.current_target().is_x86 else -2)
            frame[1] = start.address
            record[Record.OTHER_STACK], record[Record.CONTEXT] = frame.address, context.address
            context[Context.COROUTINE] = record.address
    with tir.if_(context[Context.COROUTINE] != 0), tir.forever():
        _switch(record := words_at(context[Context.COROUTINE]))
        tir.break_if((function := record[Record.FUNCTION]) == 0)
        record[Record.FUNCTION] = 0
        result = tir.call_address(function, "int32", record[Record.FIRST], record[Record.SECOND])
        record[Record.FIRST] = result.cast("int64")


def suspend(context: tir.Pointer) -> None:
    """Return to whoever has entered, until the next time."""
    context[Context.STATUS] = Status.SUSPENDED
    _switch(words_at(context[Context.COROUTINE]))


def export_services() -> None:
    def release(address: tir.Value, owner: tir.Value) -> int:
        blocks.release(words_at(address), owner)
        return 0

    def abandon(address: tir.Value) -> int:
        context = words_at(address)
        with tir.if_(context[Context.COROUTINE] != 0):
            platform.unmap(context[Context.COROUTINE] + _RECORD_BYTES - _STACK_BYTES, _STACK_BYTES)
            context[Context.COROUTINE] = 0
        return 0

    tir.export(abi.RELEASE, 2, release)
    tir.export(abi.ABANDON, 1, abandon)
