"""Calling a weak reference that leads from a part of an argument back to its owner."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Bundle, HeapObject, Instance, Value
from tensorscript.frontend.staging.registry import method, raw
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.owner_links import OWNER_LINK
from tensorscript.ir.signature.class_refs import ClassRef


@dataclass(frozen=True, eq=False)
class WeakReference(Bundle):
    """The evaluator's form of an `OwnerLink`."""

    STANDS_FOR: ClassVar[type] = weakref.ref
    CROSSES_AS: ClassVar[ClassRef] = OWNER_LINK
    owner: Value


def _held(values: Iterable[Value]) -> list[HeapObject | WeakReference]:
    found: list[HeapObject | WeakReference] = []
    for value in map(heap.resolve, values):
        if isinstance(value, tuple | dict):
            found += _held(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, HeapObject | WeakReference):
            found.append(value)
    return found


def _members(value: HeapObject | WeakReference) -> list[HeapObject | WeakReference]:
    keys = value.initial if isinstance(value, HeapObject) else ()
    return _held(heap.read(value, key) for key in keys if isinstance(value, HeapObject))


def _parts(owner: Instance) -> list[HeapObject | WeakReference]:
    held = _members(owner)
    return [*held, *(part for it in held if not isinstance(it, Instance) for part in _members(it))]


@method(weakref.ref, "__call__")
@raw
def referent(reference: Value) -> Value:
    roots = _held(value for frame in session().frames for value in frame.arguments)
    for found in traverse(roots, _members) if isinstance(reference, WeakReference) else ():
        if isinstance(found, Instance) and any(reference in _members(it) for it in _parts(found)):
            return found
    raise CompileError(
        "compiled code cannot follow this weak reference",
        "Pass the object that it refers to, or hold that in a plain attribute.",
    )
