"""The rest of the evaluator's state, as far as it bears on a call or a call can change it.

This goes by the fields that are there, so that state which it has not heard of makes a miss.
"""

import contextvars
import enum
import functools
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import TypeGuard

from tensorscript.frontend.core.state import autocast, reads
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import HeapObject
from tensorscript.frontend.staging.memory_notes import notes
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.frontend.staging.stage import stage

# A record copies what a call adds to these.
_COPIED = frozenset({"made", "reshapes", "questions", "spans", "calls", "assumptions"})


@functools.cache
def _is_holder(cls: type) -> bool:
    is_plain = cls.__dictoffset__ != 0 and not issubclass(cls, (HeapObject, enum.Enum))
    return is_plain and is_front_end(cls.__module__)


def _fields(*owners: object) -> list[tuple[str, object]]:
    """The attributes of these objects, and of the front end's own objects in them."""
    found = []
    for owner in owners:
        for name, value in vars(owner).items():
            cls: type = type(value)
            if _is_holder(cls):
                found += [(f"{name}.{inner}", it) for inner, it in vars(value).items()]
            else:
                found.append((name, value))
    return found


def _is_table(value: object) -> TypeGuard[Collection[object]]:
    return isinstance(value, (dict, set))


def tables() -> dict[Hashable, Collection[object]]:
    """The tables in which stand-ins note and look up what they know of a tensor."""
    found = dict(_fields(session().outside.gradients, notes()), complex=stage().complex_parts)
    return {name: table for name, table in found.items() if _is_table(table)}


def settings() -> list[object]:
    """All that a call may depend on without asking a question, such as the gradient mode."""
    here = session()
    found: list[object] = [here.outside.in_entry_function, len(here.pooling.lists)]
    found += [(type(handler), handler.catches) for handler in here.handlers]
    found += [it for _, it in _fields(here.outside.gradients) if not _is_table(it)]
    found += [len(it) if _is_table(it) else it for _, it in _fields(here.library)]
    return [*found, autocast.settings(), autocast.USE.get().caches, id(stage().builder.log)]


@dataclass(frozen=True)
class _Same:
    """An object that compares by identity, and is kept so that no other takes its id."""

    address: int
    held: object = field(compare=False)


def context() -> Hashable:
    """The values of the context variables, in which stand-ins keep their modes."""
    variables = contextvars.copy_context().items()
    return frozenset((key, _Same(id(it), it)) for key, it in variables if key is not reads.LISTENER)


def sizes() -> list[int]:
    """The lengths of the tables that a recorded call must leave as they are."""
    here = session()
    fields = *_fields(here.outside.gradients, notes()), *vars(stage()).items()
    kept = (it for name, it in fields if name not in _COPIED)
    return [len(it) for it in kept if isinstance(it, (dict, set, list))]
