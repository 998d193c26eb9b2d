"""The blocks such as `with torch.no_grad():` that are open, as a stream's caller sees them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tensorscript.frontend.core.state.values import Instance

# The field of a block's marker: whether it was the innermost block at the latest yield.
WAS_INNERMOST = "was_innermost"


@dataclass(eq=False)
class ModeBlock:
    """One evaluation of such a block."""

    # What it sets inference mode to, if it sets that.
    is_inference: bool | None = None
    # Whether the program has asked for the gradient mode inside it.
    was_asked: bool = False
    marker: Instance = field(
        default_factory=lambda: Instance(ModeBlock, ModeBlock, {WAS_INNERMOST: False})
    )


OPEN: ContextVar[tuple[ModeBlock, ...]] = ContextVar("mode_blocks", default=())


@contextmanager
def switched(blocks: tuple[ModeBlock, ...]) -> Iterator[None]:
    token = OPEN.set(blocks)
    try:
        yield
    finally:
        OPEN.reset(token)


def is_in_inference_mode() -> bool:
    return bool([False, *(it.is_inference for it in OPEN.get() if it.is_inference is not None)][-1])
