"""Python's rules for getting and setting attributes."""

import dataclasses
import enum
import functools
import operator
import types
from collections.abc import Callable
from typing import NoReturn

from xdsl.ir import BlockArgument

from tensorscript.frontend.core.calls import families, stand_ins
from tensorscript.frontend.core.control import messages, paths, unions
from tensorscript.frontend.core.objects import containers, unmodelled
from tensorscript.frontend.core.state import heap, reads
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import Handler, Label, invoke, session
from tensorscript.frontend.core.state.values import (
    UNBOUND,
    BoundMethod,
    BuiltinMethod,
    Bundle,
    Closure,
    Instance,
    Super,
    Union,
    Value,
    expect,
    is_static,
    python_type,
    type_name,
    unwrap_script,
)
from tensorscript.frontend.staging import registry
from tensorscript.frontend.staging.exceptions import Raises, Restart
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.inference import is_module, is_plain_class, tuple_fields

_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
# What a library sets on its functions for error messages and help.
_LABELS = ("__name__", "__qualname__", "__doc__")


def class_member(cls: type, name: str, after: type | None = None) -> Value:
    """What the class or a base defines under the name, or MISSING.

    A stand-in comes first, and also serves the subclasses that define the member again in C.
    """
    order, in_c = cls.__mro__, MISSING
    for base in order[order.index(after) + 1 if after else 0 :]:
        if base is object and in_c is not MISSING:
            break
        if (base, name) in registry.METHODS:
            return BuiltinMethod(base, name, tuple(registry.METHODS[base, name]))
        if (base, name) in registry.ATTRIBUTES:
            return property(registry.ATTRIBUTES[base, name], registry.SETTERS.get((base, name)))
        session().outside.watch_member(base, name)
        if name in vars(base) and in_c is MISSING:
            member = unwrap_script(vars(base)[name])
            if isinstance(member, _C_METHODS):
                in_c = BuiltinMethod(base, name, ())
            elif isinstance(member, types.GetSetDescriptorType):
                in_c = member
            else:
                return member
    return in_c


def special_method(value: Value, name: str) -> Value:
    """The bound method that an operator uses, or None."""
    member = class_member(python_type(value), name)
    return None if member is MISSING or member is None else _bind(member, value, name)


def _bind(member: Value, receiver: Value, name: str, owner: type | None = None) -> Value:
    """A class's member as seen from an instance, or from the class itself if `owner` is given."""
    cls = owner or python_type(receiver)
    if isinstance(member, staticmethod):
        return member.__func__
    if isinstance(member, classmethod):
        return BoundMethod(member.__func__, cls)
    if isinstance(member, types.FunctionType | BuiltinMethod | functools._lru_cache_wrapper):
        return member if owner else BoundMethod(member, receiver)
    if owner is None and isinstance(member, property):
        return invoke(member.fget, receiver)
    if owner is None and isinstance(member, functools.cached_property):
        return _cached(member, receiver, name)
    getter = getattr(type(member), "__get__", None)
    if isinstance(getter, types.FunctionType) and not isinstance(member, enum.property):
        return invoke(getter, member, None if owner else receiver, cls)
    if getter is None:
        return session().outside.read(Place(_definer(cls, name, member), name))
    return _native_attribute(owner or receiver, name)


def _cached(member: functools.cached_property[Value], receiver: Value, name: str) -> Value:
    if isinstance(receiver, Instance):
        value = invoke(member.func, receiver)
        containers.set_field(receiver, name, value)
        return value
    # Python computes it only once, so it may as well do that now.
    stand_ins.run_now(getattr, [receiver, name], {})
    raise Restart(None)


def _definer(cls: type, name: str, member: Value) -> type:
    holders = [base for base in cls.__mro__ if name in vars(base)]
    return next((base for base in holders if vars(base)[name] is member), holders[0])


def _native_attribute(value: Value, name: str) -> Value:
    found = stand_ins.concrete_arguments([value], {})
    if found is None:
        raise unmodelled.refusal(value, name)
    return session().outside.lift(stand_ins.run_now(getattr, [*found[0], name], {}), name)


def _outside_tensor(x: Value) -> object:
    """The weight or the state that this is, which may have attributes of its own."""
    outside, value = session().outside, expect(Tensor, x).parts()[0].value
    if isinstance(value, BlockArgument) and outside.state:
        return outside.source_tensor(value)
    return outside.weight_values.get(value)


def own_attribute(value: Value, name: str) -> Value:
    """What the object itself holds under the name, or UNBOUND, or a union of the two."""
    if isinstance(value, Instance):
        found = containers.get_field(value, name)
        return (
            messages.read(found)
            if name == "args" and issubclass(value.cls, BaseException)
            else found
        )
    if isinstance(value, Tensor):
        weight = _outside_tensor(value)
        return UNBOUND if weight is None else own_attribute(weight, name)
    if isinstance(value, BuiltinMethod) and name == "__name__":
        return value.name
    if isinstance(value, tuple):
        names = tuple_fields(type(value))
        return value[names.index(name)] if name in names else UNBOUND
    if isinstance(value, Bundle) and value.STANDS_FOR in (range, complex):
        return vars(value).get(name, UNBOUND)
    if isinstance(value, BoundMethod):
        return {"__func__": value.function, "__self__": value.receiver}.get(name, UNBOUND)
    if isinstance(value, slice):
        return getattr(value, name) if name in ("start", "stop", "step") else UNBOUND
    if is_static(value) and (hasattr(value, "__dict__") or hasattr(type(value), "__slots__")):
        return session().outside.read(Place(value, name))
    return UNBOUND


