"""Rebuilds the evaluator's values as real Python objects around proxies, and reads them back."""

import operator
import types
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.joins.value_specs import instance_origin
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    UNBOUND,
    BoundMethod,
    BuiltinMethod,
    Closure,
    DictObject,
    HeapObject,
    Instance,
    ListObject,
    Union,
    Value,
    expect,
    is_static,
    map_tuple,
    type_name,
)
from tensorscript.frontend.lib.python.introspection import OWNER, Attributes
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Bool, BoolLike
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.tracing.effect_guard import is_object
from tensorscript.frontend.tracing.proxies import UNKNOWN_TEXT, Proxy, proxy_of, tracer
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects import wrapped_containers
from tensorscript.ir.signature.inference import is_plain_class
from tensorscript.ir.signature.marshal import object_fields
from tensorscript.ir.signature.specs import LITERALS

T = TypeVar("T")
_SETS, _DICTS = (set, frozenset), (dict, OrderedDict)


class Choices(Protocol):
    """The decisions of one traced version, such as a union's option, that a real object needs."""

    # By the id of a staged tensor, so that `is` works on them.
    proxies: dict[int, Proxy]
    # Whether an object was there before the traced call.
    existed: Callable[[object], bool]

    def _decide(self, condition: Callable[[], BoolLike]) -> bool: ...

    def option(self, union: Union) -> Value: ...

    def items(self, target: ListObject) -> tuple[Value, ...]: ...

    def fields(self, target: Instance) -> dict[str, Value]: ...

    def constant(self, value: Value) -> object: ...


