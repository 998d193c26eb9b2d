"""Makes instances of the program's classes: plain ones, dataclasses, named tuples and enums."""

import dataclasses
import enum
import inspect
import types
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorscript.frontend.core import (
    attributes,
    containers,
    exceptions,
    library,
    operators,
    paths,
    pools,
)
from tensorscript.frontend.core.describing import instance_origin
from tensorscript.frontend.core.session import Label, invoke, session
from tensorscript.frontend.core.values import (
    BuiltinMethod,
    Instance,
    ListObject,
    python_type,
    tuple_like,
)
from tensorscript.frontend.staging.signals import Raises
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.ir import wrapped
from tensorscript.ir.errors import CompileError
from tensorscript.ir.inference import is_plain_class
from tensorscript.ir.names import find_imported


def is_generated(function: Any) -> bool:
    """Whether `dataclass` or `namedtuple` wrote the function, so that it has no source."""
    name: str = function.__name__
    # `dataclass` wraps its `__repr__`. Any other wrapper is somebody's own code.
    inner = inspect.unwrap(function) if name == "__repr__" else function
    return name.startswith("__") and inner.__code__.co_filename == "<string>"


def new_instance(cls: type) -> Any:
    if wrapped.is_list_subclass(cls):
        return containers.new_list((), cls)
    if wrapped.is_dict_subclass(cls):
        return Instance(
            cls, cls, {wrapped.ENTRIES: containers.new_dict({}, origin=(cls, "entries"))}
        )
    origin = instance_origin(cls)
    return pools.new_row(cls, origin) or Instance(cls, origin)


def _bound(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        return inspect.signature(function).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Raises(TypeError, "{}(): {}", function.__qualname__, error) from None


def instantiate(cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    maker = attributes.class_member(cls, "__new__")
    if issubclass(cls, enum.Enum):
        return _member(cls, *args)
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and is_generated(cls.__new__):
        given = {**_field_defaults(cls), **_bound(cls, args, kwargs)}
        return tuple_like(cls, [given[name] for name in cls._fields])
    if issubclass(cls, BaseException):
        made = exceptions.new_exception(cls, tuple(args))
    elif issubclass(cls, find_imported("torch.nn:Module") or ()):
        return _stateless_layer(cls, args, kwargs)
    elif not (
        is_plain_class(cls) or wrapped.is_dict_subclass(cls) or wrapped.is_list_subclass(cls)
    ):
        raise CompileError(
            f"cannot make a {cls.__module__}.{cls.__qualname__} in compiled code",
            "Use a list, dict, set, tuple or a class of your own, or make it outside.",
        )
    elif inspect.isabstract(cls):
        raise Raises(TypeError, "cannot instantiate the abstract class {}", cls.__name__)
    elif isinstance(maker, staticmethod):
        made = invoke(maker.__func__, cls, *args, **kwargs)
    else:
        made = new_instance(cls)
    initialiser = attributes.class_member(cls, "__init__")
    if isinstance(initialiser, BuiltinMethod) and initialiser.owner is object and (args or kwargs):
        raise Raises(TypeError, "{}() takes no arguments", cls.__name__)
    if isinstance(made, Instance | ListObject):
        invoke(initialiser, made, *args, **kwargs)
    return made


def _field_defaults(cls: Any) -> dict[str, Any]:
    return {
        name: session().outside.lift(value, name) for name, value in cls._field_defaults.items()
    }


def _member(cls: type[enum.Enum], value: Any) -> Any:
    if (known := library.concrete_arguments([value], {})) is not None:
        return library.run_now(cls, *known)

    def search(found: Label) -> None:
        for member in cls:
            same = operators.is_same(value, member)
            equal = same is True or operators.binary(
                "eq", value, session().outside.lift(member.value)
            )
            paths.leave_if(operators.truth(equal), partial(paths.park, found, member))
        raise Raises(ValueError, "the value is not a valid {}", cls.__name__)

    return paths.joined(search)


def _stateless_layer(cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    known = library.concrete_arguments(args, kwargs)
    if known is not None and cls.__module__.startswith("torch.nn."):
        # On the meta device, making a layer draws no random numbers.
        with find_imported("torch:device")("meta"):
            layer = library.run_now(cls, *known)
        if not layer.state_dict():
            return layer
    raise CompileError(f"cannot make a {cls.__name__} in compiled code", "Make it in `__init__`.")


def call_generated(
    function: types.FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """What a dataclass's generated method does."""
    name, target = function.__name__.strip("_"), args[0]
    cls = next(base for base in python_type(target).__mro__ if _defines(base, function))
    if name == "init":
        _initialise(cls, target, function, _bound(function, args, kwargs))
        return None
    wanted = "repr" if name == "repr" else "compare"
    names = [field.name for field in dataclasses.fields(cls) if getattr(field, wanted)]

    def values(value: Any) -> tuple[Any, ...]:
        return tuple(attributes.get_attribute(value, field) for field in names)

    if name == "hash":
        return invoke(hash, values(target))
    if name == "repr":
        template = f"{cls.__qualname__}({', '.join(f'{field}={{!r}}' for field in names)})"
        return invoke(attributes.get_attribute(template, "format"), *values(target))
    if name not in ("eq", "lt", "le", "gt", "ge"):
        raise CompileError(f"the source of {function.__qualname__} is not available")
    if python_type(args[1]) is not python_type(target):
        return NotImplemented
    return operators.binary(name, values(target), values(args[1]))


def _defines(cls: type, function: types.FunctionType) -> bool:
    member = vars(cls).get(function.__name__)
    return member is not None and inspect.unwrap(member, stop=lambda f: f is function) is function


def _initialise(cls: Any, target: Any, function: Any, given: dict[str, Any]) -> None:
    is_frozen = cls.__dataclass_params__.frozen
    store = attributes.store_attribute if is_frozen else attributes.set_attribute
    real, passed_on = {field.name for field in dataclasses.fields(cls)}, []
    for name, field in cls.__dataclass_fields__.items():
        value = given.get(name, MISSING)
        if value is MISSING and field.default_factory is not dataclasses.MISSING:
            value = invoke(field.default_factory)
        elif value is MISSING and field.default is not dataclasses.MISSING:
            value = session().outside.lift(field.default, name)
        if name in real and value is not MISSING:
            store(target, name, value)
        elif name in inspect.signature(function).parameters:
            passed_on.append(value)
    if hasattr(cls, "__post_init__"):
        invoke(attributes.get_attribute(target, "__post_init__"), *passed_on)
