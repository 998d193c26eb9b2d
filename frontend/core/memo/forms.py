"""The form of a value: all that evaluation can tell about it, apart from which object it is."""

import collections
import copy
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from inspect import getattr_static
from typing import cast

import numpy as np
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from tensorscript.frontend.core.objects.set_order import SetEntries
from tensorscript.frontend.core.state import guards
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    Boxed,
    HeapObject,
    RunTimeDict,
    Union,
    Value,
)
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.memory_notes import is_fresh
from tensorscript.frontend.staging.numbers import Atom, Bool, Float, Int, Staged
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor
from tensorscript.ir import ops
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.inference import is_module

# These are their own form. A bool is not, since it equals an int.
PLAIN = frozenset({type(None), int, str, type(...)})
# The staged values that are described and copied attribute by attribute.
STAGED = frozenset({Tensor, ComplexTensor, Float, Bool, Union})
LIVE_CONTAINERS = dict, list, set, collections.deque
# Stand-ins look through these to their operands.
_TRANSPARENT = ops.ViewOp, ops.ViewOrCopyOp, ops.NotOp, ops.ConstantOp
_MOST_ITEMS, _MOST_PARTS = 1024, 20_000


class Unusual(Exception):
    """A signal that a call cannot be recorded, or that its record cannot be copied."""


class _Kind(enum.Enum):
    """What a form does with the objects of a class."""

    REPLACEABLE = enum.auto()
    OWN = enum.auto()  # the graph's or the heap's
    COLLECTION = enum.auto()
    DICT = enum.auto()
    OTHER = enum.auto()


_REPLACEABLE, _OWN, _COLLECTION, _DICT, _OTHER = _Kind


@functools.cache
def _kind_of(cls: type) -> _Kind:
    """`isinstance` would be slower, and would run the `__getattribute__` of a live object."""
    if issubclass(cls, find_imported("torch.nn:Module") or ()):
        return _REPLACEABLE if getattr_static(cls, "__eq__") is object.__eq__ else _OTHER
    if issubclass(cls, (np.ndarray, find_imported("torch:Tensor") or ())):
        return _REPLACEABLE
    if issubclass(cls, (SSAValue, Operation, HeapObject, Atom)):
        return _OWN
    if issubclass(cls, (tuple, list, set, frozenset)):
        return _COLLECTION
    return _DICT if issubclass(cls, dict) else _OTHER


def is_replaceable(value: Value) -> bool:
    """Whether it is a live object that a program sees only through guards: a module or a weight."""
    cls: type = type(value)
    return _kind_of(cls) is _REPLACEABLE


def field_names(value: Value) -> tuple[str, ...] | None:
    """The fields of one of the front end's immutable records, or None for any other value."""
    cls: type = type(value)
    return _field_names(cls)


@functools.cache
def _field_names(cls: type) -> tuple[str, ...] | None:
    if cls in (RunTimeList, RunTimeDict, Boxed) or issubclass(cls, Staged):
        raise Unusual
    if not is_front_end(cls.__module__) or not dataclasses.is_dataclass(cls):
        return None
    is_frozen = vars(cls).get("__dataclass_params__", types.SimpleNamespace(frozen=False)).frozen
    return tuple(field.name for field in dataclasses.fields(cls)) if is_frozen else None


