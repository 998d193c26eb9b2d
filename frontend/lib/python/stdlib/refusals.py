"""Parts of the standard library whose effects a graph cannot have, each with what to do."""

import logging
import re
import time
import warnings
from functools import partial
from typing import Any

from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import python_type
from tensorscript.frontend.lib.python.primitives import Function
from tensorscript.frontend.staging.registry import implements, method, raw
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.syntax.try_with import throw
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


@implements(warnings.warn)
@raw
def warn(message: Any, category: Any = None, *args: Any, **kwargs: Any) -> None:
    """A library's `warnings.warn`: raised if the filters say so, and else given when compiling."""
    frame = session().frames[-1]
    if not frame.definition.is_library:
        raise CompileError("compiled code cannot issue a warning", _INSTEAD)
    if issubclass(python_type(message), Warning):
        category, message = python_type(message), invoke(str, message)
    category, place = category or UserWarning, frame.user_place or frame.place
    text = message if isinstance(message, str) else "a warning whose text comes at run time"
    module = frame.definition.globals.get("__name__")
    give = partial(warnings.warn_explicit, text, category, place.file, place.line, module)
    session().outside.guard(warnings, lambda: [*warnings.filters])
    try:
        with warnings.catch_warnings(record=True):
            give()
    except Warning:
        throw(invoke(category, message))
    in_loop = any(caller.loops for caller in session().frames)
    is_certain = not in_loop and all(node.condition is None for node in stage().node.chain())
    # Evaluation may come here again when it starts anew.
    given = session().speculation.warnings
    if is_certain and give.args not in given:
        given.add(give.args)
        give(frame.definition.globals.setdefault("__warningregistry__", {}))


# A library's own logs are left out, since the user cannot take them away.
_log = _refusing("log", _INSTEAD, in_libraries=False)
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
