"""Reads the layout of one of Python's own sets, and makes a set that has a given layout.

The order of a set depends on all that has happened to it, and Python has no way to ask for that
or to repeat it. So this goes to the `PySetObject` that CPython's header declares.
"""

import ctypes
import enum
import operator
import sys
import sysconfig
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects import set_layout
from tensorscript.ir.objects.set_layout import DUMMY, EMPTY, FEWEST_SLOTS, FINGER, HEADER, SIZE
from tensorscript.ir.signature import specs

_Word = ctypes.c_ssize_t
# The words after the object's header. A slot is two more: a key's address and its hash.
_FILL, _USED, _MASK, _TABLE, _HASH, _FINGER, _SMALL_TABLE = range(7)
_Body = _Word * (_SMALL_TABLE + 2 * FEWEST_SLOTS)
_WORD_BYTES = ctypes.sizeof(_Word)
# From Python 3.12 on, None has the same hash in every process.
NONE_HAS_FIXED_HASH = hash(None) != object.__hash__(None)


def _has_own_hash(cls: type | None) -> bool:
    method = getattr(cls, "__hash__", None)
    is_written = isinstance(method, types.FunctionType) and method.__module__ != enum.__name__
    return cls is None or is_written


def has_fixed_hash(value: Any) -> bool:
    """Whether it may have the same hash in every process, as a string never has."""
    if isinstance(value, tuple | frozenset):
        return all(map(has_fixed_hash, value))
    if value is None:
        return NONE_HAS_FIXED_HASH
    return isinstance(value, int | float | complex | np.number | np.bool_) or _has_own_hash(
        type(value)
    )


def _may_have_fixed_hash(key: specs.Spec) -> bool:
    match key:
        case specs.Constant():
            return has_fixed_hash(key.value)
        case specs.Union():
            return any(map(_may_have_fixed_hash, key.options))
        case specs.Record() if key.container == "object":
            return _has_own_hash(key.cls.resolve())
        case specs.Record():
            return has_fixed_hash(key.keys)
        case specs.Dict():
            return _may_have_fixed_hash(key.key)
    return key != specs.TEXT and all(map(_may_have_fixed_hash, specs.members(key)))


def is_set(spec: specs.Spec) -> bool:
    return isinstance(spec, specs.Dict | specs.Record) and spec.cls.name in ("set", "frozenset")


def is_ordered_set(spec: specs.Spec) -> bool:
    """Whether it is a run-time set whose order is the same in every process."""
    return isinstance(spec, specs.Dict) and is_set(spec) and _may_have_fixed_hash(spec.key)


def _body(items: set[Any] | frozenset[Any]) -> Any:
    return _Body.from_address(id(items) + object.__basicsize__)


def _small_table(body: Any) -> int:
    return ctypes.addressof(body) + _SMALL_TABLE * _WORD_BYTES


def _slots(body: Any) -> list[int]:
    # No bytecode runs inside a chain of `map`s, so no other thread can free the table meanwhile.
    counts = map(operator.add, map(body.__getitem__, [_MASK]), [1])
    sizes = map(operator.mul, counts, [2 * _WORD_BYTES])
    (table,) = map(_read, map(body.__getitem__, [_TABLE]), sizes)
    return memoryview(table).cast("q").tolist()


def _find_dummy() -> int | None:
    """The address that marks a removed key, if this Python's sets are as declared above."""
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    # All that follows the table is the list of weak references.
    size = object.__basicsize__ + ctypes.sizeof(_Body) + _WORD_BYTES
    if set.__basicsize__ != size or _WORD_BYTES != 8:
        return None
    key = 3
    items = {0, key}
    items.remove(0)
    body = _body(items)
    dummy: int = body[_SMALL_TABLE]
    header = [2, 1, FEWEST_SLOTS - 1, _small_table(body), -1, 0]
    return dummy if body[:] == [*header, dummy, -1, *[0] * 4, id(key), key, *[0] * 8] else None


