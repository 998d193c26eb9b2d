"""Looking up rows of a table, one by one or in bags."""

from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import all_true, at, known_as, maximum, spread
from tensorscript.frontend.lib.algorithms.segments import lengths_of, slots_of, sums_between, taken
from tensorscript.frontend.lib.torch.binding.axes import (
    choice,
    full,
    iota,
    require,
    require_rank,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import define, stands_for
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Scalar
from tensorscript.frontend.lib.torch.math import reductions
from tensorscript.frontend.lib.torch.tensor.indexing import checked_index, index_reduce_
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import max_int, same_int, select
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.C)

_WIDE_FLOATS = ("float32", "float64")


@define("embedding")
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: Integer = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    require_rank(weight, 2)
    rows = checked_index(indices, weight.shape[0], IndexError)
    if same_int(padding_idx, -1) and not scale_grad_by_freq:
        return taken(weight, rows)
    return named(
        "embedding", [weight, rows], [padding_idx, scale_grad_by_freq], lambda: taken(weight, rows)
    )


@stands_for(torch.nn.functional.embedding)
def look_up(
    input: Tensor,
    weight: Tensor,
    padding_idx: Integer | None = None,
    max_norm: Scalar | None = None,
    norm_type: Scalar = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None:
        # PyTorch shrinks the rows in the weight itself.
        rows = embedding(weight, input)
        norms = reductions.vector_norm(rows, norm_type, [-1], True)
        shrunk = prims.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
        prims.scatter(detach(weight), [input], shrunk, checked=False)
    if padding_idx is None:
        return embedding(weight, input, -1, scale_grad_by_freq)
    skipped = select(padding_idx < 0, padding_idx + weight.shape[0], padding_idx)
    return embedding(weight, input, skipped, scale_grad_by_freq)


@stands_for(torch.nn.functional.embedding_bag)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: Scalar | None = None,
    norm_type: Scalar = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: Integer | None = None,
) -> Tensor:
    check(input.ndim == (2 if offsets is None else 1), ValueError, "only a vector takes offsets")
    indices, factors = prims.cast(input, "int64"), per_sample_weights
    if factors is not None:
        check(mode == "sum", NotImplementedError, "per_sample_weights needs mode='sum'")
        factors = with_sizes(factors, input.shape)

    def all_rows() -> Tensor:
        rows = look_up(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
        return rows if factors is None else rows * spread(factors, after=1)

    is_plain = padding_idx is None and mode in ("sum", "mean") and weight.dtype in _WIDE_FLOATS
    if offsets is None and is_plain:
        # Bags of one length are an axis.
        totals = prims.reduce(all_rows(), "add", [1])
        return totals if mode == "sum" else totals / max_int(input.shape[1], 1)
    if offsets is None:
        edges = iota(input.shape[0] + 1) * input.shape[1]
    else:
        edges = edges_of_bags(offsets, input.shape[0], include_last_offset)
        require((edges.shape[0] == 1) | (prims.item(at(edges, 0, 0)) == 0), "offsets[0] must be 0")
    if not is_plain:
        is_skipped = None if padding_idx is None else indices == padding_idx % weight.shape[0]
        return _scattered_bags(prims.flatten(all_rows(), 0, -2), edges, mode, is_skipped)
    totals = sums_between(all_rows(), edges)
    counts = prims.cast(maximum(lengths_of(edges), 1), totals.dtype)
    return totals if mode == "sum" else totals / spread(counts, after=1)


def edges_of_bags(offsets: Tensor, length: Any, has_last: bool) -> Tensor:
    """Where each bag starts, and where the last one ends."""
    require_rank(offsets, 1)
    edges = prims.cast(offsets, "int64")
    edges = edges if has_last else prims.concat([edges, full([1], length, "int64")], 0)
    require(edges.shape[0] > 0, "include_last_offset needs an offset")
    is_inside = all_true((edges >= 0) & (edges <= length))
    require(is_inside & all_true(lengths_of(edges) >= 0), "the offsets are out of order")
    return edges


def _scattered_bags(rows: Tensor, edges: Tensor, mode: str, is_skipped: Tensor | None) -> Tensor:
    count, bags = edges.shape[0] - 1, slots_of(edges, rows.shape[0])
    if is_skipped is not None:
        bags = prims.where(known_as(prims.flatten(is_skipped), bags.shape), 0, bags)
    how = choice("mode", mode, {"sum": "sum", "mean": "mean", "max": "amax"})
    result = full([count + 2, rows.shape[1]], 0, rows.dtype)
    index_reduce_(result, 0, bags, rows, how, include_self=mode == "sum")
    if mode == "max":
        result = kinks.with_slope(result, _first_maxima(rows, bags, result))
    return prims.copy(prims.narrow(result, 0, 1, count))


def _first_maxima(rows: Tensor, bags: Tensor, maxima: Tensor) -> Tensor:
    """The maxima again, each read from the first row of its bag that has it."""
    length, places = rows.shape[0], spread(iota(rows.shape[0]), after=1)
    is_largest = rows == prims.gather(maxima, [bags], checked=False)
    first = full(maxima.shape, length, "int64")
    prims.scatter(first, [bags], prims.where(is_largest, places, length), 0, "min", checked=False)
    padded = arranging.pad(rows, [(0, 1), (0, 0)])
    return arranging.take_along_axis(padded, first, 0, checked=False)
