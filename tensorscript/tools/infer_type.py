"""`ts.infer_type`: the type of a Python value, written as an annotation would be."""

import collections
import enum
import gc
import inspect
import numbers
import operator
import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Never

import numpy as np

from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.inference import is_module, spec_of
from tensorscript.ir.signature.marshal import is_torch_tensor, object_fields

_UNIONS = (typing.Union, types.UnionType)


@dataclass(frozen=True)
class Type:
    """The type of a Python value.

    It equals another type, or an annotation, that admits the same values.
    """

    annotation: Any

    def is_subtype_of(self, other: Any) -> bool:
        """Whether `other` admits all of this type's values.

        `other` is a type or an annotation. Mutable containers are invariant.
        """
        return _is_subtype(self.annotation, other.annotation if isinstance(other, Type) else other)

    def __eq__(self, other: object) -> bool:
        return _is_same(self.annotation, other.annotation if isinstance(other, Type) else other)

    def __hash__(self) -> int:
        return hash(typing.get_origin(self.annotation) or self.annotation)

    def __str__(self) -> str:
        return _written(self.annotation)

    def __repr__(self) -> str:
        return f"<Type {self}>"


@dataclass(frozen=True)
class NoType:
    """Why a value has no type. It is false in a test."""

    reason: str

    def __bool__(self) -> bool:
        return False

    def __str__(self) -> str:
        return self.reason


class _Untypable(Exception):
    pass


def infer_type(value: Any) -> Type | NoType:
    """The type of a value. If it has none, the result is false and prints the reason."""
    try:
        return Type(_annotation(value, "the value", ()))
    except _Untypable as failure:
        return NoType(str(failure))


def tensors_in(value: Any) -> list[Any]:
    """The tensors and arrays that a value holds at any depth, even if it has no type."""
    found, seen, pending = [], set(), [value]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType) or inspect.isroutine(item):
            continue
        seen.add(id(item))
        if is_torch_tensor(item) or isinstance(item, np.ndarray):
            found.append(item)
        else:
            is_plain = isinstance(item, list | tuple)
            pending += reversed(item if is_plain else gc.get_referents(item))
    return found


def _annotation(value: Any, path: str, parents: tuple[int, ...]) -> Any:
    cls: Any = type(value)
    if id(value) in parents:
        raise _Untypable(f"{path} refers to itself")
    inside = (*parents, id(value))
    if is_torch_tensor(value):
        return find_imported("torch:Tensor")
    if isinstance(value, tuple):
        items = tuple(_annotation(item, f"{path}[{i}]", inside) for i, item in enumerate(value))
        return types.GenericAlias(tuple, items) if cls is tuple else cls
    if cls in (list, set, frozenset, collections.deque):
        return cls[_common(value, f"the items of {path}", inside)]
    if cls in (dict, collections.OrderedDict, collections.defaultdict):
        keys = _common(value, f"the keys of {path}", inside)
        return cls[keys, _common(value.values(), f"the values of {path}", inside)]
    spec = spec_of(value)
    if isinstance(spec, specs.Opaque):
        raise _Untypable(f"{path} is a {cls.__name__}, which compiled code cannot look into")
    if isinstance(spec, specs.Record) and not is_module(value) and not isinstance(value, enum.Enum):
        for name, field in object_fields(value).items():
            _annotation(field, f"{path}.{name}", inside)
    return cls


def _common(values: Iterable[Any], what: str, parents: tuple[int, ...]) -> Any:
    found: list[Any] = []
    for value in values:
        new = _annotation(value, f"one of {what}", parents)
        if not any(_is_subtype(new, old) for old in found):
            found = [*(old for old in found if not _is_subtype(old, new)), new]
    present = [member for member in found if member is not types.NoneType]
    if len(present) > 1:
        raise _Untypable(f"{what} disagree: {_written(present[0])} and {_written(present[1])}")
    return (
        reduce(operator.or_, sorted(found, key=lambda m: m is types.NoneType)) if found else Never
    )


def _is_same(first: Any, second: Any) -> bool:
    return _is_subtype(first, second) and _is_subtype(second, first)


def _is_subtype(narrow: Any, wide: Any) -> bool:
    narrow, wide = (types.NoneType if found is None else found for found in (narrow, wide))
    if wide is Any or narrow is Never:
        return True
    if typing.get_origin(narrow) in _UNIONS:
        return all(_is_subtype(member, wide) for member in typing.get_args(narrow))
    if typing.get_origin(wide) in _UNIONS:
        return any(_is_subtype(narrow, member) for member in typing.get_args(wide))
    own, wanted = typing.get_origin(narrow) or narrow, typing.get_origin(wide) or wide
    if not (isinstance(own, type) and isinstance(wanted, type)):
        return False
    if typing.Protocol in wanted.__bases__:
        return all(hasattr(own, name) for name in vars(wanted) if not name.startswith("_"))
    # A bool is its own type in a graph, as it is in TorchScript.
    if not issubclass(own, wanted) or (
        own is bool and wanted not in (bool, object, numbers.Number)
    ):
        return False
    return _arguments_fit(narrow, wide)


def _arguments_fit(narrow: Any, wide: Any) -> bool:
    own, wanted = typing.get_args(narrow), typing.get_args(wide)
    if not wanted:
        return True
    if typing.get_origin(wide) is tuple:
        own = own or tuple(getattr(narrow, "__annotations__", {}).values())
        if ... in wanted:
            return all(_is_subtype(item, wanted[0]) for item in own if item is not ...)
        return len(own) == len(wanted) and all(map(_is_subtype, own, wanted))
    return len(own) == len(wanted) and all(
        a is Never or _is_same(a, b) for a, b in zip(own, wanted, strict=True)
    )


def _written(annotation: Any) -> str:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNIONS:
        return " | ".join(map(_written, members))
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(_written, members)) or '()'}]"
    return "None" if annotation is types.NoneType else str(annotation.__name__)
