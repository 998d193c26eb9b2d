"""Refuses the specs with which an untrusted file could reach memory through Python's objects."""

import json

from tensorscript.ir.errors import ArchiveError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.exceptions import is_raise_statement
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.signature.spec_json import from_json

# Python sets these on ordinary objects. Other special names would choose what an object does.
_PLAIN_SPECIAL_NAMES = ("__orig_class__", "__notes__", "__cause__", "__context__")


def require_plain_signature(signature: Signature) -> None:
    for spec in (*(it.spec for it in signature.parameters), signature.result, signature.state):
        require_plain(spec)


def require_plain_exception(error: str, message: str) -> None:
    """Refuse a `ts.check` whose `error` and `message` describe an exception with an unsafe spec."""
    if is_raise_statement(error):
        require_plain(from_json(json.loads(message)))


def require_plain(spec: specs.Spec) -> None:
    for part in specs.walk(spec):
        if not isinstance(part, specs.Record | specs.Tuple | specs.List | specs.Dict):
            continue
        bases = (part.cls.resolve() or object).__mro__
        if any("__del__" in vars(base) or base.__module__ == "_ctypes" for base in bases):
            raise ArchiveError(
                f"untrusted IR may not make a {part.cls.name}, which owns a resource"
            )
        if isinstance(part, specs.Record) and part.container == "object":
            for key in map(str, part.keys):
                if key.startswith("__") and key.endswith("__") and key not in _PLAIN_SPECIAL_NAMES:
                    raise ArchiveError(f"untrusted IR may not set the attribute {key}")
