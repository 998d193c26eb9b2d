"""Finds the parts of a Python value that something else refers to as well."""

import gc
import sys
from collections import Counter, deque
from collections.abc import Iterator

from tensorscript.ir.signature.inference import is_plain_class


def _parts(value: object) -> Iterator[object]:
    for part in gc.get_referents(value):
        is_container = isinstance(part, list | tuple | dict | set | deque)
        if is_container or (not callable(part) and is_plain_class(type(part))):
            yield part


def _reachable(pending: list[object]) -> dict[int, object]:
    found: dict[int, object] = {}
    while pending:
        if id(value := pending.pop()) not in found:
            found[id(value)] = value
            pending += _parts(value)
    return found


def shared_in(held: list[object]) -> set[int]:
    """The ids of the parts of a value that something else refers to as well.

    The caller's only reference to the value must be the one item of `held`.
    """
    # A new list shows how many references the counting itself takes.
    probe: list[object] = [[]]
    found = _reachable([*_parts(held), *probe])
    inner = Counter(id(part) for it in (held, probe, *found.values()) for part in _parts(it))
    outer = {key: sys.getrefcount(found[key]) - inner[key] for key in found}
    return set(_reachable([found[key] for key in found if outer[key] > outer[id(probe[0])]]))
