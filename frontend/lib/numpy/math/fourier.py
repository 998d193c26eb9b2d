"""`np.fft`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging, fourier
from tensorscript.frontend.lib.algorithms.basics import as_index, known_as, minimum, real_part, sqrt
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
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, is_complex, scalar


class _Signal:
    """The parts of an argument in float64, with the axis to transform last."""

    def __init__(self, a: Any, axis: Any) -> None:
        given = as_floats(as_array(a))
        self.dtype = "float64" if real_part(given).dtype == "float64" else "float32"
        self.axis = axis_of(axis, given.ndim)
        self.parts = prims.move_axis(prims.cast(given, "complex128"), self.axis, -1).parts()
        self.size = self.parts[0].shape[-1]

    def resized(self, size: Any) -> fourier.Pair:
        """Cut short, or padded with zeros."""
        real, imag = (
            known_as(arranging.pad(x, [(0, size - self.size)]), [*x.shape[:-1], size])
            for x in self.parts
        )
        return real, imag

    def result(self, x: Tensor, size: Any, norm: Any, inverse: bool) -> Tensor:
        option(norm, "norm", (None, "backward", "ortho", "forward"))
        if norm == "ortho":
            x = x / sqrt(scalar(size, "float64"))
        elif inverse != (norm == "forward"):
            x = x / size
        return prims.copy(prims.cast(prims.move_axis(x, -1, self.axis), self.dtype))


def _points(n: Any, default: Any) -> Any:
    size = default if n is None else as_index(n)
    check(size >= 1, ValueError, "Invalid number of FFT data points ({}) specified.", size)
    return assume(prims.checked_sizes([size], ValueError)[0], 1)


def _transform(*, inverse: bool = False, half: bool = False) -> Callable[..., ComplexTensor]:
    def transform(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> ComplexTensor:
        signal = _Signal(a, axis)
        check(not (half and is_complex(a)), TypeError, "the signal must be real")
        size = _points(n, signal.size)
        spectrum = fourier.transform(signal.resized(size), inverse=inverse)
        kept = [prims.narrow(x, -1, 0, size // 2 + 1 if half else size) for x in spectrum]
        return ComplexTensor(*(signal.result(x, size, norm, inverse) for x in kept))

    return transform


_fft = implements(np.fft.fft)(_transform())
_ifft = implements(np.fft.ifft)(_transform(inverse=True))
_rfft = implements(np.fft.rfft)(_transform(half=True))


@implements(np.fft.irfft)
def _irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Tensor:
    signal = _Signal(a, axis)
    size = _points(n, 2 * (signal.size - 1))
    # The second half of a real signal's spectrum is the conjugate of the first, backwards.
    places = prims.iota(size)
    mirrored = minimum(places, size - places)
    real, imag = (
        prims.gather(x, [mirrored], -1, checked=False) for x in signal.resized(size // 2 + 1)
    )
    whole = real, prims.where(places == mirrored, imag, -imag)
    return signal.result(fourier.transform(whole, inverse=True)[0], size, norm, True)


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
        for axis in axes:
            x = arranging.roll(x, x.shape[axis] // 2 * direction, axis)
        return x


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)
