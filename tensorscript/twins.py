"""The public names of the markers, which match those in `torch.jit`."""

from tensorscript.frontend.markers import (
    annotate,
    ignore,
    interface,
    is_scripting,
    unused,
)
from tensorscript.frontend.markers import has_type as isinstance
from tensorscript.ir.objects.awaitables import awaitable, awaitable_nowait
from tensorscript.ir.objects.futures import fork, wait

__all__ = [
    "annotate",
    "awaitable",
    "awaitable_nowait",
    "fork",
    "ignore",
    "interface",
    "is_scripting",
    "isinstance",
    "unused",
    "wait",
]
