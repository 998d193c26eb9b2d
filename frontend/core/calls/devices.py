"""A program's questions about its device, which a build for a GPU cannot answer."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from xdsl.dialects.builtin import StringAttr

from tensorscript.frontend.core.state.session import session
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import ASKS_DEVICE
from tensorscript.ir.signature.class_refs import find_imported

FOR_GPU: ContextVar[bool] = ContextVar("for_gpu", default=False)


@contextmanager
def building_for(*, gpu: bool) -> Iterator[None]:
    token = FOR_GPU.set(gpu)
    try:
        yield
    finally:
        FOR_GPU.reset(token)


def note_device_question(question: str) -> None:
    """Note that the user's code asks about the device, or refuse that in a build for a GPU.

    The answer will be "the CPU". A library is excused: it asks only to choose among its kernels.
    """
    frame = next((it for it in reversed(session().frames) if not it.definition.is_ours), None)
    if frame is None or frame.definition.is_library:
        return
    if FOR_GPU.get():
        raise CompileError(
            f"a program that is built for a GPU cannot {question}",
            "Ask outside the program, and pass the answer in. `device=x.device` needs no answer.",
        )
    asked = StringAttr(f"{question} ({frame.place.file}, line {frame.place.line})")
    session().outside.assumptions.setdefault(ASKS_DEVICE, asked)


def note_device_operands(function: object, operands: Sequence[object]) -> None:
    """Note a question about the device if a function that runs when compiling is given one.

    PyTorch's own functions do not count, since they only hand a device on.
    """
    if function is operator.truth or not _holds_device(operands):
        return
    if str(getattr(function, "__module__", "")).startswith("torch"):
        return
    # Every tensor has one and the same device object, so two tensors' devices may be compared.
    if len(operands) != 2 or operands[0] is not operands[1]:
        note_device_question("show a device, or compare one with another than a tensor's")


def _holds_device(value: object) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_holds_device, value))
    return type(value).__name__ == "device" and type(value) is find_imported("torch:device")
