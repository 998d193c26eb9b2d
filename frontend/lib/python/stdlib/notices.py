"""`warnings` and `logging`. Messages are given when the program runs."""

import logging
import re
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tensorscript.frontend.core.calls import installed, stand_ins
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.joins.leaves import codes_of
from tensorscript.frontend.core.state import readings, reads
from tensorscript.frontend.core.state.session import CallFrame, invoke, session
from tensorscript.frontend.core.state.values import Text, Value, expect, python_type
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises, Untraceable
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import Node, check, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.syntax.log_calls import REFUSED_FIELD
from tensorscript.frontend.syntax.try_with import Inert, throw
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.objects import notices
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.exceptions import describe_raise

_LEVELS = ("debug", "info", "warning", "error", "critical")


def _give(heading: NDArray[np.int32], text: Value) -> None:
    assert isinstance(text, str | Text)
    codes = prims.concat([Tensor(stage().builder.array(heading)), codes_of(text)], 0)
    stage().builder.add(ops.PrintOp, codes.value)


def _caller(stacklevel: Value) -> CallFrame:
    """The call that a message is about, or the outermost where that is not the program's."""
    if not isinstance(stacklevel, int):
        raise NeedsStatic("`stacklevel`")
    frames = [it for it in session().frames if not it.definition.is_ours] or session().frames
    return frames[max(len(frames) - max(stacklevel, 1), 0)]


@dataclass(frozen=True)
class _Filter:
    """An entry of `warnings.filters`, with the parameters of `filterwarnings`."""

    action: str
    message: str = ""
    category: type[Warning] = Warning
    module: str = ""
    lineno: int = 0

    def matches(self, text: Value, category: type, module: str, line: int) -> bool:
        is_from_there = not self.module or re.match(self.module, module)
        if not (issubclass(category, self.category) and is_from_there and self.lineno in (0, line)):
            return False
        if self.message and not isinstance(text, str):
            raise NeedsStatic("the text of a warning that is filtered by its text")
        return not self.message or bool(re.match(self.message, str(text), re.IGNORECASE))


# The filters that the open `catch_warnings` blocks have added, and the innermost one's path.
_SCOPE: ContextVar[tuple[list[_Filter], Node] | None] = ContextVar("filters", default=None)


class _Caught(Inert):
    """The stand-in for `warnings.catch_warnings`."""

    def __init__(self, filters: list[_Filter]) -> None:
        self._filters = filters

    def around(self, body: Callable[[], None]) -> None:
        outer = _SCOPE.get()
        token = _SCOPE.set(([*self._filters, *(outer[0] if outer else ())], stage().node))
        try:
            body()
        finally:
            _SCOPE.reset(token)


@implements(warnings.catch_warnings)
def catch_warnings(
    *,
    record: bool = False,
    action: str | None = None,
    category: type[Warning] = Warning,
    lineno: int = 0,
) -> _Caught:
    if record is not False:
        raise CompileError("compiled code cannot record warnings", "Record them around the call.")
    return _Caught([] if action is None else [_known_filter(action, "", category, "", lineno)])


def _known_filter(*settings: Value) -> _Filter:
    if (known := stand_ins.concrete_arguments(settings, {})) is None:
        raise NeedsStatic("a filter of warnings")
    return _Filter(*known[0])  # type: ignore[arg-type]


@implements(warnings.filterwarnings)
def filter_warnings(
    action: str,
    message: str = "",
    category: type[Warning] = Warning,
    module: str = "",
    lineno: int = 0,
) -> None:
    scope, path = _SCOPE.get(), stage().node
    while scope and path is not scope[1] and path.parent and _is_only_way_on(path):
        path = path.parent
    if scope is None or path is not scope[1]:
        # A trace would undo a lasting change, but follows one inside `catch_warnings`.
        raise (CompileError if scope else Untraceable)(
            "compiled code cannot change the filters of warnings here",
            "Set them at the start of `with warnings.catch_warnings():`, or before the call.",
        )
    scope[0].insert(0, _known_filter(action, message, category, module, lineno))


def _is_only_way_on(path: Node) -> bool:
    return path.parent is not None and all(it is path or it.dead for it in path.parent.children)


@implements(warnings.simplefilter)
def simple_filter(action: str, category: type[Warning] = Warning, lineno: int = 0) -> None:
    filter_warnings(action, "", category, "", lineno)


