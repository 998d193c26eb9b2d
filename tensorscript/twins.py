"""The public names of the markers, which match those in `torch.jit`."""

from tensorscript.frontend.markers import (
    annotate,
    fork,
    ignore,
    interface,
    is_scripting,
    unused,
    wait,
)
from tensorscript.frontend.markers import has_type as isinstance

__all__ = [
    "annotate",
    "fork",
    "ignore",
    "interface",
    "is_scripting",
    "isinstance",
    "unused",
    "wait",
]
