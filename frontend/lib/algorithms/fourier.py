"""Discrete Fourier transforms, not scaled, along an axis that is not empty.

The parts of a result may be views of one tensor.
"""

from typing import Any

from tensorscript.frontend.lib.algorithms.arranging import pad_constant
from tensorscript.frontend.lib.algorithms.basics import at, conjugate, known_as, with_size
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, emit
from tensorscript.ir import ops
from tensorscript.ir.dtypes import complex_dtype


def resized(x: Tensor, axis: int, size: Any) -> Tensor:
    """Cut short, or padded with zeros."""
    found = either(
        size <= x.shape[axis],
        lambda: prims.narrow(x, axis, 0, size),
        lambda: pad_constant(x, axis, 0, size - x.shape[axis], (0, 0)),
    )
    return known_as(found, with_size(x.shape, axis, size))


def _paired(spectrum: Tensor, *, swapped: bool = False) -> ComplexTensor:
    return ComplexTensor(at(spectrum, 0, int(swapped)), at(spectrum, 0, int(not swapped)))


def transform(x: Tensor, axis: int, *, inverse: bool = False) -> Tensor:
    """The whole spectrum of a real or complex signal."""
    if isinstance(x, ComplexTensor):
        parts = x.parts()[::-1] if inverse else x.parts()
        return _paired(emit(ops.FftOp, *parts, axis=axis), swapped=inverse)
    # The second half is the conjugate of the first, backwards.
    half, count = half_spectrum(x, axis), assume((x.shape[axis] - 1) // 2, 0)
    mirrored = prims.narrow(half, axis, count, count, -1)
    halves = [conjugate(half), mirrored] if inverse else [half, conjugate(mirrored)]
    return known_as(prims.concat(halves, axis), x.shape)


def half_spectrum(x: Tensor, axis: int) -> Tensor:
    """The first `n // 2 + 1` terms of the spectrum of n real items."""
    return _paired(emit(ops.RealFftOp, x, axis=axis))


def from_half_spectrum(z: Tensor, axis: int, length: Any) -> Tensor:
    """The inverse of `half_spectrum`, for a signal of `length` items. `z` is resized to fit."""
    half = resized(z, axis, length // 2 + 1)
    parts = prims.cast(half, complex_dtype(half.parts()[0].dtype)).parts()
    return emit(ops.InverseRealFftOp, *parts, length, axis=axis)
