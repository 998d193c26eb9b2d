"""Ufuncs and operators, with NumPy's promotion and overflow rules."""

import contextlib

import numpy as np
import pytest
from numpy_tables import agree, define, table

from tensorscript.frontend.lib.numpy.math.formulas import FORMULAS


@table("""
    single + i, single * 2.0, single * s, single * r, single + small, half + 1, half * single
    small * small, small + byte, byte - 1, byte / 2, i // 2, i % -3, i / k, i * 0.5, huge + i
    byte + k
    byte + 256  # cannot run
    byte < k, small == 1000, k > byte, huge > i, i <= huge, huge < k, i < 2**70
    mask + mask, mask * mask, mask + 1, mask * r, ~mask, mask & flag, mask ^ True, mask / 2
    mask - mask  # cannot run
    x & 1  # cannot run
    np.sqrt(small), np.sqrt(i), np.exp(mask), np.sqrt(n), np.floor(i), np.abs(k), np.add(n, r)
    s + 1, 2 * s, s // 2, -s, abs(s), s > r, np.float32(2) * s, np.float32(r) * 2.5, np.int8(n) + 1
    x + [1.0], [2] * i, x == None, v - (1, 2, 3), s + np.array(r)
    x + z
    m[:, :1] * x, divmod(i, 4), divmod(r, s), +x, 1 << j, i >> 1
    x**2, x**3, abs(x) ** 0.5, x**-1, i**2, i**3, 2**j, 2.0**i, single**r, x**0, i**0.5, s**2
    i**k
    mask**2, mask**3, np.isreal(x), np.iscomplex(s)
    np.add(i, 1, dtype=float), np.multiply(x, y, dtype="float32"), np.less(n, k)
""")
def test_promotion(snippet):
    agree(snippet)


@table("""
    x += y; x *= 2; x -= i; single /= s; i //= 2; i <<= 1; mask |= x > 0; m += v; x **= 2; x
    x += z; x
    i += r; i  # cannot run
    i /= 2; i  # cannot run
    b = s; b += 1; b, s
    m @= a; m
    np.add(x, 1, out=y) is y, np.sqrt(abs(x), x), np.multiply(v, 2, out=m)
    np.divide(x, i, out=np.zeros_like(x), where=i != 0)
    np.add(x, 1, out=i, casting="unsafe"), np.sum(m, 1, out=y), np.clip(x, 0, 1, out=x)
    np.clip(i, 0.5, 1.5, out=i)  # cannot run
    np.concatenate([x, y], dtype=int)  # cannot run
    np.copyto(x, 1, where=i)  # cannot run
    np.copyto(v, r, where=[0, 2, 0]), np.vstack([[n], [2]], dtype="f"), np.matmul(a, v, out=v)
""")
def test_outputs(snippet):
    agree(snippet)


@table("""
    np.add.reduce(m), np.multiply.reduce(small), np.logical_and.reduce(m > -1, axis=1)
    np.maximum.reduce(m, axis=None), np.subtract.reduce(m), np.minimum.reduce([x, y])
    np.bitwise_or.reduce(i), np.logaddexp.reduce(m, 1, keepdims=True), np.gcd.reduce(i)
    np.add.accumulate(m), np.maximum.accumulate(x), np.subtract.accumulate(m, 1)
    np.add.reduceat(m, [0, 2, 1]), np.maximum.reduceat(v, j)
    np.subtract.outer(x, z), np.multiply.outer(m, v)
    np.add.at(v, j, x); np.subtract.at(a, (j, j), 1); np.maximum.at(a, j, m); v
    np.add.at(byte, 0, k); np.multiply.at(byte, 0, k); np.maximum.at(byte, -1, k); byte
    np.divide.at(v, j, 2); np.negative.at(a, (0, j)); np.add.at(x, 0, 1); v
""")
def test_methods(snippet):
    agree(snippet)


@table("""
    np.round(x), x.round(2), np.round(x * 100, -1), np.round(i, -1), np.round(single, n), i.round()
    round(s), round(s, 1), round(i[0])
    np.clip(x, -1, r), i.clip(0, 2.5), np.clip(byte, -5, 300), x.clip(min=y), np.clip(n, 1, 2)
    np.nan_to_num(special), np.nan_to_num(special, nan=r, posinf=1)
    np.nan_to_num(i), np.nan_to_num(s)
    np.isclose(special, other), np.isclose(x, x + 1e-9)
    np.isclose(special, special, equal_nan=True)
    np.allclose(x, y, atol=r), np.isclose(i, 1), np.isposinf(special), np.isneginf(special)
    np.packbits(mask), np.packbits(grid, 0, "little"), np.unpackbits(byte, count=k)
    np.array_equiv(x, z), np.array_equiv(m * 0, v * 0), np.asarray_chkfinite(1 / i)
    np.array_equal(x, z), np.array_equal(i, i * 1.0), np.array_equal(x, m)
    np.sinc(x), np.fix(x * 3)
""")
def test_other_elementwise_functions(snippet):
    agree(snippet)


@table("""
    float(s), int(i[0]), bool(s), float(byte[0]), int(x[0] * 9), len(x), 1 in j, s.is_integer()
    bool(x)
    int(s)
    x[0].item(), m.item(1), m.item(0, 2), x.tolist(), grid.tolist(), s.tolist()
    np.float32(r), np.int32(r), np.bool_(k), np.uint8(i[0])
    np.float64(i), np.int16(), np.intp(flag)
    np.uint8(k)
    (x * 50).astype(np.int8), i.astype("uint8"), x.astype(bool)
    s.astype("float32"), i.astype(x.dtype)
    x.astype(int, casting="safe")  # cannot run
    x.dtype == np.float64, np.finfo(single.dtype).eps, np.iinfo(byte.dtype).max, x.dtype.type(n)
    np.result_type(single, r) == "float32", np.issubdtype(i.dtype, np.integer), np.isscalar(s)
    isinstance(s, float), isinstance(x, np.ndarray), isinstance(i[0], np.integer), [0] * j[0]
""")
def test_conversions(snippet):
    agree(snippet)


@pytest.mark.parametrize("name", sorted(ufunc.__name__ for ufunc in FORMULAS))
def test_each_ufunc_on_each_kind_of_value(name):
    ufunc = getattr(np, name)
    pairs = ("x", "y"), ("special", "other"), ("single", "r"), ("small", "j"), ("x", "i")
    calls = []
    for pair in (*pairs, ("byte", "byte[::-1]"), ("mask", "mask[::-1]")):
        call = f"np.{name}({', '.join(pair[: ufunc.nin])})"
        program, examples = define(call)
        with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
            program(*examples[0])
            calls.append(call)
    agree(", ".join(calls))
