"""PyTorch's autocast settings while a program is evaluated.

The evaluator keeps them where PyTorch does, in the thread. So probing, tracing and whatever runs
when compiling all see the settings that the program has at that point.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from tensorscript.frontend.core.state.readings import (
    AUTOCAST_DEVICES,
    AutocastSettings,
    autocast_settings,
)
from tensorscript.frontend.core.state.session import session
from tensorscript.ir.errors import CompileError

CHANGED_FOR_GOOD = (
    "compiled code cannot change autocast's settings for good",
    "Switch it for a block, with `with torch.autocast(device):`.",
)


@dataclass
class Use:
    """What one evaluation has read of the caller's settings, and what it has changed by hand."""

    reads_switches: bool = False
    reads_dtypes: bool = False
    # The settings from before each `__enter__` that no `with` has called, and that is still open.
    entered: tuple[AutocastSettings, ...] = ()
    # What PyTorch may have cached in the outermost block, with how often it was written by then.
    cached: dict[SSAValue, int] = field(default_factory=dict)
    # The devices whose autocast would change a custom `backward`, which is compiled without it.
    backward_depends_on: set[str] = field(default_factory=set)
    in_backward: bool = False


USE: ContextVar[Use] = ContextVar("autocast")


def is_on() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch._C._is_any_autocast_enabled())


def settings() -> AutocastSettings:
    """For each device, whether autocast is on and its dtype. Empty without PyTorch."""
    return autocast_settings() if "torch" in sys.modules else ()


def switch(wanted: AutocastSettings) -> None:
    for device, (is_enabled, dtype) in zip(AUTOCAST_DEVICES, wanted, strict=False):
        sys.modules["torch"].set_autocast_enabled(device, is_enabled)
        sys.modules["torch"].set_autocast_dtype(device, dtype)


@contextmanager
def switched(wanted: AutocastSettings) -> Iterator[None]:
    before = settings()
    switch(wanted)
    try:
        yield
    finally:
        switch(before)


@contextmanager
def switched_off() -> Iterator[None]:
    with switched(tuple((False, dtype) for _, dtype in settings())):
        yield


@contextmanager
def custom_backward() -> Iterator[None]:
    use = USE.get()
    before, use.in_backward = use.in_backward, True
    try:
        with switched_off():
            yield
    finally:
        use.in_backward = before


def check_backward_pass() -> None:
    """PyTorch runs a custom `backward` with the settings of whoever asks for the gradient."""
    if any(sys.modules["torch"].is_autocast_enabled(it) for it in USE.get().backward_depends_on):
        raise CompileError(
            "autocast is on in this backward pass, and would change a custom `backward`",
            "Ask for gradients after the block, or under `torch.autocast(device, enabled=False)`.",
        )


@contextmanager
def following_the_caller() -> Iterator[None]:
    """The context of an evaluation, whose graph then depends on the settings that it has read."""
    token = USE.set(use := Use())
    try:
        with switched(before := settings()):
            yield
            if settings() != before and not use.entered:
                raise CompileError(*CHANGED_FOR_GOOD)
    finally:
        USE.reset(token)
    if use.reads_switches:
        # The first question is much the quicker, and each call asks it again.
        ask = session().outside.ask
        if use.reads_dtypes or ask(sys.modules["torch"]._C._is_any_autocast_enabled):
            ask(autocast_settings)
