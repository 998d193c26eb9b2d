"""Turns a generator's bits into floats, bounded integers and permutations, as each library does."""

import math
from collections.abc import Callable
from functools import partial

from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementary, trigonometry
from tensorscript.backends.native.math.approximation import sqrt
from tensorscript.backends.native.random import generators, ziggurat
from tensorscript.backends.native.random.generators import next_bits, next_word
from tensorscript.backends.native.support import libm
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.objects.generators import (
    TORCH_BLOCK,
    TORCH_LONG_PERMUTATION,
    TORCH_WIDE_RANGE,
    Family,
    Twister,
)

# `Generator.choice` shuffles a population above this size, if the sample is a large share of it.
_SMALL_POPULATION = 10000
_SHARES = 50, 20  # with and without `shuffle`


def _fraction(bits: Value, digits: int, dtype: str) -> Value:
    whole = bits.cast("int32" if digits < 32 else "int64")
    return tir.unfused(whole.cast(dtype) * 2.0**-digits)


def _from_words(family: Family, first: Value, second: Value) -> Value:
    """A uniform double from two words of a Mersenne Twister."""
    high, low = first.cast("uint64"), second.cast("uint64")
    bits = (high & 2**21 - 1) << 32 | low if family == "torch" else high >> 5 << 26 | low >> 6
    return _fraction(bits, 53, "float64")


def _from_word(family: Family, word: Value) -> Value:
    return _fraction(word & 2**24 - 1 if family == "torch" else word >> 8, 24, "float32")


def _uniform(family: Family, dtype: str, state: Pointer) -> Value:
    if dtype == "float32":
        return _from_word(family, next_word(family, state))
    if family == "generator":
        return _fraction(next_bits(family, state) >> 11, 53, dtype)
    return _from_words(family, next_word(family, state), next_word(family, state))


def _normal_pair(family: Family, state: Pointer) -> tuple[Value, Value]:
    """NumPy has Marsaglia's polar method, and the others the Box-Muller transform."""
    uniform = partial(_uniform, family, "float64", state)
    if family != "numpy":
        angle, share = uniform() * math.tau, uniform()
        log = libm.call("log1p", -share) if family == "torch" else libm.call("log", 1 - share)
        return sqrt(log * -2) * libm.call("cos", angle), sqrt(log * -2) * libm.call("sin", angle)
    x, y, square = (tir.Variable(0.0, "float64") for _ in range(3))
    with tir.forever():
        x.set(uniform() * 2 - 1)
        y.set(uniform() * 2 - 1)
        square.set(tir.unfused(x.get() * x.get()) + tir.unfused(y.get() * y.get()))
        with tir.if_((square.get() < 1) & (square.get() != 0)):
            tir.break_()
    scale = sqrt(libm.call("log", square.get()) * -2 / square.get())
    return scale * y.get(), scale * x.get()


def _paired_normal(family: Family, state: Pointer) -> Value:
    spare, has_spare = (state + Twister.SPARE).cast("float64"), state[Twister.HAS_SPARE] != 0
    result = tir.Variable(spare[0])
    spare[0] = 0.0
    with tir.if_(~has_spare):
        body = partial(_normal_pair, family)
        first, spare[0] = tir.function(("pair", family), [state.type], ["float64"] * 2, body)(state)
        result.set(first)
    state[Twister.HAS_SPARE] = (~has_spare).cast("uint32")
    return result.get()


def draw(family: Family, name: str, dtype: str, state: Pointer) -> Value:
    """Draw one number from a distribution of `ts.draw`."""

    def body(state: Pointer) -> Value:
        if name == "bits":
            return next_word(family, state)
        if name == "uniform":
            return _uniform(family, dtype, state)
        if family == "generator":
            return ziggurat.draw(name, dtype, state, partial(_uniform, family, dtype))
        return _paired_normal(family, state).cast(dtype)

    found: Value = tir.function((name, family, dtype), [state.type], [dtype], body, True)(state)
    return found


def _fill_uniform(family: Family, state: Pointer, out: Pointer, count: Value) -> None:
    """A Mersenne Twister's words go where the floats will be, a part at a time."""
    lanes, each = tir.current_target().lanes(out.dtype), tir.item_size(out.dtype) // 4
    with tir.loop(0, count, 1024) as start:
        part, length = out + start, tir.minimum(count - start, 1024)
        generators.fill_words(state, part.cast("uint32"), length * each)
        for first, last, width in (0, length & -lanes, lanes), (length & -lanes, length, 1):
            with tir.loop(first, last, width) as place:
                bits = part.cast(f"uint{32 * each}").load(place, width)
                if each == 1:
                    part.store(place, _from_word(family, bits))
                else:
                    part.store(place, _from_words(family, bits & 2**32 - 1, bits >> 32))


