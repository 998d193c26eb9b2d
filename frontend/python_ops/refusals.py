"""Parts of the standard library whose effects a graph cannot have, each with what to do."""

import logging
import re
import time
import warnings
from typing import Any

from tensorscript.frontend.core.session import session
from tensorscript.frontend.python_ops.primitives import Function
from tensorscript.frontend.staging.registry import implements, method, raw
from tensorscript.ir.errors import CompileError

_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_INSTEAD = "Use `print`, or put it under `if not ts.is_scripting():`."


def _refusing(what: str, hint: str, *, in_libraries: bool = True) -> Function:
    @raw
    def refuse(*args: Any, **kwargs: Any) -> None:
        if in_libraries or not session().frames[-1].definition.is_library:
            raise CompileError(f"compiled code cannot {what}", hint)

    return refuse


# A library's own logs and warnings are left out, since the user cannot take them away.
_log = _refusing("log", _INSTEAD, in_libraries=False)
implements(warnings.warn)(_refusing("issue a warning", _INSTEAD, in_libraries=False))
implements(*(getattr(logging, level) for level in _LEVELS))(_log)
method(logging.Logger, *_LEVELS)(_log)
implements(time.sleep, *(getattr(time, clock + unit) for clock in _CLOCKS for unit in ("", "_ns")))(
    _refusing("read the clock or wait", "Time the call from outside, or pass the time in.")
)
method(re.Pattern, "match", "fullmatch", "search", "findall", "finditer", "split", "sub", "subn")(
    _refusing("run a regular expression", "Use the methods of `str`, or a loop over the letters.")
)
implements(open, input)(
    _refusing("read or write files", "Read the data outside, and pass it as an argument.")
)
