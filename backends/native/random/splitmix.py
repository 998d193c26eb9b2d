"""Random numbers from SplitMix64, whose every draw is a hash of its place in the stream.

So a fill claims its places with one atomic addition, and then runs in vectors.
"""

import math

import numpy as np

from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementary, trigonometry
from tensorscript.backends.native.math.approximation import sqrt
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.tir import Index, Pointer, Value

_GAMMA = 0x9E3779B97F4A7C15
_PLACE, _IS_SEEDED = range(2)


def _state() -> Pointer:
    return tir.global_data("random", "int64", 2)


def _hash(place: Value) -> Value:
    bits = (place ^ place >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def _uniform(place: Value, dtype: str) -> Value:
    digits = np.finfo(dtype).nmant + 1
    whole = (_hash(place) >> 64 - digits).cast("int32" if digits < 32 else "int64")
    return whole.cast(dtype) * 2.0**-digits


def _normal(place: Value, dtype: str) -> Value:
    """The Box-Muller transform of two draws."""
    radius = sqrt(abs(2 * elementary.log(1 - _uniform(place, dtype))))
    return radius * trigonometry.cos(_uniform(place + _GAMMA, dtype) * math.tau)


def seed(value: Index) -> None:
    start = _hash(tir.as_value(value).cast("uint64") + _GAMMA)
    tir.atomic_update("xchg", _state() + _PLACE, start.cast("int64"))
    tir.atomic_update("xchg", _state() + _IS_SEEDED, 1)


def _reserve(draws: Value) -> Value:
    with tir.if_(tir.atomic_load(_state() + _IS_SEEDED) == 0, likely=False):
        entropy = tir.stack("int64", 1)
        entropy[0] = entropy.address
        platform.fill_with_entropy(entropy, 8)
        seed(entropy[0])
    span = (draws.cast("uint64") * _GAMMA).cast("int64")
    return tir.atomic_update("add", _state() + _PLACE, span).cast("uint64")


def fill(out: Pointer, count: Index, distribution: str) -> None:
    draw, draws_each = (_uniform, 1) if distribution == "uniform" else (_normal, 2)
    lanes = tir.current_target().lanes(out.dtype)

    def body(items: Pointer, length: Value) -> None:
        start = _reserve(length * draws_each)
        with tir.loop(0, length, lanes) as first:
            places = start + (tir.ramp(first, 1, lanes) * draws_each).cast("uint64") * _GAMMA
            items.store(first, draw(places, out.dtype), tir.first_lanes(length - first, lanes))

    tir.function((distribution, out.dtype), [out.type, "int64"], [], body)(out, count)
