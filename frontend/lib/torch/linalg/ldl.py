"""The LDL factorisation of symmetric or Hermitian matrices, with LAPACK's pivots and packing.

Bunch and Kaufman's method takes a block of one row or two at a time. A negative pivot marks two.
"""

import math
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.arranging import diagonal, triangle
from tensorscript.frontend.lib.algorithms.basics import conjugate, pivot_size
from tensorscript.frontend.lib.torch.binding.axes import full, require, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.dtypes import require_dtype, require_same_dtype
from tensorscript.frontend.lib.torch.linalg import factorisations
from tensorscript.frontend.lib.torch.linalg.functions import matrix, square
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, broadcast_shapes
from tensorscript.ir.dtypes import INTEGERS

FAMILY = StandInFamily(order=Order.UNKNOWN)

# It gives the least bound on the growth of the elements.
_THRESHOLD = (1 + math.sqrt(17)) / 8


def _mirrored(x: Tensor, hermitian: bool) -> Any:
    return conjugate(x) if hermitian else x


@from_source
def _exchange_rows(x: Any, i: int, j: int) -> None:
    row = x[i].clone()
    x[i] = x[j]
    x[j] = row


@from_source
def _choose_pivot(rest: Any) -> tuple[int, int]:
    """The row to bring up, and the size of the block."""
    sizes: Any = pivot_size(rest[:, 0])
    head, row = float(sizes[0]), int(sizes.argmax())
    largest = float(sizes[row])
    if not head < _THRESHOLD * largest:
        return 0, 1
    others: Any = pivot_size(rest[row])
    own = float(others[row])
    others[row] = 0
    rival = float(others.max())
    if head >= _THRESHOLD * largest * (largest / rival):
        return 0, 1
    return row, 1 if own >= _THRESHOLD * rival else 2


@from_source
def _block_inverse(block: Any, hermitian: bool) -> Any:
    """Only the lower triangle is read."""
    if len(block) == 1:
        return 1 / block
    a, c, d = block[0, 0], block[1, 0], block[1, 1]
    b = _mirrored(c, hermitian)
    return torch.stack([d, -b, -c, a]).reshape(2, 2) / (a * d - b * c)


@from_source
def _factor(a: Any, pivots: Any, hermitian: bool) -> int:
    """In place. Gives the place of the first pivot that is 0, counted from 1, or else 0."""
    a += _mirrored(a.tril(-1).T, hermitian)
    k, info = 0, 0
    while k < len(a):
        rest = a[k:, k:]
        row, width = _choose_pivot(rest)
        if row != width - 1:
            _exchange_rows(rest, width - 1, row)
            _exchange_rows(rest.T, width - 1, row)
        pivots[k : k + width] = (k + row + 1) * (1 if width == 1 else -1)
        if width == 1 and rest[0, 0] == 0:
            info = info or k + 1
        elif width == 1:
            column = rest[1:, 0].clone()
            rest[1:, 0] = scaled = column * (1 / rest[0, 0])
            rest[1:, 1:] -= scaled[:, None] * _mirrored(column, hermitian)
        else:
            below = rest[2:, :2]
            factors = below @ _block_inverse(rest[:2, :2], hermitian)
            rest[2:, 2:] -= factors @ _mirrored(below.T, hermitian)
            below.copy_(factors)
        k += width
    return info


@from_source
def _factor_each(batch: Any, pivots: Any, info: Any, hermitian: bool) -> None:
    for index in range(len(batch)):
        info[index] = _factor(batch[index], pivots[index], hermitian)


@from_source
def _solve(packed: Any, pivots: Any, x: Any, hermitian: bool) -> None:
    k = 0
    while k < len(packed):
        end = k + (1 if pivots[k] > 0 else 2)
        _exchange_rows(x, end - 1, abs(int(pivots[k])) - 1)
        x[end:] -= packed[end:, k:end] @ x[k:end]
        x[k:end] = _block_inverse(packed[k:end, k:end], hermitian) @ x[k:end]
        k = end
    while k > 0:
        start = k - (1 if pivots[k - 1] > 0 else 2)
        x[start:k] -= _mirrored(packed[k:, start:k].T, hermitian) @ x[k:]
        _exchange_rows(x, k - 1, abs(int(pivots[k - 1])) - 1)
        k = start


@from_source
def _solve_each(batch: Any, pivots: Any, x: Any, hermitian: bool) -> None:
    for index in range(len(batch)):
        _solve(batch[index], pivots[index], x[index], hermitian)


def _batch(x: Tensor, rank: int) -> Tensor:
    """With one axis before the last `rank`."""
    split = x.ndim - rank
    return prims.regroup(x, [size_product(x.shape[:split]), *x.shape[split:]])


@define("linalg_ldl_factor_ex")
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    packed = prims.copy(triangle(square(input), upper=False))
    if hermitian and isinstance(packed, ComplexTensor):
        prims.write(diagonal(packed.imag), 0)
    pivots, info = (full(packed.shape[:end], 0, "int32") for end in (-1, -2))
    _factor_each(_batch(packed, 2), _batch(pivots, 1), _batch(info, 0), hermitian)
    if check_errors:
        factorisations.check_errors(info)
    return triangle(packed, upper=False), pivots, info


@define("linalg_ldl_factor")
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> Any:
    return ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2]


@define("linalg_ldl_solve")
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    packed = square(LD)
    require_same_dtype(packed, matrix(B))
    pivots = with_sizes(require_dtype(pivots, INTEGERS), packed.shape[:-1])
    size = packed.shape[-1]
    require(B.shape[-2] == size, "a system of {} equations has {} values", size, B.shape[-2])
    prims.require_in_range(abs(prims.cast(pivots, "int64")), 1, size + 1, RuntimeError)
    batch = broadcast_shapes([packed.shape[:-2], B.shape[:-2]], RuntimeError)
    x = prims.copy(prims.expand(B, [*batch, size, B.shape[-1]]))
    packed, pivots = (
        prims.expand(packed, [*batch, size, size]),
        prims.expand(pivots, [*batch, size]),
    )
    _solve_each(_batch(packed, 2), _batch(pivots, 1), _batch(x, 2), hermitian)
    return x