@implements(warnings.warn)
@definite
def warn(
    message: Value,
    category: Value = None,
    stacklevel: Value = 1,
    source: Value = None,
    *,
    skip_file_prefixes: Value = (),
) -> None:
    cls = python_type(message) if issubclass(python_type(message), Warning) else category
    cls = UserWarning if cls is None else cls
    if not isinstance(cls, type) or not issubclass(cls, Warning):
        raise Raises(TypeError, "category must be a Warning subclass")
    is_users = not installed.is_built_in(session().frames[-1].definition.globals)
    frame, text = _caller(stacklevel if is_users else 1), invoke(str, message)
    place = frame.place if is_users else frame.user_place or frame.place
    module = str(frame.definition.globals.get("__name__"))
    filters = scope[0] if (scope := _SCOPE.get()) else []
    action = next((it.action for it in filters if it.matches(text, cls, module, place.line)), None)
    if action == "ignore":
        return
    shown = text if isinstance(text, str) else "a warning whose text comes at run time"
    give = partial(warnings.warn_explicit, shown, cls, place.file, place.line, module)
    # A filter that raises is otherwise followed when the program runs.
    asks = not is_users or any(issubclass(cls, it.catches) for it in session().handlers)
    if action == "error" or (action is None and asks and _raises(give)):
        throw(message if python_type(message) is cls else invoke(cls, message))
    if is_users:
        name, _ = describe_raise(cls, specs.NONE)
        _give(notices.warning_heading(place, name, module, action is None), text)
    else:
        _give_when_compiling(give, frame)


def _raises(give: Callable[[], None]) -> bool:
    session().outside.guard(warnings, readings.warning_filters)
    try:
        with warnings.catch_warnings(record=True):
            give()
    except Warning:
        return True
    return False


def _give_when_compiling(give: partial[None], frame: CallFrame) -> None:
    """PyTorch's or NumPy's own warning is given once, and only if every call would give it."""
    in_loop = any(caller.loops for caller in session().frames)
    is_certain = not in_loop and all(node.condition is None for node in stage().node.chain())
    # Evaluation may come here again when it starts anew.
    given = session().speculation.warnings
    if is_certain and give.args not in given:
        given.add(give.args)
        give(frame.definition.globals.setdefault("__warningregistry__", {}))


@implements(logging.getLogger)
def get_logger(name: Value = None) -> logging.Logger:
    if not isinstance(name, str | None):
        raise NeedsStatic("the name of a logger")
    return reads.called(logging.getLogger, name)


@method(logging.Logger, "isEnabledFor")
def is_enabled_for(logger: logging.Logger, level: Value) -> bool:
    if not isinstance(level, int):
        raise NeedsStatic("the level of a log message")
    session().outside.guard((id(logger), level), partial(readings.logs_at, logger.name, level))
    return logger.isEnabledFor(level)


@from_source
def _log_text(message: object, args: tuple[object, ...]) -> str:
    if not args:
        return str(message)
    try:
        return str(message) % (args[0] if len(args) == 1 and isinstance(args[0], dict) else args)
    except (TypeError, ValueError, KeyError):
        # `logging` too reports such a mistake, and lets the program go on.
        return f"logging error: the arguments do not fit {message!r}"


def _log(logger: logging.Logger | None, level: Value, *args: Value, **options: Value) -> None:
    caller = _caller(1).definition.globals
    if installed.is_built_in(caller):
        return
    if not is_enabled_for(logger or logging.root, level):
        return
    check(bool(args), TypeError, "a log call is missing its message")
    place = _caller(options.pop("stacklevel", 1)).place
    if logger and logging.getLogger(logger.name) is not logger:
        raise CompileError("compiled code finds a logger by its name", "Use `logging.getLogger`.")
    name, is_once = logger.name if logger else "", session().library.cached_calls > 0
    heading = notices.log_heading(place, name, expect(int, level), is_once)

    def text() -> Value:
        if (refusal := REFUSED_FIELD.get()) is not None:
            raise refusal
        for name in (name for name, it in options.items() if it is not None and it is not False):
            raise CompileError(f"compiled code cannot log with {name}", "Leave it out.")
        return invoke(_log_text, args[0], args[1:])

    try:
        _give(heading, paths.tentatively(text))
    except CompileError as error:
        if not installed.is_packaged(caller):
            raise
        # Most of a package's records are on paths that a program never takes.
        message = (
            f"this log record cannot be compiled: {error.reason}. "
            f"Raise the level of the logger {name or 'root'!r} above it before compiling."
        )
        raise Raises(UnsupportedLimitError, message.replace("{", "{{").replace("}", "}}")) from None


def _define_log(name: str, *level: int, **fixed: Value) -> None:
    @method(logging.Logger, name)
    @raw
    def through_logger(logger: logging.Logger, /, *args: Value, **options: Value) -> None:
        _log(logger, *level, *args, **fixed | options)

    @implements(getattr(logging, name))
    @raw
    def through_root(*args: Value, **options: Value) -> None:
        _log(None, *level, *args, **fixed | options)


for _name in _LEVELS:
    _define_log(_name, getattr(logging, _name.upper()))
_define_log("exception", logging.ERROR, exc_info=True)
_define_log("log")
