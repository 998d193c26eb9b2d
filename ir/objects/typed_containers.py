"""Numba's typed lists and dicts, as a plain list or dict beside the dtypes that it casts to."""

import sys
from typing import Any

import numpy as np

# The dtypes are those of an item, or of a key and a value. None stands for any other type.
CONTENTS, DTYPES = "_contents", "_dtypes"
_MODULES = ("numba.typed.typedlist", "numba.typed.typeddict")
_NUMBERS = (bool, int, float, complex)


def is_typed(cls: type | None) -> bool:
    return cls is not None and cls.__module__ in _MODULES and cls.__name__ in ("List", "Dict")


def dtype_of(numba_type: object) -> np.dtype[Any] | None:
    types = sys.modules["numba"].types
    is_number = isinstance(numba_type, types.Number | types.Boolean)
    return np.dtype(str(numba_type)) if is_number else None


def fields_of(container: Any) -> dict[str, Any]:
    if type(container).__name__ == "List":
        item = dtype_of(getattr(container._list_type, "item_type", None))
        return {CONTENTS: list(container), DTYPES: (item,)}
    parts = (getattr(container._dict_type, name, None) for name in ("key_type", "value_type"))
    return {CONTENTS: dict(container.items()), DTYPES: tuple(map(dtype_of, parts))}


def _numba_type(dtype: np.dtype[Any] | None, items: list[Any]) -> Any:
    numba = sys.modules["numba"]
    if dtype is None and all(isinstance(it, (*_NUMBERS, np.number)) for it in items):
        dtype = np.array(items).dtype
    return numba.typeof(items[0]) if dtype is None else numba.from_dtype(dtype)


def make(cls: Any, fields: dict[str, Any]) -> Any:
    contents, dtypes = fields[CONTENTS], fields[DTYPES]
    if not contents and any(it is None for it in dtypes):
        made = cls()
    elif isinstance(contents, list):
        made = cls.empty_list(_numba_type(dtypes[0], contents))
    else:
        made = cls.empty(*map(_numba_type, dtypes, ([*contents], [*contents.values()])))
    refill(made, fields)
    return made


def _is_same(old: Any, new: Any) -> bool:
    """A typed container makes a new object of an item each time that it is read."""
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return old.__array_interface__ == new.__array_interface__
    if isinstance(old, tuple | list) and type(new) is type(old):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return isinstance(old, (*_NUMBERS, str)) and repr(old) == repr(new)


def refill(container: Any, fields: dict[str, Any]) -> None:
    contents = fields[CONTENTS]
    is_list = isinstance(contents, list)
    old, new = (list(it if is_list else it.items()) for it in (container, contents))
    if not _is_same(old, new):
        if old:
            container.clear()
        for item in new:
            container.append(item) if is_list else container.__setitem__(*item)
