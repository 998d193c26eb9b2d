"""Sparse COO tensors, as values inside a program."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import indexing, sorting
from tensorscript.frontend.lib.algorithms.basics import at, over_all, spread, swap_axes
from tensorscript.frontend.lib.torch.binding.axes import full, require, require_rank, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    define_factory,
    define_only,
)
from tensorscript.frontend.lib.torch.binding.dtypes import combining, require_same_dtype
from tensorscript.frontend.lib.torch.binding.parameters import DType, IntegerList, Scalar
from tensorscript.frontend.lib.torch.math import binary, reductions, unary
from tensorscript.frontend.lib.torch.tensor import joining
from tensorscript.frontend.lib.torch.tensor.creation import as_tensor
from tensorscript.frontend.lib.torch.tensor.sparse_type import Sparse, SparseTensor
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import max_int
from tensorscript.frontend.staging.registry import attribute, implements
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.UNKNOWN, may_be_probed=False)

attribute(SparseTensor, "is_sparse")(lambda x: True)
attribute(SparseTensor, "layout")(lambda x: torch.sparse_coo)


def _coordinates(x: Sparse) -> list[Tensor]:
    return [at(x.indices, 0, axis) for axis in range(x.ndim - x.values.ndim + 1)]


@define_only("sparse_coo_tensor")
def _with_layout(*args: Any, layout: Any, **options: Any) -> Any:
    """ATen's form also names the layout."""
    return OPERATORS["sparse_coo_tensor"](*args, **options)


@define_factory("sparse_coo_tensor")
def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: IntegerList | None = None,
    *,
    dtype: DType | None = None,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Sparse:
    places, items = as_tensor(indices, "int64"), as_tensor(values, dtype)
    require_rank(places, 2)
    require(items.ndim > 0, "the values need a dimension")
    if size is None:
        ends = [over_all(at(places, 0, axis), "max") for axis in range(places.shape[0])]
        size = [*(max_int(prims.item(end), -1) + 1 for end in ends), *items.shape[1:]]
    shape = tuple(prims.checked_sizes(size, RuntimeError))
    count = len(shape) - items.ndim + 1
    places = with_sizes(places, [count, items.shape[0]])
    items = with_sizes(items, [items.shape[0], *shape[count:]])
    for axis in range(count):
        prims.require_in_range(at(places, 0, axis), 0, shape[axis], RuntimeError)
    return Sparse(places, items, shape, bool(is_coalesced) | (items.shape[0] < 2))


@define_only("to_sparse", "to_sparse_coo")
def to_sparse(input: Tensor) -> Sparse:
    places = indexing.true_positions(unary.truth(input))
    values = prims.gather(input, places, checked=False)
    return Sparse(joining.stack(places), values, input.shape, True)


@define_only("to_dense")
def to_dense(input: Sparse) -> Tensor:
    dense = full(input.shape, 0, input.dtype)
    prims.scatter(dense, _coordinates(input), input.values, 0, combining(dense), checked=False)
    return dense


@define_only("coalesce")
def coalesce(input: Sparse) -> Sparse:
    groups = sorting.unique(swap_axes(input.indices))
    places = groups.values()
    sums = full([places.shape[0], *input.values.shape[1:]], 0, input.dtype)
    prims.scatter(sums, [groups.inverse()], input.values, 0, combining(sums), checked=False)
    return Sparse(prims.copy(swap_axes(places)), sums, input.shape, True)


def _define_reader(name: str, read: Callable[[Sparse], Any], *, checked: bool = False) -> None:
    @define_only(name)
    def apply(input: Sparse) -> Any:
        if checked:
            require(input.is_coalesced, "the tensor is uncoalesced: call .coalesce() first")
        return read(input)


_define_reader("indices", lambda x: x.indices, checked=True)
_define_reader("values", lambda x: x.values, checked=True)
_define_reader("_indices", lambda x: x.indices)
_define_reader("_values", lambda x: x.values)
_define_reader("_nnz", lambda x: x.values.shape[0])
_define_reader("is_coalesced", lambda x: x.is_coalesced)
_define_reader("sum", lambda x: reductions.total(x.values))
_define_reader("neg", lambda x: replace(x, values=unary.neg(x.values)))
_define_reader("to_sparse", lambda x: x)


def _require_matrix(x: Sparse) -> None:
    require(x.ndim == 2 and x.values.ndim == 1, "expected a sparse matrix")


@define_only("t")
def transposed(input: Sparse) -> Sparse:
    _require_matrix(input)
    swapped = joining.stack(_coordinates(input)[::-1])
    return Sparse(swapped, prims.clone(input.values), input.shape[::-1], input.values.shape[0] < 2)


@define_only("mul")
def scaled(input: Sparse, other: Scalar) -> Sparse:
    return replace(input, values=binary.mul(input.values, other))


@define_only("mul")
def _scaled_from_the_left(input: Scalar, other: Sparse) -> Sparse:
    return scaled(other, input)


@define_only("add")
def added_to_dense(input: Tensor, other: Sparse, *, alpha: Scalar = 1) -> Tensor:
    return binary.add(with_sizes(input, other.shape), to_dense(other), alpha=alpha)


@define_only("mm", "mv", "matmul", "spmm")
def product(input: Sparse, other: Tensor) -> Tensor:
    _require_matrix(input)
    require_rank(other, 1, 2)
    require_same_dtype(input.values, other)
    require(input.shape[1] == other.shape[0], "the inner sizes of the product differ")
    rows, columns = _coordinates(input)
    terms = prims.gather(other, [columns], checked=False)
    result = full([input.shape[0], *other.shape[1:]], 0, other.dtype)
    weights = spread(input.values, after=other.ndim - 1)
    prims.scatter(result, [rows], terms * weights, 0, "add", checked=False)
    return result


@define_only("mm", "matmul")
def _product_from_the_right(input: Tensor, other: Sparse) -> Tensor:
    require_rank(input, 2)
    return prims.copy(swap_axes(product(transposed(other), swap_axes(input))))


implements(torch.sparse.mm)(OPERATORS["mm"])
attribute(SparseTensor, "T")(transposed)