_DUMMY_ADDRESS = _find_dummy()
if _DUMMY_ADDRESS is not None:
    _allocate = ctypes.PYFUNCTYPE(_Word, _Word, _Word)(("PyMem_Calloc", ctypes.pythonapi))
    _free = ctypes.PYFUNCTYPE(None, _Word)(("PyMem_Free", ctypes.pythonapi))
    _read = ctypes.PYFUNCTYPE(ctypes.py_object, _Word, _Word)(
        ("PyBytes_FromStringAndSize", ctypes.pythonapi)
    )


def require_known_layout() -> None:
    if _DUMMY_ADDRESS is None:
        raise CompileError(
            "this depends on the order of a set, which is only known for 64-bit CPython with a GIL",
            "Loop over `sorted(items)`, or return that in the set's place.",
        )


def layout_of(items: set[Any] | frozenset[Any]) -> list[int]:
    """The set's layout, for its keys in the order of a loop over it. Empty if it is not known."""
    if _DUMMY_ADDRESS is None:
        return []
    body = _body(items)
    table = _slots(body)[::2]
    taken: list[int] = []
    for slot, address in enumerate(table):
        if not address:
            table[slot] = EMPTY
        elif address == _DUMMY_ADDRESS:
            table[slot] = DUMMY
        else:
            table[slot] = len(taken)
            taken.append(slot)
    header = [len(table) - table.count(EMPTY), len(taken), body[_FINGER], len(table)]
    return header + table + taken + [EMPTY] * (len(table) - len(taken))


def _arranged(items: set[Any] | frozenset[Any], keys: list[Any], given: Sequence[int]) -> bool:
    """Move the keys of a new set, which nothing else refers to, to the slots of a layout.

    False if they cannot be found there, since they have other hashes in this process.
    """
    require_known_layout()
    layout, body = list(given), _body(items)
    set_layout.catch_up(layout, keys)
    size, old = layout[SIZE], _slots(body)
    table, hashes = layout[HEADER : HEADER + size], dict(zip(old[::2], old[1::2], strict=True))
    # The layout may come from a stranger's file, and must not be able to corrupt memory.
    is_table = len(table) == size >= FEWEST_SLOTS and size.bit_count() == 1 and EMPTY in table
    held = sorted(position for position in table if position not in (EMPTY, DUMMY))
    if not is_table or held != list(range(len(keys))) or len(keys) != len(items):
        return True
    words: list[Any] = [0] * (2 * size)
    for slot, position in enumerate(table):
        if position != EMPTY:
            address = _DUMMY_ADDRESS if position == DUMMY else id(keys[position])
            words[2 * slot : 2 * slot + 2] = address, hashes.get(address or 0, -1)
    new, before = body[:], body[_TABLE]
    if size == FEWEST_SLOTS:
        new[_TABLE], new[_SMALL_TABLE:] = _small_table(body), words
    else:
        new[_TABLE] = _allocate(len(words), _WORD_BYTES)
        if not new[_TABLE]:
            raise MemoryError
        (_Word * len(words)).from_address(new[_TABLE])[:] = words
    new[_FILL], new[_MASK], new[_FINGER] = size - table.count(EMPTY), size - 1, layout[FINGER]
    body[:] = new
    if before != _small_table(body):
        _free(before)
    return all(map(items.__contains__, keys))


def make_set(cls: Any, keys: Sequence[Any], layout: Sequence[int] = ()) -> Any:
    # The table gets the addresses of these very objects.
    keys = list(keys)
    made = cls(keys)
    return made if not layout or _arranged(made, keys, layout) else cls(keys)


def refill_set(target: set[Any], keys: Sequence[Any], layout: Sequence[int]) -> None:
    if not layout:
        target.clear()
        target.update(keys)
        return
    # Other threads may be using the target, so it gets a finished table in one step. The table
    # never has two owners: an interruption can at worst leak it.
    made = make_set(set, keys, layout)
    source, body = _body(made), _body(target)
    new = source[:]
    if new[_TABLE] == _small_table(source):
        new[_TABLE] = _small_table(body)
    set.clear(target)
    source[:] = [0, 0, FEWEST_SLOTS - 1, _small_table(source), -1, 0, *[0] * (2 * FEWEST_SLOTS)]
    body[:] = new
