"""PyTorch's objects that hold more than compiled code sees."""

import pytest
import torch

import tensorscript as ts


def tagged(x):
    return x * getattr(x, "tag", 2)


@pytest.mark.parametrize("make", [ts.script, ts.jit, lambda f: ts.compile(f, [(torch.ones(2),)])])
def test_an_attribute_of_an_argument_is_not_taken_for_missing(make):
    run, x = make(tagged), torch.ones(2)
    assert run(x).tolist() == run(x).tolist() == [2, 2]
    x.tag = 3
    with pytest.raises(ts.ArgumentError, match=r"argument 'x'.*'tag'"):
        run(x)
    with pytest.raises(ts.ArgumentError, match="'tag'"):
        ts.script(lambda xs: xs[0].tag)([x])
