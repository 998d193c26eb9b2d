"""Specs and constants as JSON data, for IR text and archives. Reading runs no user code."""

import ast
import dataclasses
import enum
import functools
import sys
import types
import typing
from typing import Any, TypeVar

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from tensorscript.ir.dtypes import CROSSING
from tensorscript.ir.signature.class_refs import ClassRef, find_imported
from tensorscript.ir.signature.specs import Mutable, Record, Spec, Tensor

T = TypeVar("T")
_SPEC_CLASSES = {cls.__name__: cls for cls in (*Spec.__subclasses__(), *Mutable.__subclasses__())}


@dataclasses.dataclass(frozen=True)
class Unresolved:
    """Stands for a constant, such as an enum member, whose definition is not imported."""

    path: str

    @property
    def name(self) -> str:
        return self.path.replace(":", ".").rpartition(".")[2]


def _path_of(value: Any) -> str:
    cls = type(value)
    if isinstance(value, Unresolved):
        return value.path
    if isinstance(value, enum.Enum):
        return f"{ClassRef.of(cls).path}.{value.name}"
    if cls.__module__ == "torch" and str(value).startswith("torch."):
        return str(value).replace(".", ":", 1)
    name = getattr(value, "__qualname__", f"<{cls.__name__} object>")
    return f"{getattr(value, '__module__', None) or cls.__module__}:{name}"


def to_json(value: Any) -> Any:
    """Encode a spec, or a value that a spec or a default holds."""
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) in (float, complex):
        return {type(value).__name__: repr(value)}
    if type(value) in (tuple, list):
        items = [to_json(item) for item in value]
        return items if type(value) is tuple else {"list": items}
    if isinstance(value, Spec):
        fields = [to_json(getattr(value, f.name)) for f in dataclasses.fields(value) if f.compare]
        return {type(value).__name__: fields}
    if isinstance(value, ClassRef):
        return {"class": value.path}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.dtype):
        is_structured = value.names is not None
        return {"fields": repr(dtype_to_descr(value))} if is_structured else {"dtype": value.name}
    if ClassRef.of(type(value)).path == "torch:device":
        return {"device": str(value)}
    return {"object": "builtins:Ellipsis" if value is ... else _path_of(value)}


_hints_of: Any = functools.cache(typing.get_type_hints)


def _fits(value: Any, hint: Any) -> bool:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple:
        return isinstance(value, tuple) and all(_fits(item, members[0]) for item in value)
    if origin is typing.Literal:
        return value in members
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    return hint is Any or isinstance(value, hint)


def checked(made: T) -> T:
    """Check the types of the fields of a dataclass that was read from a file, and return it."""
    for name, hint in _hints_of(type(made)).items():
        if not _fits(getattr(made, name), hint):
            raise ValueError(f"the field {name!r} of a {type(made).__name__} has the wrong type")
    if isinstance(made, Record) and len(made.keys) != len(made.fields):
        raise ValueError("a Record needs one field for each key")
    if isinstance(made, Tensor) and made.dtype not in CROSSING:
        raise ValueError(f"there is no dtype {made.dtype!r}")
    return made


def from_json(data: Any) -> Any:
    """The inverse of `to_json`. Malformed data raises ValueError or TypeError."""
    if isinstance(data, list):
        return tuple(map(from_json, data))
    if not isinstance(data, dict):
        return data
    ((tag, body),) = data.items()
    if tag in _SPEC_CLASSES:
        return checked(_SPEC_CLASSES[tag](*from_json(body)))
    if tag == "list":
        return list(from_json(body))
    if not isinstance(body, str):
        raise ValueError(f"a {tag} must be a string")
    if tag == "object":
        found = find_imported(body)
        return Unresolved(body) if found is None else found
    if tag == "device":
        return sys.modules["torch"].device(body) if "torch" in sys.modules else Unresolved(body)
    readers: dict[str, Any] = {
        "float": float,
        "complex": complex,
        "class": ClassRef,
        "bytes": bytes.fromhex,
        "dtype": np.dtype,
        "fields": _structured_dtype,
    }
    if tag not in readers:
        raise ValueError(f"unknown kind of value {tag!r}")
    return readers[tag](body)


def _structured_dtype(text: str) -> np.dtype[Any]:
    try:
        return descr_to_dtype(ast.literal_eval(text))
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(f"the fields of a dtype are malformed: {error}") from None
