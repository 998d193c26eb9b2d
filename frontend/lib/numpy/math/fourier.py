"""`np.fft`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging, fourier
from tensorscript.frontend.lib.algorithms.basics import as_index, real_part, sqrt
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    as_floats,
    as_number,
    axes_of,
    axis_of,
    ints_of,
    option,
)
from tensorscript.frontend.lib.numpy.registration import computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import Order, note_result
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex, scalar


def _signal(a: Any, axis: Any) -> tuple[Tensor, int]:
    """The argument in the precision of its transform, and the position of the axis."""
    given = as_floats(as_array(a))
    x = prims.cast(given, "float32") if given.dtype == "float16" else given
    return x, axis_of(axis, x.ndim)


def _scaled(x: Tensor, size: Any, norm: Any, inverse: bool) -> Tensor:
    option(norm, "norm", (None, "backward", "ortho", "forward"))
    if norm != "ortho" and inverse == (norm == "forward"):
        return x
    count = scalar(size, real_part(x).dtype)
    factor = 1 / (sqrt(count) if norm == "ortho" else count)
    return x.each(lambda part: part * factor)


def _like(x: Tensor, result: Tensor) -> Tensor:
    note_result(result, Order.SIMILAR, x)
    return result


def _points(n: Any, default: Any) -> Any:
    size = default if n is None else as_index(n)
    check(size >= 1, ValueError, "Invalid number of FFT data points ({}) specified.", size)
    return assume(prims.checked_sizes([size], ValueError)[0], 1)


def _transform(*, inverse: bool) -> Callable[..., Tensor]:
    def transform(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Tensor:
        x, axis = _signal(a, axis)
        size = _points(n, x.shape[axis])
        spectrum = fourier.transform(fourier.resized(x, axis, size), axis, inverse=inverse)
        return _like(x, _scaled(spectrum, size, norm, inverse))

    return transform


_fft = implements(np.fft.fft)(_transform(inverse=False))
_ifft = implements(np.fft.ifft)(_transform(inverse=True))


@implements(np.fft.rfft)
def _rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Tensor:
    x, axis = _signal(a, axis)
    check(not is_complex(x), TypeError, "the signal must be real")
    size = _points(n, x.shape[axis])
    spectrum = fourier.half_spectrum(fourier.resized(x, axis, size), axis)
    return _like(x, _scaled(spectrum, size, norm, False))


@implements(np.fft.irfft)
def _irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Tensor:
    x, axis = _signal(a, axis)
    size = _points(n, 2 * (x.shape[axis] - 1))
    signal = _scaled(fourier.from_half_spectrum(x, axis, size), size, norm, True)
    return _like(x, prims.cast(signal, real_part(as_floats(as_array(a))).dtype))


def _register_many(targets: tuple[Any, Any], on_last: Any, on_others: Any) -> None:
    def over_axes(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        rank = as_array(a).ndim
        chosen = axes_of(range(-len(s), 0) if axes is None and s is not None else axes, rank)
        sizes = [None] * len(chosen) if s is None else ints_of(s)
        if len(sizes) != len(chosen):
            raise Raises(ValueError, "Shape and axes have different lengths.")
        if not chosen and on_last is not on_others:
            message = "there is no axis to transform"
            check(installed.RFFTN_TAKES_NO_AXES, IndexError, message)
            check(on_last is _rfft, ValueError, message)
        steps = list(zip([on_others] * (len(chosen) - 1) + [on_last], sizes, chosen, strict=False))
        # The real side of the last axis comes first on the way in, and last on the way out.
        for transform, size, axis in steps if on_last is _irfft else steps[::-1]:
            a = transform(a, size, axis, norm)
        return a

    def over_two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return over_axes(a, s, axes, norm)

    implements(targets[0])(over_two)
    implements(targets[1])(over_axes)


_register_many((np.fft.fft2, np.fft.fftn), _fft, _fft)
_register_many((np.fft.ifft2, np.fft.ifftn), _ifft, _ifft)
_register_many((np.fft.rfft2, np.fft.rfftn), _rfft, _fft)
_register_many((np.fft.irfft2, np.fft.irfftn), _irfft, _ifft)


@computes(np.fft.fftfreq)
def _frequencies(n: Any, d: Any = 1.0) -> Any:
    size = as_index(n)
    places = prims.iota(size)
    signed = prims.where(places * 2 < size, places, places - size)
    return prims.cast(signed, "float64") * _frequency_step(size, d)


@computes(np.fft.rfftfreq)
def _real_frequencies(n: Any, d: Any = 1.0) -> Any:
    size = as_index(n)
    return prims.cast(prims.iota(size // 2 + 1), "float64") * _frequency_step(size, d)


def _frequency_step(size: Any, spacing: Any) -> Any:
    check(size * as_number(spacing) != 0, ZeroDivisionError, "float division by zero")
    return 1.0 / (size * as_number(spacing))


def _register_shift(target: Any, direction: int) -> None:
    @computes(target)
    def shift(x: Tensor, axes: Any = None) -> Tensor:
        axes = axes_of(axes, x.ndim)
        check(x.ndim > 0, ValueError, "there is no axis to shift")
        return arranging.roll_axes(x, [(x.shape[axis] // 2 * direction, axis) for axis in axes])


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)
