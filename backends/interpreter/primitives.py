"""One short function for each operation that is neither elementwise nor control flow.

Each takes the operation and its operands' values. A tensor is an array, even at rank 0.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorscript.backends.interpreter.elementwise import Array, convert
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.objects import notices
from tensorscript.ir.signature.exceptions import build_exception
from tensorscript.ir.signature.marshal import decode_text, encode_text
from tensorscript.ir.types import NumberType, dtype_of

_COMBINE: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _fresh(result: Any, op: ops.ValueOp) -> Array:
    return np.asarray(result, dtype_of(op.result), order="C")


def _widened(x: Array) -> Array:
    """float16 accumulates in float32, as it does in both libraries."""
    return x.astype("float32") if x.dtype == "float16" else x


def _identity(combine: str, dtype: np.dtype[Any]) -> Any:
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if combine == "max" else np.iinfo(dtype).max
    return (combine == "min") if dtype.kind == "b" else (-np.inf if combine == "max" else np.inf)


def _at(axis: int, *index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, *index, ...)


def _restrided(x: Array, shape: Any, strides: Any) -> Array:
    return as_strided(x, shape, strides, writeable=x.flags.writeable)


def _constant(op: ops.ConstantOp) -> Any:
    number = op.known_number()
    return op.array() if number is None else number


def _undefined(op: ops.UndefinedOp) -> Any:
    is_number = isinstance(op.result.type, NumberType)
    return np.zeros((), dtype_of(op.result)).item() if is_number else None


def _full(op: ops.FullOp, value: Any, *sizes: int) -> Array:
    return _fresh(np.full(sizes, convert(value, dtype_of(op.result))), op)


def _item(op: ops.ItemOp, x: Array) -> Any:
    return (x.astype("int64") if x.dtype == "uint64" else x).item()


def _stride(op: ops.StrideOp, x: Array | None, dense: int) -> int:
    return dense if x is None else x.strides[op.axis.data] // x.itemsize


def _element_address(op: ops.ElementAddressOp, x: Array | None) -> int:
    if x is None:
        return 0
    steps = ((size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True))
    return x.ctypes.data + (sum(steps) if op.last.data else 0)


def _overflows(op: ops.OverflowsOp, lhs: int, rhs: int) -> bool:
    return not INT_MIN <= getattr(operator, op.operation.data)(lhs, rhs) <= INT_MAX


def _slice(op: ops.SliceOp, x: Array, start: int, length: int, step: int) -> Any:
    stop = start + length * step
    span = slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)
    return x[_at(op.axis.data, span)]


def _window(op: ops.WindowOp, x: Array, length: int, step: int) -> Array:
    axis, shape, strides = op.axis.data, list(x.shape), list(x.strides)
    if not 0 <= length <= shape[axis] or step < 1:  # NumPy does not check what follows
        raise ValueError("the window does not fit its axis")
    shape[axis], strides[axis] = (shape[axis] - length) // step + 1, strides[axis] * step
    return _restrided(x, [*shape, length], [*strides, x.strides[axis]])


def _expand(op: ops.ExpandOp, x: Array, *sizes: int) -> Array:
    return _restrided(x, sizes, np.broadcast_to(x, sizes).strides)


def _diagonal(op: ops.DiagonalOp, x: Array) -> Array:
    if x.shape[-1] != x.shape[-2]:
        raise ValueError("the axes of a diagonal are not equally long")
    return _restrided(x, x.shape[:-1], [*x.strides[:-2], sum(x.strides[-2:])])


def _write(op: ops.WriteOp, target: Array, source: Array) -> None:
    target[...] = source.copy() if np.may_share_memory(target, source) else source


def _gather(op: ops.GatherOp, x: Array, *indices: Array) -> Array:
    return np.array(x[_at(op.axis.data, *indices)], order="C")


def _scatter(
    op: ops.ScatterOp | ops.ScatteredOp, target: Array, values: Array, *indices: Array
) -> None:
    where = _at(op.axis.data, *(index.copy() for index in indices))
    if op.combine.data == "set":
        target[where] = values.copy()
    else:
        _COMBINE[op.combine.data].at(
            target, where, np.broadcast_to(values.copy(), target[where].shape)
        )


def _scattered(op: ops.ScatteredOp, source: Array, values: Array, *indices: Array) -> Array:
    result = source.copy()
    _scatter(op, result, values, *indices)
    return result


def _reduce(op: ops.ReduceOp, x: Array) -> Array:
    # Doubles make the order of a sum irrelevant to a reference result.
    wide, combine = x.astype("float64") if x.dtype.kind == "f" else x, op.combine.data
    start = _identity(combine, x.dtype)
    return _fresh(_COMBINE[combine].reduce(wide, op.axes.data, wide.dtype, initial=start), op)


def _scan(op: ops.ScanOp, x: Array) -> Array:
    x = _widened(x)
    return _fresh(_COMBINE[op.combine.data].accumulate(x, op.axis.data, x.dtype), op)


def _arg_reduce(op: ops.ArgReduceOp, x: Array) -> Array:
    return _fresh((np.argmax if op.combine.data == "max" else np.argmin)(x, op.axis.data), op)


def _arg_sort(op: ops.ArgSortOp, x: Array, count: int) -> Array:
    if op.descending.data:
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(x, kind="stable")
    return _fresh(order[..., :count], op)


def _windows(op: ops.SlidingOp, x: Array, window: tuple[int, ...], padding: Any) -> Array:
    """[batch, channels, *positions, *window]."""
    widths = [(0, 0), (0, 0), *zip(op.before.data, op.after.data, strict=True)]
    x = np.pad(x, widths, constant_values=padding)
    settings = list(zip(x.shape[2:], window, op.strides.data, op.dilations.data, strict=True))
    counts = [(size - (width - 1) * gap - 1) // step + 1 for size, width, step, gap in settings]
    space = np.array(x.strides[2:])
    strides = [*x.strides[:2], *space * op.strides.data, *space * op.dilations.data]
    return as_strided(x, [*x.shape[:2], *counts, *window], strides, writeable=False)


def _conv(op: ops.ConvOp, x: Array, weight: Array) -> Array:
    count, groups = weight.ndim - 2, op.groups.data
    windows = _windows(op, _widened(x), weight.shape[2:], 0)
    summed = [1, *range(2 + count, 2 + 2 * count)], list(range(1, 2 + count))
    pairs = zip(np.split(windows, groups, 1), np.split(_widened(weight), groups), strict=True)
    channels_last = np.concatenate([np.tensordot(a, b, summed) for a, b in pairs], -1)
    return _fresh(np.moveaxis(channels_last, -1, 1), op)


def _pool(op: ops.PoolOp, x: Array) -> Array:
    window, combine = op.window.data, op.combine.data
    windows = _windows(op, _widened(x), window, _identity(combine, x.dtype))
    return _fresh(_COMBINE[combine].reduce(windows, tuple(range(-len(window), 0))), op)


def _spectrum(op: ops.FourierOp, real: Array, imag: Array | None = None) -> Array:
    signal = real.astype("float64") if imag is None else _complex(real, imag)
    found = (np.fft.rfft if imag is None else np.fft.fft)(signal, axis=op.axis.data)
    return _fresh([found.real, found.imag], op)


def _real_signal(op: ops.InverseRealFftOp, real: Array, imag: Array, length: int) -> Array:
    return _fresh(np.fft.irfft(_complex(real, imag), length, op.axis.data, "forward"), op)


def _complex(real: Array, imag: Array) -> Array:
    whole = real.astype("complex128")
    whole.imag = imag
    return whole


def _dequantize(op: ops.DequantizeOp, codes: Array, scales: Array | None = None) -> Array:
    if scales is None:
        return _fresh(codes, op)
    if op.bits.data == 4:
        codes = np.stack([codes & 15, codes >> 4], -1)
    items = codes.reshape(*scales.shape, ops.GROUP).astype("float32") - 2 ** (op.bits.data - 1)
    items *= scales.astype("float32")[..., None]
    rows = items.reshape(*scales.shape[:-1], scales.shape[-1] * ops.GROUP)
    return _fresh(rows[..., : op.length.data], op)


def _truncate(op: ops.TruncateOp, items: list[Any], length: int) -> None:
    del items[length:]


def _concat_list(op: ops.ConcatListOp, parts: list[Array]) -> Array:
    return _fresh((np.stack if op.stack.data else np.concatenate)(parts, op.axis.data), op)


def _check(op: ops.CheckOp, condition: bool, *details: Any) -> None:
    if not condition:
        raise build_exception(op.error.data, op.message.data, details)


def _format_float(op: ops.FormatFloatOp, value: float, precision: int) -> Array:
    return encode_text(f"{value:.{precision}{op.style.data}}").copy()


PRIMITIVES: dict[type[ops.Op], Callable[..., Any]] = {
    ops.ConstantOp: _constant,
    ops.UndefinedOp: _undefined,
    ops.FullOp: _full,
    ops.IotaOp: lambda op, length: np.arange(length, dtype="int64"),
    ops.CopyOp: lambda op, x: x.copy(),
    ops.ConcatOp: lambda op, *parts: _fresh(np.concatenate(parts, op.axis.data), op),
    ops.SizeOp: lambda op, x: 0 if x is None else x.shape[op.axis.data],
    ops.StrideOp: _stride,
    ops.AddressOp: lambda op, x: 0 if x is None else x.ctypes.data,
    ops.IsReadOnlyOp: lambda op, x: x is not None and not x.flags.writeable,
    ops.ElementAddressOp: _element_address,
    ops.ListAddressOp: lambda op, items: id(items),
    ops.ItemOp: _item,
    ops.OverflowsOp: _overflows,
    ops.SelectOp: lambda op, x, index: x[_at(op.axis.data, index)],
    ops.SliceOp: _slice,
    ops.WindowOp: _window,
    ops.UnsqueezeOp: lambda op, x: x[_at(op.axis.data, None)],
    ops.TransposeOp: lambda op, x: x.transpose(op.order.data),
    ops.ExpandOp: _expand,
    ops.DiagonalOp: _diagonal,
    ops.ReshapeOp: lambda op, x, *sizes: x.reshape(sizes),
    ops.ContiguousOp: lambda op, x: np.asarray(x, order="C"),
    ops.WriteOp: _write,
    ops.GatherOp: _gather,
    ops.ScatterOp: _scatter,
    ops.ScatteredOp: _scattered,
    ops.InRangeOp: lambda op, x, low, high: bool(((low <= x) & (x < high)).all()),
    ops.NonzeroOp: lambda op, mask: _fresh(np.flatnonzero(mask), op),
    ops.ReduceOp: _reduce,
    ops.ArgReduceOp: _arg_reduce,
    ops.ScanOp: _scan,
    ops.ArgSortOp: _arg_sort,
    ops.MatmulOp: lambda op, lhs, rhs: _fresh(_widened(lhs) @ _widened(rhs), op),
    ops.ConvOp: _conv,
    ops.PoolOp: _pool,
    ops.FftOp: _spectrum,
    ops.RealFftOp: _spectrum,
    ops.InverseRealFftOp: _real_signal,
    ops.HasLapackOp: lambda op: False,
    ops.DequantizeOp: _dequantize,
    ops.ListOp: lambda op, *items: list(items),
    ops.LengthOp: lambda op, items: len(items),
    ops.GetOp: lambda op, items, index: items[index],
    ops.SameListOp: lambda op, lhs, rhs: lhs is rhs,
    ops.SetOp: lambda op, items, index, item: items.__setitem__(index, item),
    ops.AppendOp: lambda op, items, item: items.append(item),
    ops.TruncateOp: _truncate,
    ops.ReplacedOp: lambda op, items, index, item: [*items[:index], item, *items[index + 1 :]],
    ops.AppendedOp: lambda op, items, item: [*items, item],
    ops.TruncatedOp: lambda op, items, length: items[:length],
    ops.FromListOp: lambda op, items: convert(items, dtype_of(op.result)),
    ops.ToListOp: lambda op, x: (x.astype("int64") if x.dtype == "uint64" else x).tolist(),
    ops.ConcatListOp: _concat_list,
    ops.CheckOp: _check,
    ops.PrintOp: lambda op, text: notices.deliver(text),
    ops.StreamOp: lambda op, *numbers: None,
    ops.DeviceOp: lambda op, otherwise: otherwise,
    ops.FormatFloatOp: _format_float,
    ops.ParseFloatOp: lambda op, text: float(decode_text(text)),
}
