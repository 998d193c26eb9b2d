"""NumPy's random generators, their seeding, and the draws that its distributions start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects.random_generators import (
    RandomGenerator,
    key_of_array,
    key_of_number,
)
from tensorscript.frontend.core.state.values import Bundle, python_type, type_name
from tensorscript.frontend.lib.algorithms.basics import all_true, as_index
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy.arguments import as_array, is_sequence
from tensorscript.frontend.lib.numpy.math.formulas import log
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import INTEGERS
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.generators import Family

FAMILY = StandInFamily(may_be_probed=False)


class Generator(RandomGenerator):
    """The staged form of `np.random.Generator`."""

    STANDS_FOR: ClassVar[type] = np.random.Generator
    FAMILY: ClassVar[Family] = "generator"


class RandomState(RandomGenerator):
    """The staged form of `np.random.RandomState`."""

    STANDS_FOR: ClassVar[type] = np.random.RandomState
    FAMILY: ClassVar[Family] = "numpy"


@dataclass(frozen=True, eq=False)
class _SeedSequence(Bundle):
    STANDS_FOR: ClassVar[type] = np.random.SeedSequence
    key: Tensor


@dataclass(frozen=True, eq=False)
class _Pcg(Bundle):
    STANDS_FOR: ClassVar[type] = np.random.PCG64
    generator: Generator


def source_of(receiver: object) -> RandomGenerator:
    """The generator whose method is called. None is the one behind `np.random`'s functions."""
    is_modern = issubclass(python_type(receiver), np.random.Generator)
    return Generator.of(receiver) if is_modern else RandomState.of(receiver)


def uniform(source: RandomGenerator, shape: Sequence[Any], dtype: str = "float64") -> Tensor:
    return source.draw("uniform", shape, dtype)


def normal(source: RandomGenerator, shape: Sequence[Any], dtype: str = "float64") -> Tensor:
    return source.draw("normal", shape, dtype)


def exponential(source: RandomGenerator, shape: Sequence[Any], dtype: str = "float64") -> Tensor:
    if isinstance(source, Generator):
        return source.draw("exponential", shape, dtype)
    found: Tensor = -log(1 - uniform(source, shape))
    return found


def _seed_numbers(seed: Any) -> Tensor:
    if python_type(seed).__module__.startswith("numpy.random"):
        raise CompileError(
            f"compiled code cannot make this generator from a {type_name(seed)}",
            "Seed it with integers, or make the generator outside and pass it in.",
        )
    numbers = as_array(seed if is_sequence(seed) else as_index(seed))
    check(
        (numbers.dtype in (*INTEGERS, "bool")) | (numbers.numel() == 0),
        TypeError,
        "a seed must be made of integers",
    )
    return numbers


def _sequence_key(seed: Any) -> Tensor:
    if isinstance(seed, _SeedSequence):
        return seed.key
    if isinstance(seed, list | tuple) and any(isinstance(part, int) for part in seed):
        return prims.concat([_sequence_key(part) for part in seed], 0)
    if isinstance(seed, int):
        check(seed >= 0, ValueError, "expected non-negative integer")
        return key_of_number(seed)
    numbers = _seed_numbers(seed)
    check(all_true(numbers >= 0), ValueError, "expected non-negative integer")
    return key_of_array(numbers)


@implements(np.random.SeedSequence)
def _seed_sequence(entropy: Any = None) -> _SeedSequence:
    if entropy is None:
        return _SeedSequence(prims.narrow(Generator.seeded(None).words, 0, 0, 4))
    return _SeedSequence(_sequence_key(entropy))


@implements(np.random.PCG64)
def _pcg(seed: Any = None) -> _Pcg:
    return _Pcg(Generator.seeded(None if seed is None else _sequence_key(seed)))


@implements(np.random.default_rng)
def _default_rng(seed: Any = None) -> Generator:
    if isinstance(seed, Generator):
        return seed
    return (seed if isinstance(seed, _Pcg) else _pcg(seed)).generator


@implements(np.random.Generator)
def _generator(bit_generator: Any) -> Generator:
    if not isinstance(bit_generator, _Pcg):
        raise CompileError(
            "compiled code makes a Generator only over a PCG64 that it has made itself",
            "Use `np.random.default_rng(seed)`, or make the generator outside and pass it in.",
        )
    return bit_generator.generator


def reseed(source: RandomGenerator, seed: Any = None) -> None:
    """`RandomState.seed`."""
    if seed is None:
        source.seed(None)
        return
    message = "Seed must be between 0 and 2**32 - 1"
    check(not isinstance(seed, int) or 0 <= seed < 2**32, ValueError, message)
    numbers = prims.cast(_seed_numbers(seed), "uint64")
    check(all_true(numbers < 2**32), ValueError, message)
    key = prims.flatten(numbers)
    check(key.shape[0] > 0, ValueError, "Seed must be non-empty")
    # An array of one item counts as a number, though a list does not.
    is_number = key.shape[0] == 1 if isinstance(seed, Tensor) else not numbers.ndim
    check(is_number | (numbers.ndim == 1), ValueError, "Seed array must be 1-d")
    either(
        is_number,
        lambda: source.seed(prims.select(key, 0, 0)),
        lambda: source.seed(prims.cast(key, "uint32")),
    )


@implements(np.random.RandomState)
def _random_state(seed: Any = None) -> RandomState:
    made = RandomState.blank()
    reseed(made, seed)
    return made
