"""The Mersenne Twister and PCG64 on a generator's words (see `ir/objects/generators.py`).

Taking a word is a few inline instructions. Renewing a key and seeding are shared functions.
"""

from collections.abc import Callable

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.tir import Pointer, Value
from tensorscript.backends.native.tir.snippets import snippet
from tensorscript.ir.objects.generators import KEY_WORDS, Family, Pcg, Twister

_SHIFT = 397
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_POOL = 4  # the words of a `SeedSequence`


@tir.routine(["uint32*"])
def _twist(key: Pointer) -> None:
    def renew(start: int, stop: int, far: int) -> None:
        lanes = 1 if stop == KEY_WORDS else tir.current_target().lanes("uint32")
        whole = stop - (stop - start) % lanes
        for first, last, width in (start, whole, lanes), (whole, stop, 1):
            with tir.loop(first, last, width) as place:
                after = key.load(0 if stop == KEY_WORDS else place + 1, width)
                mixed = key.load(place, width) & 0x80000000 | after & 0x7FFFFFFF
                odd = -(mixed & 1) & 0x9908B0DF
                key.store(place, key.load(place + far, width) ^ mixed >> 1 ^ odd)

    renew(0, KEY_WORDS - _SHIFT, _SHIFT)
    renew(KEY_WORDS - _SHIFT, KEY_WORDS - 1, _SHIFT - KEY_WORDS)
    renew(KEY_WORDS - 1, KEY_WORDS, _SHIFT - KEY_WORDS)


def _position(state: Pointer) -> Value:
    """Of the next word, in a key that has one left."""
    position = tir.Variable(state[Twister.POSITION].cast("int64"))
    with tir.if_(position.get() >= KEY_WORDS, likely=False):
        _twist(state)
        position.set(0)
    return position.get()


def _tempered(word: Value) -> Value:
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return word ^ word >> 18


@tir.routine(["uint32*"], ["uint32"], inline=True)
def _twister_word(state: Pointer) -> Value:
    position = _position(state)
    state[Twister.POSITION] = (position + 1).cast("uint32")
    return _tempered(state[position])


@tir.routine(["uint32*", "uint32*", "int64"])
def fill_words(state: Pointer, out: Pointer, count: Value) -> None:
    """Fill `out` with the next words of a Mersenne Twister, in vectors."""
    lanes, done = tir.current_target().lanes("uint32"), tir.Variable(0, "int64")
    with tir.forever():
        start = done.get()
        tir.break_if(start >= count)
        position = _position(state)
        length = tir.minimum(KEY_WORDS - position, count - start)
        whole = length & -lanes
        for first, last, width in (0, whole, lanes), (whole, length, 1):
            with tir.loop(first, last, width) as step:
                out.store(start + step, _tempered(state.load(position + step, width)))
        state[Twister.POSITION] = (position + length).cast("uint32")
        done.set(start + length)


def high_product(first: Value, second: tir.Operand) -> Value:
    """The upper half of the product of two uint64."""
    text = (
        "%x = zext $0 to i128\n%y = zext $1 to i128\n%p = mul i128 %x, %y\n"
        "%h = lshr i128 %p, 64\n%r = trunc i128 %h to i64"
    )
    return Value(snippet(text, "uint64", 1, [x.node for x in tir.unify(first, second)]))


def _add(number: Pointer, low: Value, high: Value, other: Pointer) -> None:
    """Store the sum of two numbers of 128 bits."""
    total = low + other[0]
    number[0], number[1] = total, high + other[1] + (total < low).cast("uint64")


def _step(state: Pointer) -> None:
    number, increment = ((state + at).cast("uint64") for at in (Pcg.STATE, Pcg.INCREMENT))
    low, high, (upper, lower) = number[0], number[1], divmod(_PCG_MULTIPLIER, 2**64)
    _add(number, low * lower, high_product(low, lower) + low * upper + high * lower, increment)


@tir.routine(["uint32*"], ["uint64"], inline=True)
def _pcg_bits(state: Pointer) -> Value:
    _step(state)
    low, high = (state.cast("uint64")[half] for half in range(2))
    return tir.intrinsic("llvm.fshr", "uint64", low ^ high, low ^ high, high >> 58)


@tir.routine(["uint32*"], ["uint32"], inline=True)
def _pcg_word(state: Pointer) -> Value:
    word, has_spare = tir.Variable(state[Pcg.SPARE]), state[Pcg.HAS_SPARE] != 0
    with tir.if_(~has_spare):
        bits = _pcg_bits(state)
        word.set(bits.cast("uint32"))
        state[Pcg.SPARE] = (bits >> 32).cast("uint32")
    state[Pcg.HAS_SPARE] = (~has_spare).cast("uint32")
    return word.get()


