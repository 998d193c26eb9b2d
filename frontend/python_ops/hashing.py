"""`hash`. Numbers and tuples of them have Python's values. Strings, whose hash differs from one
Python process to the next, have one of ours."""

import enum
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.core import attributes, heap, library, operators, pools
from tensorscript.frontend.core.session import invoke
from tensorscript.frontend.core.values import (
    BuiltinMethod,
    Complex,
    Union,
    python_type,
    type_name,
)
from tensorscript.frontend.python_ops import reals
from tensorscript.frontend.python_ops.primitives import definite
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import Float, Number, apply, select, to_int
from tensorscript.frontend.staging.registry import compiled, implements, raw
from tensorscript.frontend.staging.signals import Raises
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MIN
from tensorscript.ir.errors import CompileError

_BITS = 61
_MODULUS = 2**_BITS - 1
# The multipliers and the seed of the 64-bit xxHash, which Python uses for tuples.
_OUTER, _INNER, _SEED = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x27D4EB2F165667C5
_TUPLE_SALT, _TUPLE_INSTEAD_OF_ERROR = 3527539, 1546275796


def _signed(number: Any) -> Any:
    return (number - INT_MIN) % 2**64 + INT_MIN if isinstance(number, int) else number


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


def _mix_item(state: Any, code: Any) -> Any:
    state = _add(state, _times(code, _INNER))
    return _times(_shifted(state, 31) | ((state >> 33) & (2**31 - 1)), _OUTER)


def _finish_tuple(state: Any, length: Any) -> Any:
    state = _add(state, length ^ (_SEED ^ _TUPLE_SALT))
    return select(state == -1, _TUPLE_INSTEAD_OF_ERROR, state)


@compiled
def _tuple_hash(items: Any) -> Any:
    state = _SEED
    for item in items:
        state = _mix_item(state, hash(item))
    return _finish_tuple(state, len(items))


def _mix_letter(state: Any, code: Any) -> Any:
    return _add(_times(state, 1000003), code)


@compiled
def _text_hash(text: str) -> Any:
    state = 0
    for letter in text:
        state = _mix_letter(state, ord(letter))
    return state


@compiled
def _set_hash(items: frozenset[Any]) -> Any:
    state = 0
    for item in items:
        state ^= _mix_item(0, hash(item))
    return state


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
        return hash(value) if value == value else 0
    if isinstance(value, Number):
        if isinstance(value, Float):
            return _float_hash(value)
        return _never_minus_one(apply(ops.RemOp, to_int(value), _MODULUS))
    if isinstance(value, Complex):
        imaginary = _times(hash_of(value.imag), sys.hash_info.imag)
        return _never_minus_one(_add(hash_of(value.real), imaginary))
    if isinstance(value, str):
        return functools.reduce(_mix_letter, map(ord, value), 0)
    if isinstance(value, enum.Enum):
        return hash_of(value.name)
    return _object_hash(value)


def _object_hash(value: Any) -> Any:
    cls = python_type(value)
    if not isinstance(attributes.class_member(cls, "__hash__"), BuiltinMethod):
        return hash_of(operators.as_index(operators.call_special(value, "hash")))
    if isinstance(value, tuple):
        return _finish_tuple(functools.reduce(_mix_item, map(hash_of, value), _SEED), len(value))
    for base, function in (str, _text_hash), (tuple, _tuple_hash), (frozenset, _set_hash):
        if issubclass(cls, base):
            return invoke(function, library.from_library(value))
    # Compiled code has no addresses, so what goes by identity has one hash unless it is pooled.
    row = pools.row_of(value)
    return 0 if row is None else row


@raw
def scattered(key: Any) -> Any:
    """The key's hash, with low bits that are fit to pick a slot."""
    return _times(hash_of(key), _OUTER) >> 32
