"""Products of SciPy's compressed sparse matrices with dense ones."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from tensorscript.frontend.lib.scipy.arguments import unsupported
from tensorscript.frontend.staging.registry import from_source, method

_PAIRS = ((sp.csr_array, sp.csc_array), (sp.csr_matrix, sp.csc_matrix))
_TRANSPOSES = {**dict(_PAIRS), **{second: first for first, second in _PAIRS}}
_CLASSES = tuple(_TRANSPOSES)
_BY_ROWS = (sp.csr_array, sp.csr_matrix)


@method(_CLASSES, "__matmul__", "dot")
@from_source
def _product(matrix: Any, other: Any) -> Any:
    if not isinstance(other, np.ndarray) or other.ndim not in (1, 2) or len(matrix._shape) != 2:
        unsupported("a sparse product with anything but a dense vector or matrix")
    (rows, columns), data, places, starts = (
        matrix._shape,
        matrix.data,
        matrix.indices,
        matrix.indptr,
    )
    if len(other) != columns:
        raise ValueError("matmul: dimension mismatch")
    found = np.zeros((rows, *other.shape[1:]), np.result_type(data.dtype, other.dtype))
    if not isinstance(matrix, _BY_ROWS):
        for column in range(columns):
            for k in range(starts[column], starts[column + 1]):
                found[places[k]] += data[k] * other[column]
    elif other.ndim == 1:
        for row in range(rows):
            total = found.dtype.type(0)
            for k in range(starts[row], starts[row + 1]):
                total += data[k] * other[places[k]]
            found[row] = total
    else:
        for row in range(rows):
            for k in range(starts[row], starts[row + 1]):
                found[row] += data[k] * other[places[k]]
    return found


@method(_CLASSES, "transpose")
@from_source
def _transpose(matrix: Any) -> Any:
    """The same three arrays, read the other way."""
    made = object.__new__(_TRANSPOSES[type(matrix)])
    made._shape, made.maxprint = matrix._shape[::-1], matrix.maxprint
    made.data, made.indices, made.indptr = matrix.data, matrix.indices, matrix.indptr
    return made


@method(_CLASSES, "__rmatmul__")
@from_source
def _reflected_product(matrix: Any, other: Any) -> Any:
    return _product(_transpose(matrix), np.asarray(other).T).T


@method((sp.csr_matrix, sp.csc_matrix), "__mul__")
@from_source
def _old_product(matrix: Any, other: Any) -> Any:
    return _product(matrix, other)


@method(_CLASSES, "diagonal")
@from_source
def _diagonal(matrix: Any) -> Any:
    found = np.zeros(min(matrix._shape), matrix.data.dtype)
    for line in range(len(found)):
        for k in range(matrix.indptr[line], matrix.indptr[line + 1]):
            if matrix.indices[k] == line:
                found[line] += matrix.data[k]
    return found
