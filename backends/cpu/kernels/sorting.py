"""The first positions of a stable sort of one row.

Items become unsigned keys in the wanted order. A few positions are found without sorting:
vectors of keys are compared with the worst one kept so far, and the rare better key is
inserted among the kept. Otherwise a radix sort orders them all, a byte at a time.
"""

import math

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.tir import Index, Pointer, Value
from tensorscript.ir.dtypes import FLOATS, SIGNED

_ALWAYS_FEW = 32
_MAX_FEW, _FEW_SHARE = 256, 64  # up to so many are few, in a row so many times as long
_DIGITS = 256


def scratch_bytes(length: Index) -> Index:
    return 32 * length


def cycles(length: Index, count: Index) -> Index:
    return length // 4 + 32 * count


def arg_sort(
    row: Pointer, length: Index, count: Index, descending: bool, out: Pointer, scratch: Pointer
) -> None:
    """Write `count` int64 positions, at most `length`. NaN is the largest, and -0.0 equals 0.0."""

    def call(schedule: tir.Body) -> None:
        def body(items: Pointer, *rest: tir.Argument) -> None:
            schedule(_Keys(items, descending), *rest)

        params = [row.type, "int64", "int64", "int64*", "uint8*"]
        key = (schedule.__name__, row.dtype, descending)
        tir.function(key, params, [], body)(row, length, count, out, scratch)

    wanted = tir.as_value(count)
    is_few = (wanted <= _ALWAYS_FEW) | (wanted <= _MAX_FEW) & (wanted <= length // _FEW_SHARE)
    if tir.known(is_few) is not False:
        with tir.if_(is_few & (wanted > 0)):
            call(_keep_best)
    if not tir.known(is_few):
        with tir.if_(~is_few):
            call(_radix_sort)


class _Keys:
    def __init__(self, items: Pointer, descending: bool) -> None:
        self.items, self.descending = items, descending
        self.bits = 8 * tir.item_size(items.dtype)
        self.dtype = f"uint{self.bits}"

    def load(self, index: Index, lanes: int = 1) -> Value:
        items, sign = self.items.load(index, lanes), 1 << self.bits - 1
        if items.dtype in FLOATS:
            raw = items.bitcast(self.dtype)
            size = raw & sign - 1
            infinity = tir.constant(math.inf, items.dtype).bitcast(self.dtype)
            keys = tir.select(
                size > infinity, -1, tir.select(raw == size, sign + size, sign - size)
            )
        else:
            keys = items.cast(self.dtype) ^ (sign if items.dtype in SIGNED else 0)
        return ~keys if self.descending else keys


def _keep_best(keys: _Keys, length: Value, count: Value, out: Pointer, scratch: Pointer) -> None:
    kept, lanes = scratch.cast(keys.dtype), tir.current_target().lanes(keys.dtype)

    def insert(index: Value, last: Value) -> None:
        key, place = keys.load(index), tir.Variable(last)
        with tir.forever():
            here = place.get()
            tir.break_if(here == 0)
            tir.break_if(kept[here - 1] <= key)
            kept[here], out[here] = kept[here - 1], out[here - 1]
            place.set(here - 1)
        kept[place.get()], out[place.get()] = key, index

    def consider(index: Value) -> None:
        with tir.if_(keys.load(index) < kept[count - 1]):
            insert(index, count - 1)

    with tir.loop(0, count) as index:
        insert(index, index)
    end = length - (length - count) % lanes
    with tir.loop(count, end, lanes) as first:
        better = tir.Variable(
            tir.mask_bits(keys.load(first, lanes) < kept[count - 1]).cast("uint64")
        )
        with tir.forever():
            with tir.if_(better.get() == 0, likely=True):
                tir.break_()
            consider(first + tir.trailing_zeros(better.get()).cast("int64"))
            better.set(better.get() & better.get() - 1)
    with tir.loop(end, length) as index:
        consider(index)


def _radix_sort(keys: _Keys, length: Value, count: Value, out: Pointer, scratch: Pointer) -> None:
    """Scratch holds two arrays of (key, position) pairs, which take turns as the source."""
    pairs, starts = scratch.cast("int64"), tir.stack("int64", _DIGITS)
    with tir.loop(0, length) as index:
        pairs[2 * index], pairs[2 * index + 1] = keys.load(index).cast("int64"), index
    side = tir.Variable(0)
    with tir.loop(0, keys.bits, 8) as shift:
        source, target = pairs + side.get(), pairs + (2 * length - side.get())

        def bucket(index: Index) -> Pointer:
            return starts + (source[2 * index] >> shift & _DIGITS - 1)

        tir.zero_bytes(starts, 8 * _DIGITS)
        with tir.loop(0, length) as index:
            _take_next(bucket(index))
        with tir.if_(bucket(0)[0] != length):
            _running_starts(starts)
            with tir.loop(0, length) as index:
                target.store(2 * _take_next(bucket(index)), source.load(2 * index, 2))
            side.set(2 * length - side.get())
    with tir.loop(0, count) as index:
        out[index] = pairs[side.get() + 2 * index + 1]


def _take_next(counter: Pointer) -> Value:
    number = counter[0]
    counter[0] = number + 1
    return number


def _running_starts(counts: Pointer) -> None:
    total = tir.Variable(0)
    with tir.loop(0, _DIGITS) as digit:
        count = counts[digit]
        counts[digit] = total.get()
        total.set(total.get() + count)
