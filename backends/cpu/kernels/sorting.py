"""Argsort and top-k: the first positions of a stable sort of one row.

Items become unsigned keys in the wanted order. A few positions are found without sorting:
vectors of keys are compared with the worst one kept so far, and the rare better key is
inserted among the kept. Otherwise a radix sort orders them by as many of their leading bits
as tell most of them apart, and then each run of ties by the rest.
"""

import math

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.dtypes import FLOATS, SIGNED

_ALWAYS_FEW = 32
_MAX_FEW, _FEW_SHARE = 256, 64  # up to so many are few, in a row so many times as long
_SHORT_RUN = 24  # is sorted by insertion
_SPARE_BITS = 12
_DIGIT_BITS = 5, 11  # the least and the most


def scratch_bytes(length: Index) -> Index:
    return 24 * length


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
    """Scratch holds the keys, the positions, and room for as many again."""
    wide, order, spare = (scratch.cast("uint64") + n * length for n in range(3))
    lanes = tir.current_target().lanes("uint64")
    whole = length & -lanes
    for start, stop, step in (0, whole, lanes), (whole, length, 1):
        with tir.loop(start, stop, step) as index:
            wide.store(index, keys.load(index, step).cast("uint64"))
            order.store(index, tir.ramp(index, 1, step).cast("uint64"))
    _sort_positions(wide, order, spare, length, _bit_length(length.cast("uint64")))
    tir.copy_bytes(out, order, 8 * count)


def _bit_length(number: Value) -> Value:
    return 64 - tir.leading_zeros(number).cast("int64")


@tir.routine(["uint64*", "uint64*", "uint64*", "int64", "int64"])
def _sort_positions(
    keys: Pointer, order: Pointer, spare: Pointer, length: Value, position_bits: Value
) -> None:
    """Sort rising positions by their keys. Meanwhile each holds its key's leading bits."""
    with tir.if_(length <= _SHORT_RUN):
        _insertion_sort(keys, order, length)
        tir.return_()
    low, high = tir.Variable(-1, "uint64"), tir.Variable(0, "uint64")
    with tir.loop(0, length) as index:
        key = keys[order[index].cast("int64")]
        low.set(tir.minimum(low.get(), key))
        high.set(tir.maximum(high.get(), key))
    least, length_bits = low.get(), _bit_length(length.cast("uint64"))
    all_bits = _bit_length(high.get() - least)
    bits = tir.minimum(all_bits, tir.minimum(length_bits + _SPARE_BITS, 64 - position_bits))
    dropped, raised = (n.cast("uint64") for n in (all_bits - bits, position_bits))
    with tir.loop(0, length) as index:
        order[index] |= (keys[order[index].cast("int64")] - least) >> dropped << raised
    widest = tir.maximum(tir.minimum(length_bits - 1, _DIGIT_BITS[1]), _DIGIT_BITS[0])
    passes = ceil_div(bits, widest)
    digit_bits, ends = ceil_div(bits, tir.maximum(passes, 1)), (order.address, spare.address)

    def after(done: Value) -> Pointer:
        return tir.pointer_at(tir.select(done & 1 == 0, *ends), "uint64")

    with tir.loop(0, passes) as done:
        _distribute(
            after(done), after(done + 1), length, position_bits + done * digit_bits, digit_bits
        )
    found, start, last = after(passes), tir.Variable(0), tir.Variable(after(passes)[0] >> raised)
    with tir.loop(0, length) as index:
        order[index] = found[index] & (1 << raised) - 1
        following = tir.select(
            index + 1 < length, found[tir.minimum(index + 1, length - 1)] >> raised, -1
        )
        with tir.if_(following != last.get(), likely=True):
            first = start.get()
            with tir.if_((index > first) & (dropped > 0), likely=False):
                _sort_positions(
                    keys, order + first, spare + first, index + 1 - first, position_bits
                )
            start.set(index + 1)
        last.set(following)


def _insertion_sort(keys: Pointer, order: Pointer, length: Value) -> None:
    with tir.loop(1, length) as index:
        position, place = order[index], tir.Variable(index)
        key = keys[position.cast("int64")]
        with tir.forever():
            here = place.get()
            tir.break_if(here == 0)
            tir.break_if(keys[order[here - 1].cast("int64")] <= key)
            order[here] = order[here - 1]
            place.set(here - 1)
        order[place.get()] = position


@tir.routine(["uint64*", "uint64*", "int64", "int64", "int64"])
def _distribute(source: Pointer, target: Pointer, length: Value, shift: Value, bits: Value) -> None:
    """One stable pass, by the digit of so many bits."""
    starts, digits = tir.stack("int64", 1 << _DIGIT_BITS[1]), 1 << bits

    def take_next(item: Value) -> Value:
        counter = starts + ((item >> shift.cast("uint64")).cast("int64") & digits - 1)
        number = counter[0]
        counter[0] = number + 1
        return number

    tir.zero_bytes(starts, 8 * digits)
    with tir.loop(0, length) as index:
        take_next(source[index])
    total = tir.Variable(0)
    with tir.loop(0, digits) as digit:
        count = starts[digit]
        starts[digit] = total.get()
        total.set(total.get() + count)
    with tir.loop(0, length) as index:
        item = source[index]
        target[take_next(item)] = item
