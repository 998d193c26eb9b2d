"""Look-ups on objects that the evaluator does not model, where a failure proves nothing."""

import types
from collections.abc import Iterator
from typing import Any

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    Instance,
    Opaque,
    is_static,
    python_type,
    type_name,
)
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.inference import is_module, is_plain_class


def refusal(value: Any, name: str) -> CompileError:
    return CompileError(
        f"the attribute {name!r} of {type_name(value)} is not supported",
        "Compute it from other attributes, or outside the compiled function.",
    )


def may_have(value: Any, name: str) -> bool:
    """Whether Python may find an attribute that is neither the class's nor known to be stored."""
    cls: Any = python_type(value)
    if isinstance(value, Opaque):
        has_own_rule = cls.__getattribute__ is not object.__getattribute__
        return cls is object or has_own_rule or bool(cls.__dictoffset__)
    if not is_static(value) or isinstance(value, tuple):
        return False
    if is_module(value):
        # A scripted or wrapping module keeps its attributes elsewhere.
        home = cls.__getattr__.__module__
        return home.startswith("torch.") and not home.startswith("torch.nn.")
    look_up = cls.__getattribute__
    if is_plain_class(cls) or not isinstance(look_up, types.WrapperDescriptorType):
        return False
    try:
        look_up(value, name)
    except AttributeError:
        return False
    return True


def is_iterator(value: Any) -> bool:
    """Whether it is a generator or an iterator of ours, either of which may stand for another."""
    if not (isinstance(value, Instance) and issubclass(value.cls, Iterator)):
        return False
    return value.cls is types.GeneratorType or is_stand_in(value)


def visible_type(value: Any) -> type:
    """`type(value)`, as the program sees it."""
    if not is_iterator(value) or session().frames[-1].definition.is_ours:
        return python_type(value)
    if (known := session().library.iterator_classes.get(value.origin)) is not None:
        return known
    call = value.initial.get("call")
    if is_stand_in(value) or (call and call[0].definition.is_ours):
        raise CompileError(
            "the class of this iterator is not known in compiled code",
            "Use `isinstance` with `collections.abc.Iterator`.",
        )
    return python_type(value)


def is_stand_in(value: Any) -> bool:
    """Whether it is an object of ours, with only some attributes of the one that Python has."""
    return is_front_end(python_type(value).__module__)
