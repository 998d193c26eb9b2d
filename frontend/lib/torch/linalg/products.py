"""Matrix products, contractions and distances."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from tensorscript.frontend.lib.algorithms import arranging, einsum
from tensorscript.frontend.lib.algorithms.arranging import diagonal_offsets, roll
from tensorscript.frontend.lib.algorithms.basics import (
    conjugate,
    is_nan,
    maximum,
    spread,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.indexing import get
from tensorscript.frontend.lib.torch.binding.axes import replaced, require, require_rank, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import define, fitted, stands_for
from tensorscript.frontend.lib.torch.binding.dtypes import (
    bfloat16_in_float32,
    in_float32,
    promote_to_float,
    promote_types,
    require_dtype,
    require_float,
    require_inexact,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import (
    Dims,
    Real,
    Scalar,
    Tensors,
    read_tensor,
    unsupported,
)
from tensorscript.frontend.lib.torch.math import binary, reductions
from tensorscript.frontend.lib.torch.tensor.views import broadcast_tensors
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.dtypes import INEXACT, NUMERIC
from tensorscript.frontend.staging.numbers import select, to_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes, is_complex
from tensorscript.ir.errors import UnsupportedLimitError


@define("matmul", "linalg_matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    require(input.ndim > 0 and other.ndim > 0, "both arguments to matmul need to be at least 1D")
    require_same_dtype(require_dtype(input, NUMERIC), other)
    return prims.matmul(input, other)


def _ranked(a: Tensor, first: int, b: Tensor, second: int) -> Tensor:
    require_rank(a, first)
    require_rank(b, second)
    return matmul(a, b)


@define("mm")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _ranked(input, 2, mat2, 2)


@define("mv")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _ranked(input, 2, vec, 1)


@define("vdot")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return dot(conjugate(input), other)


@define("dot")
def dot(input: Tensor, other: Tensor) -> Tensor:
    return _ranked(input, 1, other, 1)


@define("bmm")
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    require_rank(input, 3)
    require_rank(mat2, 3)
    return matmul(input, with_sizes(mat2, [input.shape[0], *mat2.shape[1:]]))


@define("outer", "ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    require_rank(input, 1)
    require_rank(vec2, 1)
    return binary.mul(spread(input, after=1), vec2)


def _unless_zero(factor: Any, x: Tensor) -> Tensor:
    """BLAS skips a term whose factor is 0, so its NaNs do not count."""
    is_zero = not is_complex(factor) and factor == 0
    return x if is_zero is False else prims.where(prims.full((), is_zero, "bool", "torch"), 0, x)


def _accumulated(base: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    require_same_dtype(base, product)
    if product.dtype not in INEXACT:
        beta, alpha = to_int(beta), to_int(alpha)
    base, product = fitted(base, product.shape), binary.scaled(product, alpha)
    if binary.is_exactly(beta, 0):
        return product
    return binary.add(product, _unless_zero(beta, binary.scaled(base, beta)))


def _rounded_once(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A back end adds a float16 product to its bias unrounded, but only if neither is scaled."""

    @functools.wraps(function)
    def compute(*args: Any, **factors: Any) -> Tensor:
        is_plain = all(binary.is_exactly(it, 1) for it in factors.values())
        return (bfloat16_in_float32 if is_plain else in_float32)(function)(*args, **factors)

    return compute


@define("addmm")
@_rounded_once
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Any:
    return _accumulated(input, _unless_zero(alpha, mm(mat1, mat2)), beta, alpha)


@define("addmv")
@_rounded_once
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Any:
    return _accumulated(input, _unless_zero(alpha, mv(mat, vec)), beta, alpha)


@define("addr")
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Any:
    return _accumulated(input, outer(vec1, vec2), beta, alpha)


@define("baddbmm")
@_rounded_once
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    return _accumulated(input, _unless_zero(alpha, bmm(batch1, batch2)), beta, alpha)


@define("addbmm")
@in_float32
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    product = prims.reduce(bmm(batch1, batch2), "add", [0])
    return _accumulated(input, _unless_zero(alpha, product), beta, alpha)


@define("linear")
@bfloat16_in_float32
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require_rank(weight, 1, 2)
    require_same_dtype(input, bias)
    product = matmul(input, swap_axes(weight) if weight.ndim == 2 else weight)
    return product if bias is None else product + fitted(bias, product.shape)


@define("bilinear")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require_same_dtype(input1, input2, weight, bias)
    product = einsum.einsum("...i,oij,...j->...o", [input1, weight, input2])
    return product if bias is None else product + bias


@define("inner")
def inner(input: Tensor, other: Tensor) -> Tensor:
    if not (input.ndim and other.ndim):
        return binary.mul(input, other)
    require_same_dtype(input, other)
    return einsum.tensordot(input, other, [-1], [-1])


