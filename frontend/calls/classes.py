"""Makes instances of the program's classes: plain ones, dataclasses, named tuples and enums."""

import dataclasses
import enum
import inspect
import sys
import types
from collections.abc import Sequence
from functools import partial

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import exceptions, paths, unions
from tensorscript.frontend.core.joins import pools
from tensorscript.frontend.core.joins.value_specs import instance_origin
from tensorscript.frontend.core.objects import attributes, containers, operators
from tensorscript.frontend.core.objects.nans import require_not_both_nan
from tensorscript.frontend.core.state.session import Label, invoke, session
from tensorscript.frontend.core.state.values import (
    BuiltinMethod,
    Instance,
    ListObject,
    Value,
    python_type,
    tuple_like,
)
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import MISSING, check
from tensorscript.ir.errors import CompileError, ValueLimitError
from tensorscript.ir.objects import wrapped_containers
from tensorscript.ir.signature.annotations import signature_of
from tensorscript.ir.signature.inference import is_plain_class

_COMPARES_FIELD_BY_FIELD = sys.version_info >= (3, 13)


def is_generated(function: types.FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote the function, so that it has no source."""
    name = function.__name__
    # `dataclass` wraps its `__repr__`. Any other wrapper is somebody's own code.
    inner = inspect.unwrap(function) if name == "__repr__" else function
    return name.startswith("__") and inner.__code__.co_filename == "<string>"


def new_instance(cls: type) -> ListObject | Instance:
    if wrapped_containers.is_list_subclass(cls):
        return containers.new_list((), cls)
    if wrapped_containers.is_dict_subclass(cls):
        return Instance(
            cls, cls, {wrapped_containers.ENTRIES: containers.new_dict({}, origin=(cls, "entries"))}
        )
    origin = instance_origin(cls)
    return pools.new_row(cls, origin) or Instance(cls, origin)


def _bound(
    function: types.FunctionType, args: Sequence[Value], kwargs: dict[str, Value]
) -> dict[str, Value]:
    try:
        return signature_of(function).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Raises(TypeError, "{}(): {}", function.__qualname__, error) from None


def instantiate(cls: type, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """`cls(*args, **kwargs)`."""
    call = attributes.class_member(type(cls), "__call__")
    if isinstance(call, types.FunctionType) and call.__module__ != enum.__name__:
        return invoke(call, cls, *args, **kwargs)
    return construct(cls, args, kwargs)


def construct(cls: type, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """`type.__call__`: `__new__`, and then `__init__` if that gave an instance of the class."""
    if issubclass(cls, enum.Enum):
        return _member(cls, *args)

    def initialise(made: Value) -> Value:
        own = python_type(made)
        initialiser = attributes.class_member(own, "__init__")
        if cls not in own.__mro__:
            return made
        if isinstance(initialiser, BuiltinMethod) and initialiser.owner is object:
            if (args or kwargs) and not isinstance(own.__new__, types.FunctionType):
                raise Raises(TypeError, "{}() takes no arguments", cls.__name__)
            return made
        result = invoke(attributes.special_method(made, "__init__"), *args, **kwargs)
        check(operators.is_same(result, None), TypeError, "__init__() should return None")
        return made

    return unions.split(_new(cls, args, kwargs), initialise)


def _new(cls: type, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    maker = cls.__new__
    if isinstance(maker, types.FunctionType) and not is_generated(maker):
        return invoke(maker, cls, *args, **kwargs)
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and isinstance(maker, types.FunctionType):
        return _new_named_tuple(maker, cls, args, kwargs)
    if issubclass(cls, BaseException):
        return exceptions.new_exception(cls, tuple(args))
    if not (
        is_plain_class(cls)
        or wrapped_containers.is_dict_subclass(cls)
        or wrapped_containers.is_list_subclass(cls)
    ):
        raise CompileError(
            f"cannot make a {cls.__module__}.{cls.__qualname__} in compiled code",
            "Use a list, dict, set, tuple or a class of your own, or make it outside.",
        )
    return new_object(cls)


def new_object(cls: type) -> Value:
    """`object.__new__(cls)`."""
    if inspect.isabstract(cls):
        raise Raises(TypeError, "cannot instantiate the abstract class {}", cls.__name__)
    return new_instance(cls)


def _new_named_tuple(
    maker: types.FunctionType, cls: type, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    lift, defaults = session().outside.lift, inspect.getattr_static(cls, "_field_defaults")
    given = {name: lift(value, name) for name, value in defaults.items()}
    given |= _bound(maker, (cls, *args), kwargs)
    return tuple_like(cls, [given[name] for name in inspect.getattr_static(cls, "_fields")])


def _member(cls: type[enum.Enum], value: Value) -> Value:
    if (known := stand_ins.concrete_arguments([value], {})) is not None:
        return stand_ins.run_now(cls, *known)

    def search(found: Label) -> None:
        for member in cls:
            same = operators.is_same(value, member)
            equal = same is True or operators.binary(
                "eq", value, session().outside.lift(member.value)
            )
            paths.leave_if(operators.truth(equal), partial(paths.park, found, member))
        if issubclass(cls, enum.Flag):
            message = "compiled code cannot combine the flags of a {} that come at run time"
            raise Raises(ValueLimitError, message, cls.__name__)
        missing = invoke(cls._missing_, value)
        is_member = operators.truth(invoke(isinstance, missing, cls))
        paths.leave_if(is_member, lambda: paths.park(found, missing))
        check(operators.is_same(missing, None), TypeError, "_missing_() must give None or a member")
        raise Raises(ValueError, "the value is not a valid {}", cls.__name__)

    return paths.joined(search)


def call_generated(
    function: types.FunctionType, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """Evaluate a call of a method that `dataclass` generated."""
    name, target = function.__name__.strip("_"), args[0]
    cls = next(base for base in python_type(target).__mro__ if _defines(base, function))
    if name == "init":
        _initialise(cls, target, function, _bound(function, args, kwargs))
        return None
    wanted = "repr" if name == "repr" else "compare"
    names = [field.name for field in dataclasses.fields(cls) if getattr(field, wanted)]

    def values(value: Value) -> tuple[Value, ...]:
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
    if name == "eq" and _COMPARES_FIELD_BY_FIELD and target is not args[1]:
        may_be_one = any(getattr(it, "is_copy", False) for it in args)
        return invoke(_equal_fields, values(target), values(args[1]), may_be_one)
    return operators.binary(name, values(target), values(args[1]))


@from_source
def _equal_fields(first: tuple[Value, ...], second: tuple[Value, ...], may_be_one: bool) -> Value:
    if not first:
        return True
    a, b = first[0], second[0]
    if may_be_one:
        require_not_both_nan(a, b)
    if len(first) == 1:
        return a == b
    return a == b and _equal_fields(first[1:], second[1:], may_be_one)


def _defines(cls: type, function: types.FunctionType) -> bool:
    member = vars(cls).get(function.__name__)
    return member is not None and inspect.unwrap(member, stop=lambda f: f is function) is function


def _initialise(
    cls: type, target: Value, function: types.FunctionType, given: dict[str, Value]
) -> None:
    assert dataclasses.is_dataclass(cls)
    is_frozen = inspect.getattr_static(cls, "__dataclass_params__").frozen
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
        elif name in signature_of(function).parameters:
            passed_on.append(value)
    if hasattr(cls, "__post_init__"):
        invoke(attributes.get_attribute(target, "__post_init__"), *passed_on)
