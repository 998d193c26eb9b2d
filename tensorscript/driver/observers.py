"""What `ts.on_compile` has registered. While there is any, no program skips the front end."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorscript.ir.graph import Graph

OBSERVERS: "dict[object, Callable[[Graph], object]]" = {}
