"""A call that NumPy rejects raises its error, and one that it takes raises no error of NumPy's."""

import numpy as np
import pytest
from numpy_tables import agree, define, interpreted, table

import tensorscript as ts


@table("""
    x[0] = np.ones(1)
    x[0] = y
    x[n + 99] = m
    byte.flat[0] = -1
    byte.flat[n + 99] = -1
    np.partition(x, y)
    np.repeat(x, y)
    np.sort(s)
    np.insert(x, y, 1.0)
    np.round(mask, n)
    np.mean(s, -1)
    np.gradient(mask)
    np.quantile(mask, 0.5)
    np.putmask(i, mask, y)
    np.isneginf(cx)
    np.linalg.outer(x, m)
    np.diag_indices_from(x)
    np.subtract.reduce(m, None)
    np.argmax(x, 0, np.zeros(()))
    np.fft.fft(x, True)
    np.insert(x, byte % 2, 1.0)
    np.fft.fftshift(s)
    np.fft.rfftn(s)
    np.quantile(x, m[:0])
    np.average(x[:0], ())
    np.linalg.multi_dot(v)
    np.linalg.multi_dot([a])
    np.linalg.multi_dot([a, v, v])
    np.piecewise(x, [mask], [1, 2, 3])
""")
def test_a_rejected_call_raises(snippet):
    agree(f"result = x\nif len(x) > 4:\n    {snippet}\nresult")


def test_a_rejected_call_can_be_caught():
    agree("try:\n    x[0] = np.ones(1)\nexcept (IndexError, ValueError):\n    x += 1\nx")


@table("""
    np.polyfit(np.arange(len(x) * 0 + 5.0), [1, 2, 4, 8, 9], 1)
    np.average(x, weights=[1, 2, 3, 4, 5, 6, 7]) if len(x) == 7 else 0.0
    np.repeat(byte, 8).view(np.uint64)
    np.cross(m, [1, 2, 3])
""")
def test_a_call_that_only_some_sizes_fit_is_not_rejected(snippet):
    agree(snippet)


@table("""
    np.roll(x, 1.0)
    np.squeeze(np.array(r), 0)
    np.geomspace(abs(x), 9.0, 3)
""")
def test_a_missing_case_is_a_limit_that_handlers_do_not_see(snippet):
    program, calls = define(f"if n == 5:\n try:\n  {snippet}\n except Exception:\n  pass\nn")
    program(*calls[-1])
    with pytest.raises(ts.LimitError, match="the library takes this call"):
        interpreted(program, calls[:2])(*calls[-1])


@table("""
    np.isin(x, y, mask)
    np.cov(x, rowvar=mask)
""")
def test_an_array_is_no_flag(snippet):
    program, calls = define(snippet)
    with pytest.raises(ts.CompileError, match="is an array"):
        interpreted(program, calls[:2])


def test_compiling_draws_no_random_numbers():
    program, calls = define("np.random.shuffle(x); np.random.normal(x), np.random.permutation(x)")
    before = np.random.get_state()
    interpreted(program, calls[:2])
    np.testing.assert_equal(np.random.get_state(), before)