def next_word(family: Family, state: Pointer) -> Value:
    word: Value = (_pcg_word if family == "generator" else _twister_word)(state)
    return word


def next_bits(family: Family, state: Pointer) -> Value:
    """The next 64 bits. Of a Mersenne Twister's two words, the first is the upper."""
    if family == "generator":
        bits: Value = _pcg_bits(state)
        return bits
    return next_word(family, state).cast("uint64") << 32 | next_word(family, state).cast("uint64")


@tir.routine(["uint32*", "uint32"])
def _seed_plainly(state: Pointer, seed: Value) -> None:
    word = tir.Variable(seed)
    with tir.loop(0, KEY_WORDS) as place:
        state[place] = last = word.get()
        word.set((last ^ last >> 30) * 1812433253 + (place + 1).cast("uint32"))
    tir.zero_bytes(state + KEY_WORDS, 4 * (Twister.WORDS - KEY_WORDS))
    state[Twister.POSITION] = KEY_WORDS


@tir.routine(["uint32*", "uint32*", "int64"])
def _seed_twister(state: Pointer, key: Pointer, length: Value) -> None:
    _seed_plainly(state, 19650218)
    cursor = tir.Variable(1, "int64")

    def stir(count: tir.Index, factor: int, term: Callable[[Value, Value], Value]) -> None:
        with tir.loop(0, count) as step:
            place = cursor.get()
            last = state[place - 1]
            state[place] = word = (state[place] ^ (last ^ last >> 30) * factor) + term(step, place)
            cursor.set(place + 1)
            with tir.if_(place + 1 == KEY_WORDS, likely=False):
                state[0] = word
                cursor.set(1)

    def from_key(step: Value, place: Value) -> Value:
        return key.load(step % length, 1, length > 0) + (step % length).cast("uint32")

    stir(tir.maximum(length, KEY_WORDS), 1664525, from_key)
    stir(KEY_WORDS - 1, 1566083941, lambda step, place: -place.cast("uint32"))
    state[0] = 0x80000000


def _hasher(first: int, factor: int) -> Callable[[Value], Value]:
    """`SeedSequence`'s hash, whose constant changes with each use."""
    constant = tir.Variable(first, "uint32")

    def hashed(word: Value) -> Value:
        word ^= constant.get()
        constant.set(constant.get() * factor)
        word *= constant.get()
        return word ^ word >> 16

    return hashed


@tir.routine(["uint32*", "uint32*", "int64"])
def _seed_pcg(state: Pointer, key: Pointer, length: Value) -> None:
    pool, hashed = tir.stack("uint32", _POOL), _hasher(0x43B0D7E5, 0x931E8875)
    with tir.loop(0, _POOL) as place:
        pool[place] = hashed(key.load(place, 1, place < length))
    sources = tir.maximum(length, _POOL)
    with tir.loop(0, sources) as source, tir.loop(0, _POOL) as target, tir.if_(source != target):
        word = tir.select(
            source < _POOL, pool[source % _POOL], key.load(source, 1, source < length)
        )
        mixed = pool[target] * 0xCA01F9DD - hashed(word) * 0x4973F715
        pool[target] = mixed ^ mixed >> 16
    words, hashed = tir.stack("uint32", 8), _hasher(0x8B51F9DD, 0x58F38DED)
    with tir.loop(0, 8) as place:
        # Each number of 128 bits comes with its upper half first.
        words[place ^ 2] = hashed(pool[place % _POOL])
    tir.zero_bytes(state, 4 * Pcg.WORDS)
    given, own = words.cast("uint64"), state.cast("uint64")
    own[2], own[3] = given[2] << 1 | 1, given[3] << 1 | given[2] >> 63
    _add(own, own[2], own[3], given)
    _step(state)


def seed_by_array(family: Family, state: Pointer, key: Pointer, length: tir.Index) -> None:
    (_seed_pcg if family == "generator" else _seed_twister)(state, key, length)


def seed_by_number(family: Family, state: Pointer, seed: Value) -> None:
    _seed_plainly(state, seed.cast("uint32"))
    if family == "torch":
        state[Twister.POSITION] = KEY_WORDS + 1
        (state + Twister.SEED).cast("uint64")[0] = seed


def seed_from_entropy(family: Family, state: Pointer) -> None:
    key = tir.stack("uint32", _POOL)
    key.cast("int64")[0] = key.cast("int64")[1] = key.address
    platform.fill_with_entropy(key, 4 * _POOL)
    if family == "torch":
        seed_by_number(family, state, key.cast("uint64")[0])
    else:
        seed_by_array(family, state, key, _POOL)
