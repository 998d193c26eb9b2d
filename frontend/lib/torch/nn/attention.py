"""Scaled dot-product attention. The layers around it compile from their own source."""

import math

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import swap_axes
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    axis_of,
    full,
    require,
    with_rank_of,
)
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define, fitted
from tensorscript.frontend.lib.torch.binding.dtypes import (
    in_float32,
    require_float,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import DType, Integer, Real
from tensorscript.frontend.lib.torch.linalg import products
from tensorscript.frontend.lib.torch.nn import activations
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.numbers import max_int, same_int, to_float
from tensorscript.frontend.staging.tensors import Tensor


def _grouped_product(x: Tensor, shared: Tensor) -> Tensor:
    """The heads of `x` that share one head of `shared` are one matrix, so nothing is repeated."""
    require(min(x.ndim, shared.ndim) >= 3, "grouped attention needs at least 3 dimensions")
    *batch, heads, rows, width = x.shape
    groups = shared.shape[-3]
    require(heads % groups == 0, "the key and value heads must divide the query heads")
    if (heads == groups) is True:
        return products.matmul(x, shared)
    stacked = prims.regroup(x, [*batch, groups, heads // groups * rows, width])
    product = products.matmul(stacked, shared)
    return prims.regroup(product, [*product.shape[:-3], heads, rows, product.shape[-1]])


def _groups_apart(query: Tensor, key: Tensor, value: Tensor) -> int | None:
    """The number of shared heads, if they are better broadcast than their queries stacked.

    Only then can one kernel do all of attention. A single query gains more from stacking.
    """
    if min(query.ndim, key.ndim, value.ndim) < 3 or same_int(query.shape[-2], 1):
        return None
    heads, groups = query.shape[-3], key.shape[-3]
    if not (
        isinstance(heads, int) and isinstance(groups, int) and same_int(value.shape[-3], groups)
    ):
        return None
    return groups if 0 < groups < heads and heads % groups == 0 else None


def _split_heads(x: Tensor, groups: int) -> Tensor:
    if x.ndim < 3:
        return x
    *batch, heads, rows, width = x.shape
    if same_int(heads, 1) or same_int(heads, groups):
        return prims.unsqueeze(x, x.ndim - 2)
    return prims.regroup(x, [*batch, groups, heads // groups, rows, width])


def _with_heads_joined(x: Tensor) -> list[Integer]:
    *batch, groups, each, rows, width = x.shape
    return [*batch, groups * each, rows, width]


def _masked(scores: Tensor, mask: Tensor, groups: int | None) -> Tensor:
    """The mask is added, so NaNs stay."""
    mask = fitted(at_least_vector(mask), _with_heads_joined(scores) if groups else scores.shape)
    mask = _split_heads(mask, groups) if groups else mask
    if mask.dtype == "bool":
        return scores + prims.where(mask, full((), 0, scores.dtype), -math.inf)
    return scores + prims.cast(require_float(mask), scores.dtype)


@define("scaled_dot_product_attention")
@in_float32
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: Real = 0.0,
    is_causal: bool = False,
    *,
    scale: Real | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require_same_dtype(require_float(query), key, value)
    require(min(query.ndim, key.ndim, value.ndim) >= 2, "attention needs at least 2 dimensions")
    groups = _groups_apart(query, key, value) if enable_gqa else None
    multiply = _grouped_product if enable_gqa and not groups else products.matmul
    scale = to_float(max_int(query.shape[-1], 1)) ** -0.5 if scale is None else scale

    def attend() -> Tensor:
        q, k, v = (_split_heads(it, groups) if groups else it for it in (query, key, value))
        scores = multiply(q, swap_axes(k)) * scale
        if is_causal:
            earlier = arranging.diagonal_offsets(scores.shape[-2], scores.shape[-1], "torch") <= 0
            scores = prims.where(earlier, scores, -math.inf)
        if attn_mask is not None:
            scores = _masked(scores, attn_mask, groups)
        result = multiply(OPERATORS["dropout"](safe_softmax(scores, -1), dropout_p, True), v)
        return prims.regroup(result, _with_heads_joined(result)) if groups else result

    if (dropout_p == 0) is not True:
        return attend()
    tensors = [query, key, value] + ([] if attn_mask is None else [attn_mask])
    return named("attention", tensors, [to_float(scale), is_causal, enable_gqa], attend)


@define("_safe_softmax")
def safe_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """A softmax in which a row that is all minus infinity gives zeros."""
    axis, x = axis_of(input, dim), at_least_vector(prims.coerce(input, dtype or input.dtype))

    def weights() -> Tensor:
        top = prims.reduce(x, "max", [axis], keep=True)
        return prims.where(top == -math.inf, 0, activations.softmax(x, axis))

    return with_rank_of(prims.composite("safe_softmax", [require_float(x), axis], weights), input)
