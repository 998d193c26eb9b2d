"""Quicksort in place, a vector at a time, of items that have 32 or 64 bits.

It orders only the places from `first` to `stop`: a part that holds none of them is left as it
is, which makes it quickselect too. No item may be NaN or -0.0. Threads share the parts that the
first few splits give.
"""

import functools
from collections.abc import Callable

from tensorscript.backends.cpu.kernels.sorting import networks
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

CYCLES_PER_ITEM = 8
_LEAST_SHARED = 2048  # items in a part that is worth another thread
_MOST_SHARED_SPLITS = 5
_LEAST_SAMPLED = 2048  # items whose pivot is chosen from a sorted sample
_SAMPLE = 64


def for_each_dtype(*params: str, results: tuple[str, ...] = ()) -> Callable[[tir.Body], tir.Body]:
    """`tir.routine`, for a body that first takes a pointer to items of any dtype."""

    def decorate(body: tir.Body) -> tir.Body:
        @functools.cache
        def routine(pointer: str) -> tir.Body:
            return tir.routine([pointer, *params], results)(
                functools.wraps(body)(functools.partial(body))
            )

        return lambda items, *rest: routine(items.type)(items, *rest)

    return decorate


def bit_length(number: Value) -> Value:
    return 64 - tir.leading_zeros(number.cast("uint64")).cast("int64")


def sort(items: Pointer, length: Index, first: Index, stop: Index) -> None:
    """Give the places from `first` to `stop` their items, with none greater before them."""
    count = tir.as_value(length)
    fixed = tir.known(count)
    if fixed is not None and fixed <= networks.most_items(items.dtype):
        tir.outline("sort_short", lambda: networks.sort_short(items, count))
    elif fixed is not None and fixed < 2 * _LEAST_SHARED:
        _sort_alone(items, count, first, stop, _most_splits(count))
    else:
        _sort_shared(items, count, first, stop)


def _most_splits(length: Value) -> Value:
    return 2 * bit_length(length)