def _fill_in_blocks(state: Pointer, out: Pointer, count: Value) -> None:
    """PyTorch's normal numbers. A partial last block is drawn anew, over the one before."""
    half = TORCH_BLOCK // 2
    lanes = min(half, tir.current_target().lanes(out.dtype))

    def transform(block: Pointer) -> None:
        with tir.loop(0, half, lanes) as place:
            radius = sqrt(abs(elementary.log(1 - block.load(place, lanes)) * 2))
            angle = tir.unfused(block.load(place + half, lanes) * math.tau)
            block.store(place, radius * trigonometry.cos(angle))
            block.store(place + half, radius * trigonometry.sin(angle))

    fill("torch", "uniform", state, out, count)
    with tir.loop(0, count, TORCH_BLOCK) as start:
        block = out + tir.minimum(start, count - TORCH_BLOCK)
        with tir.if_(start + TORCH_BLOCK > count):
            fill("torch", "uniform", state, block, TORCH_BLOCK)
        transform(block)


def fill(family: Family, name: str, state: Pointer, out: Pointer, count: Index) -> None:
    def body(state: Pointer, out: Pointer, count: Value) -> None:
        if name == "uniform" and family != "generator":
            return _fill_uniform(family, state, out, count)
        if (family, name) == ("torch", "normal"):
            with tir.if_(count >= TORCH_BLOCK):
                _fill_in_blocks(state, out, count)
                tir.return_()
        with tir.loop(0, count) as place:
            out[place] = draw(family, name, out.dtype, state)
        return None

    key = "fill", family, name, out.dtype
    tir.function(key, [state.type, out.type, "int64"], [], body)(state, out, count)


def _first_accepted(propose: Callable[[], Value], highest: Value) -> Value:
    result = tir.Variable(0, "uint64")
    with tir.forever():
        result.set(propose())
        with tir.if_(result.get() <= highest):
            tir.break_()
    return result.get()


def _masked(take: Callable[[], Value], highest: Value) -> Value:
    mask = tir.constant(2**64 - 1, "uint64") >> tir.leading_zeros(highest).cast("uint64")
    return _first_accepted(lambda: take() & mask, highest)


def _multiplied(take: Callable[[], Value], highest: Value, width: int) -> Value:
    """Lemire's method: the upper half of a product, unless its lower half would bias it."""
    result, span, ones = tir.Variable(0, "uint64"), highest + 1, 2**width - 1
    with tir.forever():
        bits = take()
        low = bits * span & ones
        if width < 64:
            result.set(bits * span >> width)
        else:
            result.set(tir.select(span == 0, bits, generators.high_product(bits, span)))
        with tir.if_(low >= span, likely=True):
            tir.break_()
        with tir.if_(low >= (ones - highest) % span):
            tir.break_()
    return result.get()


def _python_integer(state: Pointer, highest: Value) -> Value:
    digits = 64 - tir.leading_zeros(highest + 1).cast("uint64")

    def propose() -> Value:
        word = next_word("python", state).cast("uint64")
        bits = tir.Variable(word >> 32 - tir.minimum(digits, 32))
        with tir.if_(digits > 32, likely=False):
            bits.set(word | next_word("python", state).cast("uint64") >> 64 - digits << 32)
        return bits.get()

    return _first_accepted(propose, highest)


def _torch_integer(state: Pointer, highest: Value, is_wide: Value) -> Value:
    word = next_word("torch", state)
    result = tir.Variable(0, "uint64")
    with tir.if_(is_wide, likely=False):
        bits = word.cast("uint64") << 32 | next_word("torch", state).cast("uint64")
        result.set(tir.select(highest + 1 == 0, bits, bits % (highest + 1)))
    with tir.else_():
        result.set((word % (highest + 1).cast("uint32")).cast("uint64"))
    return result.get()


def _numpy_integer(family: Family, state: Pointer, highest: Value, *, masks: bool) -> Value:
    def bounded(take: Callable[[], Value], width: int) -> Value:
        return _masked(take, highest) if masks else _multiplied(take, highest, width)

    result = tir.Variable(0, "uint64")
    with tir.if_(highest >= 2**32, likely=False):
        result.set(bounded(lambda: next_bits(family, state), 64))
    with tir.else_(), tir.if_(highest != 0, likely=True):
        result.set(bounded(lambda: next_word(family, state).cast("uint64"), 32))
    return result.get()


def integer(family: Family, state: Pointer, highest: Value) -> Value:
    """Draw one uint64 from 0 up to and including `highest`."""

    def body(state: Pointer, highest: Value) -> Value:
        if family == "python":
            return _python_integer(state, highest)
        if family == "torch":
            return _torch_integer(state, highest, highest >= TORCH_WIDE_RANGE - 1)
        return _numpy_integer(family, state, highest, masks=family == "numpy")

    shared = tir.function(("integer", family), [state.type, "uint64"], ["uint64"], body, True)
    found: Value = shared(state, highest)
    return found