class Forms:
    """Describes the values that one call meets, and lists the objects in them as its `parts`.

    A part that comes again is described by its position. So where two calls have met equal forms,
    their parts correspond one to one. `tables` are those in which stand-ins look up a tensor.
    """

    def __init__(self, tables: Mapping[Hashable, Collection[object]]) -> None:
        self.parts: list[object] = []
        self._positions: dict[int, int] = {}
        self._tables = [(name, table) for name, table in tables.items() if table]
        # A form names other objects by their ids, which must stay theirs.
        self._kept: list[object] = []

    def copy(self) -> "Forms":
        made = copy.copy(self)
        made.parts, made._positions = self.parts[:], dict(self._positions)
        return made

    def has(self, value: Value) -> bool:
        return id(value) in self._positions

    def of(self, value: Value, is_live: bool = False) -> Hashable:
        """The form of an evaluator's value, or of Python's own object if it `is_live`."""
        cls: type = type(value)
        if cls in PLAIN:
            return value
        if (position := self._positions.get(id(value))) is not None:
            return Forms, position
        if (rule := _RULES.get(cls)) is not None:
            return cls, rule(self, value)
        if is_live and issubclass(cls, LIVE_CONTAINERS):
            self._add(value)  # A guard of its own covers its items.
            return cls
        if _kind_of(cls) not in (_COLLECTION, _DICT):
            return cls, self._object(value)
        if isinstance(value, tuple):
            return cls, self._each(value, is_live)
        if isinstance(value, dict) and cls in (dict, SetEntries):
            layout = tuple(getattr(value, "layout", ()))
            return cls, self._each(value), self._each(value.values()), layout
        if isinstance(value, list) and cls is list:
            return cls, self._each(value)
        return cls, self._object(value)

    def birth_order(self) -> Hashable:
        """Which parts are older than which, as far as the evaluator compares their ages."""
        found = []
        for kind in Tensor, Atom, HeapObject:
            births = [part.born for part in self.parts if isinstance(part, kind)]
            ranks = {born: rank for rank, born in enumerate(sorted(set(births)))}
            found.append(tuple(map(ranks.__getitem__, births)))
        return tuple(found)

    def _add(self, part: object) -> None:
        if len(self.parts) > _MOST_PARTS:
            raise Unusual
        self._positions[id(part)] = len(self.parts)
        self.parts.append(part)

    def _each(self, values: Collection[Value], is_live: bool = False) -> Hashable:
        if len(values) > _MOST_ITEMS:
            raise Unusual
        return tuple([it if type(it) in PLAIN else self.of(it, is_live) for it in values])

    def _object(self, value: Value) -> Hashable:
        if isinstance(value, HeapObject):
            if value.was_moved:
                raise Unusual
            self._add(value)
            is_live = session().outside.owns(value)
            return self.of(value.cls), value.is_copy, is_live, tuple(value.initial)
        if is_replaceable(value):
            self._add(value)
            return None if is_module(value) else tuple(guards.SameLayout(value).seen)
        if (names := field_names(value)) is not None:
            return self._each([getattr(value, name) for name in names])
        if isinstance(value, np.generic):
            return value.dtype, value.tobytes()
        if (type(value).__module__, type(value).__name__) == ("torch", "device"):
            return repr(value)
        self._kept.append(value)
        # The receiver is reached with no guard, so it must not stand for another.
        return id(value), self.of(value.__self__) if type(value) is types.MethodType else None

    def _float(self, value: float) -> Hashable:
        # A container tells NaNs apart by their identity.
        return repr(value) if value == value else self._object(value)

    def _staged(self, value: Staged) -> Hashable:
        self._add(value)
        return tuple([(name, self.of(part)) for name, part in attributes_of(value)])

    def _int(self, value: Int) -> Hashable:
        # Two equal ones are one to a program, so neither is named by the other's position.
        self.parts.append(value)
        return self._each(value.terms), value.offset, value.low, value.high

    def _atom(self, atom: Atom) -> Hashable:
        self._add(atom)
        is_counter = atom in session().loops.unrollable
        return self.of(atom.value), atom.low, atom.high, self.of(atom.limit), is_counter

    def _graph_value(self, value: SSAValue) -> Hashable:
        self._add(value)
        op = value.owner
        marks = tuple([name for name, table in self._tables if value in table])
        origin: Hashable
        if isinstance(op, _TRANSPARENT):
            origin = tuple(op.properties.items()), self._each(op.operands)
        elif isinstance(op, ops.WeightOp):
            origin = self.of(session().outside.weight_values.get(value))
        else:
            origin = value.first_use is None and bool(ops.references([value])) and is_fresh(value)
        return value.type, type(op), marks, origin

    def are_parts(self, value: Value, is_live: bool = False) -> bool:
        """Whether the value holds any of the parts. It is unusual if it holds others like them."""
        cls: type = type(value)
        if cls in PLAIN:
            return False
        if id(value) in self._positions:
            return True
        kind = _kind_of(cls)
        if kind is _OWN or kind is _REPLACEABLE or (is_live and issubclass(cls, LIVE_CONTAINERS)):
            raise Unusual
        members: Iterable[Value]
        if kind is _OTHER:
            if (names := _field_names(cls)) is None:
                return False
            members = map(value.__getattribute__, names)
        else:
            members = value.items() if isinstance(value, dict) else cast(Iterable[Value], value)
        found = False
        for member in members:
            found |= type(member) not in PLAIN and self.are_parts(member, is_live)
        return found


def attributes_of(value: Staged) -> list[tuple[str, Value]]:
    return [item for item in vars(value).items() if item[0] != "born"]


_RULES: dict[type, Callable[..., Hashable]] = {
    **dict.fromkeys(STAGED, Forms._staged),
    **dict.fromkeys([OpResult, BlockArgument], Forms._graph_value),
    **dict.fromkeys([bool, bytes, range], lambda forms, value: repr(value)),
    **dict.fromkeys([float, complex], Forms._float),
    slice: lambda forms, value: forms.of((value.start, value.stop, value.step)),
    Int: Forms._int,
    Atom: Forms._atom,
}
