"""Where random numbers come from.

A generator that the program seeds itself has a stream of its own, so the same seed gives the
same numbers. All other generators, and `np.random`'s functions, draw from the graph's stream.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorscript.frontend.arrays.basics import as_index, sqrt
from tensorscript.frontend.core.values import Bundle
from tensorscript.frontend.numpy_ops.arguments import ints_of
from tensorscript.frontend.numpy_ops.formulas import log1p
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, elementwise, scalar
from tensorscript.ir import ops

# The constants of SplitMix64, which hashes a counter.
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)


@dataclass(frozen=True, eq=False)
class _Seeded(Bundle):
    counter: Tensor


class _SeededGenerator(_Seeded):
    STANDS_FOR: ClassVar[type] = np.random.Generator


class _SeededRandomState(_Seeded):
    STANDS_FOR: ClassVar[type] = np.random.RandomState


def _hashed(bits: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        bits = (bits ^ elementwise(ops.ShiftRightOp, bits, shift)) * factor
    return bits ^ elementwise(ops.ShiftRightOp, bits, 31)


def uniform(source: Any, shape: Sequence[Any]) -> Tensor:
    """Doubles from 0 up to 1."""
    if not isinstance(source, _Seeded):
        return prims.random(shape, "uniform", "float64", "array")
    sizes = prims.checked_sizes(shape, ValueError)
    count = math.prod(sizes)
    bits = _hashed(source.counter + prims.cast(prims.iota(count), "uint64") * _INCREMENT)
    prims.write(source.counter, source.counter + scalar(count, "uint64") * _INCREMENT)
    fractions = prims.cast(elementwise(ops.ShiftRightOp, bits, 11), "float64") * 2.0**-53
    return prims.regroup(fractions, sizes)


def exponential(source: Any, shape: Sequence[Any]) -> Tensor:
    found: Tensor = -log1p(-uniform(source, shape))
    return found


def normal(source: Any, shape: Sequence[Any]) -> Tensor:
    if not isinstance(source, _Seeded):
        return prims.random(shape, "normal", "float64", "array")
    radius = sqrt(exponential(source, shape) * 2)
    return radius * elementwise(ops.CosOp, uniform(source, shape) * (2 * math.pi))


def _first_counter(seed: Any) -> Tensor:
    if seed is None:
        return _hashed(prims.cast(uniform(None, []) * 2.0**53, "uint64"))
    counter = scalar(_INCREMENT, "uint64")
    for part in ints_of(seed):
        check(part >= 0, ValueError, "a seed must not be negative")
        counter = _hashed(counter + part)
    return counter


@implements(np.random.default_rng)
def _default_rng(seed: Any = None) -> Any:
    if isinstance(seed, np.random.Generator | _SeededGenerator):
        return seed
    return _SeededGenerator(_first_counter(seed))


@implements(np.random.RandomState)
def _random_state(seed: Any = None) -> Any:
    return _SeededRandomState(_first_counter(seed))


def reseed(source: Any, seed: Any) -> None:
    if isinstance(source, _Seeded):
        prims.write(source.counter, _first_counter(seed))
        return
    number = as_index(seed)
    check((number >= 0) & (number < 2**32), ValueError, "Seed must be between 0 and 2**32 - 1")
    prims.seed(number)
