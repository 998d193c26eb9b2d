"""Marsaglia and Tsang's ziggurat method, as NumPy's `Generator` has it for two distributions.

The layers' widths are read off NumPy itself, since a width that is computed anew may differ in
its last bit, and so would every number of that layer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.native import tir
from tensorscript.backends.native.random import generators
from tensorscript.backends.native.support import libm
from tensorscript.backends.native.tir import Pointer, Value

_LAYERS = 256


@dataclass(frozen=True)
class _Fields:
    """Where the layer and the step along it start among a draw's bits. The sign is between."""

    layer: int
    step: int
    digits: int


_FIELDS = {
    ("normal", "float64"): _Fields(0, 9, 52),
    ("normal", "float32"): _Fields(0, 9, 23),
    ("exponential", "float64"): _Fields(3, 11, 53),
    ("exponential", "float32"): _Fields(1, 9, 23),
}


def _widths(name: str, dtype: str) -> NDArray[Any]:
    """Of one step in each layer. SFC64's first output is the sum of its words."""
    engine, fields = np.random.SFC64(0), _FIELDS[name, dtype]
    draw, state, found = getattr(np.random.Generator(engine), f"standard_{name}"), engine.state, []
    for layer in range(_LAYERS):
        state["state"]["state"] = np.array(
            [layer << fields.layer | 1 << fields.step, 0, 0, 0], np.uint64
        )
        engine.state = state
        found.append(draw(dtype=dtype))
    return np.array(found, dtype)


def _log_density(name: str, x: Any) -> Any:
    return -0.5 * x * x if name == "normal" else -x


@cache
def tables(name: str, dtype: str) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], float]:
    """The ziggurat's tables.

    They are each layer's step, its steps under the curve and its height, and the tail's start.
    """
    edges = _widths(name, "float64") * 2.0 ** _FIELDS[name, "float64"].digits
    inner = np.concatenate([edges[-1:], [0], edges[1:-1]])
    counts = np.rint(inner / edges * 2.0 ** _FIELDS[name, dtype].digits)
    heights = np.concatenate([[1], np.exp(_log_density(name, edges[1:]))])
    unsigned = dtype.replace("float", "uint")
    return _widths(name, dtype), counts.astype(unsigned), heights.astype(dtype), float(edges[-1])


def draw(name: str, dtype: str, state: Pointer, uniform: Callable[[Pointer], Value]) -> Value:
    """Draw a "normal" or "exponential" number. Nearly all lie inside a layer, and need no more."""
    fields, (*arrays, tail) = _FIELDS[name, dtype], tables(name, dtype)
    take = generators.next_bits if dtype == "float64" else generators.next_word

    def table(number: int) -> Pointer:
        return tir.constant_data(arrays[number].tobytes(), arrays[number].dtype.name)

    def propose(bits: Value) -> tuple[Value, Value, Value]:
        layer = (bits >> fields.layer & _LAYERS - 1).cast("int64")
        step = bits >> fields.step & 2**fields.digits - 1
        x = step.cast(dtype.replace("float", "int")).cast(dtype) * table(0)[layer]
        if name == "normal":
            x = (x.bitcast(bits.dtype) ^ bits >> 8 << 8 * tir.item_size(dtype) - 1).bitcast(dtype)
        return layer, x, step < table(1)[layer]

    def log_of_uniform(state: Pointer) -> Value:
        symbol = "log1p" if dtype == "float64" else "log1pf"
        found: Value = tir.extern(symbol, dtype, -uniform(state), pure=True)
        return found

    def beyond_tail(state: Pointer, bits: Value) -> None:
        if name == "exponential":
            tir.return_(tail - log_of_uniform(state))
            return
        with tir.forever():
            x = tir.unfused(log_of_uniform(state) * (-1 / tail))
            with tir.if_(log_of_uniform(state) * -2 > x * x):
                is_negative = bits >> fields.step + 8 & 1 != 0
                tir.return_(tir.select(is_negative, -(x + tail), x + tail))

    def at_edge(state: Pointer, first: Value) -> None:
        bits = tir.Variable(first)
        with tir.forever():
            layer, x, is_inside = propose(bits.get())
            with tir.if_(is_inside):
                tir.return_(x)
            with tir.if_(layer == 0):
                beyond_tail(state, bits.get())
            low = table(2)[layer]
            height = tir.unfused((table(2)[layer - 1] - low) * uniform(state)) + low
            density = libm.call("exp", _log_density(name, x.cast("float64")))
            with tir.if_(height.cast("float64") < density):
                tir.return_(x)
            bits.set(take("generator", state))

    bits = take("generator", state)
    _, x, is_inside = propose(bits)
    result = tir.Variable(x)
    with tir.if_(~is_inside, likely=False):
        slow = tir.function(("ziggurat", name, dtype), [state.type, bits.dtype], [dtype], at_edge)
        result.set(slow(state, bits))
    return result.get()
