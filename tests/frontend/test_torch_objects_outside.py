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


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_module_that_pytorch_traced_is_refused_by_name():
    traced = torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2))
    with pytest.raises(ts.CompileError, match="compiled by `torch"):
        ts.script(lambda x: traced(x))(torch.ones(2))