def _narrow_integers(family: Family, state: Pointer, dtype: str) -> Callable[[Value], Value]:
    """NumPy cuts a word into several numbers. What is left of it at the end is dropped."""
    width = 1 if dtype == "bool" else 8 * tir.item_size(dtype)
    word, left = tir.Variable(0, "uint64"), tir.Variable(0, "int64")

    def take() -> Value:
        with tir.if_(left.get() == 0):
            word.set(next_word(family, state).cast("uint64"))
            left.set(32 // width)
        bits = word.get()
        word.set(bits >> width)
        left.set(left.get() - 1)
        return bits & (1 << width) - 1

    def bounded(highest: Value) -> Value:
        result = tir.Variable(0, "uint64")
        with tir.if_(highest != 0):
            result.set(
                _masked(take, highest) if family == "numpy" else _multiplied(take, highest, width)
            )
        return result.get().cast(dtype)

    return bounded


def fill_integers(
    family: Family, state: Pointer, out: Pointer, count: Index, highest: Pointer, step: int
) -> None:
    """Fill `out` with random integers from 0 up to and including `highest`.

    `step` is 1 if each has its own highest value, and else 0.
    """

    def body(state: Pointer, out: Pointer, count: Value, highest: Pointer) -> None:
        bounded = (
            partial(integer, family, state)
            if out.dtype == "uint64"
            else _narrow_integers(family, state, out.dtype)
        )
        shared = None if step else highest[0]
        with tir.loop(0, count) as place:
            out[place] = bounded(highest[place] if shared is None else shared)

    params = [state.type, out.type, "int64", highest.type]
    tir.function(("integers", family, out.dtype, step), params, [], body)(
        state, out, count, highest
    )


def _swap(items: Pointer, first: Value, second: Value) -> None:
    items[first], items[second] = items[second], items[first]


def _shuffle(items: Pointer, length: Value, first: Index, pick: Callable[[Value], Value]) -> None:
    """Fisher and Yates's shuffle, from the last position down to `first`."""
    with tir.loop(length - 1, first - 1, -1) as last:
        _swap(items, last, pick(last.cast("uint64")).cast("int64"))


def _count_up(out: Pointer, length: Value) -> None:
    with tir.loop(0, length) as place:
        out[place] = place


def fill_permutation(family: Family, state: Pointer, out: Pointer, length: Index) -> None:
    def body(state: Pointer, out: Pointer, length: Value) -> None:
        _count_up(out, length)
        if family == "torch":
            with tir.loop(0, length - 1) as place:
                highest = (length - 1 - place).cast("uint64")
                step = _torch_integer(state, highest, length >= TORCH_LONG_PERMUTATION)
                _swap(out, place, place + step.cast("int64"))
        else:
            _shuffle(out, length, 1, partial(_numpy_integer, family, state, masks=True))

    tir.function(("permutation", family), [state.type, out.type, "int64"], [], body)(
        state, out, length
    )


def _shuffles_population(population: Value, count: Value, shuffle: Value) -> Value:
    return (population > _SMALL_POPULATION) & (count > population // tir.select(shuffle, *_SHARES))


def sample_room(population: Value, count: Value, shuffle: Value) -> Value:
    """The int64 items of scratch memory that `fill_sample` needs."""
    return tir.select(_shuffles_population(population, count, shuffle), population, 4 * count + 2)


@tir.routine(["uint32*", "int64*", "int64*", "int64", "int64", "bool"])
def fill_sample(
    state: Pointer, out: Pointer, room: Pointer, population: Value, count: Value, shuffle: Value
) -> None:
    """Draw a sample without replacement.

    It is the end of a partial shuffle, or else comes from Floyd's algorithm with a hash set of what
    it took.
    """
    pick, start = partial(integer, "generator", state), population - count
    with tir.if_(_shuffles_population(population, count, shuffle)):
        _count_up(room, population)
        _shuffle(room, population, tir.maximum(start, 1), pick)
        tir.copy_bytes(out, room + start, 8 * count)
        tir.return_()
    mask = (tir.as_value(1) << 64 - tir.leading_zeros(2 * count + 1)) - 1
    tir.zero_bytes(room, 8 * (mask + 1))

    def is_new(item: Value) -> Value:
        """Add it to the set, which holds each item plus 1."""
        slot = tir.Variable(item & mask)
        with tir.forever():
            found = room[slot.get()]
            tir.break_if((found == 0) | (found == item + 1))
            slot.set(slot.get() + 1 & mask)
        was_free = room[slot.get()] == 0
        room[slot.get()] = item + 1
        return was_free

    with tir.loop(start, population) as last:
        out[last - start] = item = pick(last.cast("uint64")).cast("int64")
        with tir.if_(~is_new(item)):
            out[last - start] = last
            is_new(last)
    with tir.if_(shuffle):
        _shuffle(out, count, 1, pick)
