"""The recursive filters and the convolutions of `scipy.signal`."""

import math
from typing import Any

import numpy as np
import scipy.signal as ss
from scipy.ndimage import median_filter

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.numpy.arguments import option
from tensorscript.frontend.lib.scipy.arguments import twin
from tensorscript.frontend.lib.scipy.fft import fast_length
from tensorscript.frontend.lib.scipy.windows import correlated
from tensorscript.frontend.staging.registry import foldable, from_source

foldable(ss, ss.windows)

# Up to so many delays are variables, which stay in registers.
_MOST_HELD = 24
# A transform costs about as much for each element as a direct sum of this many terms.
_TERMS_OF_A_TRANSFORM = 160
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}


def _is_few(count: Any) -> bool:
    return isinstance(count, int) and count <= _MOST_HELD


@from_source
def _filter_row(b: Any, a: Any, x: Any, y: Any, delays: Any) -> None:
    """The transposed direct form II. `delays` ends with a zero, and is updated."""
    order = len(delays) - 1
    if _is_few(order):
        steps, held = tuple(range(order)), tuple(delays)
        forward, backward = tuple(b), tuple(a)
        for t in range(len(x)):
            given = x[t]
            y[t] = found = held[0] + forward[0] * given
            held = (
                *[held[k + 1] + forward[k + 1] * given - backward[k + 1] * found for k in steps],
                held[order],
            )
        for k in steps:
            delays[k] = held[k]
    else:
        for t in range(len(x)):
            y[t] = found = delays[0] + b[0] * x[t]
            for k in range(order):
                delays[k] = delays[k + 1] + b[k + 1] * x[t] - a[k + 1] * found


@from_source
def _filter_dtype(*arrays: Any) -> Any:
    return np.result_type(*[np.asarray(x).dtype for x in arrays if x is not None])


def _delayed_sum(rows: Any, taps: Any) -> Any:
    return correlated(arranging.pad(rows, [(taps.shape[-1] - 1, 0)]), taps)


@twin(ss.lfilter)
def _linear_filter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.asarray(x)
    if b.ndim != 1 or a.ndim != 1 or b.size == 0 or a.size == 0 or x.ndim == 0:
        raise ValueError("the coefficients must be vectors that are not empty, and x an array")
    dtype = _filter_dtype(b, a, x, zi)
    if dtype.kind not in "fc":
        if len(a) == 1:
            raise NotImplementedError("input type not supported")
        dtype = np.dtype(np.float64)
    if a[0] == 0 and len(a) > 1:
        raise ValueError("BUG: filter coefficient a[0] == 0 not supported yet")
    size, rows = max(len(a), len(b)), np.moveaxis(x, axis, -1).astype(dtype, copy=False)
    forward, backward = np.zeros(size, dtype), np.zeros(size, dtype)
    forward[: len(b)], backward[: len(a)] = b / a[0], a / a[0]
    delays = np.zeros((*rows.shape[:-1], size), dtype)
    if zi is not None:
        if np.ndim(zi) != x.ndim or np.shape(zi)[axis] != size - 1:
            raise ValueError("Unexpected shape for zi")
        delays[..., :-1] = np.moveaxis(np.asarray(zi), axis, -1)
    if len(a) == 1 and zi is None:
        taps = forward[::-1].reshape((1,) * (x.ndim - 1) + (size,))
        y = _delayed_sum(rows, taps)
    else:
        y = np.empty(rows.shape, dtype)
        for place in np.ndindex(rows.shape[:-1]):
            _filter_row(forward, backward, rows[place], y[place], delays[place])
    y = np.moveaxis(y, -1, axis)
    return y if zi is None else (y, np.moveaxis(delays[..., :-1], -1, axis))


@from_source
def _cascade_row(sos: Any, x: Any, y: Any, delays: Any) -> None:
    if _is_few(2 * len(sos)):
        sections = tuple([tuple(row) for row in sos])
        held = tuple([tuple(row) for row in delays])
        for t in range(len(x)):
            value, following = x[t], []
            for (b0, b1, b2, _, a1, a2), (first, second) in zip(sections, held, strict=True):
                found = b0 * value + first
                following.append((b1 * value - a1 * found + second, b2 * value - a2 * found))
                value = found
            y[t], held = value, tuple(following)
        delays[...] = held
    else:
        for t in range(len(x)):
            value = x[t]
            for s in range(len(sos)):
                found = sos[s, 0] * value + delays[s, 0]
                delays[s, 0] = sos[s, 1] * value - sos[s, 4] * found + delays[s, 1]
                delays[s, 1] = sos[s, 2] * value - sos[s, 5] * found
                value = found
            y[t] = value