@for_each_dtype("int64", "int64", "int64")
def _sort_shared(items: Pointer, length: Value, first: Value, stop: Value) -> None:
    """In each round the threads split every part in two. In the last they sort them."""
    with tir.if_(length < 2 * _LEAST_SHARED):
        _sort_alone(items, length, first, stop, _most_splits(length))
        tir.return_()
    starts, ends = (tir.stack("int64", 1 << _MOST_SHARED_SPLITS) for _ in range(2))
    starts[0], ends[0] = 0, length
    splits = tir.minimum(bit_length(length // (2 * _LEAST_SHARED)), _MOST_SHARED_SPLITS)
    with tir.loop(0, splits + 1) as done:

        def advance(begin: Value, end: Value) -> None:
            with tir.loop(begin, end) as part:
                start, other = starts[part], part + (1 << done)
                size = ends[part] - start
                where = items + start, size, first - start, stop - start
                with tir.if_(done == splits):
                    _sort_alone(*where, _most_splits(size))
                with tir.else_():
                    starts[other], ends[other] = 0, 0
                    with tir.if_((size >= _LEAST_SHARED) & _is_wanted(*where[1:])):
                        low_end, high_start = _split(*where)
                        starts[other], ends[other] = start + high_start, start + size
                        ends[part] = start + low_end

        parallel_for(1 << done, advance, length * CYCLES_PER_ITEM)


def _is_wanted(length: Value, first: Value, stop: Value) -> Value:
    return tir.maximum(first, 0) < tir.minimum(stop, length)


@for_each_dtype("int64", "int64", "int64", "int64")
def _sort_alone(items: Pointer, length: Value, first: Value, stop: Value, splits: Value) -> None:
    with tir.if_(~_is_wanted(length, first, stop)):
        tir.return_()
    with tir.if_(length <= networks.most_items(items.dtype)):
        _sort_short(items, length)
        tir.return_()
    with tir.if_(splits == 0, likely=False):
        _heapsort(items, length)
        tir.return_()
    low_end, high = _split(items, length, first, stop)
    _sort_alone(items, low_end, first, stop, splits - 1)
    _sort_alone(items + high, length - high, first - high, stop - high, splits - 1)


_sort_short = for_each_dtype("int64")(networks.sort_short)


@for_each_dtype("int64")
def _heapsort(items: Pointer, length: Value) -> None:
    """For the items on which pivot after pivot fails."""
    tir.mark_cold()
    with tir.loop(length + length // 2 - 1, 0, -1) as step:
        size, hole = tir.minimum(step, length), tir.Variable(tir.maximum(step - length, 0))
        with tir.if_(step < length):
            items[0], items[step] = items[step], items[0]
        with tir.forever():
            parent = hole.get()
            left = 2 * parent + 1
            tir.break_if(left >= size)
            right = tir.minimum(left + 1, size - 1)
            child = tir.select(items[left] < items[right], right, left)
            tir.break_if(items[child] <= items[parent])
            items[parent], items[child] = items[child], items[parent]
            hole.set(child)


@for_each_dtype("int64", "int64", "int64", results=("int64", "int64"))
def _split(items: Pointer, length: Value, first: Value, stop: Value) -> tuple[Value, Value]:
    """Where the low part ends, and where the high part starts. The items between are equal."""
    pivot = _pivot(items, length, first, stop)
    vectors = tir.current_target().registers // 4 if networks.lanes_for(items.dtype) > 1 else 4
    low_end = _partition(items, length, lambda some: some < pivot, vectors)
    with tir.if_(low_end == 0, likely=False):
        tir.return_(0, _partition(items, length, lambda some: some <= pivot, 2))
    return low_end, low_end


def _pivot(items: Pointer, length: Value, first: Value, stop: Value) -> Value:
    """An item near the median, or else just past the wanted places on the median's side."""
    nine = [items[n * (length - 1 >> 3)] for n in range(9)]
    pivot = tir.Variable(_median(*(_median(*nine[n::3]) for n in range(3))))
    with tir.if_(length >= _LEAST_SAMPLED, likely=False):
        size = min(_SAMPLE, networks.most_items(items.dtype))
        sample, step = tir.stack(items.dtype, size), length // size
        with tir.loop(0, size) as n:
            # Uneven steps, so that they keep time with no period of the data.
            sample[n] = items[n * step + ((n * 40503 & 0xFFFF) * step >> 16)]
        _sort_short(sample, size)
        margin = size // 10 + 1
        rank = tir.maximum(tir.minimum(stop // step + margin, size // 2), first // step - margin)
        pivot.set(sample[tir.minimum(rank, size - 1)])
    return pivot.get()


def _median(first: Value, second: Value, third: Value) -> Value:
    low, high = networks.in_order(first, second)
    return networks.in_order(low, networks.in_order(high, third)[0])[1]


def _partition(
    items: Pointer, length: Value, is_low: Callable[[Value], Value], vectors: int
) -> Value:
    """Move the low items to the front, and count them.

    A block from each end is put aside, which makes room there. The next block is always read
    from the end that has less room, so each vector can be stored whole at both ends.
    """
    lanes = networks.lanes_for(items.dtype)
    block = vectors * lanes
    aside, left, right = tir.stack(items.dtype, 3 * block), tir.Variable(0), tir.Variable(length)

    def deal(vector: Value, skipped: Index = 0) -> None:
        counts = ~tir.first_lanes(skipped, lanes)
        low = is_low(vector) & counts
        divided, count = _lows_first(vector, low, ~low & counts), tir.count_lanes(low)
        items.store(left.get(), divided)
        items.store(right.get() - lanes, divided)
        left.set(left.get() + count)
        right.set(right.get() - (lanes - skipped) + count)

    for at in range(0, 3 * block, lanes):
        source = length - 2 * block + at if at < 2 * block else at - 2 * block
        aside.store(at, items.load(source, lanes))
    unread, unread_end = tir.Variable(block), tir.Variable(length - block - length % block)
    with tir.loop(2, length // block):
        from_left = unread.get() - left.get() <= right.get() - unread_end.get()
        start = tir.select(from_left, unread.get(), unread_end.get() - block)
        unread.set(unread.get() + tir.select(from_left, block, 0))
        unread_end.set(unread_end.get() - tir.select(from_left, 0, block))
        for vector in [items.load(start + at, lanes) for at in range(0, block, lanes)]:
            deal(vector)
    start = block - length % block
    deal(aside.load(start & -lanes, lanes), start % lanes)
    with tir.loop((start & -lanes) + lanes, 3 * block, lanes) as place:
        deal(aside.load(place, lanes))
    return left.get()


def _lows_first(vector: Value, low: Value, high: Value) -> Value:
    """The low lanes first and the high ones last. Only the first lanes may be neither."""
    lanes = vector.lanes
    if lanes == 1:
        return vector
    if lanes == 16:
        compress = functools.partial(tir.intrinsic, "llvm.x86.avx512.mask.compress", vector.type)
        highs = compress(vector, tir.constant(0, vector.dtype, lanes), high)
        return compress(vector, tir.shuffle(highs, range(lanes)[::-1]), low)
    is_wide = tir.current_target().vector_bytes == 64
    name, word = ("avx512.permvar.di.512", "int64") if is_wide else ("avx2.permd", "int32")
    order = tir.constant_data(_orders(lanes)).load(8 * tir.mask_bits(low), 8).cast(word)
    permuted = tir.intrinsic(f"llvm.x86.{name}", order.type, vector.bitcast(word), order)
    return permuted.bitcast(vector.dtype)


@functools.cache
def _orders(lanes: int) -> bytes:
    """For each mask, the order of a vector's eight words that puts the set lanes first."""
    return bytes(
        word
        for mask in range(1 << lanes)
        for word in sorted(range(8), key=lambda n: ~mask >> n * lanes // 8 & 1)
    )
