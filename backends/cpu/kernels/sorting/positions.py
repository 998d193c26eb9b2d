"""Argsort, top-k and argpartition: the positions of a stable sort of one row.

Items become unsigned keys in the wanted order. A few positions are found without sorting:
vectors of keys are compared with the worst one kept so far, and the rare better key is
inserted among the kept. Otherwise each position is packed into a word, under as many of its key's
leading bits as fit. The words are sorted, and then each run of ties by the bits that were dropped.
"""

import math
import operator
from typing import NamedTuple

from tensorscript.backends.cpu.kernels.sorting import quicksort
from tensorscript.backends.cpu.kernels.sorting.networks import lanes_for
from tensorscript.backends.cpu.kernels.sorting.quicksort import bit_length
from tensorscript.backends.cpu.kernels.sorting.rows import count_where, each_lane, in_vectors
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.dtypes import FLOATS, SIGNED

_ALWAYS_FEW = 4
_MAX_FEW, _FEW_SHARE = 64, 32  # up to so many are few, in a row so many times as long
# The bit above these is set, so words are normal float64s. Those are the quickest to compare.
_WORD_BITS = 61


def is_few(length: Index, count: Index) -> Value:
    """Whether `first_few` suits so many positions."""
    wanted = tir.as_value(count)
    return (wanted <= _ALWAYS_FEW) | (wanted <= _MAX_FEW) & (wanted <= length // _FEW_SHARE)


def first_few(row: Pointer, length: Index, count: Index, descending: bool, out: Pointer) -> None:
    """Write the first `count` positions. NaN is the largest, and -0.0 equals 0.0."""

    def keep_best(items: Pointer, length: Value, count: Value, out: Pointer) -> None:
        with tir.if_(count > 0):
            _keep_best(_Keys(items, descending), length, count, out)

    params, key = [row.type, "int64", "int64", "int64*"], ("keep_best", row.dtype, descending)
    tir.function(key, params, [], keep_best)(row, length, count, out)


def arg_sort(
    row: Pointer, length: Index, first: Index, stop: Index, descending: bool, out: Pointer
) -> None:
    """Write all positions, with those from `first` to `stop` where a sort has them."""
    keys, words = _Keys(row, descending), out.cast("uint64")
    packing = _Packing.of(keys, length)

    def pack(at: Value, lanes: int, mask: Value | None) -> None:
        words.store(at, packing.words(keys.load(at, lanes, mask), tir.ramp(at, 1, lanes)), mask)

    def unpack(at: Value, lanes: int, mask: Value | None) -> None:
        out.store(at, packing.positions(words.load(at, lanes, mask)), mask)

    in_vectors(length, "uint64", pack, is_shared=True)
    quicksort.sort(words.cast("float64"), length, first, stop)
    if tir.known(packing.dropped) != 0:
        with tir.if_((packing.dropped > 0) & (tir.as_value(first) < stop)):
            start, end = _with_ties(words, length, first, stop, packing.position_bits)
            _order_ties(keys, words + start, end - start, packing)
    in_vectors(length, "uint64", unpack, is_shared=True)


class _Keys:
    def __init__(self, items: Pointer, descending: bool) -> None:
        self.items, self.descending = items, descending
        self.bits = 8 * tir.item_size(items.dtype)
        self.dtype = f"uint{self.bits}"

    def load(self, index: Index, lanes: int = 1, mask: Value | None = None) -> Value:
        items, sign = self.items.load(index, lanes, mask), 1 << self.bits - 1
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


def _keep_best(keys: _Keys, length: Value, count: Value, out: Pointer) -> None:
    kept, lanes = tir.stack(keys.dtype, _MAX_FEW), tir.current_target().lanes(keys.dtype)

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
    with (
        tir.loop(count, end, lanes) as first,
        each_lane(keys.load(first, lanes) < kept[count - 1]) as lane,
    ):
        consider(first + lane)
    with tir.loop(end, length) as index:
        consider(index)


class _Packing(NamedTuple):
    """How a word holds a position, and the bits of its key's excess over the least key."""

    position_bits: Value
    least: Value
    dropped: Value  # low bits of the excess

    @staticmethod
    def of(keys: _Keys, length: Index) -> "_Packing":
        fixed = tir.known(length)
        position_bits = bit_length(tir.as_value(length)) if fixed is None else fixed.bit_length()
        room = _WORD_BITS - tir.as_value(position_bits)
        least, bits = (
            (tir.constant(0, "uint64"), keys.bits) if keys.bits < 64 else _range(keys, length)
        )
        return _Packing(tir.as_value(position_bits), least, tir.maximum(bits - room, 0))

    def words(self, keys: Value, positions: Value) -> Value:
        leading = keys.cast("uint64") - self.least >> self.dropped.cast("uint64")
        raised = leading << self.position_bits.cast("uint64") & (1 << _WORD_BITS) - 1
        return raised | positions.cast("uint64") | 1 << _WORD_BITS

    def positions(self, words: Value) -> Value:
        return words.cast("int64") & (1 << self.position_bits) - 1


def _range(keys: _Keys, length: Index) -> tuple[Value, Index]:
    """The least key, and the bits of the greatest excess over it. Floats tend to need all."""
    if keys.items.dtype in FLOATS:
        return tir.constant(0, "uint64"), keys.bits
    low, high = (tir.Variable(tir.constant(n, "uint64", lanes_for("uint64"))) for n in (-1, 0))

    def widen(at: Value, lanes: int, mask: Value | None) -> None:
        some = keys.load(at, lanes, mask)
        some = some if mask is None else tir.select(mask, some, keys.load(at))
        low.set(tir.minimum(low.get(), some))
        high.set(tir.maximum(high.get(), some))

    in_vectors(length, "uint64", widen)
    least = tir.reduce_lanes(low.get(), tir.minimum)
    return least, bit_length(tir.reduce_lanes(high.get(), tir.maximum) - least)


@tir.routine(["uint64*", "int64", "int64", "int64", "int64"], ["int64", "int64"])
def _with_ties(
    words: Pointer, length: Value, first: Value, stop: Value, position_bits: Value
) -> tuple[Value, Value]:
    """Widen the sorted places to all the words that tie with the first or the last of them."""
    ones, floats = ((1 << position_bits) - 1).cast("uint64"), words.cast("float64")
    low, high = words[first] & ~ones, words[stop - 1] | ones
    start = count_where(words, first, lambda some: some < low)
    more = count_where(words + stop, length - stop, lambda some: some <= high)
    quicksort.sort(floats, first, start, first)
    quicksort.sort(floats + stop, length - stop, 0, more)
    return start, stop + more


def _order_ties(keys: _Keys, words: Pointer, length: Value, packing: _Packing) -> None:
    """Order each run of sorted words whose leading bits are equal."""

    def order_ties(row: Pointer, words: Pointer, length: Value, *packing: Value) -> None:
        _order_runs(_Keys(row, keys.descending), words, length, _Packing(*packing))

    params = [keys.items.type, "uint64*", "int64", "int64", "uint64", "int64"]
    key = "order_ties", keys.items.dtype, keys.descending
    tir.function(key, params, [], order_ties)(keys.items, words, length, *packing)


def _order_runs(keys: _Keys, words: Pointer, length: Value, packing: _Packing) -> None:
    shift, lanes = packing.position_bits.cast("uint64"), lanes_for("uint64")
    room = _WORD_BITS - packing.position_bits
    finer = packing._replace(dropped=tir.maximum(packing.dropped - room, 0))
    at = tir.Variable(0)

    def skip(while_tied: bool) -> Value:
        """Go on to the first word that ties with the next, or to the first that does not."""
        with tir.forever():
            here = at.get()
            mask = tir.first_lanes(length - 1 - here, lanes)
            pair = (words.load(here + n, lanes, mask) for n in (0, 1))
            ties = (operator.xor(*pair) >> shift == 0) & mask
            ends = tir.mask_bits(~ties if while_tied else ties | ~mask)
            with tir.if_(ends != 0):
                at.set(here + tir.trailing_zeros(ends))
                tir.break_()
            at.set(here + lanes)
        return at.get()

    with tir.forever():
        start = skip(while_tied=False)
        tir.break_if(start >= length - 1)
        run, size = words + start, skip(while_tied=True) + 1 - start
        is_sorted, last = tir.Variable(True), tir.Variable(0, "uint64")
        with tir.loop(0, size) as index:
            position = packing.positions(run[index])
            word = run[index] = finer.words(keys.load(position), position)
            is_sorted.set(is_sorted.get() & (word > last.get()))
            last.set(word)
        with tir.if_(~is_sorted.get()):
            quicksort.sort(run.cast("float64"), size, 0, size)
        with tir.if_(finer.dropped > 0, likely=False):
            _order_ties(keys, run, size, finer)
        at.set(start + size)