class Mirror:
    """Pairs each of the evaluator's values with one real Python object, in both directions.

    `write_back` keeps what running code has changed.
    """

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        # By id, which each entry keeps alive.
        self._reals: dict[int, tuple[object, object]] = {}
        self._values: dict[int, tuple[object, object]] = {}
        # Each mutable counterpart, with what it held when the two last agreed.
        self._shared: list[tuple[HeapObject, Any, Any]] = []

    def _pair(self, value: Value, real: T) -> T:
        self._reals[id(value)], self._values[id(real)] = (value, real), (real, value)
        return real

    def real(self, value: Value, from_data: bool = False) -> object:
        """What running code gets for the value."""
        each = partial(self.real, from_data=from_data)
        if isinstance(value, Union):
            return each(self._choices.option(value))
        value = stand_ins.usable(value)
        if id(value) in self._reals:
            return self._reals[id(value)][1]
        if isinstance(value, Size):
            return torch.Size(expect(list, [*map(each, value)]))
        if isinstance(value, tuple):
            return map_tuple(each, value) if type(value) is not torch.Size else value
        if isinstance(value, slice):
            return slice(each(value.start), each(value.stop), each(value.step))
        if is_static(value):
            return value
        if isinstance(value, Tensor) and value.known is not None:
            return value.known
        if isinstance(value, Bool) and not from_data:
            # PyTorch takes no proxy for a flag, and nearly every such bool decides a branch.
            return self._choices._decide(lambda: value)
        if (proxy := proxy_of(value, from_data)) is not None:
            return (
                self._choices.proxies.setdefault(id(value), proxy)
                if isinstance(value, Tensor)
                else proxy
            )
        if (
            isinstance(value, BoundMethod)
            and is_static(value.function)
            and callable(value.function)
        ):
            return types.MethodType(value.function, each(value.receiver))
        if isinstance(value, Closure | BoundMethod | BuiltinMethod):
            return self._pair(value, lambda *args, **kwargs: tracer().apply(value, *args, **kwargs))
        if isinstance(value, HeapObject):
            return self._real_object(value, each)
        return self._choices.constant(value)

    def _real_object(self, target: HeapObject, each: Callable[[Value], object]) -> object:
        cls: Any = target.cls
        if (source := session().outside.source_of(target)) is not None:
            return self._pair(target, source)
        if cls is Attributes:
            assert isinstance(target, Instance)
            return vars(each(containers.get_field(target, OWNER)))
        if isinstance(target, ListObject):
            if cls is tuple:
                return tuple(map(each, self._choices.items(target)))
            made = self._pair(target, list.__new__(cls))
            list.extend(made, map(each, self._choices.items(target)))
        elif isinstance(target, DictObject) and isinstance(
            found := containers.content(target), dict
        ):
            made = self._pair(target, cls(found) if cls in _SETS else cls())
            if cls not in _SETS:
                for key, item in found.items():
                    made[key] = each(item)
        elif isinstance(target, Instance) and _can_be_rebuilt(cls):
            made = self._pair(
                target,
                dict.__new__(cls)
                if issubclass(cls, dict)
                else cls.__new__(cls)
                if cls is types.SimpleNamespace
                else object.__new__(cls),
            )
            fields = {k: each(field) for k, field in self._choices.fields(target).items()}
            _fill(made, {k: field for k, field in fields.items() if field is not UNBOUND})
        else:
            raise CompileError(
                f"a trace cannot take this {type_name(target)}",
                "Pass tensors, numbers, and lists, dicts or objects of a fixed structure.",
            )
        self._shared.append((target, made, _snapshot(made)))
        return made

    def value(self, real: object) -> Value:
        """The evaluator's value for what running code has given."""
        cls = type(real)
        if isinstance(real, Proxy):
            return real.staged
        if id(real) in self._values:
            return self._values[id(real)][1]
        if isinstance(real, tuple):
            return map_tuple(self.value, real)
        if isinstance(real, slice):
            return slice(*map(self.value, (real.start, real.stop, real.step)))
        if type(real) is str and UNKNOWN_TEXT in real:
            raise CompileError(
                "a trace cannot write a tensor or a dynamic number as text",
                "Use `ts.script`, which compiles the formatting.",
            )
        if cls in LITERALS:
            return real
        if isinstance(real, np.generic):
            return stand_ins.from_library(real)
        is_list = cls is list or (
            wrapped_containers.is_list_subclass(cls) and not object_fields(real)
        )
        is_container = is_list or cls in (*_SETS, *_DICTS)
        if self._choices.existed(real) or not (is_container or _is_copied(real)):
            return session().outside.lift(real)
        site = session().site(), len(self._values)
        target: HeapObject
        if is_container:
            target = (
                containers.new_list((), cls, site)
                if is_list
                else containers.new_dict({}, cls, site)
            )
        else:
            target = Instance(cls, instance_origin(cls))
        self._pair(target, real)
        self._store(target, real, None)
        self._shared.append((target, real, _snapshot(real)))
        return target

    def _store(self, target: HeapObject, real: object, before: Any) -> None:
        now = _snapshot(real)
        if isinstance(target, Instance):
            if (
                wrapped_containers.ENTRIES in now
                and before
                and _same(now[wrapped_containers.ENTRIES], before[wrapped_containers.ENTRIES])
            ):
                now[wrapped_containers.ENTRIES] = before[wrapped_containers.ENTRIES]
            for name in {**(before or {}), **now}:
                if before is None:
                    target.initial[name] = self.value(now[name])
                elif now.get(name, UNBOUND) is not before.get(name, UNBOUND):
                    containers.set_field(target, name, self.value(now.get(name, UNBOUND)))
            return
        if before is not None and _same(now, before):
            return
        content: Any = (
            tuple(map(self.value, now))
            if isinstance(now, list)
            else {k: self.value(item) for k, item in now.items()}
        )
        if before is None:
            target.initial[CONTENT] = content
        elif isinstance(containers.content(target), RunTimeList):
            assert isinstance(target, ListObject)
            containers.truncate(target, 0)
            for item in content:
                containers.append(target, item)
        else:
            session().loops.resized.append(target)
            containers.set_content(target, content)

    def write_back(self) -> None:
        for target, real, before in list(self._shared):
            self._store(target, real, before)

    def twins(self) -> list[HeapObject]:
        return [target for target, _, _ in self._shared]

    def refresh(self, twins: list[HeapObject]) -> None:
        """Show the real objects what the evaluator has done to these counterparts of theirs."""
        pairs = [(twin, real) for twin, (_, real, _) in zip(twins, self._shared, strict=True)]
        for target, real in pairs:
            self._pair(target, real)
        for target, real in pairs:
            if isinstance(target, Instance):
                fields = self._choices.fields(target)
                _fill(
                    real,
                    {k: self.real(field) for k, field in fields.items() if field is not UNBOUND},
                )
            elif isinstance(target, ListObject):
                real[:] = map(self.real, self._choices.items(target))
            elif isinstance(found := containers.content(target), dict):
                entries = {key: self.real(item) for key, item in found.items()}
                if not _same(entries, _snapshot(real)):
                    real.clear()
                    real.update(entries)
            else:
                raise CompileError(
                    f"a trace cannot follow a {type_name(target)} whose keys come at run time"
                )


def _can_be_rebuilt(cls: type) -> bool:
    from_us = cls.__module__.startswith("tensorscript.")
    return not from_us and (wrapped_containers.is_dict_subclass(cls) or is_plain_class(cls))


def _is_copied(real: object) -> bool:
    """A module is made outside, and an object with no attributes is there for its identity."""
    if wrapped_containers.is_dict_subclass(type(real)):
        return True
    return is_object(real) and not isinstance(real, torch.nn.Module) and bool(object_fields(real))


def _snapshot(real: object) -> Any:
    if wrapped_containers.is_dict_subclass(type(real)):
        return wrapped_containers.fields_of(real)
    if isinstance(real, list):
        return list(real)
    if isinstance(real, dict):
        return dict(real)
    return dict.fromkeys(real) if isinstance(real, _SETS) else object_fields(real)


def _same(first: Any, second: Any) -> bool:
    old, new = ([*it, *it.values()] if isinstance(it, dict) else it for it in (first, second))
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _fill(real: object, fields: dict[str, object]) -> None:
    if isinstance(real, dict):
        wrapped_containers.refill(real, fields)
        return
    if isinstance(real, torch.nn.Module) and not vars(real):
        # The evaluator keeps the children of a module that it makes among its attributes.
        torch.nn.Module.__init__(real)
        real._modules |= {k: it for k, it in fields.items() if isinstance(it, torch.nn.Module)}
    for name, field in fields.items():
        Place(real, name).put(field)
