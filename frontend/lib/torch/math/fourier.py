"""`torch.fft`, and the short-time transform."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import arranging, fourier
from tensorscript.frontend.lib.algorithms.basics import conjugate, known_as, spread, swap_axes
from tensorscript.frontend.lib.torch.binding.axes import (
    axes_of,
    choice,
    full,
    iota,
    require,
    require_rank,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import (
    define_factory,
    define_method,
    define_only,
    stands_for,
)
from tensorscript.frontend.lib.torch.binding.dtypes import default_float, floating, require_dtype
from tensorscript.frontend.lib.torch.binding.parameters import (
    Dims,
    DType,
    Integer,
    IntegerList,
    Real,
    read_tensor,
)
from tensorscript.frontend.lib.torch.math import binary
from tensorscript.frontend.lib.torch.tensor import joining
from tensorscript.frontend.lib.torch.tensor.arranging import pad
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import select, to_float
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, is_complex
from tensorscript.ir.dtypes import COMPLEXES

FAMILY = StandInFamily(order=Order.UNKNOWN)


def _read_signal(value: Any) -> Any:
    return require_dtype(floating(read_tensor(value)), ("float32", "float64", *COMPLEXES))


# A real or a complex tensor.
Signal: TypeAlias = Annotated[Any, _read_signal]


def _transformed(
    x: Any,
    sizes: Sequence[Any] | None,
    dims: Sequence[int] | None,
    norm: str | None,
    inverse: bool,
    half: str | None,
) -> Any:
    """`half` says which side, if any, has only half of the last axis: "in" or "out"."""
    require(half != "out" or not is_complex(x), "the input must be a real tensor")
    axes = axes_of(x, range(-len(sizes), 0) if sizes and dims is None else dims)
    require(
        len(axes) == len(sizes or axes) > 0, "dim and shape must be equally long, and not empty"
    )
    for axis, size in enumerate(x.shape):
        if axis not in axes and torch._C.has_mkl:
            require(size > 0, "MKL cannot transform an empty batch")
    lengths = [x.shape[axis] for axis in axes]
    lengths[-1] = 2 * lengths[-1] - 2 if half == "in" else lengths[-1]
    lengths = [select(n == -1, old, n) for n, old in zip(sizes or lengths, lengths, strict=True)]
    steps, count = list(zip(axes, lengths, strict=True)), 1
    for axis, length in steps if half == "in" else reversed(steps):
        require(length > 0, "Invalid number of data points ({}) specified", length)
        (length,) = prims.checked_sizes([length], RuntimeError)
        if half == "in" and axis == axes[-1]:
            x = fourier.from_half_spectrum(x if inverse else conjugate(x), axis, length)
        elif half == "out" and axis == axes[-1]:
            x = fourier.half_spectrum(fourier.resized(x, axis, length), axis)
            x = conjugate(x) if inverse else x
        else:
            x = fourier.transform(fourier.resized(x, axis, length), axis, inverse=inverse)
        count *= length
    powers = {None: inverse, "backward": inverse, "forward": not inverse, "ortho": 0.5}
    if power := choice("norm", norm, powers):
        factor = 1.0 / to_float(count) ** float(power)
        x = x.each(lambda part: part * factor)
    return x


def _define_transforms(name: str, inverse: bool, half: str | None) -> None:
    @define_only(f"fft_{name}")
    def along_one(
        input: Signal, n: Integer | None = None, dim: int = -1, norm: str | None = None
    ) -> Any:
        return _transformed(input, None if n is None else [n], [dim], norm, inverse, half)

    @define_only(f"fft_{name}2")
    def along_two(
        input: Signal, s: IntegerList | None = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Any:
        return _transformed(input, s, dim, norm, inverse, half)

    @define_only(f"fft_{name}n")
    def along_any(
        input: Signal,
        s: IntegerList | None = None,
        dim: Dims | None = None,
        norm: str | None = None,
    ) -> Any:
        return _transformed(input, s, dim, norm, inverse, half)


_define_transforms("fft", False, None)
_define_transforms("ifft", True, None)
_define_transforms("rfft", False, "out")
_define_transforms("irfft", True, "in")
_define_transforms("hfft", False, "in")
_define_transforms("ihfft", True, "out")


def _define_shift(name: str, direction: int) -> None:
    @define_only(name)
    def apply(input: Tensor, dim: Dims | None = None) -> Tensor:
        require(input.ndim > 0, "`shifts` required")
        steps = [(direction * (input.shape[axis] // 2), axis) for axis in axes_of(input, dim)]
        return arranging.roll_axes(input, steps)


_define_shift("fft_fftshift", 1)
_define_shift("fft_ifftshift", -1)


@define_factory("fft_fftfreq")
def fftfreq(n: Integer, d: Real = 1.0, *, dtype: DType | None = None) -> Tensor:
    steps = iota(n, dtype or default_float())
    return binary.true_divide(prims.where(steps < (n + 1) // 2, steps, steps - n), n * d)


@define_factory("fft_rfftfreq")
def rfftfreq(n: Integer, d: Real = 1.0, *, dtype: DType | None = None) -> Tensor:
    return binary.true_divide(iota(n // 2 + 1, dtype or default_float()), n * d)


def _frame_window(window: Tensor | None, width: Any, n_fft: Any, dtype: str) -> Tensor:
    """The window, centred in a frame."""
    width = n_fft if width is None else width
    require((width > 0) & (width <= n_fft), "expected 0 < win_length <= n_fft")
    values = full([width], 1, dtype) if window is None else with_sizes(window, [width])
    left = (n_fft - width) // 2
    padded = arranging.pad(prims.cast(values, dtype), [(left, n_fft - width - left)])
    return known_as(padded, prims.checked_sizes([n_fft], RuntimeError))


@define_method("stft")
@stands_for(torch.stft)
def stft(
    input: Tensor,
    n_fft: Integer,
    hop_length: Integer | None = None,
    win_length: Integer | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Any:
    require_rank(input, 1, 2)
    return_complex = is_complex(input) or None if return_complex is None else return_complex
    require(return_complex is not None, "stft requires return_complex for real inputs")
    x = _read_signal(input)
    if center:
        x = prims.select(pad(spread(x, 1), [n_fft // 2] * 2, pad_mode), 0, 0)
    frames = prims.window(x, -1, n_fft, n_fft // 4 if hop_length is None else hop_length)
    frames = frames * _frame_window(window, win_length, n_fft, x.dtype)
    half = None if onesided is False or (onesided is None and is_complex(x)) else "out"
    spectrum = _transformed(frames, None, [-1], "ortho" if normalized else None, False, half)
    parts = [swap_axes(part) for part in spectrum.parts()]
    return ComplexTensor(*parts) if return_complex else joining.stack(parts, -1)


def _overlap_added(frames: Tensor, hop: Any) -> Tensor:
    *batch, count, width = frames.shape
    total = full([*batch, width + hop * (count - 1)], 0, frames.dtype)
    places = spread(iota(count) * hop, after=1) + iota(width)
    prims.scatter(total, [places], frames, -1, "add", checked=False)
    return total


@define_only("istft")
def istft(
    input: ComplexTensor,
    n_fft: Integer,
    hop_length: Integer | None = None,
    win_length: Integer | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Integer | None = None,
    return_complex: bool = False,
) -> Tensor:
    require_rank(input.real, 2, 3)
    hop, bins = n_fft // 4 if hop_length is None else hop_length, input.shape[-2]
    require((hop > 0) & (hop <= n_fft) & (input.shape[-1] > 0), "expected 0 < hop_length <= n_fft")
    require((bins == n_fft // 2 + 1) | (bins == n_fft), "the number of frequencies does not fit")
    spectrum = input.each(swap_axes)
    require(not return_complex or bins == n_fft, "a complex result needs both sides")
    half = None if return_complex else "in"
    frames = _transformed(spectrum, [n_fft], [-1], "ortho" if normalized else None, True, half)
    weights = _frame_window(window, win_length, n_fft, frames.dtype)
    signal = _overlap_added(frames * weights, hop)
    envelope = _overlap_added(prims.expand(weights * conjugate(weights), frames.shape[-2:]), hop)
    start = n_fft // 2 if center else 0
    span = slice(start, signal.shape[-1] - start if length is None else start + length)
    signal, envelope = (prims.slice_axis(x, -1, span) for x in (signal, envelope))
    least = prims.item(prims.reduce(abs(envelope), "min", [0]))
    require(least >= 1e-11, "the overlapping windows add up to zero somewhere")
    result = signal / envelope
    return result if length is None else fourier.resized(result, result.ndim - 1, length)
