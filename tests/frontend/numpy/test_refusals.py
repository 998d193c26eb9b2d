"""What is not supported is refused when compiling, at its line."""

import pytest
from numpy_tables import define, interpreted

from tensorscript.ir.errors import CompileError


@pytest.mark.parametrize(
    ("snippet", "words"),
    [
        ("x.astype(object)", "dtype object"),
        ("np.array(['one'])", "cannot be made from"),
        ("t.sum(axis=(0, n))", "the axis must be known"),
        ("np.pad(x, 1, 'linear_ramp')", "mode='linear_ramp'"),
        ("np.quantile(x, 0.5, method='hazen')", "method='hazen'"),
        ("np.sqrt(x, where=mask)", "`where` without `out`"),
        ("x.strides", "sliding_window_view"),
        ("np.lib.stride_tricks.as_strided(x, (2,), (8,))", "sliding_window_view"),
        ("w = x.view('int64'); x += 1; w", "shares memory"),
        ("np.errstate(all='raise')", "all='raise'"),
        ("np.unwrap(x * 1j)", "complex"),
    ],
)
def test_refusal(snippet, words):
    program, calls = define(snippet)
    with pytest.raises(CompileError) as raised:
        interpreted(program, calls[:2])
    assert words in str(raised.value)
    assert raised.value.line is not None