@define("linalg_vecdot")
def vecdot(input: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    require_same_dtype(require_inexact(input), y)
    return reductions.total(conjugate(input) * y, [dim])


@define("linalg_multi_dot", "chain_matmul")
def multi_dot(tensors: Tensors) -> Tensor:
    result, *rest = tensors
    if len(rest) > 1:
        fits = {result.ndim, rest[-1].ndim} <= {1, 2} and all(x.ndim == 2 for x in rest[:-1])
        require(fits, "the ends must be matrices or vectors, and the others matrices")
        require_same_dtype(require_dtype(result, NUMERIC), *rest)
        return einsum.chain_product(tensors)
    for factor in rest:
        result = matmul(result, factor)
    return result if rest else prims.clone(result)


@define("tensordot")
def tensordot(input: Tensor, other: Tensor, dims_self: Dims, dims_other: Dims) -> Tensor:
    require_same_dtype(input, other)
    # A summed size of 1 broadcasts.
    for first, second in zip(dims_self, dims_other, strict=False):
        a, b = prims.axis_in(first, input.ndim), prims.axis_in(second, other.ndim)
        (size,) = broadcast_shapes([[input.shape[a]], [other.shape[b]]], RuntimeError)
        input = prims.expand(input, replaced(input.shape, a, size))
        other = prims.expand(other, replaced(other.shape, b, size))
    return einsum.tensordot(input, other, dims_self, dims_other)


@define("einsum")
def _einsum(equation: str, tensors: Tensors) -> Tensor:
    dtype = promote_types(x.dtype for x in tensors)

    def computed_in(wanted: str) -> Tensor:
        return einsum.einsum(equation, [prims.cast(x, wanted) for x in tensors])

    is_mixed, may_widen = any(x.dtype != dtype for x in tensors), dtype not in (*INEXACT, "int64")
    if not (is_mixed or may_widen):
        return computed_in(dtype)
    # An axis that one operand spans goes through `sum`, which widens integers. One that two
    # span goes through `bmm`, which takes one dtype.
    is_summed: Any = False
    for sizes in einsum.summed_sizes(equation, tensors):
        spanning = sum(select(size == 1, 0, 1) for size in sizes)
        for x in tensors if is_mixed else ():
            empty = "einsum takes empty tensors of only one dtype. Convert them first."
            check((spanning < 2) | (x.numel() > 0), UnsupportedLimitError, empty)
        require((spanning < 2) | (not is_mixed), "a matrix product takes one dtype")
        is_summed |= (spanning == 1) | (len(tensors) == 1)
    found: Tensor = either(
        may_widen and is_summed, lambda: computed_in("int64"), lambda: computed_in(dtype)
    )
    return found


@stands_for(torch.einsum)
def _einsum_function(equation: Any, *operands: Any) -> Tensor:
    if not isinstance(equation, str):
        raise unsupported("einsum without a constant equation", 'Write one such as "ij,jk->ik".')
    is_packed = len(operands) == 1 and isinstance(operands[0], list | tuple)
    return _einsum(equation, [read_tensor(x) for x in (operands[0] if is_packed else operands)])


@define("kron")
def kron(input: Tensor, other: Tensor) -> Tensor:
    return arranging.kronecker(input, other, binary.mul, RuntimeError)


@define("linalg_cross")
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    require_same_dtype(input, other)
    require(input.ndim == other.ndim, "the inputs must have the same number of dimensions")
    axis = prims.axis_in(dim, input.ndim)
    require((input.shape[axis] == 3) & (other.shape[axis] == 3), "the dimension must have length 3")
    return roll(input * roll(other, -1, axis) - roll(input, -1, axis) * other, -1, axis)


@define("cross")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    def from_axis(axis: int) -> Any:
        require(axis < input.ndim, "no dimension of size 3 in input")
        return either(
            input.shape[axis] == 3,
            lambda: linalg_cross(input, other, dim=axis),
            lambda: from_axis(axis + 1),
        )

    return from_axis(0) if dim is None else linalg_cross(input, other, dim=dim)


@define("pairwise_distance")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: Real = 2, eps: Real = 1e-6, keepdim: bool = False
) -> Tensor:
    return reductions.vector_norm(binary.add(binary.sub(x1, x2), eps), p, [-1], keepdim)


@define("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: Real = 1e-8) -> Tensor:
    both = broadcast_tensors(promote_to_float(x1, x2))
    a, b = (x / maximum(reductions.vector_norm(x, 2, [dim], True), eps) for x in both)
    return reductions.total(a * b, [dim])


@stands_for(torch.cdist)
def cdist(x1: Tensor, x2: Tensor, p: Real = 2, compute_mode: str = "") -> Tensor:
    """Pairwise distances, always from the differences: the more exact of PyTorch's two ways."""
    require((min(x1.ndim, x2.ndim) >= 2) & (p >= 0), "cdist takes matrices, and p >= 0")
    require_same_dtype(require_float(x1), x2)
    x2 = with_sizes(x2, [*x2.shape[:-1], x1.shape[-1]])
    gaps = prims.unsqueeze(x1, -2) - prims.unsqueeze(x2, -3)
    distances = reductions.vector_norm(gaps, p, [-1])
    if (p == math.inf) is True:
        # Unlike in a norm, each of the tied differences gets the whole gradient.
        tied = prims.where(abs(gaps) == prims.unsqueeze(distances, -1), abs(gaps), 0)
        return kinks.with_slope(distances, reductions.total(tied, [-1]))
    if (p == 0) is False:
        return distances
    # Unlike a norm, this does not count a NaN as one difference.
    return prims.where(prims.reduce(is_nan(gaps), "max", [-1]), math.nan, distances)


@define("pdist")
def pdist(input: Tensor, p: Real = 2) -> Tensor:
    require_rank(input, 2)
    count = input.shape[0]
    return get(cdist(input, input, p), diagonal_offsets(count, count, "torch") > 0)
