"""Draws from a generator's words. The algorithms of NumPy and of `random` are their own.

PyTorch may be absent, so its algorithms are written here, over NumPy's Mersenne Twister.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir import ops
from tensorscript.ir.objects.generator_loans import GLOBAL_LOANS
from tensorscript.ir.objects.generator_states import ACCESS
from tensorscript.ir.objects.generators import (
    KEY_WORDS,
    TORCH_BLOCK,
    TORCH_LONG_PERMUTATION,
    TORCH_WIDE_RANGE,
    Family,
    Twister,
)
from tensorscript.ir.ops.random import family_of
from tensorscript.ir.types import dtype_of

Array = NDArray[Any]
_SCRATCH = threading.local()


@contextmanager
def _generator(family: Family, words: Array) -> Iterator[Any]:
    """A library's generator in this state, which the words follow."""
    owner: Family = "numpy" if family == "torch" else family
    access, scratch = ACCESS[owner], vars(_SCRATCH)
    generator = scratch.get(owner) or scratch.setdefault(owner, access.new())
    access.write(generator, words.tobytes())
    yield generator
    followed = slice(Twister.HAS_SPARE if family == "torch" else None)
    words[followed] = np.frombuffer(access.read(generator), np.uint32)[followed]


def _seed(op: ops.SeedGeneratorOp, words: Array, key: Array | None = None) -> None:
    family = family_of(op)
    made: Any
    if family == "generator":
        made = np.random.default_rng(key)
    elif key is None:
        made = np.random.RandomState()
    else:
        # A list, since an array of one item would count as a number.
        made = np.random.RandomState(key.tolist() if key.ndim else int(key) % 2**32)
    words[:] = np.frombuffer(
        ACCESS["generator" if family == "generator" else "numpy"].read(made), np.uint32
    )
    if family == "torch":
        words[Twister.POSITION] = KEY_WORDS + 1
        words[Twister.SEED :] = words[1:3] if key is None else key.reshape(1).view(np.uint32)


def _torch_bits(words: Array, count: int, *, wide: bool) -> Array:
    if not count:
        return np.zeros(0, np.uint64)
    with _generator("torch", words) as generator:
        bits: Array = generator._bit_generator.random_raw(count * (1 + wide))
    return bits[::2] << np.uint64(32) | bits[1::2] if wide else bits


def _torch_uniform(words: Array, count: int, dtype: str) -> Array:
    digits = np.finfo(dtype).nmant + 1
    bits = _torch_bits(words, count, wide=digits > 32) & np.uint64(2**digits - 1)
    return np.asarray(bits.astype(dtype) * 2.0**-digits)


def _torch_serial_normal(words: Array, count: int) -> Array:
    spare = words[Twister.SPARE : Twister.SPARE + 2]
    first = np.frombuffer(spare.tobytes())[: min(count, int(words[Twister.HAS_SPARE] != 0))]
    angles, shares = (
        _torch_uniform(words, (count - len(first) + 1) & -2, "float64").reshape(-1, 2).T
    )
    angles, radii = angles * math.tau, np.sqrt(-2 * np.log1p(-shares))
    pairs = np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1)
    drawn = np.concatenate([first, pairs.ravel()])
    if count:
        words[Twister.HAS_SPARE], spare[:] = len(drawn) > count, drawn[-1:].view(np.uint32)
    return drawn[:count]


def _torch_normal(words: Array, count: int, dtype: str) -> Array:
    def transformed(uniform: Array) -> Array:
        blocks = uniform.reshape(-1, 2, TORCH_BLOCK // 2)
        radii, angles = np.sqrt(-2 * np.log(1 - blocks[:, 0])), blocks[:, 1] * math.tau
        return np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1).ravel()

    if count < TORCH_BLOCK:
        return _torch_serial_normal(words, count).astype(dtype)
    drawn, whole = _torch_uniform(words, count, dtype), count - count % TORCH_BLOCK
    drawn[:whole] = transformed(drawn[:whole])
    if whole < count:
        drawn[-TORCH_BLOCK:] = transformed(_torch_uniform(words, TORCH_BLOCK, dtype))
    return drawn


def _draw(op: ops.DrawOp, words: Array, *sizes: int) -> Array:
    family, name, dtype = family_of(op), op.distribution.data, dtype_of(op.result)
    count = math.prod(sizes)
    if name == "serial_normal":
        return _torch_serial_normal(words, count).reshape(sizes)
    if family == "torch":
        return (_torch_normal if name == "normal" else _torch_uniform)(words, count, dtype).reshape(
            sizes
        )
    with _generator(family, words) as generator:
        if family == "python":
            one = {
                "bits": lambda: generator.getrandbits(32),
                "uniform": generator.random,
                "normal": lambda: generator.gauss(-0.0, 1.0),
            }[name]
            return np.array([one() for _ in range(count)], dtype).reshape(sizes)
        draw = getattr(generator, "random" if name == "uniform" else f"standard_{name}")
        return np.asarray(draw(sizes) if family == "numpy" else draw(sizes, dtype))


def _integers(op: ops.DrawIntegersOp, words: Array, highest: Array, *sizes: int) -> Array:
    family, dtype, shape = family_of(op), dtype_of(op.result), highest.shape or sizes
    if family == "torch":
        wide = int(highest) + 1 >= TORCH_WIDE_RANGE
        bits = _torch_bits(words, math.prod(shape), wide=wide)
        return (bits % (highest + np.uint64(1)) if int(highest) < 2**64 - 1 else bits).reshape(
            shape
        )
    with _generator(family, words) as generator:
        if family == "python":
            drawn = [generator.randint(0, int(highest)) for _ in range(math.prod(shape))]
            return np.array(drawn, dtype).reshape(shape)
        if family == "generator":
            return np.asarray(generator.integers(0, highest, shape, dtype, endpoint=True))
        # `randint` excludes its end, which may be 2**64.
        is_full = highest.size and int(highest.max()) == 2**64 - 1
        ends = highest.astype(object) + 1 if is_full else highest + np.uint64(1)
        return np.asarray(generator.randint(0, ends, shape, dtype))


def _permutation(op: ops.DrawPermutationOp, words: Array, length: int) -> Array:
    family = family_of(op)
    if family != "torch":
        with _generator(family, words) as generator:
            return np.asarray(generator.permutation(length), np.int64)
    order = list(range(length))
    bits = _torch_bits(words, max(length - 1, 0), wide=length >= TORCH_LONG_PERMUTATION)
    for place, number in enumerate(bits.tolist()):
        other = place + number % (length - place)
        order[place], order[other] = order[other], order[place]
    return np.array(order, np.int64)


def _sample(
    op: ops.DrawSampleOp, words: Array, population: int, count: int, shuffle: bool
) -> Array:
    with _generator("generator", words) as generator:
        return np.asarray(generator.choice(population, count, False, shuffle=shuffle), np.int64)


DRAWS: dict[type, Callable[..., Any]] = {
    ops.GlobalGeneratorOp: lambda op: GLOBAL_LOANS[op.generator].words,
    ops.SeedGeneratorOp: _seed,
    ops.DrawOp: _draw,
    ops.DrawIntegersOp: _integers,
    ops.DrawPermutationOp: _permutation,
    ops.DrawSampleOp: _sample,
}
