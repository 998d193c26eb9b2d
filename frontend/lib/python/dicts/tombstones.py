"""Removal from a run-time dict, which keeps the order of the others and takes constant time.

A removed entry stays as a tombstone until those outnumber the entries or a loop needs them gone.
Their list is laid out as `specs.Dict` says. The last entry is never a tombstone.
"""

from typing import Any

from tensorscript.frontend.lib.python.dicts import hash_index
from tensorscript.frontend.lib.python.dicts.hash_index import is_hole, small
from tensorscript.frontend.lib.python.primitives import at, put, truncate
from tensorscript.frontend.staging.registry import from_source
from tensorscript.ir.signature.specs import HOLE_FLAGS

_COUNT, _FIRST = range(HOLE_FLAGS)


@from_source
def count(holes: list[int]) -> Any:
    return small(at(holes, _COUNT) if holes else 0)


@from_source
def first_entry(holes: list[int]) -> Any:
    return small(at(holes, _FIRST) if holes else 0)


@from_source
def close(index: list[int], keys: list[Any], values: list[Any], holes: list[int]) -> None:
    if holes:
        kept = 0
        for position in range(len(keys)):
            if not is_hole(holes, position):
                put(keys, kept, at(keys, position))
                put(values, kept, at(values, position))
                kept = small(kept) + 1
        truncate(keys, kept)
        truncate(values, kept)
        truncate(index, 0)
        truncate(holes, 0)


@from_source
def remove(index: Any, keys: list[Any], values: list[Any], holes: list[int], position: int) -> None:
    hash_index.erase(index, keys, position)
    for _ in range(len(holes), HOLE_FLAGS + small(position) + 1):
        holes.append(0)
    put(holes, HOLE_FLAGS + small(position), 1)
    total, first = small(at(holes, _COUNT)) + 1, at(holes, _FIRST)
    while is_hole(holes, len(keys) - 1):
        hash_index.drop_last(index, keys)
        truncate(values, len(keys))
        truncate(holes, HOLE_FLAGS + len(keys))
        total = small(total) - 1
    while is_hole(holes, first):
        first = small(first) + 1
    put(holes, _COUNT, total)
    put(holes, _FIRST, first)
    if total == 0:
        truncate(holes, 0)
    if 2 * small(total) > len(keys):
        close(index, keys, values, holes)
