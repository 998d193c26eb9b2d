"""Tracks object identity, so that mutable objects can pass through joins field by field.

A join takes an object apart and builds a copy. That is right unless both the original and
the copy stay in use *and* one of them is written. Objects that flow into each other form a
family. When a family proves to be both shared and written, evaluation starts again, and its
containers and the written fields are then run-time lists, which are real references.
"""

from collections.abc import Callable, Hashable, Iterable

from tensorscript.frontend.core.state import restarts
from tensorscript.frontend.core.state.bookkeeping import Family
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import CONTENT, HeapObject
from tensorscript.frontend.staging.stage import MISSING, stage


def _family(origin: Hashable) -> Family:
    return session().identities.families.setdefault(origin, Family([origin]))


def reference_key(origin: Hashable, key: Hashable) -> Hashable:
    return origin if key == CONTENT else (origin, key)


def _review(family: Family) -> None:
    if family.changed:
        for origin in family.origins:
            session().outside.note_change(origin)
    if family.shared and family.written:
        wanted = [reference_key(o, key) for o in family.origins for key in family.written]
        known = session().speculation.by_reference
        if not all(key in known for key in wanted):
            known.update(dict.fromkeys(wanted))
            restarts.restart_or_scout(("by reference", family.origins[0]))


def unite(first: Hashable, second: Hashable) -> None:
    """Merge the families of two origins, since objects of both have flowed to one place."""
    kept, merged = _family(first), _family(second)
    if kept is not merged:
        kept.origins += merged.origins
        kept.shared |= merged.shared
        kept.changed |= merged.changed
        kept.written |= merged.written
        session().identities.families.update(dict.fromkeys(merged.origins, kept))
        _review(kept)


def mark_shared(origin: Hashable) -> None:
    family = _family(origin)
    family.shared = True
    _review(family)


def is_moved(target: HeapObject) -> bool:
    return target.was_moved and stage().recall(("moved", target)) is not MISSING


def mark_moved(target: HeapObject) -> None:
    """Note that a copy stands for the object from here on, so the original's next use is shared."""
    note_use(target)
    target.was_moved = True
    stage().node.known["moved", target] = target


def note_use(target: HeapObject) -> None:
    if is_moved(target):
        mark_shared(target.origin)


def note_conversion(target: HeapObject, key: Hashable) -> None:
    """Note that a container has taken its run-time form.

    If it is a copy, it becomes a new reference, and writes to it miss the original.
    """
    note_use(target)
    if key == CONTENT and (target.is_copy or target.was_moved):
        family = _family(target.origin)
        family.written[key] = None
        _review(family)


def watch(origins: Iterable[Hashable]) -> Callable[[], bool]:
    """A function that tells, at the end, whether objects of these origins change after here."""
    families, log = session().identities.families, session().identities.changed_origins
    watched, start = [_family(origin).origins[0] for origin in origins], len(log)
    return lambda: any(families[a] is families[b] for a in watched for b in log[start:])


def note_write(target: HeapObject, key: Hashable, *, by_value: bool) -> None:
    note_use(target)
    family = _family(target.origin)
    family.changed = True
    session().identities.changed_origins.append(target.origin)
    if by_value and (target.is_copy or target.was_moved):
        family.written[key] = None
    _review(family)
