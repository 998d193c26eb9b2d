"""Combines the elements under a window that slides over an array, for filters and convolutions."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorscript.frontend.lib.algorithms import indexing
from tensorscript.frontend.lib.algorithms.basics import full_like, known_as
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume, size_product
from tensorscript.frontend.staging.tensors import Tensor

# Up to so many places of a window are spelled out, and so make one pass over the array.
MOST_SPELLED = 64
_PLACES_IN_A_PASS = 8


def shifted(x: Tensor, widths: Sequence[Any], place: Sequence[Any]) -> Tensor:
    """For each position of the window, the element at this place in it."""
    for axis, (width, start) in enumerate(zip(widths, place, strict=True)):
        x = prims.narrow(x, axis, start, assume(x.shape[axis] - width + 1, 0))
    return x


def places_in(widths: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, widths))


def folded(
    x: Tensor,
    widths: Sequence[Any],
    combine: Callable[[Tensor, Tensor, Sequence[Any]], Tensor],
    start: Any,
) -> Tensor:
    """`total = combine(total, elements, place)` for each place in the window, in C order."""
    shape = [assume(size - width + 1, 0) for size, width in zip(x.shape, widths, strict=True)]
    total, count = full_like(x, start, shape), size_product(widths)

    def with_places(places: Any) -> Tensor:
        def step(found: Tensor, place: Sequence[Any]) -> Tensor:
            return combine(found, known_as(shifted(x, widths, place), shape), place)

        return functools.reduce(step, places, total)

    if isinstance(count, int) and count <= MOST_SPELLED:
        return with_places(places_in(widths))

    def add(first: Any, number: int) -> None:
        prims.write(
            total, with_places(indexing.unravel(first + it, widths) for it in range(number))
        )

    rest = count % _PLACES_IN_A_PASS
    for_range(count // _PLACES_IN_A_PASS, lambda it: add(it * _PLACES_IN_A_PASS, _PLACES_IN_A_PASS))
    for_range(rest, lambda it: add(count - rest + it, 1))
    return total


def element(x: Tensor, place: Sequence[Any]) -> Tensor:
    for position in place:
        x = prims.select(x, 0, position)
    return x


def correlated(x: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of each window that lies wholly inside `x`."""
    return folded(x, weights.shape, lambda total, it, at: total + it * element(weights, at), 0)
