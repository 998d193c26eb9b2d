"""`copy.copy` and `copy.deepcopy`."""

import copy
import enum
import types
from collections import deque
from typing import Any

from tensorscript.frontend import classes
from tensorscript.frontend.core import attributes, containers, heap, pools, unions
from tensorscript.frontend.core.generators import RandomGenerator
from tensorscript.frontend.core.session import invoke
from tensorscript.frontend.core.values import (
    DictObject,
    HeapObject,
    Instance,
    ListObject,
    Union,
    is_static,
    map_tuple,
    python_type,
    type_name,
)
from tensorscript.frontend.python_ops import tables
from tensorscript.frontend.python_ops.primitives import definite
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import compiled, implements, raw
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import specs
from tensorscript.ir.errors import CompileError
from tensorscript.ir.inference import is_module, is_plain_class
from tensorscript.ir.marshal import object_fields

_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


def _is_object(value: Any) -> bool:
    if isinstance(value, Instance):
        return True
    is_atom = isinstance(value, type | enum.Enum | tuple)
    return is_static(value) and not is_atom and is_plain_class(type(value))


def _has_own(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), types.FunctionType)


def _copy_object(value: Any, made: Instance, each: Any) -> Instance:
    cls = python_type(value)
    is_generated = hasattr(cls, "__dataclass_fields__") and hasattr(cls, "__slots__")
    pickles = not is_generated and any(_has_own(cls, name) for name in _PICKLING)
    if pickles or is_module(value) or cls is types.GeneratorType:
        raise CompileError(
            f"a {type_name(value)} cannot be copied in compiled code",
            "Copy it outside, or make a new one from its attributes.",
        )
    if isinstance(value, Instance):
        fields = {name: containers.get_field(value, name) for name in containers.field_names(value)}
    else:
        fields = {name: attributes.get_attribute(value, name) for name in object_fields(value)}
    for name, field in fields.items():
        containers.set_field(made, name, each(field))
    return made


@implements(copy.copy)
@definite
def shallow(x: Any) -> Any:
    cls = python_type(x)
    if isinstance(x, Tensor):
        return prims.clone(x) if x.kind == "array" else x
    if isinstance(x, RandomGenerator):
        return x.copied(deep=False)
    if issubclass(cls, list | dict | set | deque):
        return invoke(attributes.get_attribute(x, "copy"))
    if not _is_object(x):
        return x
    if _has_own(cls, "__copy__"):
        return invoke(attributes.get_attribute(x, "__copy__"))
    return _copy_object(x, classes.new_instance(cls), lambda field: field)


@implements(copy.deepcopy)
@raw
def deep(x: Any, memo: Any = None) -> Any:
    return _DeepCopier().copy(x)


class _DeepCopier:
    """What is one object when compiling stays one. So do the items of one run-time list."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Any]] = {}

    def copy(self, value: Any) -> Any:
        value = heap.resolve(value)
        if isinstance(value, Union):
            return unions.split(value, deep)
        if id(value) not in self._made:
            self._made[id(value)] = value, self._new(value)
        return self._made[id(value)][1]

    def _new(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return map_tuple(self.copy, value)
        if isinstance(value, Tensor):
            return value if value.kind == "scalar" else prims.clone(value)
        if isinstance(value, RandomGenerator):
            return value.copied(deep=True)
        if isinstance(value, ListObject | DictObject):
            return self._container(value)
        if not _is_object(value):
            return value
        cls = python_type(value)
        if _has_own(cls, "__deepcopy__"):
            return invoke(attributes.get_attribute(value, "__deepcopy__"), tables.empty(dict))
        if pools.row_of(value) is not None:
            raise CompileError(
                f"a {type_name(value)} holds others to any depth, which `deepcopy` cannot follow",
                "Copy it with a function of your own, or with `copy.copy`.",
            )
        made = classes.new_instance(cls)
        self._made[id(value)] = value, made
        return _copy_object(value, made, self.copy)

    def _container(self, value: HeapObject) -> Any:
        content, origin = containers.content(value), ("copy", value.origin)
        if isinstance(content, tuple):
            return containers.new_list(map(self.copy, content), value.cls, origin)
        if isinstance(content, dict):
            entries = {key: self.copy(item) for key, item in content.items()}
            return containers.new_dict(entries, value.cls, origin)
        if isinstance(value, DictObject):
            return invoke(_copy_entries, containers.new_dict({}, value.cls, origin), value)
        made = containers.new_list((), list, origin)
        has_identity = isinstance(content.item, specs.Mutable)
        invoke(_copy_rows if has_identity else _copy_items, made, value)
        return made if value.cls is list else invoke(tuple, made)


@compiled
def _copy_items(made: list[Any], items: list[Any]) -> None:
    for item in items:
        made.append(copy.deepcopy(item))


@compiled
def _copy_rows(made: list[Any], rows: list[Any]) -> None:
    for position, row in enumerate(rows):
        first = 0
        while rows[first] is not row:
            first += 1
        made.append(made[first] if first < position else copy.deepcopy(row))


@compiled
def _copy_entries(made: Any, table: Any) -> Any:
    for number in range(len(table)):
        position = tables.nth_position(table, number)
        key = tables.key_at(table, position)
        tables.add_entry(made, key, copy.deepcopy(tables.value_at(table, position)))
    return made