@twin(ss.sosfilt)
def _cascade(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, x = np.atleast_2d(sos), np.asarray(x)
    if sos.ndim != 2 or sos.shape[1] != 6 or x.ndim == 0:
        raise ValueError("sos array must be shape (n_sections, 6), and x at least 1-D")
    if not (sos[:, 3] == 1).all():
        raise ValueError("sos[:, 3] should be all ones")
    dtype = _filter_dtype(sos, x, zi)
    if dtype.kind not in "fc":
        raise NotImplementedError("input type not supported")
    rows, delay_axes = np.moveaxis(x, axis, -1).astype(dtype, copy=False), (0, axis % x.ndim + 1)
    delays, y = np.zeros((*rows.shape[:-1], len(sos), 2), dtype), np.empty(rows.shape, dtype)
    if zi is not None:
        if np.shape(zi) != np.moveaxis(delays, (-2, -1), delay_axes).shape:
            raise ValueError("Invalid zi shape")
        np.moveaxis(delays, (-2, -1), delay_axes)[...] = zi
    for place in np.ndindex(rows.shape[:-1]):
        _cascade_row(sos[:, :6].astype(dtype), rows[place], y[place], delays[place])
    y = np.moveaxis(y, -1, axis)
    return y if zi is None else (y, np.moveaxis(delays, (-2, -1), delay_axes))


@from_source
def _kept(mode: str, size: int, width: int) -> tuple[int, int]:
    """Where the result starts in the full convolution, and its length."""
    if mode == "same":
        return (width - 1) // 2, size
    if mode == "valid":
        return min(size, width) - 1, abs(size - width) + 1
    if mode != "full":
        raise ValueError("Acceptable mode flags are 'valid', 'same', or 'full'.")
    return 0, size + width - 1


@from_source
def _spans(a: Any, b: Any, mode: str, axes: Any) -> list[tuple[int, int]]:
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    is_larger = is_smaller = True
    for axis in axes:
        is_larger &= a.shape[axis] >= b.shape[axis]
        is_smaller &= a.shape[axis] <= b.shape[axis]
    if mode == "valid" and not (is_larger or is_smaller):
        raise ValueError("For 'valid' mode, one must be at least as large as the other")
    return [_kept(mode, a.shape[axis], b.shape[axis]) for axis in axes]


def _direct(a: Any, b: Any, spans: Any, boundary: str = "constant", fill: Any = 0) -> Any:
    widths = [
        (width - 1 - start, start + length - size)
        for size, width, (start, length) in zip(a.shape, b.shape, spans, strict=True)
    ]
    return correlated(arranging.pad(a, widths, boundary, fill), arranging.flip(b, range(b.ndim)))


@twin(ss.fftconvolve, ss.oaconvolve)
def _by_transform(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = [x if x.dtype.kind in "fc" else x.astype(float) for x in map(np.asarray, (in1, in2))]
    axes = tuple(range(a.ndim) if axes is None else (axes,) if isinstance(axes, int) else axes)
    spans, is_real = _spans(a, b, mode, axes), np.isrealobj(a) and np.isrealobj(b)
    sizes = [fast_length(a.shape[axis] + b.shape[axis] - 1, True) for axis in axes]
    forward, backward = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    found = backward(forward(a, sizes, axes) * forward(b, sizes, axes), sizes, axes)
    for axis, (start, length) in zip(axes, spans, strict=True):
        found = found[(slice(None),) * (axis % a.ndim) + (slice(start, start + length),)]
    return found.copy()


@twin(ss.convolve)
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    dtype = _filter_dtype(in1, in2)
    a, b = np.asarray(in1, dtype), np.asarray(in2, dtype)
    spans = _spans(a, b, mode, tuple(range(a.ndim)))
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    if a.size == 0 or b.size == 0:
        raise ValueError("the arrays cannot be empty")
    if dtype.kind in "fc" and method != "direct" and b.size > _TERMS_OF_A_TRANSFORM:
        is_large = min(a.size, math.prod([it for _, it in spans])) > _TERMS_OF_A_TRANSFORM
        if is_large and np.isfinite(a.sum() + b.sum()):
            return _by_transform(a, b, mode).astype(dtype, copy=False)
    if a.ndim == 1:
        full = np.convolve(a, b, "valid" if mode == "valid" else "full")
        return full[spans[0][0] : sum(spans[0])] if mode == "same" else full
    return _direct(a, b, spans)


@twin(ss.correlate)
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, np.flip(np.asarray(in2)).conj(), mode, method)


def _padding(boundary: Any) -> str:
    return _BOUNDARIES[option(boundary, "boundary", _BOUNDARIES)]


@from_source
def _over_image(a: Any, b: Any, mode: str, boundary: str, fill: Any, lag: int) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    dtype, spans = _filter_dtype(a, b), _spans(a, b, mode, (0, 1))
    if mode == "same":
        spans = [
            ((width - 1 + lag) // 2, size) for size, width in zip(a.shape, b.shape, strict=True)
        ]
    elif mode == "valid" and b.size > a.size:
        a, b = b, a
    return _direct(np.asarray(a, dtype), np.asarray(b, dtype), spans, _padding(boundary), fill)


@twin(ss.convolve2d)
def _convolve_2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _over_image(np.asarray(in1), np.asarray(in2), mode, boundary, fillvalue, 0)


@twin(ss.correlate2d)
def _correlate_2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _over_image(
        np.asarray(in1), np.flip(np.asarray(in2)).conj(), mode, boundary, fillvalue, 1
    )


@twin(ss.medfilt)
def _median_filter(volume: Any, kernel_size: Any = None) -> Any:
    x = np.atleast_1d(volume)
    size: Any = 3 if kernel_size is None else kernel_size
    sizes = (size,) * x.ndim if np.ndim(size) == 0 else tuple(size)
    if x.dtype.kind not in "iuf" or x.dtype == np.float16 or math.prod(sizes) % 2 == 0:
        raise ValueError("the array must hold real numbers, and each size must be odd")
    return median_filter(x, sizes, mode="constant")
