"""`hash`, with Python's values.

The hashes of strings and of what goes by identity differ from one process to the next. A dict or
set shows nobody its hashes, so it uses cheaper ones that make the same graph in every process.
"""

import ctypes
import enum
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.joins import pools
from tensorscript.frontend.core.objects import attributes, containers, operators
from tensorscript.frontend.core.state import heap, reads
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import (
    BuiltinMethod,
    Complex,
    Union,
    is_static,
    python_type,
    type_name,
)
from tensorscript.frontend.lib.python.numeric import reals
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import Float, Number, apply, bounds, select, to_int
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, wrapped
from tensorscript.ir.errors import CompileError, ValueLimitError
from tensorscript.ir.objects.python_sets import NONE_HAS_FIXED_HASH

_BITS = 61
_MODULUS = 2**_BITS - 1
# The multipliers and the seed of the 64-bit xxHash, which Python uses for tuples.
_OUTER, _INNER, _SEED = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x27D4EB2F165667C5
_TUPLE_SALT, _TUPLE_INSTEAD_OF_ERROR = 3527539, 1546275796
_FOR_TABLE = ContextVar("for_table", default=False)
_OWN_HASH = "Compute a number from what it holds."
_NAN = "Python hashes a NaN by its address, which compiled code does not have: test for NaN first"


@contextmanager
def for_table() -> Iterator[None]:
    token = _FOR_TABLE.set(True)
    try:
        yield
    finally:
        _FOR_TABLE.reset(token)


def _signed(number: Any) -> Any:
    return wrapped(number) if isinstance(number, int) else number


def _wrapping(cls: type[ops.ValueOp], function: Callable[[int, int], int]) -> Callable[..., Any]:
    def operate(a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int):
            return _signed(function(a, b))
        return apply(cls, _signed(a), _signed(b))

    return operate


_add, _times = _wrapping(ops.AddOp, operator.add), _wrapping(ops.MulOp, operator.mul)
_shifted = _wrapping(ops.ShiftLeftOp, operator.lshift)


def _never_minus_one(code: Any) -> Any:
    return select(code == -1, -2, code)


def _float_hash(x: Any) -> Any:
    """The rational number's residue. A power of two rotates the bits of one."""
    fraction, exponent = reals.split_exponent(select(reals.is_finite(x), abs(x), 0.0))
    whole, turn = reals.truncated(fraction * 2.0**53), (exponent - 53) % _BITS
    residue = (_shifted(whole, turn) | (whole >> (_BITS - turn))) & _MODULUS
    residue = select(abs(x) == math.inf, sys.hash_info.inf, residue)
    return _never_minus_one(select(x < 0.0, -residue, residue))


def _unsigned_shift(word: Any, bits: int) -> Any:
    return (word >> bits) & (2 ** (64 - bits) - 1)


def _rotated(word: Any, bits: int) -> Any:
    return _shifted(word, bits) | _unsigned_shift(word, 64 - bits)


def _mix_item(state: Any, code: Any) -> Any:
    return _times(_rotated(_add(state, _times(code, _INNER)), 31), _OUTER)


def _finish_tuple(state: Any, length: Any) -> Any:
    state = _add(state, length ^ (_SEED ^ _TUPLE_SALT))
    return select(state == -1, _TUPLE_INSTEAD_OF_ERROR, state)


@from_source
def _tuple_hash(items: Any) -> Any:
    state = _SEED
    for item in items:
        state = _mix_item(state, hash(item))
    return _finish_tuple(state, len(items))


def _mix_letter(state: Any, code: Any) -> Any:
    return _add(_times(state, 1000003), code)


@from_source
def _text_hash(text: str) -> Any:
    state = 0
    for letter in text:
        state = _mix_letter(state, ord(letter))
    return state


def _sip_start() -> tuple[int, ...]:
    """The state that Python's key for this process gives SipHash."""
    if (sys.hash_info.algorithm, sys.hash_info.cutoff) != ("siphash13", 0):
        raise CompileError("this Python's `hash` of a string is not supported", _OWN_HASH)
    key = (ctypes.c_int64 * 2).in_dll(ctypes.pythonapi, "_Py_HashSecret")
    words = b"somepseu", b"dorandom", b"lygenera", b"tedbytes"
    return tuple(key[i % 2] ^ int.from_bytes(word) for i, word in enumerate(words))


def _sip_round(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, ...]:
    a, c = _add(a, b), _add(c, d)
    a, b, d = _rotated(a, 32), _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
    a, c = _add(a, d), _add(c, b)
    return a, _rotated(b, 17) ^ c, _rotated(c, 32), _rotated(d, 21) ^ a


def _sip_absorb(state: tuple[Any, ...], word: Any) -> tuple[Any, ...]:
    a, b, c, d = state
    a, b, c, d = _sip_round(a, b, c, d ^ word)
    return a ^ word, b, c, d


