"""The exception of a failed `ts.check`, built from its two properties and its details.

The usual check names a built-in class or a `LimitError` in `error`, and its `message` is a
`str.format` template over the details. For a `raise` statement, `error` lists the class and its
bases as "module:name", separated by spaces, and `message` is the JSON spec of a pair: the
exception's arguments and its attributes. The details are then that pair's leaves.
"""

import builtins
import json
import weakref
from collections.abc import Sequence
from typing import Any

from tensorscript.ir.errors import LIMIT_ERRORS
from tensorscript.ir.signature.class_refs import ClassRef, find_imported
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.spec_json import from_json, to_json
from tensorscript.ir.signature.specs import Spec

# A class that is defined inside a function cannot be found by its name.
_SEEN: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
# Nor can any class while Python exits, when a stream may still be closed.
_SEEN[ClassRef.of(GeneratorExit).path] = GeneratorExit


def describe_raise(cls: type[BaseException], contents: Spec) -> tuple[str, str]:
    """The `error` and `message` for raising `cls` with (arguments, attributes) of this spec."""
    _SEEN[ClassRef.of(cls).path] = cls
    bases = [ClassRef.of(base).path for base in cls.__mro__ if issubclass(base, BaseException)]
    return " ".join(bases), json.dumps(to_json(contents))


def is_raise_statement(error: str) -> bool:
    return ":" in error


def exception_class(error: str) -> Any:
    paths = error.split()
    for path in paths:
        found = _SEEN.get(path) or find_imported(path)
        if isinstance(found, type) and issubclass(found, BaseException):
            return found if path == paths[0] else type(ClassRef(paths[0]).name, (found,), {})
    return RuntimeError


def build_exception(error: str, message: str, details: Sequence[Any]) -> BaseException:
    if not is_raise_statement(error):
        cls = LIMIT_ERRORS.get(error) or getattr(builtins, error, None)
        if not (isinstance(cls, type) and issubclass(cls, BaseException)):
            cls = RuntimeError
        return cls(message.format(*details))
    arguments, attributes = Marshal().rebuild(from_json(json.loads(message)), iter(details))
    cls = exception_class(error)
    # Compiled code has already done the work of `__init__`.
    exception: BaseException = cls.__new__(cls, *arguments)
    exception.args = tuple(arguments)
    vars(exception).update(attributes)
    return exception
