"""Warnings and log records, which leave a running program as printed text does.

The operand of such a `ts.print` is `MARK`, a JSON header, `MARK` again, and the message. No string
has that code point, so a program's own text is never taken for one.
"""

import json
import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.errors import SourcePlace
from tensorscript.ir.signature.exceptions import exception_class
from tensorscript.ir.signature.marshal import decode_text, encode_text

MARK = -1
# Which warnings have been shown, for the modules that this process has not imported.
_REGISTRIES: dict[str, dict[Any, Any]] = {}
_LOGGED_ONCE: set[tuple[str, int, str]] = set()


def _heading(*header: object) -> NDArray[np.int32]:
    return np.array([MARK, *encode_text(json.dumps(header)), MARK], np.int32)


def warning_heading(
    place: SourcePlace, category: str, module: str, is_filtered: bool
) -> NDArray[np.int32]:
    """What comes before a warning's text. Unless it `is_filtered`, it is always shown."""
    return _heading("warning", place.file, place.line, category, module, is_filtered)


def log_heading(place: SourcePlace, logger: str, level: int, is_once: bool) -> NDArray[np.int32]:
    """What comes before a log record's text. With no `logger`, it is a call of `logging.log`.

    A record that `is_once`, such as one from a cached function, is not repeated with the same text.
    """
    return _heading("log", place.file, place.line, place.function, logger, level, is_once)


def deliver(codes: NDArray[np.int32]) -> None:
    """Carry out a `ts.print`."""
    if not len(codes) or codes[0] != MARK:
        sys.stdout.write(decode_text(codes))
        return
    end = np.flatnonzero(codes == MARK)[1]
    kind, *header = json.loads(decode_text(codes[1:end]))
    (_warn if kind == "warning" else _log)(decode_text(codes[end + 1 :]), *header)


def _warn(text: str, file: str, line: int, category: str, module: str, is_filtered: bool) -> None:
    cls = exception_class(category)
    cls = cls if issubclass(cls, Warning) else UserWarning
    if not is_filtered:
        warnings.showwarning(cls(text), cls, file, line)
        return
    names = vars(sys.modules[module]) if module in sys.modules else _REGISTRIES
    registry = names.setdefault("__warningregistry__" if module in sys.modules else module, {})
    warnings.warn_explicit(text, cls, file, line, module, registry)


def _log(
    text: str, file: str, line: int, function: str, name: str, level: int, is_once: bool = False
) -> None:
    import logging  # loading an archive does without it

    if is_once:
        if (file, line, text) in _LOGGED_ONCE:
            return
        _LOGGED_ONCE.add((file, line, text))
    logger = logging.getLogger(name)
    if not name and not logger.handlers:
        logging.basicConfig()
    if logger.isEnabledFor(level):
        logger.handle(logger.makeRecord(logger.name, level, file, line, text, (), None, function))
