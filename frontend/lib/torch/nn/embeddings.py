"""Looking up rows of a table, one by one or in bags."""

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import spread
from tensorscript.frontend.lib.algorithms.sorting import search_sorted
from tensorscript.frontend.lib.torch.binding.axes import (
    choice,
    full,
    iota,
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

    def gathered() -> Tensor:
        return prims.gather(weight, [rows], checked=False)

    if same_int(padding_idx, -1) and not scale_grad_by_freq:
        return gathered()
    return named("embedding", [weight, rows], [padding_idx, scale_grad_by_freq], gathered)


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
    indices = prims.cast(prims.flatten(input), "int64")
    rows = look_up(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    if per_sample_weights is not None:
        check(mode == "sum", NotImplementedError, "per_sample_weights needs mode='sum'")
        rows = rows * spread(with_sizes(prims.flatten(per_sample_weights), indices.shape), after=1)
    is_regular = offsets is None and padding_idx is None and weight.dtype in ("float32", "float64")
    if is_regular and mode in ("sum", "mean"):
        # Bags of one length are an axis.
        totals = prims.reduce(prims.regroup(rows, [*input.shape, weight.shape[1]]), "add", [1])
        return totals if mode == "sum" else totals / max_int(input.shape[1], 1)
    starts = (
        iota(input.shape[0]) * input.shape[1] if offsets is None else prims.cast(offsets, "int64")
    )
    count = max_int(starts.shape[0] - (offsets is not None and include_last_offset), 0)
    # What belongs to no bag goes to a spare one at the end.
    bags = search_sorted(starts, iota(indices.shape[0]), right=True) - 1
    if padding_idx is not None:
        bags = prims.where(indices == padding_idx % weight.shape[0], count, bags)
    how = choice("mode", mode, {"sum": "sum", "mean": "mean", "max": "amax"})
    result = full([count + 1, weight.shape[1]], 0, weight.dtype)
    index_reduce_(result, 0, bags, rows, how, include_self=False)
    if mode == "max":
        result = kinks.with_slope(result, _first_maxima(rows, bags, result))
    return prims.narrow(result, 0, 0, count)


def _first_maxima(rows: Tensor, bags: Tensor, maxima: Tensor) -> Tensor:
    """The maxima again, each read from the first row of its bag that has it."""
    length, places = rows.shape[0], spread(iota(rows.shape[0]), after=1)
    is_largest = rows == prims.gather(maxima, [bags], checked=False)
    first = full(maxima.shape, length, "int64")
    prims.scatter(first, [bags], prims.where(is_largest, places, length), 0, "min", checked=False)
    padded = arranging.pad(rows, [(0, 1), (0, 0)])
    return arranging.take_along_axis(padded, first, 0, checked=False)
