"""Rounds an array to the codes and scales that `ts.dequantize` takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.dtypes import numpy_dtype
from tensorscript.ir.ops import GROUP

_BFLOAT16 = numpy_dtype("bfloat16")
_PIECE_ITEMS = 1 << 16  # so that the temporaries stay in the cache
_LEAST_SCALE = float(np.finfo("float32").tiny)


def quantized(values: NDArray[Any], bits: int) -> tuple[NDArray[Any], ...] | None:
    """The operands that stand for the values. None if one of those has no finite stand-in."""
    with np.errstate(over="ignore", invalid="ignore"):
        if bits == 16:
            halves = values.astype(_BFLOAT16, order="C")
            return (halves,) if _is_finite(halves) else None
        *leading, length = values.shape
        rows, groups = values.reshape(-1, length), -(-length // GROUP)
        codes = np.empty((len(rows), groups * GROUP * bits // 8), "uint8")
        scales = np.empty((len(rows), groups), _BFLOAT16)
        step = _PIECE_ITEMS // length + 1
        for start in range(0, len(rows), step):
            piece = np.s_[start : start + step]
            _round_groups(rows[piece], bits, codes[piece], scales[piece])
    if not _is_finite(scales):
        return None
    return codes.reshape(*leading, -1), scales.reshape(*leading, -1)


def _is_finite(halves: NDArray[Any]) -> bool:
    return bool((halves.view("uint16") & 0x7FFF).max() < 0x7F80)


def _round_groups(rows: NDArray[Any], bits: int, codes: NDArray[Any], scales: NDArray[Any]) -> None:
    """The item of greatest magnitude gets the lowest code, which is the furthest from zero."""
    items, middle = np.zeros((len(rows), scales.shape[1] * GROUP), "float32"), 1 << bits - 1
    items[:, : rows.shape[1]] = rows
    items = items.reshape(-1, GROUP)
    # NumPy's `argmax` is quick along a short axis, where its `max` is not.
    furthest = items[np.arange(len(items)), np.abs(items).argmax(1)] / -middle
    is_zero = abs(furthest) < _LEAST_SCALE
    scales[...] = np.where(is_zero, 0, furthest).reshape(scales.shape)
    items /= (scales.astype("float32").ravel() + is_zero)[:, None]
    items += middle + 0.5
    whole = items.clip(0, 2 * middle - 1, out=items).astype("uint8").reshape(len(rows), -1)
    codes[...] = whole if bits == 8 else whole[:, ::2] | whole[:, 1::2] << 4
