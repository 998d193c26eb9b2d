"""The functions of `random`, and the methods of `random.Random`.

Those that are not here are compiled from their own source, over `random()`.
"""

import bisect
import hashlib
import inspect
import itertools
import operator
import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tensorscript.frontend.core.calls.stand_ins import call_implementations
from tensorscript.frontend.core.objects import operators
from tensorscript.frontend.core.objects.random_generators import (
    RandomGenerator,
    key_of_array,
    key_of_number,
)
from tensorscript.frontend.core.state.values import python_type, type_name
from tensorscript.frontend.lib.python.numeric import reals
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.numbers import Staged, assume, bounds
from tensorscript.frontend.staging.registry import attribute, from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir.errors import CompileError, OverflowLimitError
from tensorscript.ir.objects.generators import Family

Draw = Callable[..., Any]


class _Random(RandomGenerator):
    STANDS_FOR: ClassVar[type] = random.Random
    FAMILY: ClassVar[Family] = "python"


def _draws(name: str) -> Callable[[Draw], Draw]:
    """Register a method, and the module's function, which is that of the global generator."""

    def register(draw: Draw) -> Draw:
        @implements(getattr(random, name))
        @raw
        def as_function(*args: Any, **kwargs: Any) -> Any:
            return call_implementations(f"random.{name}", [draw], (_Random.of(None), *args), kwargs)

        if inspect.isfunction(unbound := getattr(random.Random, name)):
            implements(unbound)(draw)
        return method(random.Random, name)(draw)

    return register


def _key(seed: Any) -> Tensor | None:
    cls = python_type(seed)
    if seed is None:
        return None
    if cls in (int, bool) and isinstance(seed, Staged):
        return key_of_array(abs(scalar(seed, "int64")))
    if not issubclass(cls, int | float | str | bytes | bytearray):
        raise Raises(TypeError, "a {} is not a supported seed", type_name(seed))
    if isinstance(seed, Staged):
        raise NeedsStatic("a seed that is no int")
    if isinstance(seed, float):
        return key_of_number(hash(seed) % 2**64)
    if isinstance(seed, int):
        return key_of_number(abs(seed))
    content = seed.encode() if isinstance(seed, str) else seed
    return key_of_number(int.from_bytes(content + hashlib.sha512(content).digest()))


@implements(random.Random)
def new_generator(x: Any = None) -> _Random:
    return _Random.seeded(_key(x))


@_draws("seed")
def seed(self: Any, a: Any = None) -> None:
    _Random.of(self).seed(_key(a))


@_draws("random")
def uniform(self: Any) -> Any:
    return prims.item(_Random.of(self).draw("uniform", []))


@_draws("gauss")
@raw
def gauss(self: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    drawn = prims.item(_Random.of(self).draw("normal", []))
    return operators.binary("add", mu, operators.binary("mul", drawn, sigma))


@attribute(random.Random, "gauss_next")
def refuse_spare(self: Any) -> None:
    raise CompileError("`gauss_next` is not supported in compiled code", "Call `gauss()`.")


def _word(self: Any) -> Any:
    return prims.item(_Random.of(self).draw("bits", [], "uint32"))


def _up_to(self: Any, highest: Any) -> Any:
    drawn = _Random.of(self).integers(scalar(highest, "uint64"), [])
    return assume(prims.item(prims.cast(drawn, "int64")), 0, bounds(highest)[1])


@_draws("getrandbits")
@from_source
def bits(self: Any, k: int, /) -> Any:
    check(k >= 0, ValueError, "number of bits must be non-negative")
    check(k <= 64, OverflowLimitError, "{} random bits do not fit in 64", k)
    if k <= 32:
        return _word(self) >> 32 - k if k else 0
    return _word(self) | _word(self) >> 64 - k << 32


@_draws("randrange")
@from_source
def from_range(self: Any, start: int, stop: int | None = None, step: int = 1) -> Any:
    numbers = range(start) if stop is None else range(start, stop, step)
    check(len(numbers) > 0, ValueError, "empty range for randrange()")
    return numbers[_up_to(self, len(numbers) - 1)]


@_draws("randint")
@from_source
def between(self: Any, a: int, b: int) -> Any:
    low, high = operator.index(a), operator.index(b)
    check(low <= high, ValueError, "empty range for randint()")
    return low + _up_to(self, high - low)


@_draws("choice")
@from_source
def choice(self: Any, seq: Any) -> Any:
    check(len(seq) > 0, IndexError, "Cannot choose from an empty sequence")
    return seq[_up_to(self, len(seq) - 1)]


@_draws("choices")
@from_source
def choices(
    self: Any, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
) -> Any:
    if weights is None and cum_weights is None:
        return [population[int(self.random() * len(population))] for _ in range(k)]
    if weights is not None and cum_weights is not None:
        raise TypeError("Cannot specify both weights and cumulative weights")
    ends = cum_weights if weights is None else list(itertools.accumulate(weights))
    check(len(ends) == len(population), ValueError, "there must be one weight for each item")
    total, last = float(ends[-1]), len(ends) - 1
    check(total > 0.0 and reals.is_finite(total), ValueError, "the weights' sum must be positive")
    return [population[bisect.bisect(ends, self.random() * total, 0, last)] for _ in range(k)]


@_draws("shuffle")
@from_source
def shuffle(self: Any, x: Any) -> None:
    for last in range(len(x) - 1, 0, -1):
        other = _up_to(self, last)
        x[last], x[other] = x[other], x[last]


@_draws("sample")
@from_source
def sample(self: Any, population: Any, k: int) -> list[Any]:
    check(isinstance(population, Sequence), TypeError, "Population must be a sequence")
    count = len(population)
    check(0 <= k <= count, ValueError, "Sample larger than population or is negative")
    # CPython shuffles in part where a list is smaller than a set, and else draws until one is new.
    table = 1 if k > 5 else 0
    while 0 < table < 3 * k:
        table *= 4
    shuffles = count <= 21 + table
    moved: dict[int, int] = {}
    chosen: list[Any] = []
    while len(chosen) < k:
        last = count - 1 - len(chosen)
        other = _up_to(self, last if shuffles else count - 1)
        if shuffles or other not in moved:
            chosen.append(population[moved.get(other, other)])
            moved[other] = moved.get(last, last)
    return chosen
