"""Plans a matrix product with cuBLASLt."""

from array import array
from collections.abc import Sequence
from dataclasses import replace

from tensorscript.backends.runtime.cuda import descriptors
from tensorscript.backends.runtime.cuda.abi import LIBRARY_DTYPES
from tensorscript.backends.runtime.cuda.descriptors import Recipe, Session, Unsupported
from tensorscript.ir.dtypes import numpy_dtype

# The numbers in library_types.h, cublas_api.h and cublasLt.h.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_TRANSPOSES, _EPILOGUE, _BIAS_POINTER, _ADDS_BIAS = (3, 4), 7, 8, 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MOST_WORKSPACE, _REDUCTIONS, _ALIGNMENTS, _IN_COMPUTE_TYPE = 1, 3, (5, 6, 7, 8), 2
_RESULT_WORDS, _RESULT_WORKSPACE = 12, 8  # of a cublasLtMatmulHeuristicResult_t

_WORKSPACE_BYTES = 32 << 20
_LARGEST = 2**31 - 1


def _set(
    session: Session, kind: str, descriptor: int, attribute: int, value: int, size: int = 4
) -> None:
    session.call(f"{kind}SetAttribute", descriptor, attribute, array("q", [value]), size)


def _in_columns(rows: int, columns: int, down: int, across: int) -> int | None:
    """A matrix's leading dimension, if its columns are dense and apart."""
    if rows > 1 and down != 1:
        return None
    leading = across if columns > 1 else rows
    return leading if rows <= leading <= _LARGEST else None


def _layout(
    session: Session, dtype: str, sizes: tuple[int, int, int], strides: Sequence[int]
) -> tuple[int, bool]:
    """A descriptor of a batch of matrices, and whether it describes their transposes."""
    (batches, rows, columns), (step, down, across) = sizes, strides
    is_transposed = (leading := _in_columns(rows, columns, down, across)) is None
    if is_transposed:
        rows, columns, leading = columns, rows, _in_columns(columns, rows, across, down)
    if leading is None or step < 0:
        raise Unsupported
    layout = session.create("MatrixLayoutCreate", _TYPES[dtype], rows, columns, leading)
    if batches > 1:
        _set(session, "MatrixLayout", layout, _BATCH_COUNT, batches)
        _set(session, "MatrixLayout", layout, _BATCH_STRIDE, step, 8)
    return layout, is_transposed


def _algorithm(session: Session, alignment: int, described: Sequence[int]) -> "array[int]":
    preference = session.create("MatmulPreferenceCreate")
    _set(session, "MatmulPreference", preference, _MOST_WORKSPACE, _WORKSPACE_BYTES, 8)
    _set(session, "MatmulPreference", preference, _REDUCTIONS, _IN_COMPUTE_TYPE)
    for attribute in _ALIGNMENTS:
        _set(session, "MatmulPreference", preference, attribute, alignment)
    found, count = array("q", [0] * _RESULT_WORDS), array("i", [0])
    session.call("MatmulAlgoGetHeuristic", session.handle, *described, preference, 1, found, count)
    if not count[0]:
        raise Unsupported
    return found


def matmul(session: Session, allows_tf32: int, alignment: int, numbers: Sequence[int]) -> Recipe:
    dtype, result_dtype = (LIBRARY_DTYPES[number] for number in numbers[:2])
    has_bias, batches, m, n, k = numbers[2:7]
    a, b, c = numbers[7:10], numbers[10:13], numbers[13:16]
    if not 0 < min(m, n, k) <= max(m, n, k) <= _LARGEST:
        raise Unsupported
    left, right = descriptors.FIRST, descriptors.SECOND
    if _in_columns(n, m, c[2], c[1]) is not None:
        # The library's matrices lie in columns, so it computes the transpose of ours.
        a, b, c = ([step, across, down] for step, down, across in (b, a, c))
        m, n, left, right = n, m, right, left
    elif has_bias:
        raise Unsupported
    first, second = (
        _layout(session, dtype, (batches, m, k), a),
        _layout(session, dtype, (batches, k, n), b),
    )
    result, is_transposed = _layout(session, result_dtype, (batches, m, n), c)
    if is_transposed:
        raise Unsupported
    compute, scale = (
        _COMPUTE_TF32 if allows_tf32 and dtype == "float32" else _COMPUTE_32F,
        "float32",
    )
    if dtype == "float64":
        compute, scale = _COMPUTE_64F, dtype
    product = session.create("MatmulDescCreate", compute, _TYPES[scale])
    for attribute, (_, is_transposed) in zip(_TRANSPOSES, (first, second), strict=True):
        _set(session, "MatmulDesc", product, attribute, is_transposed)
    if has_bias:
        _set(session, "MatmulDesc", product, _EPILOGUE, _ADDS_BIAS)
        # The choice of an algorithm reads only its alignment.
        _set(session, "MatmulDesc", product, _BIAS_POINTER, 2**40 + alignment, 8)
    for stride, kind in ((a[0], dtype), (b[0], dtype), (c[0], result_dtype)) * (batches > 1):
        bits = alignment | stride * numpy_dtype(kind).itemsize
        alignment = bits & -bits
    found = _algorithm(session, alignment, (product, first[0], second[0], result, result))
    (one, zero), size = descriptors.scalars(dtype), found[_RESULT_WORKSPACE]
    operands = one, left, first[0], right, second[0], zero, *(descriptors.RESULT, result) * 2
    rest = found, descriptors.WORKSPACE, size, descriptors.STREAM
    bias = product, _BIAS_POINTER, replace(descriptors.BIAS, by_address=True), 8
    calls = [
        ("MatmulDescSetAttribute", bias),
        ("Matmul", (session.handle, product, *operands, *rest)),
    ]
    return Recipe(calls if has_bias else calls[1:], size)