def _sip_finish(state: tuple[Any, ...], word: Any, bits: Any) -> Any:
    a, b, c, d = _sip_absorb(state, word | _shifted(bits >> 3, 56))
    a, b, c, d = _sip_round(*_sip_round(*_sip_round(a, b, c ^ 0xFF, d)))
    return select(bits == 0, 0, _never_minus_one(a ^ b ^ c ^ d))


@from_source
def _sip_hash(text: str) -> Any:
    """Python hashes a string's memory, in which each letter is as wide as the widest needs."""
    widest = max([ord(letter) for letter in text], default=0)
    width = 8 if widest < 2**8 else 16 if widest < 2**16 else 32
    state, word, bits = _sip_start(), 0, 0
    for letter in text:
        word |= _shifted(ord(letter), bits & 63)
        bits += width
        if bits & 63 == 0:
            state, word = _sip_absorb(state, word), 0
    return _sip_finish(state, word, bits)


def _shuffled(code: Any) -> Any:
    return _times(code ^ 89869747 ^ _shifted(code, 16), 3644798167)


def _finish_set(state: Any, length: Any) -> Any:
    state ^= _times(length + 1, 1927868237)
    state ^= _unsigned_shift(state, 11) ^ _unsigned_shift(state, 25)
    state = _add(_times(state, 69069), 907133923)
    return select(state == -1, 590923713, state)


@raw
def _keys(items: Any) -> Any:
    found = containers.content(items)
    if isinstance(found, dict):
        return session().outside.lift(tuple(found))
    return containers.list_of(found.keys)


@from_source
def _set_hash(items: frozenset[Any]) -> Any:
    state = 0
    for item in _keys(items):
        state ^= _shuffled(hash(item))
    return _finish_set(state, len(items))


@from_source
def _range_hash(numbers: range) -> Any:
    if len(numbers) > 1:
        return hash((len(numbers), numbers.start, numbers.step))
    return hash((1, numbers.start, None) if numbers else (0, None, None))


def require_hashable(value: Any) -> None:
    value = heap.resolve(value)
    if isinstance(value, tuple):
        for item in value:
            require_hashable(item)
    elif isinstance(value, Tensor) and value.kind == "torch":
        raise CompileError(
            "a tensor cannot be a key or a set's item, since Python goes by its identity",
            "Use the number that it holds: `x.item()`, or `tuple(x.tolist())`.",
        )
    elif not isinstance(value, Union) and python_type(value).__hash__ is None:
        raise Raises(TypeError, "unhashable type: '{}'", type_name(value))


@implements(hash)
@definite
def hash_of(value: Any, /) -> Any:
    require_hashable(value)
    if isinstance(value, Tensor):
        value = prims.item(value)
    if isinstance(value, int | float | complex):
        return hash(value) if value == value or not _FOR_TABLE.get() else 0
    if isinstance(value, Number):
        if isinstance(value, Float):
            check(_FOR_TABLE.get() or value == value, ValueLimitError, _NAN)
            return _float_hash(value)
        return _never_minus_one(apply(ops.RemOp, to_int(value), _MODULUS))
    if isinstance(value, Complex):
        imaginary = _times(hash_of(value.imag), sys.hash_info.imag)
        return _never_minus_one(_add(hash_of(value.real), imaginary))
    if isinstance(value, str):
        if _FOR_TABLE.get():
            return functools.reduce(_mix_letter, map(ord, value), 0)
        return reads.called(hash, value)
    if value is None:
        return 0 if _FOR_TABLE.get() and not NONE_HAS_FIXED_HASH else reads.called(hash, None)
    if isinstance(value, enum.Enum) and type(value).__hash__ is enum.Enum.__hash__:
        return hash_of(value.name)
    return _object_hash(value)


def _object_hash(value: Any) -> Any:
    cls = python_type(value)
    if not isinstance(attributes.class_member(cls, "__hash__"), BuiltinMethod):
        code = operators.as_index(operators.call_special(value, "hash"))
        return _never_minus_one(code) if INT_MIN <= bounds(code)[0] <= INT_MAX else hash(code)
    if isinstance(value, tuple):
        return _finish_tuple(functools.reduce(_mix_item, map(hash_of, value), _SEED), len(value))
    if issubclass(cls, str) and not _FOR_TABLE.get():
        reads.called(hash, "seed")  # the graph holds the process's secret for hashing strings
    of_text = _text_hash if _FOR_TABLE.get() else _sip_hash
    by_value = {str: of_text, tuple: _tuple_hash, frozenset: _set_hash, range: _range_hash}
    for base, function in by_value.items():
        if issubclass(cls, base):
            return invoke(function, stand_ins.from_library(value))
    if not _FOR_TABLE.get():
        if is_static(value):
            return reads.called(hash, value)
        raise CompileError(f"`hash` is not supported for this {type_name(value)}", _OWN_HASH)
    # Compiled code has no addresses, so what goes by identity has one hash unless it is pooled.
    row = pools.row_of(value)
    return 0 if row is None else row


@raw
def scattered(key: Any) -> Any:
    """The key's hash, with low bits that are fit to pick a slot."""
    with for_table():
        return _times(hash_of(key), _OUTER) >> 32