def find_attribute(value: Value, name: str, *, quiet: bool = True) -> Value:
    """`getattr(value, name)`, with UNBOUND in the place of an AttributeError.

    One that the class's own code raises is left to go on, unless the caller is `quiet`.
    """
    value = stand_ins.usable(value)
    if isinstance(value, Union):
        return unions.split(value, lambda option: find_attribute(option, name, quiet=quiet))
    if isinstance(value, Super):
        return _inherited(value, name)
    if isinstance(value, type | types.ModuleType):
        families.load_demanded()
        return stored_attribute(value, name)
    cls = python_type(value)
    last_resort = _python_hook(cls, "__getattr__")
    if (hook := _python_hook(cls, "__getattribute__")) is not None:
        get = functools.partial(invoke, hook, value, name)
    else:
        get = functools.partial(stored_attribute, value, name)
    if not quiet and last_resort is None:
        return get()
    runs_code = hook is not None or isinstance(getattr(cls, name, None), property)
    found = _unless_missing(get) if runs_code else get()
    if last_resort is None:
        return found
    get = functools.partial(invoke, last_resort, value, name)
    missing = unions.ask(found, lambda option: option is UNBOUND)
    return paths.branch(
        missing, lambda: _unless_missing(get) if quiet else get(), lambda: heap.resolve(found)
    )


def _python_hook(cls: type, name: str) -> Value:
    """A module's own `__getattr__` is left out, since a `Place` looks where it does."""
    is_python = isinstance(getattr(cls, name, None), types.FunctionType)
    if not is_python and (cls, name) not in registry.METHODS:
        return None
    hook = class_member(cls, name)
    is_torch = str(getattr(hook, "__module__", "")).startswith("torch.")
    return None if is_torch and issubclass(cls, find_imported("torch.nn:Module")) else hook


def _unless_missing(get: Callable[[], Value]) -> Value:
    """The value of `get`, or UNBOUND where it raises AttributeError."""
    done, raised = Label(), Label()
    session().handlers.append(Handler(raised, (AttributeError,)))
    try:
        paths.arrive(done, get)
    finally:
        session().handlers.pop()

    def missing() -> Value:
        paths.resume(raised)
        return UNBOUND

    paths.arrive(done, missing)
    return paths.resume(done)


def stored_attribute(value: Value, name: str) -> Value:
    """`object.__getattribute__(value, name)`, with UNBOUND in the place of an AttributeError."""
    if name == "__class__":
        return unmodelled.visible_type(value)
    if isinstance(value, type):
        return _class_attribute(value, name)
    if name == "__dict__":
        return invoke(vars, value)
    if isinstance(value, Closure) and (value.definition.node, name) in session().library.relabelled:
        raise CompileError(
            f"a function's {name} cannot be read once the program has assigned it",
            "Keep the text in a variable.",
        )
    if isinstance(value, Closure) and name in ("__name__", "__qualname__"):
        return value.definition.name
    member = class_member(python_type(value), name)
    if isinstance(member, property) or _python_setter(member):
        return _bind(member, value, name)

    def fall_back() -> Value:
        return _beyond_the_instance(value, name, member)

    own = own_attribute(value, name)
    if member is MISSING and isinstance(own, Union):
        return own
    missing = unions.ask(own, lambda option: option is UNBOUND)
    return paths.branch(missing, fall_back, lambda: heap.resolve(own))


def _python_setter(member: Value) -> types.FunctionType | None:
    """The `__set__` of a data descriptor that is written in Python."""
    setter = getattr(type(member), "__set__", None)
    return setter if isinstance(setter, types.FunctionType) else None


def _beyond_the_instance(value: Value, name: str, member: Value) -> Value:
    if (
        isinstance(value, Tensor)
        and name in ("kind", "as_kind")
        and session().frames[-1].definition.is_ours
    ):
        return value.kind if name == "kind" else BoundMethod(_as_kind, value)
    if isinstance(member, types.MemberDescriptorType) and is_plain_class(python_type(value)):
        return UNBOUND
    if member is not MISSING:
        return _bind(member, value, name)
    if isinstance(value, types.ModuleType):
        return session().outside.lift(getattr(value, name, UNBOUND), name)
    if isinstance(value, BoundMethod):
        return find_attribute(value.function, name)
    if unmodelled.may_have(value, name):
        raise unmodelled.refusal(value, name)
    is_torch = isinstance(value, Tensor) and value.kind == "torch"
    if is_torch and _outside_tensor(value) is None and not session().frames[-1].definition.is_ours:
        session().library.absent_attributes[name] = None
    return UNBOUND


