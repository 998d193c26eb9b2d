"""PyTorch's autocast settings while a program is evaluated.

The evaluator keeps them where PyTorch does, in the thread. So probing, tracing and whatever runs
when compiling all see the settings that the program has at that point.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.state.readings import (
    AUTOCAST_DEVICES,
    AutocastSettings,
    autocast_settings,
)
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.gradients.autocast import BACKWARD_HINT, CHANGES_BACKWARD
from tensorscript.ir.types import BOOL

CHANGED_FOR_GOOD = (
    "compiled code cannot change autocast's settings for good",
    "Switch it for a block, with `with torch.autocast(device):`.",
)
# The marks that `frontend/entry/cached_casts.py` follows: on a conversion that PyTorch may cache,
# where the program empties that cache, and where one of its outermost blocks starts.
CACHED, CLEARS, STARTS_BLOCK = "autocast.cached", "autocast.clears", "autocast.block"


@dataclass
class Use:
    """What one evaluation has read of the caller's settings, and what it has changed by hand."""

    reads_switches: bool = False
    reads_dtypes: bool = False
    # The `cache_enabled` of the program's innermost block, or None outside all of them.
    caches: bool | None = None
    # That and the settings from before each `__enter__` that no `with` has called, and is open.
    entered: tuple[tuple[bool | None, AutocastSettings], ...] = ()
    has_marks: bool = False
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
def caching(caches: bool | None) -> Iterator[None]:
    use = USE.get()
    before, use.caches = use.caches, caches
    try:
        yield
    finally:
        use.caches = before


def has_cache() -> bool:
    if (own := USE.get().caches) is not None:
        return own
    return bool(session().outside.ask(sys.modules["torch"].is_autocast_cache_enabled))


def mark(name: str, value: SSAValue | None = None) -> None:
    """Mark the operation that gives the value, or else this point of the program."""
    op = (value or stage().builder.undefined(BOOL)).owner
    assert isinstance(op, Operation)
    op.attributes[name], USE.get().has_marks = UnitAttr(), True


@contextmanager
def custom_backward() -> Iterator[None]:
    use = USE.get()
    before, use.in_backward = use.in_backward, True
    try:
        with switched_off(), caching(None):
            yield
    finally:
        use.in_backward = before


def check_backward_pass() -> None:
    """PyTorch runs a custom `backward` with the settings of whoever asks for the gradient."""
    if any(sys.modules["torch"].is_autocast_enabled(it) for it in USE.get().backward_depends_on):
        raise CompileError(CHANGES_BACKWARD, BACKWARD_HINT)


@contextmanager
def following_the_caller() -> Iterator[Use]:
    """The context of an evaluation, whose graph then depends on the settings that it has read."""
    token = USE.set(use := Use())
    try:
        with switched(before := settings()):
            yield use
            if settings() != before and not use.entered:
                raise CompileError(*CHANGED_FOR_GOOD)
    finally:
        USE.reset(token)
    if use.reads_switches:
        # The first question is much the quicker, and each call asks it again.
        ask = session().outside.ask
        if use.reads_dtypes or ask(sys.modules["torch"]._C._is_any_autocast_enabled):
            ask(autocast_settings)
