"""Look-ups on objects that the evaluator does not model, where a failure proves nothing."""

import inspect
import types
from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from tensorscript.frontend.core.objects.compounds import CompoundArray
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    UNBOUND,
    Instance,
    Opaque,
    Value,
    is_static,
    python_type,
    type_name,
)
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.inference import is_module, is_plain_class


def refusal(value: Value, name: str) -> CompileError:
    return CompileError(
        f"the attribute {name!r} of {type_name(value)} is not supported",
        "Compute it from other attributes, or outside the compiled function.",
    )


def may_have(value: Value, name: str) -> bool:
    """Whether Python may find an attribute that is neither the class's nor known to be stored."""
    cls = python_type(value)
    look_up: object = cls.__getattribute__
    if isinstance(value, Opaque):
        has_own_rule = look_up is not object.__getattribute__
        return cls is object or has_own_rule or bool(cls.__dictoffset__)
    if isinstance(value, Instance) and issubclass(cls, find_imported("torch.nn:Module") or ()):
        # One that the program makes lacks PyTorch's tables of hooks.
        return name in find_imported("torch.nn:Module").__annotations__
    if not is_static(value) or isinstance(value, tuple):
        return False
    if is_module(value):
        # A scripted or wrapping module keeps its attributes elsewhere.
        home = str(inspect.getattr_static(cls, "__getattr__").__module__)
        return home.startswith("torch.") and not home.startswith("torch.nn.")
    if is_plain_class(cls) or not isinstance(look_up, types.WrapperDescriptorType):
        return False
    try:
        look_up(value, name)
    except AttributeError:
        return False
    return True


def is_iterator(value: Value) -> TypeGuard[Instance]:
    """Whether it is a generator or an iterator of ours, either of which may stand for another."""
    if not (isinstance(value, Instance) and issubclass(value.cls, Iterator)):
        return False
    return value.cls is types.GeneratorType or is_stand_in(value)


def visible_type(value: Value) -> type:
    """`type(value)`, as the program sees it."""
    if isinstance(value, CompoundArray):
        return np.ndarray
    if not is_iterator(value) or session().frames[-1].definition.is_ours:
        return python_type(value)
    if (known := session().library.iterator_classes.get(value.origin)) is not None:
        return known
    call = value.initial.get("call")
    if is_stand_in(value) or (isinstance(call, tuple) and call[0].definition.is_ours):
        raise CompileError(
            "the class of this iterator is not known in compiled code",
            "Use `isinstance` with `collections.abc.Iterator`.",
        )
    return python_type(value)


def is_stand_in(value: Value) -> bool:
    """Whether it is an object of ours, with only some attributes of the one that Python has."""
    # A union may list UNBOUND for a path that is never taken, where any error will do.
    return value is not UNBOUND and is_front_end(python_type(value).__module__)
