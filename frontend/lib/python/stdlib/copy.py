"""`copy.copy` and `copy.deepcopy`."""

import copy
import enum
import types
from collections import deque
from typing import Any

from tensorscript.frontend.calls import classes
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.joins import pools
from tensorscript.frontend.core.joins.value_specs import Describer, Indescribable, settled
from tensorscript.frontend.core.objects import attributes, containers, references
from tensorscript.frontend.core.objects.random_generators import RandomGenerator
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import (
    CONTENT,
    DictObject,
    HeapObject,
    Instance,
    ListObject,
    RunTimeDict,
    Union,
    expect,
    is_static,
    map_tuple,
    python_type,
    type_name,
)
from tensorscript.frontend.lib.python.dicts import tables
from tensorscript.frontend.lib.python.dicts.views import members
from tensorscript.frontend.lib.python.primitives import at, definite
from tensorscript.frontend.lib.python.stdlib.copied_tensors import CopiedTensors
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import IntLike
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.stage import MISSING, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import is_module, is_plain_class
from tensorscript.ir.signature.marshal import object_fields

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
    return _copy_object(x, expect(Instance, classes.new_instance(cls)), lambda field: field)


@implements(copy.deepcopy)
@raw
def deep(x: Any, memo: Any = None) -> Any:
    if not isinstance(memo, DictObject):
        memo = tables.empty(dict)
    copier = vars(memo).get("copier") or _DeepCopier(memo)
    is_outermost, copier.is_busy = not copier.is_busy, True
    try:
        made = copier.copy(x)
    finally:
        copier.is_busy = not is_outermost
    if is_outermost:
        copier.tensors.require_apart()
    return made


class _DeepCopier:
    """Copies each object once. Which ones are one is settled when compiling if it can be, and
    otherwise by the addresses of the originals that have the same spec."""

    def __init__(self, memo: DictObject) -> None:
        self._memo = memo
        vars(memo)["copier"] = self
        self._searched: dict[specs.Spec, tuple[ListObject, DictObject]] = {}
        self.tensors = CopiedTensors(memo)
        self.is_busy = False

    def copy(self, value: Any) -> Any:
        value = heap.resolve(value)
        if isinstance(value, Union):
            return unions.split(value, self.copy)
        if (known := stage().recall((self, id(value)))) is not MISSING:
            return known[1]
        seen = self._seen_like(value)
        if seen is None:
            return self._note(value, self._new(value))
        return self._note(value, invoke(_copied_once, *seen, value, raw(lambda: self._new(value))))

    def _note(self, value: Any, made: Any) -> Any:
        stage().node.known[self, id(value)] = value, made
        return made

    def _seen_like(self, value: Any) -> tuple[ListObject, DictObject] | None:
        """The originals that the value could be one of at run time, for `_copied_once`."""
        if not isinstance(value, HeapObject) or value.cls in (tuple, frozenset):
            return None
        is_reference = isinstance(heap.read(value, CONTENT), RunTimeList | RunTimeDict)
        if not (is_reference or value.is_copy or value.was_moved):
            return None
        try:
            spec = settled(Describer(since=1).describe(value), stored=True)
        except Indescribable:
            return None
        if spec not in self._searched:
            origin, born = (self._memo.origin, value.origin), self._memo.born
            self._searched[spec] = (
                ListObject(list, origin, {CONTENT: ()}, born=born),
                DictObject(dict, (*origin, "latest"), {CONTENT: {}}, born=born),
            )
        return self._searched[spec]

    def _new(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return map_tuple(self.copy, value)
        if isinstance(value, Tensor):
            if value.kind == "scalar":
                return value
            self.tensors.add(value, made := prims.clone(value))
            return made
        if isinstance(value, RandomGenerator):
            return value.copied(deep=True)
        if isinstance(value, ListObject | DictObject):
            return self._container(value)
        if not _is_object(value):
            return value
        cls = python_type(value)
        if _has_own(cls, "__deepcopy__"):
            return invoke(attributes.get_attribute(value, "__deepcopy__"), self._memo)
        if pools.row_of(value) is not None:
            raise CompileError(
                f"a {type_name(value)} holds others to any depth, which `deepcopy` cannot follow",
                "Copy it with a function of your own, or with `copy.copy`.",
            )
        return _copy_object(value, self._note(value, classes.new_instance(cls)), self.copy)

    def _container(self, value: HeapObject) -> Any:
        content, origin = containers.content(value), ("copy", value.origin)
        if issubclass(value.cls, set | frozenset):
            return invoke(_copy_set, value, self._memo)
        if isinstance(content, tuple):
            return containers.new_list(map(self.copy, content), value.cls, origin)
        if isinstance(content, dict):
            entries = {key: self.copy(item) for key, item in content.items()}
            return containers.new_dict(entries, value.cls, origin)
        if isinstance(value, DictObject):
            made = containers.new_dict({}, value.cls, origin)
            return invoke(_copy_entries, made, value, self._memo)
        items = containers.new_list((), list if value.cls is tuple else value.cls, origin)
        invoke(_copy_items, items, value, self._memo)
        return invoke(tuple, items) if value.cls is tuple else items


_address = raw(references.address_of)


@from_source
def _copied_once(
    seen: list[tuple[Any, Any, int]], latest: dict[IntLike, int], value: Any, make: Any
) -> Any:
    """`seen` has each original, its copy, and the position of the one before with its address."""
    position = latest.get(_address(value), -1)
    while position >= 0:
        original, made, position = at(seen, position)
        if original is value:
            return made
    made = make()
    seen.append((value, made, latest.get(_address(value), -1)))
    latest[_address(value)] = len(seen) - 1
    return made


@from_source
def _copy_items(made: list[Any], items: list[Any], memo: Any) -> None:
    for item in items:
        list.append(made, copy.deepcopy(item, memo))


@from_source
def _copy_set(items: Any, memo: Any) -> Any:
    return type(items)([copy.deepcopy(item, memo) for item in members(items)])


@from_source
def _copy_entries(made: Any, table: Any, memo: Any) -> Any:
    for number in range(len(table)):
        position = tables.nth_position(table, number)
        key, value = tables.key_at(table, position), tables.value_at(table, position)
        tables.add_entry(made, copy.deepcopy(key, memo), copy.deepcopy(value, memo))
    return made
