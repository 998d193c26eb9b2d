"""A chain of shifts and exclusive ors gives the same bits from tables."""

import numpy as np
import pytest

import tensorscript as ts
from tensorscript.backends.cpu.passes.bit_tables import tabulate_bit_chains
from tensorscript.backends.native.passes.if_conversion import flatten_cheap_branches
from tensorscript.driver.capture import graph_of
from tensorscript.passes.pipeline import optimize


def reflected(data, c):
    for b in data:
        c ^= int(b)
        for _ in range(8):
            c = (c >> 1) ^ 0xEDB88320 if c & 1 else c >> 1
    return c


def masked(data, c):
    for b in data:
        c ^= int(b)
        for _ in range(8):
            c = (c >> 1) ^ (0x82F63B78 & -(c & 1))
    return c


def leftwards(data, c):
    c &= 0xFFFF
    for b in data:
        c ^= int(b) << 8
        for _ in range(8):
            c = (c << 1 if c & 0x8000 == 0 else c << 1 ^ 0x1021) & 0xFFFF
    return c


def bit_by_bit(data, c):
    for b in data:
        for _ in range(8):
            c = (c >> 1) ^ 0x8408 if (c & 1) ^ (int(b) & 1) else c >> 1
            b >>= 1
    return c


def typed(data, start):
    c, seen = np.uint32(start & 0xFFFF), data.astype("int16")
    for i in range(len(data)):
        c ^= data[i]
        for _ in range(8):
            c = (c >> 1) ^ np.uint32(0xEDB88320) if c & 1 else c >> 1
        seen[i] = np.int16(c & 0x7FFF)
    return int(c) + int(seen.sum())


@pytest.mark.parametrize("program", [reflected, masked, leftwards, bit_by_bit, typed])
def test_checksums(program):
    data = np.random.default_rng(0).integers(0, 256, 300, "uint8")
    examples = [(data[:3], 1), (data[:4], 2)]
    graph = graph_of(program, examples)
    optimize(graph)
    flatten_cheap_branches(graph)
    tabulate_bit_chains(graph)
    graph.module.verify()
    assert not any(map(ts.Graph.of(graph).find_all, ["ts.where", "ts.mul"]))
    fast = ts.compile(program, examples)
    for start in 0, 0xFFFFFFFF, -(2**62) - 12345:
        for length in 0, 1, 2, 300:
            assert fast(data[:length], start) == program(data[:length], start)
