"""Matrix, tensor and vector products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging, einsum
from tensorscript.frontend.lib.algorithms.basics import as_index, at, conjugate, known_as
from tensorscript.frontend.lib.algorithms.building import stack
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    axes_of,
    axis_of,
    common_dtype,
    dtype_name,
    is_sequence,
    items_of,
    promoted,
    require_cast,
    static_int,
)
from tensorscript.frontend.lib.numpy.math.reductions import total
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import arranges, computes, writable
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.numbers import same_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import UnsupportedLimitError


def _product(multiply: Callable[..., Tensor], *operands: Tensor, dtype: Any = None) -> Tensor:
    """Multiply in the common dtype. Bools are counted, and true where the count is not 0."""
    result = dtype_name(dtype, common_dtype(*operands))
    work = "int64" if result == "bool" else result
    return prims.cast(multiply(*(prims.cast(x, work) for x in operands)), result)


def _sum_of_products(a: Tensor, b: Tensor) -> Tensor:
    size, other = a.shape[-1], b.shape[-1]
    check(size == other, ValueError, "the inner sizes {} and {} of a product differ", size, other)
    size = other if isinstance(other, int) else size
    a, b = (known_as(x, [*x.shape[:-1], size]) for x in (a, b))
    wide = "float32" if a.dtype == "float16" else a.dtype
    return prims.reduce(prims.cast(a, wide) * prims.cast(b, wide), "add", [-1])


def dot_last(a: Tensor, b: Tensor) -> Tensor:
    """The dot products along the last axes. The others broadcast."""
    return _product(_sum_of_products, a, b)


@computes(np.matmul, np.linalg.matmul)
def matmul(x1: Tensor, x2: Tensor, /, out: Any = None) -> Tensor:
    if not (x1.ndim and x2.ndim):
        raise Raises(ValueError, "matmul: an operand does not have enough dimensions")
    require_cast(common_dtype(x1, x2), out)
    return dot_last(x1, x2) if x1.ndim == x2.ndim == 1 else _product(prims.matmul, x1, x2)


@computes(np.dot, method="dot")
def dot(a: Tensor, b: Tensor, out: Any = None) -> Any:
    if not (a.ndim and b.ndim):
        return apply(np.multiply, a, b)
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@computes(np.vdot)
def _vdot(a: Tensor, b: Tensor, /) -> Tensor:
    return matmul(conjugate(prims.flatten(a)), prims.flatten(b))


@computes(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Tensor, x2: Tensor, /, *, axis: Any = -1) -> Tensor:
    return dot_last(*(prims.move_axis(x, axis_of(axis, x.ndim), -1) for x in (conjugate(x1), x2)))


@computes(np.matvec)
def _matvec(x1: Tensor, x2: Tensor, /) -> Tensor:
    return at(matmul(x1, prims.unsqueeze(x2, -1)), -1, 0)


@computes(np.vecmat)
def _vecmat(x1: Tensor, x2: Tensor, /) -> Tensor:
    return at(matmul(prims.unsqueeze(conjugate(x1), -2), x2), -2, 0)


@computes(np.inner)
def _inner(a: Tensor, b: Tensor, /) -> Any:
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else apply(np.multiply, a, b)


@computes(np.outer, np.linalg.outer)
def _outer(a: Tensor, b: Tensor, out: Any = None) -> Any:
    return apply(np.multiply, prims.unsqueeze(prims.flatten(a), 1), prims.flatten(b))


@arranges(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    if not is_sequence(axes):
        count = static_int(axes, "the number of axes")
        axes = range(-count, 0), range(count)
    left, right = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    # Unlike NumPy's other products, it gives an array even of rank 0.
    return writable(_product(lambda x, y: einsum.tensordot(x, y, left, right), a, b))


@computes(np.einsum)
def _einsum(
    subscripts: Any, /, *operands: Tensor, out: Any = None, dtype: Any = None, optimize: Any = False
) -> Tensor:
    """`optimize` changes only the order of the sums."""
    if not isinstance(subscripts, str):
        raise NeedsStatic("the string of subscripts")
    contract = partial(einsum.einsum, subscripts, optimize=optimize is not False)
    return _product(lambda *arrays: contract(arrays), *operands, dtype=dtype)


@computes(np.linalg.multi_dot)
def _multi_dot(arrays: Any, *, out: Any = None) -> Tensor:
    factors = list(map(as_array, items_of(arrays)))
    check(len(factors) >= 2, ValueError, "Expecting at least two arrays.")
    result, *rest = factors
    if len(rest) > 1:
        fits = {result.ndim, rest[-1].ndim} <= {1, 2} and all(x.ndim == 2 for x in rest[:-1])
        check(fits, np.linalg.LinAlgError, "Array must be two-dimensional")
        if len({x.dtype for x in factors}) == 1:
            return _product(lambda *arrays: einsum.chain_product(arrays), *factors)
    for factor in rest:
        result = dot(result, factor)
    return result


@computes(np.kron)
def _kron(a: Tensor, b: Tensor) -> Tensor:
    return arranging.kronecker(a, b, lambda a, b: apply(np.multiply, a, b), ValueError)


def _components(x: Tensor, axis: Any) -> list[Tensor]:
    vectors = prims.move_axis(x, axis_of(axis, x.ndim), 0)
    size, may_be_pair = vectors.shape[0], installed.CROSSES_PAIRS
    if may_be_pair and not isinstance(size, int):
        # A size of 2 would change the rank of the result.
        unknown = "vectors of 2 components must have that size in every example"
        check(size != 2, UnsupportedLimitError, unknown)
    if not (may_be_pair and same_int(size, 2)):
        check(size == 3, ValueError, "incompatible dimensions for cross product: {}", size)
        size = 3
    return [at(vectors, 0, position) for position in range(size)]


@computes(np.cross)
def _cross(
    a: Tensor, b: Tensor, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(a, b)
    u: list[Any] = _components(a, axisa)
    v: list[Any] = _components(b, axisb)
    if len(u) == len(v) == 2:
        area: Tensor = u[0] * v[1] - u[1] * v[0]
        return area
    u, v = [*u, 0][:3], [*v, 0][:3]
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    parts = [known_as(part, parts[0].shape) for part in parts]
    return stack(parts, axis_of(axisc, parts[0].ndim + 1))


@computes(np.linalg.cross)
def _cross_in_space(x1: Tensor, x2: Tensor, /, *, axis: Any = -1) -> Tensor:
    for x in x1, x2:
        check(x.shape[axis_of(axis, x.ndim)] == 3, ValueError, "the vectors must have 3 components")
    return _cross(x1, x2, axis=axis)


@computes(np.trace, method="trace")
def _trace(
    a: Tensor, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Tensor:
    axes = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return total(arranging.diagonal(a, as_index(offset), *axes), -1, dtype)


@computes(np.linalg.trace)
def _matrix_trace(x: Tensor, /, *, offset: Any = 0, dtype: Any = None) -> Tensor:
    return _trace(x, offset, -2, -1, dtype)
