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
from tensorscript.frontend.lib.torch.binding.parameters import DType, Real
from tensorscript.frontend.lib.torch.linalg import products
from tensorscript.frontend.lib.torch.nn import activations
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.numbers import max_int, to_float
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


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    """The mask is added, so NaNs stay."""
    mask = fitted(at_least_vector(mask), scores.shape)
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
    multiply = _grouped_product if enable_gqa else products.matmul
    scale = to_float(max_int(query.shape[-1], 1)) ** -0.5 if scale is None else scale

    def attend() -> Tensor:
        scores = multiply(query, swap_axes(key)) * scale
        if is_causal:
            earlier = arranging.diagonal_offsets(scores.shape[-2], scores.shape[-1], "torch") <= 0
            scores = prims.where(earlier, scores, -math.inf)
        if attn_mask is not None:
            scores = _masked(scores, attn_mask)
        return multiply(OPERATORS["dropout"](safe_softmax(scores, -1), dropout_p, True), value)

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
