"""CUDA code gives eager PyTorch's results."""

import copy

import pytest
import torch
from conformance import cases_reaching, check
from networks import Gpt2, resnet18
from torch.utils._pytree import tree_leaves, tree_map_only

import tensorscript as ts
from tensorscript.backends.runtime import cuda

pytestmark = [
    pytest.mark.skipif(not cuda.capabilities(), reason=cuda.describe_gpus()),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch cannot use a GPU here"),
]


def with_host_tensors(program, examples):
    """The program on the GPU, behind copies of its tensor arguments and results."""
    compiled = ts.compile(program, examples, target="cuda")

    def call(*arguments):
        if not any(map(torch.is_tensor, tree_leaves(arguments))):
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, compiled(*arguments))
        moved = tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments)
        try:
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, compiled(*moved))
        finally:
            for original, changed in zip(tree_leaves(arguments), tree_leaves(moved), strict=True):
                if torch.is_tensor(original) and not torch.equal(original, changed.cpu()):
                    original.copy_(changed)

    return call


@pytest.mark.slow
@pytest.mark.parametrize("case", cases_reaching("onnx"), ids=lambda case: case.name)
def test_conformance(case):
    check(case, with_host_tensors)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 3e-2)])
def test_resnet18(dtype, tolerance):
    model, x = resnet18(), torch.randn(2, 3, 224, 224)
    compiled = ts.compile(copy.deepcopy(model).to(dtype), [(x.to(dtype),)], target="cuda")
    got = compiled(x.to("cuda", dtype)).float().cpu()
    torch.testing.assert_close(got, model(x).detach(), rtol=tolerance, atol=tolerance)


def test_generation_from_an_archive(tmp_path):
    model, text = Gpt2(layers=2).eval(), torch.arange(8)
    ts.compile(model, [(text, 2), (text[:3], 4)], target="cuda").save(tmp_path / "gpt2.tsa")
    loaded = ts.load(tmp_path / "gpt2.tsa", device="cuda:0")
    assert loaded(text.cuda(), 12).tolist() == model(text, 12).tolist()


@pytest.mark.parametrize("program", [lambda x: x * 2, lambda x: x * 2 if x.sum() > 0 else x])
def test_it_follows_the_callers_stream(program):
    compiled = ts.compile(program, [(torch.ones(4096, 4096),)], target="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        ones = torch.ones(4096, 4096, device="cuda")
        assert compiled(ones @ ones).eq(8192).all()


def test_a_tensor_on_the_host_is_refused():
    compiled = ts.compile(lambda x: x * 2, [(torch.ones(3),)], target="cuda")
    with pytest.raises(ts.ArgumentError, match="got a tensor on cpu"):
        compiled(torch.ones(3))
