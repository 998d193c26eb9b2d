"""Applies a function of numbers to each element of arrays, in a nest of loops."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.lib.algorithms import indexing
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import call, from_source
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes


@from_source
def _each_index(count: int, body: Callable[[Any], None]) -> None:
    for index in range(count):
        body(index)


def each_position(
    shape: Sequence[Any], body: Callable[[tuple[Any, ...]], None], outer: tuple[Any, ...] = ()
) -> None:
    """`body(position)` for each position in the shape, in C order."""
    if len(outer) == len(shape):
        body(outer)
    else:
        _each_index(shape[len(outer)], lambda index: each_position(shape, body, (*outer, index)))


def mapped(function: Any, arrays: Sequence[Tensor], dtype: str) -> Tensor:
    """A new array of `function`'s result for the scalars at each position. The arrays broadcast."""
    shape = broadcast_shapes([x.shape for x in arrays], ValueError)
    operands = [prims.expand(x, shape) for x in arrays]
    results = prims.full(shape, 0, dtype, "array")

    def fill(position: tuple[Any, ...]) -> None:
        found = call(function, *(indexing.get(x, position) for x in operands))
        call(operator.setitem, results, position, found)

    each_position(shape, fill)
    return results
