"""Lays out a run of activations as a coding's words, rounding them where it says so."""

from tensorscript.backends.cpu.kernels.narrow.codings import Coding
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.ops import GROUP

_MOST_CODE = 127
_LEAST_MAGNITUDE = 1e-30  # whose inverse is finite
# Adding it to a small float leaves the nearest integer in the low bits.
_ROUNDER = 1.5 * 2**23


def store_run(coding: Coding, row: Pointer, first: Index, items: Value, length: int) -> None:
    """Store whole groups of items, from the position `first` of a row of `length`.

    Those past the row's end must be zeros.
    """
    start = tir.split_index(first, coding.step_items)[0] * coding.step_words
    if coding.is_scaled:
        _store_group(coding, row + start, items)
        return
    words = _interleaved(coding, _converted(items, coding.items))
    room = coding.steps(length) * coding.step_words
    is_whole = room % words.lanes == 0
    row.store(start, words, None if is_whole else tir.first_lanes(room - start, words.lanes))


def _converted(items: Value, dtype: str) -> Value:
    return rounded_to_bfloat16(items) if dtype == "bfloat16" else items.cast(dtype)


def rounded_to_bfloat16(items: Value) -> Value:
    """The instruction for it takes a subnormal as zero, as those for the products do."""
    if items.lanes != GROUP or "avx512bf16" not in tir.current_target().features:
        return items.cast("bfloat16")
    low, high = (tir.shuffle(items, range(start, start + GROUP // 2)) for start in (0, GROUP // 2))
    text = (
        f"%x = call <{GROUP} x bfloat> @llvm.x86.avx512bf16.cvtne2ps2bf16.512($0, $1)\n"
        f"%r = bitcast <{GROUP} x bfloat> %x to $r"
    )
    return tir.instructions(text, f"bfloat16x{GROUP}", high, low)


def _interleaved(coding: Coding, items: Value) -> Value:
    count, parts = coding.line_items, len(coding.parts)
    order = [
        line + place
        for line in range(0, items.lanes, count)
        for part in range(parts)
        for place in range(part, count, parts)
    ]
    return (items if order == sorted(order) else tir.shuffle(items, order)).bitcast("int32")


def _store_group(coding: Coding, place: Pointer, items: Value) -> None:
    """Compared as integers, a NaN is the greatest. It or an infinity makes each product NaN."""
    greatest = tir.reduce_lanes(abs(items).bitcast("int32"), tir.maximum).bitcast("float32")
    inverse = _MOST_CODE / tir.maximum(greatest, _LEAST_MAGNITUDE)
    codes = (items * inverse + _ROUNDER).bitcast("int32").cast("int8")
    words = _interleaved(coding, codes.cast(coding.items))
    place.store(0, words)
    place[words.lanes] = (greatest * (1 / _MOST_CODE) + greatest * 0).bitcast("int32")
    total = tir.intrinsic(
        "llvm.vector.reduce.add", "int32", (codes ^ -128).bitcast("uint8").cast("int32")
    )
    place[words.lanes + 1] = (128 * GROUP - total) * coding.excess


def paired(low: Value, high: Value) -> Value:
    """Words of two floats, each rounded to bfloat16."""
    order = [lane + half * low.lanes for lane in range(low.lanes) for half in range(2)]
    both = tir.shuffle(low, range(2 * low.lanes), high)
    return tir.shuffle(rounded_to_bfloat16(both), order).bitcast("int32")
