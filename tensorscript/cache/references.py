"""Writes values as JSON data that name objects, so that another process finds its own.

An object is named by its number in a `Description`, which that process makes too, or by its path
in a library.
"""

import importlib
import sys
import types
from typing import Any

import numpy as np

from tensorscript.cache.descriptions import (
    Description,
    Indescribable,
    is_library,
    is_record,
    is_value,
    record_fields,
)
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.spec_json import from_json, to_json

_CONTAINERS = {cls.__name__: cls for cls in (list, set, frozenset)}


def encode(value: Any, description: Description) -> Any:
    """JSON data for a value. A library's object is added to the description on the way."""
    cls = type(value)
    if value is None or cls in (bool, int, str):
        return value
    if (number := description.number_of(value)) is not None:
        return {"at": number}

    def each(values: Any) -> list[Any]:
        return [encode(it, description) for it in values]

    if cls is tuple:
        return each(value)
    if (path := _path_of(value)) is not None:
        description.add(value)
        return {"path": path}
    if cls in _CONTAINERS.values():
        return {cls.__name__: each(value)}
    if cls is types.MethodType:
        # `inspect.signature` is given a method of a placeholder.
        receiver = () if type(value.__self__) is object else (value.__self__,)
        return {"method": each((value.__func__, *receiver))}
    if cls is dict:
        return {"dict": each(value.items())}
    if cls in (slice, range):
        return {cls.__name__: each((value.start, value.stop, value.step))}
    if issubclass(cls, tuple):
        return {"named": each((cls, tuple(value)))}
    if is_record(value):
        return {"record": [f"{cls.__module__}:{cls.__name__}", each(record_fields(value).items())]}
    if is_value(value) and isinstance(value, np.generic):
        return {"scalar": [value.dtype.str, value.tobytes().hex()]}
    if repr(from_json(data := to_json(value))) == repr(value) and _is_constant(value):
        return {"constant": data}
    raise Indescribable(f"a {cls.__name__} that the program does not lead to: {value!r:.80}")


def _is_constant(value: object) -> bool:
    return is_value(value) or type(value).__module__.startswith("tensorscript.")


def decode(data: Any, description: Description) -> Any:
    """The inverse of `encode`. It raises an exception if this process lacks the object."""
    if isinstance(data, list):
        return tuple(decode(it, description) for it in data)
    if not isinstance(data, dict):
        return data
    ((tag, body),) = data.items()
    match tag:
        case "at":
            return description.objects[body]
        case "path":
            description.add(found := _find(body))
            return found
        case "record":
            return find_imported(body[0])(**dict(decode(body[1], description)))
        case "method":
            parts = decode(body, description)
            return types.MethodType(parts[0], parts[1] if parts[1:] else object())
        case "named":
            return tuple.__new__(*decode(body, description))
        case "scalar":
            return np.frombuffer(bytes.fromhex(body[1]), body[0])[0]
        case "constant":
            return from_json(body)
        case "slice" | "range":
            return (slice if tag == "slice" else range)(*decode(body, description))
    return {**_CONTAINERS, "dict": dict}[tag](decode(body, description))


def _path_of(value: Any) -> str | None:
    """Where a library's module, globals, class or function is found."""
    paths: list[tuple[object, str]]
    if isinstance(value, types.ModuleType):
        paths = [(value.__name__, "")]
    elif type(value) is dict:
        paths = [(value.get("__name__"), "__dict__")]
    elif callable(value):
        home = getattr(getattr(value, "__objclass__", value), "__module__", None)
        names = (getattr(value, key, None) for key in ("__qualname__", "__name__"))
        paths = [(module, name) for name in names if name for module in (home, "types")]
    else:
        return None
    found = (f"{module}:{name}" for module, name in paths if is_library(module))
    return next((path for path in found if _imported(path) is value), None)


def _imported(path: str) -> object:
    module, _, name = path.partition(":")
    return find_imported(path) if name else sys.modules.get(module)


def _find(path: str) -> object:
    module = path.partition(":")[0]
    package = module.partition(".")[0]
    # A stand-in may have imported it.
    if module not in sys.modules and package in (*sys.stdlib_module_names, "numpy", "torch"):
        importlib.import_module(module)
    if (found := _imported(path)) is None:
        raise LookupError(path)
    return found
