"""`scipy.fft`: NumPy's transforms, and the cosine and sine transforms in terms of them."""

from typing import Any

import numpy as np
import scipy.fft

from tensorscript.frontend.lib.scipy.arguments import twin
from tensorscript.frontend.staging.registry import foldable, from_source

foldable(scipy.fft)


@from_source
def _signal(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def _register(name: str) -> None:
    transform = getattr(np.fft, name)
    axes_by_default = (-2, -1) if name.endswith("2") else None

    def along_one(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(_signal(x), n, axis, norm)

    def along_many(
        x: Any,
        s: Any = None,
        axes: Any = axes_by_default,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(_signal(x), s, axes, norm)

    twin(getattr(scipy.fft, name))(along_one if name.endswith("t") else along_many)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix in ("", "2", "n"):
        _register(_name + _suffix)


@twin(scipy.fft.next_fast_len)
def fast_length(target: int, real: bool = False) -> int:
    """The least product of small primes that is at least `target`."""
    if target < 0:
        raise ValueError("Target length must be positive")
    length, rest = int(target) - 1, 2
    while rest > 1:
        rest = length = length + 1
        for prime in (2, 3, 5) if real else (2, 3, 5, 7, 11):
            while rest > 1 and rest % prime == 0:
                rest //= prime
    return length


# By type, a, b and the excess e in sum(x[n] * cos(pi * (n + a) * (k + b) / (N + e))).
_COSINES = {1: (0.0, 0.0, -1), 2: (0.5, 0.0, 0), 3: (0.0, 0.5, 0), 4: (0.5, 0.5, 0)}
_SINES = {1: (1.0, 1.0, 1), 2: (0.5, 1.0, 0), 3: (1.0, 0.5, 0), 4: (0.5, 0.5, 0)}
_INVERSES = {1: 1, 2: 3, 3: 2, 4: 4}


@from_source
def _end_weights(size: int, offset: float, excess: int, weight: float) -> Any:
    """The weight for each term that is its own mirror image, and 1 for the others."""
    places = np.arange(size) + offset
    return np.where((places == 0) | (places == size + excess), weight, 1.0)


@from_source
def _waves(x: Any, is_sine: bool, kind: int, n: Any, axis: int, norm: Any, is_inverse: bool) -> Any:
    if kind not in _INVERSES or norm not in (None, "backward", "ortho", "forward"):
        raise ValueError("invalid type or norm of the transform")
    x = np.moveaxis(_signal(x), axis, -1)
    if x.dtype.kind == "c":
        real, imag = [
            _waves_of_last(it, is_sine, kind, n, norm, is_inverse) for it in (x.real, x.imag)
        ]
        return np.moveaxis(real + 1j * imag, -1, axis).copy()
    return np.ascontiguousarray(
        np.moveaxis(_waves_of_last(x, is_sine, kind, n, norm, is_inverse), -1, axis)
    )


@from_source
def _second_cosines(x: Any, scale: float) -> Any:
    """Makhoul's method: one transform of the even terms, and then the odd ones backwards."""
    size = x.shape[-1]
    spectrum = np.fft.rfft(np.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1))
    turned = spectrum * (np.exp(np.arange(size // 2 + 1) * (-0.5j * np.pi / size)) * scale)
    return np.concatenate([turned.real, -turned.imag[..., 1 : (size + 1) // 2][..., ::-1]], -1)


@from_source
def _third_cosines(x: Any, scale: float) -> Any:
    """The transpose of `_second_cosines`."""
    size, kept = x.shape[-1], x.shape[-1] // 2 + 1
    spectrum = x[..., :kept] + 0j
    spectrum.real[..., 0] *= 2
    spectrum.imag[..., 1:] = -x[..., ::-1][..., : kept - 1]
    turns = np.exp(np.arange(kept) * (0.5j * np.pi / size)) * (scale * size / 2)
    mixed, found = np.fft.irfft(spectrum * turns, size), np.empty(x.shape)
    found[..., ::2], found[..., 1::2] = (
        mixed[..., : (size + 1) // 2],
        mixed[..., ::-1][..., : size // 2],
    )
    return found


@from_source
def _waves_of_last(x: Any, is_sine: bool, kind: int, n: Any, norm: Any, is_inverse: bool) -> Any:
    a, b, excess = (_SINES if is_sine else _COSINES)[_INVERSES[kind] if is_inverse else kind]
    size = x.shape[-1] if n is None else n
    x, half = x[..., :size], size + excess
    if size < 1 or half < 1:
        raise ValueError("invalid number of data points")
    end, scale = (0.5**0.5, (2 / half) ** 0.5) if norm == "ortho" else (0.5, 2.0)
    if norm != "ortho" and is_inverse != (norm == "forward"):
        scale = 1 / half
    margins = [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])]
    terms = x if x.shape[-1] == size else np.pad(x, margins)
    terms = terms if a == 0.5 else terms * _end_weights(size, a, excess, end)
    if a + b == 0.5 and not is_sine:
        found = _second_cosines(terms, scale) if a else _third_cosines(terms, scale)
    else:
        terms = terms * np.exp(np.arange(size) * (-1j * np.pi * b / half)) if b % 1 else terms
        spectrum = np.fft.fft(terms, 2 * half)[..., int(b) : int(b) + size]
        turned = spectrum * np.exp((np.arange(size) + b) * (-1j * np.pi * a / half))
        found = (-turned.imag if is_sine else turned.real) * scale
    found = found * _end_weights(size, b, excess, end) if norm == "ortho" else found
    return found.astype(np.result_type(x.dtype, np.float32), copy=False)


def _register_waves(name: str) -> None:
    is_sine, is_inverse = "s" in name, name.startswith("i")

    @twin(getattr(scipy.fft, name))
    def along_one(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return _waves(x, is_sine, type, n, axis, norm, is_inverse)

    @twin(getattr(scipy.fft, f"{name}n"))
    def along_many(
        x: Any, type: int = 2, *, axes: Any = None, norm: Any = None, workers: Any = None
    ) -> Any:
        chosen = range(np.ndim(x)) if axes is None else (axes,) if isinstance(axes, int) else axes
        for axis in tuple(chosen):
            x = _waves(x, is_sine, type, None, axis, norm, is_inverse)
        return x


for _name in ("dct", "idct", "dst", "idst"):
    _register_waves(_name)
