"""The built-in functions that look at objects and classes."""

import builtins
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

from tensorscript.frontend import markers
from tensorscript.frontend.calls import classes
from tensorscript.frontend.core.calls import foreign_exceptions, stand_ins
from tensorscript.frontend.core.control import exceptions, paths, unions
from tensorscript.frontend.core.objects import attributes, containers, operators
from tensorscript.frontend.core.objects.unmodelled import is_iterator, visible_type
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    UNBOUND,
    BoundMethod,
    Closure,
    Instance,
    Super,
    Union,
    is_static,
    python_type,
)
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.numbers import Float
from tensorscript.frontend.staging.registry import from_source, implements, method, pure, raw

_PLACEHOLDER = getattr(functools, "Placeholder", object())

pure(issubclass, callable, typing.get_origin, typing.get_args)
implements(markers.has_type)(from_source(markers.has_type))


def with_static_name(name: Any, use: Any) -> Any:
    def checked(option: Any) -> Any:
        if not isinstance(option, str):
            raise NeedsStatic("the attribute's name")
        return use(option)

    return unions.split(name, checked)


# For a class of ours that stands in for a library's, that one.
ALSO_INSTANCE_OF: dict[type, type] = {}
# For a class whose staged values may be of a subclass, what finds a value's own.
OWN_CLASS: dict[type, Callable[..., type]] = {}


def _classes(value: Any) -> set[type]:
    cls = python_type(value)
    if is_iterator(value):
        cls = session().library.iterator_classes.get(value.origin, cls)
    own = OWN_CLASS[cls](value) if cls in OWN_CLASS and not is_static(value) else cls
    return {own, ALSO_INSTANCE_OF.get(cls, cls)}


@implements(isinstance)
@raw
def is_instance(value: Any, kinds: Any) -> Any:
    if not is_static(kinds):
        raise NeedsStatic("the class")

    def test(option: Any) -> bool:
        if is_static(option) and python_type(option) is type(option):
            return bool(stand_ins.run_now(isinstance, [option, kinds], {}))
        return any(stand_ins.run_now(issubclass, [cls, kinds], {}) for cls in _classes(option))

    def ask(option: Any) -> Any:
        is_open = foreign_exceptions.is_foreign(option) and not test(option)
        return (
            foreign_exceptions.is_instance(foreign_exceptions.real_of(option), kinds)
            if is_open
            else test(option)
        )

    return (
        unions.split(value, ask)
        if foreign_exceptions.may_be_foreign(value)
        else unions.ask(value, test)
    )


@implements(issubclass)
@raw
def is_subclass(cls: Any, kinds: Any, /) -> Any:
    """`issubclass`, also for a class that is one of several, as that of a caught exception is."""
    known = stand_ins.concrete_arguments([kinds], {})
    if known is None:
        raise NeedsStatic("the class")

    def test(option: Any) -> Any:
        if not is_static(option):
            raise Raises(TypeError, "issubclass() arg 1 must be a class")
        return stand_ins.run_now(issubclass, [option, *known[0]], {})

    return unions.split(cls, test)


@implements(type)
@raw
def type_of(value: Any) -> Any:
    if foreign_exceptions.may_be_foreign(value):
        raise foreign_exceptions.refusal("the class")
    return unions.split(value, visible_type)


@implements(callable)
@raw
def is_callable(value: Any) -> Any:
    def test(option: Any) -> bool:
        return isinstance(option, Closure | BoundMethod) or "__call__" in dir(python_type(option))

    return unions.ask(value, test)


def _note_inspected(value: Any) -> None:
    options = value.options if isinstance(value, Union) else [value]
    session().library.inspects_floats |= any(isinstance(it, Float) for it in options)


@implements(getattr)
@raw
def get_attribute(value: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    _note_inspected(value)

    def get(known: str) -> Any:
        if default is UNBOUND:
            return attributes.get_attribute(value, known)
        found = attributes.find_attribute(value, known)
        missing = unions.ask(found, lambda option: option is UNBOUND)
        return paths.branch(missing, lambda: default, lambda: heap.resolve(found))

    return with_static_name(name, get)


@implements(hasattr)
@raw
def has_attribute(value: Any, name: Any, /) -> Any:
    _note_inspected(value)

    def has(known: str) -> Any:
        return unions.ask(
            attributes.find_attribute(value, known), lambda option: option is not UNBOUND
        )

    return with_static_name(name, has)


@implements(setattr)
@raw
def set_attribute(target: Any, name: Any, value: Any, /) -> None:
    with_static_name(name, lambda known: attributes.set_attribute(target, known, value))


@implements(delattr)
@raw
def delete_attribute(target: Any, name: Any, /) -> None:
    get_attribute(target, name)
    set_attribute(target, name, UNBOUND)


@method(object, "__setattr__")
@raw
def store_attribute(target: Any, name: Any, value: Any, /) -> None:
    with_static_name(name, lambda known: attributes.store_attribute(target, known, value))


@implements(super)
@raw
def explicit_super(after: type, receiver: Any) -> Super:
    return Super(after, receiver)


@implements(object.__new__)
@raw
def new_object(cls: type) -> Any:
    return unions.split_as(type, cls, classes.new_object)


_EXCEPTIONS = [
    it for it in vars(builtins).values() if isinstance(it, type) and issubclass(it, BaseException)
]


@implements(*(cls.__new__ for cls in _EXCEPTIONS))
@raw
def new_exception(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    return exceptions.new_exception(cls, args)


@method(type, "__call__")
@raw
def construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    return classes.construct(cls, args, kwargs)


@method(object, "__init__")
@raw
def initialise_object(target: Any) -> None:
    pass


@method(types.SimpleNamespace, "__init__")
@raw
def initialise_namespace(target: Instance, /, **fields: Any) -> None:
    for name, value in fields.items():
        containers.set_field(target, name, value)


@method(BaseException, "__init__")
@raw
def initialise_exception(target: Instance, *args: Any) -> None:
    containers.set_field(target, "args", args)


@implements(len)
@raw
def length(value: Any) -> Any:
    return len(value) if isinstance(value, tuple) else operators.call_special(value, "len")


@implements(bool)
@raw
def to_bool(value: Any = False) -> Any:
    return operators.truth(value)


@implements(slice)
@raw
def make_slice(*bounds: Any) -> slice:
    found: slice = stand_ins.run_now(slice, bounds, {})
    return found


@raw
def filled(bound: tuple[Any, ...], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a `partial`. Those of the call go to its placeholders first."""
    gaps = [i for i, value in enumerate(bound) if value is _PLACEHOLDER]
    if len(args) < len(gaps):
        raise Raises(TypeError, "missing positional arguments in 'partial' call")
    given = dict(zip(gaps, args, strict=False))
    return *(given.get(i, value) for i, value in enumerate(bound)), *args[len(gaps) :]


@implements(functools.partial)
@from_source
def bind_partially(function: Any, /, *bound: Any, **bound_names: Any) -> Any:
    return lambda *args, **kwargs: function(*filled(bound, args), **{**bound_names, **kwargs})


@raw
def _unchanged(value: Any) -> Any:
    return value


@implements(functools.wraps)
@raw
def wraps(wrapped: Any) -> Any:
    return _unchanged


@implements(typing.cast, markers.annotate)
@raw
def annotated(annotation: Any, value: Any) -> Any:
    return value


@implements(markers.is_scripting)
def is_scripting() -> bool:
    return True
