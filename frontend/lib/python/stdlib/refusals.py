"""Parts of the standard library whose effects a graph cannot have, each with what to do."""

import re
import time
from typing import Any

from tensorscript.frontend.lib.python.primitives import Function
from tensorscript.frontend.staging.registry import implements, method, raw
from tensorscript.ir.errors import CompileError

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")


def _refusing(what: str, hint: str) -> Function:
    @raw
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise CompileError(f"compiled code cannot {what}", hint)

    return refuse


implements(time.sleep, *(getattr(time, clock + unit) for clock in _CLOCKS for unit in ("", "_ns")))(
    _refusing("read the clock or wait", "Time the call from outside, or pass the time in.")
)
method(re.Pattern, "match", "fullmatch", "search", "findall", "finditer", "split", "sub", "subn")(
    _refusing("run a regular expression", "Use the methods of `str`, or a loop over the letters.")
)
implements(open, input)(
    _refusing("read or write files", "Read the data outside, and pass it as an argument.")
)
