"""The functions of `random`, which draw from the graph's one stream.

Those that are not here are compiled from their own source, over `random()`.
"""

import bisect
import itertools
import random
from typing import Any

from tensorscript.frontend.core import operators
from tensorscript.frontend.python_ops import reals
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume, bounds, min_int
from tensorscript.frontend.staging.registry import compiled, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.errors import CompileError

_SHARED = vars(random)["_inst"]
# A draw has 53 bits. Up to this many outcomes, that leaves each about as likely as the others.
_MOST_OUTCOMES = 2**32


def _draw(distribution: str) -> Any:
    return prims.item(prims.random([], distribution, "float64", "array"))


@implements(random.Random)
@method(random.Random, "seed", "gauss", "getrandbits", "_randbelow")
@raw
def refuse_generator(*args: Any, **kwargs: Any) -> None:
    raise CompileError(
        "a `random.Random` of your own is not supported in compiled code",
        "Call the module's functions, such as `random.random()`, after `random.seed(n)`.",
    )


@method(random.Random, "random")
def draw_from(generator: Any) -> Any:
    return uniform() if generator is _SHARED else refuse_generator()


@implements(random.random)
def uniform() -> Any:
    return _draw("uniform")


@implements(random.seed)
@raw
def seed(a: Any) -> None:
    prims.seed(operators.as_index(a))


@implements(random.gauss, random.normalvariate)
@raw
def normal(mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return operators.binary("add", mu, operators.binary("mul", _draw("normal"), sigma))


def _scaled_draw(count: Any) -> Any:
    return assume(min_int(reals.truncated(uniform() * count), count - 1), 0, bounds(count)[1] - 1)


@compiled
def _below(count: int) -> Any:
    if count <= _MOST_OUTCOMES:
        return _scaled_draw(count)
    while True:
        high, low = _scaled_draw((count >> 31) + 1), _scaled_draw(2**31)
        if (high << 31) + low < count:
            return (high << 31) + low


@implements(random.getrandbits)
@compiled
def bits(k: int, /) -> Any:
    return _below(1 << k)


@implements(random.randrange)
@compiled
def from_range(start: int, stop: int | None = None, step: int = 1) -> Any:
    numbers = range(start) if stop is None else range(start, stop, step)
    check(len(numbers) > 0, ValueError, "empty range for randrange()")
    return numbers[_below(len(numbers))]


implements(random.randint)(compiled(lambda a, b: random.randrange(a, b + 1)))


@implements(random.choice)
@compiled
def choice(seq: Any) -> Any:
    check(len(seq) > 0, IndexError, "Cannot choose from an empty sequence")
    return seq[_scaled_draw(len(seq))]


@implements(random.choices)
@compiled
def choices(population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1) -> Any:
    if weights is None and cum_weights is None:
        return [random.choice(population) for _ in range(k)]
    if weights is not None and cum_weights is not None:
        raise TypeError("Cannot specify both weights and cumulative weights")
    ends = cum_weights if weights is None else list(itertools.accumulate(weights))
    check(len(ends) == len(population), ValueError, "there must be one weight for each item")
    total, last = float(ends[-1]), len(ends) - 1
    check(total > 0.0 and reals.is_finite(total), ValueError, "the weights' sum must be positive")
    return [population[bisect.bisect(ends, uniform() * total, 0, last)] for _ in range(k)]


@implements(random.shuffle)
@compiled
def shuffle(x: Any) -> None:
    for last in range(len(x) - 1, 0, -1):
        other = _scaled_draw(last + 1)
        x[last], x[other] = x[other], x[last]


@implements(random.sample)
@compiled
def sample(population: Any, k: int) -> list[Any]:
    count = len(population)
    check(0 <= k <= count, ValueError, "Sample larger than population or is negative")
    # A partial shuffle of the positions, of which only those that have moved are stored.
    moved: dict[int, int] = {}
    chosen = []
    for last in range(count - 1, count - 1 - k, -1):
        other = _below(last + 1)
        chosen.append(population[moved.get(other, other)])
        moved[other] = moved.get(last, last)
    return chosen
