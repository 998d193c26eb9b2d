import math

import numpy as np
import pytest
from native_kernels import build, guarded

from tensorscript.backends.native import tir
from tensorscript.backends.native.random import splitmix
from tensorscript.backends.native.support import text
from tensorscript.ir.signature.marshal import decode_text, encode_text


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_random_numbers(distribution, dtype):
    def body(out, count, seed):
        with tir.if_(seed >= 0):
            splitmix.seed(seed)
        splitmix.fill(out, count, distribution)

    native = build(body, np.zeros(1, dtype), 0, 0)

    def draw(seed, count=100_001):
        out = guarded(np.zeros(count, dtype))
        native(out, count, seed)
        return out

    unseeded, first, following, again = draw(-1), draw(7), draw(-1), draw(7)
    np.testing.assert_array_equal(first, again)
    for other in (unseeded, following, draw(8), np.roll(first, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.02
    if distribution == "normal":
        first = np.array([0.5 * math.erfc(-x / math.sqrt(2)) for x in first])
    assert first.min() >= 0 and first.max() < 1
    assert np.abs(np.sort(first) - np.linspace(0, 1, len(first))).max() < 0.007


@pytest.mark.parametrize("style", "efg")
def test_floats_format_and_parse_as_in_python(style):
    def write(value, precision, scratch):
        return text.format_float(value[0], precision, style, scratch)

    def read(points, length, scratch, out):
        out[0] = text.parse_float(points, length, scratch)

    out, scratch = np.zeros(1), np.zeros(1, "uint8")
    writer, reader = (
        build(write, out, 0, scratch),
        build(read, np.zeros(1, "int32"), 0, scratch, out),
    )
    for value in (0.0, -0.0, 0.1, 2.5, -1.7976931348623157e308, 5e-324, 123456.789):
        for precision in (0, 6, 17, 400):
            scratch = guarded(np.zeros(text.format_bytes(precision), "uint8"))
            length = writer(np.array([value]), precision, scratch)
            expected = f"{value:.{precision}{style}}"
            assert decode_text(scratch.view("int32")[:length]) == expected
            reader(encode_text(expected), length, guarded(np.zeros(length + 1, "uint8")), out)
            assert repr(out.item()) == repr(float(expected))
