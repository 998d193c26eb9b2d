"""Finds a global that has changed since Numba made a constant of it.

Like `readings`, it imports none of the compiler.
"""

import dis
import re
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorscript.frontend.core.state.places import UNBOUND, Place

_LARGEST_COPY = 10**6
_ARRAY_DATA = re.compile(r'@\.const\.array\.data\S* = .*?\[(\d+) x i8\] (?:c"([^"]*)"|zeroinit)')
_ESCAPE = re.compile(rb"\\(\\|..)")
# What each function would have frozen, had Numba run its first call.
_FIRST_SEEN: weakref.WeakKeyDictionary[Any, dict[str, object]] = weakref.WeakKeyDictionary()


def _names_in(code: types.CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Place]]:
    path, value = "", None
    for step in dis.get_instructions(code):
        name = step.argval
        if step.opname == "LOAD_GLOBAL" and name in scope:
            path, value = name, scope[name]
            yield path, Place(scope, name)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, types.ModuleType):
            path, owner, value = f"{path}.{name}", vars(value), vars(value).get(name)
            yield path, Place(owner, name)
        else:
            value = None
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner, scope)


def frozen_places(function: types.FunctionType) -> dict[str, Place]:
    """The globals, attributes of modules and enclosing variables that hold its data."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    found = dict(_names_in(function.__code__, function.__globals__))
    found.update((name, Place(cell, name)) for name, cell in cells)
    return {name: it for name, it in found.items() if _contents(it.get()) is not UNBOUND}


def is_copied(value: object) -> bool:
    """Whether it is an array that Numba copies into its code. It reads others where they lie."""
    return isinstance(value, np.ndarray) and value.flags.forc and value.nbytes <= _LARGEST_COPY


def _contents(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_contents, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes() if is_copied(value) else value.ctypes.data
    return repr(value) if isinstance(value, int | float | complex | str | np.generic) else UNBOUND


def _compiled_in(dispatcher: Any) -> Iterator[tuple[str, object]]:
    for result in dispatcher.overloads.values():
        for block in getattr(result.type_annotation, "blocks", {}).values():
            for statement in block.body:
                read: Any = getattr(statement, "value", None)
                if type(read).__name__ in ("Global", "FreeVar"):
                    yield read.name, _contents(read.value)


def _arrays_in_code(dispatcher: Any) -> Iterator[bytes]:
    """Numba's copies of arrays, apart from those that LLVM has folded away."""
    for result in dispatcher.overloads.values():
        has_code = hasattr(result.type_annotation, "blocks")
        for size, text in _ARRAY_DATA.findall(result.library.get_llvm_str() if has_code else ""):
            yield _ESCAPE.sub(_unescaped, text.encode()) or bytes(int(size))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 16)])


def _written_array(dispatcher: Any, values: dict[str, Any]) -> str:
    """The name of one whose size fits some copy, and whose bytes fit none."""
    arrays = {name: it.tobytes("A") for name, it in values.items() if is_copied(it)}
    copies = set(_arrays_in_code(dispatcher)) if arrays else set()
    sizes = set(map(len, copies.difference(arrays.values())))
    return next((name for name, it in arrays.items() if len(it) in sizes and it not in copies), "")


def changed_global(compiled: Any) -> str:
    """The name of one that Numba holds an older value of, or else an empty string."""
    dispatcher = getattr(compiled, "_dispatcher", compiled)
    values = {name: it.get() for name, it in frozen_places(compiled.__wrapped__).items()}
    now = {name: _contents(it) for name, it in values.items()}
    before = [*_FIRST_SEEN.setdefault(compiled, now).items()]
    if hasattr(dispatcher, "overloads"):
        if written := _written_array(dispatcher, values):
            return written
        before += _compiled_in(dispatcher)
    return next((name for name, old in before if now.get(name, old) != old), "")
