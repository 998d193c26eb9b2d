"""What libraries ask of objects, classes and functions: `__dict__`, fields and signatures."""

import ast
import copy
import dataclasses
import inspect
import os
import types
from collections.abc import Iterator, MutableMapping
from functools import partial
from typing import Any

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.memo.questions import outside
from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state import heap, id_keys, readings, reads
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    UNBOUND,
    BoundMethod,
    DictObject,
    Instance,
    Union,
    is_static,
    python_type,
    type_name,
)
from tensorscript.frontend.lib.python.objects import with_static_name
from tensorscript.frontend.lib.python.stdlib import sequence_views  # noqa: F401
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.registry import attribute, implements, method, pure, raw
from tensorscript.frontend.syntax import variables
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects import wrapped_containers
from tensorscript.ir.signature.annotations import signature_of
from tensorscript.ir.signature.specs import LITERALS

pure(inspect.isclass, inspect.isfunction)
OWNER = "owner"


def _class_of(value: Any) -> Any:
    return value if isinstance(value, type) else python_type(value)


@implements(dataclasses.is_dataclass)
@raw
def is_dataclass(obj: Any) -> Any:
    return unions.ask(obj, lambda option: dataclasses.is_dataclass(_class_of(option)))


@implements(dataclasses.fields)
@raw
def fields(class_or_instance: Any) -> Any:
    def listed(option: Any) -> Any:
        if not dataclasses.is_dataclass(cls := _class_of(option)):
            raise Raises(TypeError, "must be called with a dataclass type or instance")
        return dataclasses.fields(cls)

    return unions.split(class_or_instance, listed)


@implements(inspect.signature)
@raw
def signature(obj: Any) -> Any:
    if isinstance(obj, Union):
        return unions.split(obj, signature)
    if isinstance(obj, BoundMethod) and isinstance(obj.function, Union):
        return unions.split(obj.function, lambda it: signature(BoundMethod(it, obj.receiver)))
    if isinstance(obj, BoundMethod) and isinstance(obj.function, types.FunctionType):
        # The receiver only takes the first parameter away.
        obj = types.MethodType(obj.function, object())
    if not is_static(obj):
        raise CompileError(
            "`inspect.signature` is not supported for a function made in the program"
        )
    return stand_ins.run_now(signature_of, [obj], {})


@attribute(inspect.Signature, "parameters")
def parameters_of(found: inspect.Signature) -> dict[str, inspect.Parameter]:
    return dict(found.parameters)


@implements(id)
@raw
def identity_of(value: Any, /) -> int:
    """`id`, for objects from outside: only those have one identity on every call."""
    if not is_static(value) or isinstance(value, (tuple, *LITERALS)):
        raise CompileError(
            f"`id` is not supported for this {type_name(value)}", "Compare objects with `is`."
        )
    if _is_only_a_key():
        session().key_ids[id(value)] = value
    else:
        reads.called(id, value)
    return outside().id_of(value)


def _is_only_a_key() -> bool:
    """Whether the call being evaluated is the key for a plain dict that has only such keys."""
    frame = session().frames[-1]
    for name, key in filter(None, map(id_keys.key_of, ast.walk(frame.definition.node))):
        if key is frame.node and isinstance(table := variables.load(name), DictObject):
            entries = heap.read(table, CONTENT)
            if table.cls is dict and isinstance(entries, dict):
                return entries.keys() <= session().key_ids.keys()
    return False


@method(object, "__delattr__")
@raw
def delete_stored(value: Any, name: Any, /) -> None:
    with_static_name(name, lambda known: attributes.store_attribute(value, known, UNBOUND))


@implements(os.getenv)
def environment_variable(key: str, default: Any = None) -> Any:
    """`os.getenv`. The variable is read when compiling and guarded, as a global is."""
    if not isinstance(key, str):
        raise NeedsStatic("the name of an environment variable")
    session().outside.guard((os.getenv, key), partial(readings.environment_variable, key))
    return os.getenv(key, default)


@method(type(os.environ), "get")
def read_environment(environment: Any, key: str, default: Any = None) -> Any:
    return environment_variable(key, default)


@method(object, "__getattribute__")
@raw
def get_stored(value: Any, name: Any, /) -> Any:
    def get(known: str) -> Any:
        failure = Raises(
            AttributeError, "'{}' has no attribute '{}'", _class_of(value).__name__, known
        )
        return attributes.bound(attributes.stored_attribute(value, known), failure)

    return with_static_name(name, get)


@raw
def _has(owner: Any, name: Any) -> Any:
    def has(known: str) -> Any:
        if not isinstance(owner, Instance) and Place(owner, known).get() is not vars(owner).get(
            known, UNBOUND
        ):
            # A module keeps its parameters and children in tables of their own.
            return False
        return unions.ask(attributes.own_attribute(owner, known), lambda it: it is not UNBOUND)

    return with_static_name(name, has)


@raw
def _get(owner: Any, name: Any) -> Any:
    def get(known: str) -> Any:
        return attributes.bound(
            attributes.own_attribute(owner, known), Raises(KeyError, "{}", known)
        )

    return with_static_name(name, get)


@raw
def _put(owner: Any, name: Any, value: Any = UNBOUND) -> None:
    def put(known: str) -> None:
        if isinstance(owner, Instance):
            containers.set_field(owner, known, value)
        else:
            attributes.store_attribute(owner, known, value)

    with_static_name(name, put)


@raw
def _names(owner: Any) -> tuple[str, ...]:
    if isinstance(owner, Instance):
        found = {k: containers.get_field(owner, k) for k in containers.field_names(owner)}
    else:
        session().outside.guard((id(owner), "__dict__"), partial(readings.attribute_names, owner))
        places = [entry.place for entry in session().speculation.state.values() if entry.place]
        late = [place.name for place in places if place.owner is owner]
        found = {name: attributes.own_attribute(owner, name) for name in late}
        found = dict.fromkeys(vars(owner)) | found
    if any(isinstance(value, Union) and UNBOUND in value.options for value in found.values()):
        raise NeedsStatic("which attributes the object has")
    return tuple(
        k for k, value in found.items() if value is not UNBOUND and k != wrapped_containers.ENTRIES
    )


class Attributes(MutableMapping[str, Any], dict[str, Any]):  # type: ignore[misc, metaclass]
    """An object's `__dict__`: a view through which its attributes are read and written."""

    owner: Any

    def __contains__(self, name: Any) -> Any:
        return _has(self.owner, name)

    def get(self, name: str, default: Any = None, /) -> Any:
        return _get(self.owner, name) if _has(self.owner, name) else default

    def __getitem__(self, name: str) -> Any:
        if not _has(self.owner, name):
            raise KeyError(name)
        return _get(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        _put(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        self[name]
        _put(self.owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(_names(self.owner))

    def __len__(self) -> int:
        return len(_names(self.owner))

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in _names(self.owner)}

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.copy())


@implements(vars)
@raw
def attributes_of(owner: Any, /) -> Any:
    def view(option: Any) -> Instance:
        is_object = isinstance(option, Instance) or (
            is_static(option) and not isinstance(option, type)
        )
        if not is_object or not _class_of(option).__dictoffset__:
            raise CompileError(
                f"the `__dict__` of a {python_type(option).__name__} is not supported",
                "Use `getattr` and `setattr`, or a dict.",
            )
        return Instance(Attributes, Attributes, {OWNER: option})

    return unions.split(owner, view)