def _as_kind(tensor: Tensor, kind: Kind) -> Tensor:
    return tensor.as_kind(kind)


def _class_attribute(cls: type, name: str) -> Value:
    member = class_member(cls, name)
    if member is MISSING or issubclass(cls, enum.Enum):
        return session().outside.lift(reads.called(getattr, cls, name, UNBOUND), name)
    if isinstance(member, BuiltinMethod) and not isinstance(
        getattr(cls, name, None), (*_C_METHODS, types.FunctionType)
    ):
        # A stand-in for a class method, such as `dict.fromkeys`.
        return BoundMethod(member, cls)
    return _bind(member, None, name, cls)


def _inherited(found: Super, name: str) -> Value:
    receiver = found.receiver
    # In a method of a metaclass, a class is the instance.
    owner = receiver if isinstance(receiver, type) and found.after in receiver.__mro__ else None
    member = class_member(owner or python_type(receiver), name, found.after)
    return UNBOUND if member is MISSING else _bind(member, receiver, name, owner)


def bound(value: Value, failure: Raises) -> Value:
    """The value, after raising `failure` on the paths where it is UNBOUND."""

    def missing() -> NoReturn:
        raise failure

    if value is UNBOUND:
        raise failure
    if isinstance(value, Union):
        paths.leave_if(unions.ask(value, lambda option: option is UNBOUND), missing)
    return stand_ins.usable(value)


def get_attribute(value: Value, name: str) -> Value:
    value = stand_ins.usable(value)
    if isinstance(value, Union):
        return unions.split(value, lambda option: get_attribute(option, name))
    found = find_attribute(value, name, quiet=False)
    if found is UNBOUND and unmodelled.is_stand_in(value):
        raise unmodelled.refusal(value, name)
    if found is UNBOUND and session().frames and session().frames[-1].definition.is_ours:
        # Python's own function may well take what its stand-in does not expect.
        raise unmodelled.refusal(value, name)
    return bound(found, missing_attribute(value, name))


def missing_attribute(value: Value, name: str) -> Raises:
    if isinstance(value, type | types.ModuleType):
        kind = "type object" if isinstance(value, type) else "module"
        owner = f"{kind} '{getattr(value, '__name__', '')}'"
    else:
        owner = f"'{type_name(value)}' object"
    return Raises(AttributeError, "{} has no attribute '{}'", owner, name)


def set_attribute(target: Value, name: str, value: Value) -> None:
    """`setattr(target, name, value)`. UNBOUND deletes the attribute."""
    target = stand_ins.usable(target)
    if isinstance(target, Union):
        unions.split(target, lambda option: set_attribute(option, name, value))
        return
    cls = python_type(target)
    parameters = getattr(cls, "__dataclass_params__", None)
    if parameters is not None and parameters.frozen:
        raise Raises(dataclasses.FrozenInstanceError, "cannot assign to field '{}'", name)
    hook = class_member(cls, "__delattr__" if value is UNBOUND else "__setattr__")
    is_users = isinstance(hook, types.FunctionType) and not hook.__module__.startswith("torch.")
    if is_users or (isinstance(hook, BuiltinMethod) and is_module(target) and hook.implementations):
        invoke(hook, target, name, *(() if value is UNBOUND else (value,)))
    else:
        store_attribute(target, name, value)


def store_attribute(target: Value, name: str, value: Value) -> None:
    """`object.__setattr__`."""
    cls = python_type(target)
    member = class_member(cls, name)
    if isinstance(member, property) and member.fset is not None:
        invoke(member.fset, target, value)
    elif (setter := _python_setter(member)) is not None:
        invoke(setter, member, target, value)
    elif isinstance(target, ComplexTensor) and name in ("real", "imag") and target.kind != "scalar":
        invoke(operator.setitem, getattr(target, name), ..., value)
    elif isinstance(member, property) and not isinstance(target, Tensor):
        raise Raises(
            AttributeError, "property '{}' of '{}' object has no setter", name, cls.__name__
        )
    elif isinstance(target, Instance):
        containers.set_field(target, name, value)
    elif (
        isinstance(target, Tensor)
        and member is MISSING
        and not target.is_another
        and (weight := session().outside.source_tensor(target.parts()[0].value)) is not None
    ):
        session().outside.assign(Place(weight, name), value)
    elif isinstance(target, Closure) and name in _LABELS:
        session().library.relabelled.add((target.definition.node, name))
    elif is_static(target) and (is_plain_class(cls) or isinstance(target, type | types.ModuleType)):
        session().outside.assign(Place(target, name), value)
    else:
        raise CompileError(
            f"the attribute {name!r} of {type_name(target)} cannot be assigned",
            "Keep the value in a variable, or in an object of your own class.",
        )


def has_setter(target: Value, name: str) -> bool:
    """Whether assigning the attribute may do more than store a reference."""
    if isinstance(target, Union | Instance):
        return True
    return class_member(python_type(target), name) is not MISSING
