"""The error of a recursion that goes too deep."""

import pytest

import tensorscript as ts


def endless(n):
    return n if n < 0 else endless(n + 1) // 2


def test_a_recursion_limit_names_the_call():
    for run in ts.script(endless), ts.compile(endless, [(-1,)]):
        with pytest.raises(RecursionError) as caught:
            run(0)
        assert "endless(n + 1)" in "".join(caught.value.__notes__)
