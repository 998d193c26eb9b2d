"""Finds a global that has changed since Numba made a constant of it.

Like `readings`, it imports none of the compiler.
"""

import dis
import re
import types
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensorscript.frontend.core.state.places import UNBOUND, Place

_LARGEST_COPY = 10**6
_ARRAY_DATA = re.compile(r'@\.const\.array\.data\S* = .*?\[(\d+) x i8\] (?:c"([^"]*)"|zeroinit)')
_ESCAPE = re.compile(rb"\\(\\|..)")
# In LLVM's text: a name or a size, a line that holds only Numba's bookkeeping, and a constant.
_NAME = re.compile(r'[%@!#]"[^"]*"|[%@!#][-\w$.]+|^[-\w$."]+:.*|;.*|\[\d+ x i8\]', re.MULTILINE)
_BOOKKEEPING = re.compile(r"^(?:@.*_ZN|@\S*pickle|!|attributes|source_filename|declare).*", re.M)
_CONSTANT = re.compile(r'c"[^"]*"|(?<![\w.])(?:-?\d[\w.+-]*|true|false)')
_LIBRARIES = ("builtins", "cmath", "math", "numba", "numpy", "operator", "random")
# What each function would have frozen, had Numba run its first call.
_FIRST_SEEN: weakref.WeakKeyDictionary[Any, dict[str, object]] = weakref.WeakKeyDictionary()
# The code that has been found to hold those values, by function, and by its signature.
_CHECKED: weakref.WeakKeyDictionary[Any, set[object]] = weakref.WeakKeyDictionary()


def _names_in(code: types.CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Place]]:
    path, value = "", None
    for step in dis.get_instructions(code):
        name = step.argval
        if step.opname == "LOAD_GLOBAL" and name in scope:
            path, value = name, scope[name]
            yield path, Place(scope, name)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, types.ModuleType):
            path, owner, value = f"{path}.{name}", vars(value), vars(value).get(name)
            if str(owner.get("__name__")).partition(".")[0] not in _LIBRARIES:
                yield path, Place(owner, name)
        else:
            value = None
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner, scope)


def frozen_places(function: types.FunctionType) -> dict[str, Place]:
    """The globals, attributes of modules and enclosing variables that hold its data and callees."""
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
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType | np.ufunc):
        return id(value)
    if type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
        return id(value)
    return repr(value) if isinstance(value, int | float | complex | str | np.generic) else UNBOUND


def _globals_in(result: Any) -> Iterator[tuple[str, object]]:
    """The globals that Numba's IR holds. It has no attributes of modules, nor copies of arrays."""
    for block in getattr(result.type_annotation, "blocks", {}).values():
        for statement in block.body:
            read: Any = getattr(statement, "value", None)
            if type(read).__name__ in ("Global", "FreeVar"):
                yield read.name, _contents(read.value)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 16)])


def _code_of(result: Any) -> str:
    """LLVM's text, in the form that the disk cache keeps too."""
    return str(result.library._get_module_for_linking())


def _constants_in(result: Any) -> Counter[str]:
    return Counter(_CONSTANT.findall(_NAME.sub("", _BOOKKEEPING.sub("", _code_of(result)))))


def _in_doubt(result: Any, values: dict[str, Any]) -> list[str]:
    """The names of those values that nothing shows this code to hold."""
    if not hasattr(result.type_annotation, "blocks"):
        return [*values]
    arrays = {name for name, it in values.items() if _holds_array(it)}
    found = _ARRAY_DATA.findall(_code_of(result)) if arrays else []
    copies = {_ESCAPE.sub(_unescaped, text.encode()) or bytes(int(size)) for size, text in found}
    seen = {it for it in arrays if is_copied(values[it]) and values[it].tobytes("A") in copies}
    return [name for name in values if name not in seen and ("." in name or name in arrays)]


def _holds_array(value: object) -> bool:
    return any(map(_holds_array, value)) if isinstance(value, tuple) else is_copied(value)


def _compiled(dispatcher: Any, checked: set[object]) -> Iterator[Any]:
    """The code that Numba has, or would load from its disk cache, and that is not yet checked."""
    found = {it.signature.args: it for it in dispatcher.overloads.values()}
    cache = getattr(dispatcher, "_cache", None) or dispatcher.cache
    files = getattr(cache, "_cache_file", None)
    for signature, *_ in files._load_index() if files else ():
        if (args := tuple(getattr(signature, "args", signature))) not in {*found, *checked}:
            found[args] = cache.load_overload(signature, dispatcher.targetdescr.target_context)
    return (it for args, it in found.items() if it and args not in checked and not it.objectmode)


def _compiled_again(dispatcher: Any, result: Any) -> Any:
    """What Numba makes of the function with the globals that it has now."""
    function = dispatcher.py_func
    scope = dict(function.__globals__)
    cells = tuple(types.CellType(it.cell_contents) for it in function.__closure__ or ())
    copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    made = type(dispatcher)(copy, dispatcher.locals, dispatcher.targetoptions)
    # A recursion calls the copy.
    scope.update({name: made for name, it in scope.items() if it is dispatcher})
    for cell in (it for it in cells if it.cell_contents is dispatcher):
        cell.cell_contents = made
    is_lazy = getattr(dispatcher, "_can_compile", False)
    with warnings.catch_warnings(action="ignore"):
        made.compile(result.signature.args if is_lazy else result.signature)
    return next(it for it in made.overloads.values() if it.signature.args == result.signature.args)


def changed_global(function: types.FunctionType, *compiled: Any) -> str:
    """What Numba holds an older value of in these objects for the function, or an empty string."""
    values = {name: it.get() for name, it in frozen_places(function).items()}
    now = {name: _contents(it) for name, it in values.items()}

    def first_changed(before: Iterable[tuple[str, object]]) -> str:
        return next((f"`{name}`" for name, old in before if now.get(name, old) != old), "")

    owner = compiled[0] if compiled and hasattr(compiled[0], "__wrapped__") else function
    if changed := first_changed(_FIRST_SEEN.setdefault(owner, now).items()):
        return changed
    for holder in compiled if values else ():
        builder = getattr(holder, "gufunc_builder", None)
        dispatcher = builder.nb_func if builder else getattr(holder, "_dispatcher", holder)
        checked = _CHECKED.setdefault(dispatcher, set())
        for result in _compiled(dispatcher, checked):
            if changed := first_changed(_globals_in(result)):
                return changed
            names = _in_doubt(result, values)
            if names and _constants_in(result) != _constants_in(
                _compiled_again(dispatcher, result)
            ):
                return " or ".join(f"`{it}`" for it in names)
            checked.add(result.signature.args)
    return ""
