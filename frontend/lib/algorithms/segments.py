"""Sums of consecutive runs of rows. Segment i is from `edges[i]` up to `edges[i + 1]`."""

from collections.abc import Callable
from typing import Any

from tensorscript.frontend.lib.algorithms.basics import (
    known_as,
    library_of,
    maximum,
    minimum,
    over_all,
    spread,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume, max_int
from tensorscript.frontend.staging.tensors import Tensor

# Picks some items of a tensor that has one for each row.
Choice = Callable[[Tensor], Tensor]

_MOST_PADDED = 3  # times the rows that there are


def taken(x: Tensor, places: Tensor) -> Tensor:
    """The rows at places that are certainly in range."""
    return prims.gather(x, [places], checked=False)


def lengths_of(edges: Tensor) -> Tensor:
    count = edges.shape[0] - 1
    return prims.narrow(edges, 0, 1, count) - prims.narrow(edges, 0, 0, count)


def sums_between(
    edges: Tensor, length: Any, rows_in: Callable[[Choice], Tensor], otherwise: Callable[[], Tensor]
) -> Tensor:
    """One reduction over segments that are padded to one length, or `otherwise` if very uneven.

    The edges must not fall, nor leave the `length` rows. `rows_in` computes the chosen rows.
    """
    lengths = lengths_of(edges)
    count, longest = lengths.shape[0], assume(prims.item(maximum(over_all(lengths, "max"), 0)), 0)

    def padded() -> Tensor:
        starts, steps = prims.narrow(edges, 0, 0, count), prims.iota(longest, library_of(edges))
        places = minimum(spread(starts, after=1) + steps, length - 1)
        is_inside = steps < spread(lengths, after=1)

        def masked(x: Tensor) -> Tensor:
            return prims.where(spread(is_inside, after=x.ndim - 2), x, 0)

        # The operands are masked too, or an infinite one would reach a gradient as NaN.
        return prims.reduce(masked(rows_in(lambda x: masked(taken(x, places)))), "add", [1])

    found = either(longest <= length // max_int(count, 1) * _MOST_PADDED, padded, otherwise)
    return known_as(found, [count, *found.shape[1:]])
