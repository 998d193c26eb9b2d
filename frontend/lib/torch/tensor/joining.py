"""Functions that join tensors."""

from collections.abc import Callable
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import arranging, building
from tensorscript.frontend.lib.algorithms.basics import spread
from tensorscript.frontend.lib.torch.binding.axes import at_least_vector, choice, full, require
from tensorscript.frontend.lib.torch.binding.definitions import define_only, stands_for
from tensorscript.frontend.lib.torch.binding.dtypes import promote_types, require_same_dtype
from tensorscript.frontend.lib.torch.binding.parameters import (
    Real,
    TensorList,
    Tensors,
    read_tensor,
)
from tensorscript.frontend.lib.torch.tensor.views import at_least
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import max_int
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.signature import specs

FAMILY = StandInFamily(order_of_low_ranks=Order.C)


def _in_one_dtype(tensors: Any) -> building.Parts:
    dtypes = building.element_types(tensors)
    require(
        not dtypes & {"int", "float", "complex"}, "expected a list of tensors, but it holds numbers"
    )
    return building.tensor_list(tensors, promote_types(dtypes or ["bool"]), "torch")


@define_only("cat", "concat", "concatenate")
def cat(tensors: TensorList, dim: int = 0) -> Tensor:
    parts = _in_one_dtype(tensors)
    if not isinstance(parts, RunTimeList) and any(part.ndim > 1 for part in parts):
        # PyTorch lets an empty vector join anything.
        for vector in (part for part in parts if part.ndim == 1):
            require(vector.shape[0] == 0, "the tensors have different numbers of dimensions")
        parts = [part for part in parts if part.ndim != 1]
    return building.concatenate(parts, dim, ValueError)


@define_only("stack")
def stack(tensors: TensorList, dim: int = 0) -> Tensor:
    return building.stack(_in_one_dtype(tensors), dim, RuntimeError)


@from_source
def _map_list(function: Callable[[Tensor], Tensor], tensors: Any) -> Any:
    return [function(tensor) for tensor in tensors]


def _each(function: Callable[[Tensor], Tensor], tensors: Any) -> Any:
    is_fixed = not isinstance(tensors, RunTimeList)
    require(len(tensors) > 0 if is_fixed else tensors.length() > 0, "the list must not be empty")
    return list(map(function, tensors)) if is_fixed else _map_list(function, tensors)


def _first_rank(tensors: Any) -> int:
    if not isinstance(tensors, RunTimeList):
        return int(tensors[0].ndim)
    item = specs.as_one_tensor(tensors.item)
    return 1 if item is None else len(item.dims)


@define_only("hstack")
def hstack(tensors: TensorList) -> Tensor:
    parts = _each(at_least_vector, tensors)
    return cat(parts, 0 if _first_rank(parts) == 1 else 1)


@define_only("vstack", "row_stack")
def vstack(tensors: TensorList) -> Tensor:
    return cat(_each(lambda x: at_least(x, 2), tensors), 0)


@define_only("dstack")
def dstack(tensors: TensorList) -> Tensor:
    return cat(_each(lambda x: at_least(x, 3), tensors), 2)


@define_only("column_stack")
def column_stack(tensors: TensorList) -> Tensor:
    return cat(_each(lambda x: spread(x, after=max(2 - x.ndim, 0)), tensors), 1)


@define_only("meshgrid")
def meshgrid(tensors: Tensors, *, indexing: str | None = None) -> tuple[Tensor, ...]:
    require_same_dtype(*tensors)
    require(all(tensor.ndim <= 1 for tensor in tensors), "meshgrid takes 0-d and 1-d tensors")
    axes = list(range(len(tensors)))
    if choice("indexing", indexing or "ij", {"ij": False, "xy": True}):
        axes[:2] = axes[:2][::-1]
    vectors = [at_least_vector(tensor) for tensor in tensors]
    shape = [vectors[axis].shape[0] for axis in axes]
    return tuple(
        prims.expand(spread(vector, after=len(axes) - axis - 1), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )


@stands_for(torch.meshgrid)
def _meshgrid_function(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    is_packed = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    given = tensors[0] if is_packed else tensors
    return meshgrid([read_tensor(tensor) for tensor in given], indexing=indexing)


@define_only("cartesian_prod")
def cartesian_prod(tensors: Tensors) -> Tensor:
    require(all(tensor.ndim == 1 for tensor in tensors), "cartesian_prod takes vectors")
    if len(tensors) == 1:
        return tensors[0]
    return stack([prims.flatten(grid) for grid in meshgrid(tensors)], 1)


@define_only("block_diag")
def block_diag(tensors: Tensors) -> Tensor:
    require(all(tensor.ndim <= 2 for tensor in tensors), "the blocks have at most 2 dimensions")
    blocks = [at_least(tensor, 2) for tensor in tensors]
    rows, left, width = [], 0, sum(block.shape[1] for block in blocks)
    for block in blocks:
        rows.append(arranging.pad(block, [(left, width - left - block.shape[1])]))
        left += block.shape[1]
    return cat(rows) if rows else full([1, 0], 0, "float32")


@from_source
def _longest(sequences: Any) -> Any:
    longest: Any = 0
    for sequence in sequences:
        longest = max_int(longest, len(sequence))
    return longest


@stands_for(torch.nn.utils.rnn.pad_sequence)
def pad_sequence(
    sequences: TensorList,
    batch_first: bool = False,
    padding_value: Real = 0.0,
    padding_side: str = "right",
) -> Tensor:
    if not isinstance(sequences, RunTimeList):
        sequences = [prims.coerce(x, sequences[0].dtype) for x in sequences]
    longest = _longest(sequences)
    on_left = choice("padding_side", padding_side, {"left": True, "right": False})

    def padded(x: Tensor) -> Tensor:
        missing = longest - x.shape[0]
        before, after = (missing, 0) if on_left else (0, missing)
        return arranging.pad_constant(x, 0, before, after, (padding_value, padding_value))

    return stack(_each(padded, sequences), 0 if batch_first else 1)
