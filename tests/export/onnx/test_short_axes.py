import pytest
import torch
from onnx_models import check


def distances(a, b):
    return ((a[:, None] - b[None]) ** 2).sum(-1).sqrt()


def areas(a, b):
    sides = torch.minimum(a[:, None], b[None]).clamp(min=0.1) * torch.tensor([1.0, 2.0, 3.0])
    return sides[..., 0] * sides[..., -1], sides.amax((0, 2)) if len(a) else b[:, 0]


def kept_whole(a, b):
    offsets = a[:, None] - b[None]
    return torch.where(offsets > 0, offsets, a[:, None, :1]).double(), offsets.sum(1)


def batched(a, b):
    offsets = a[:, None] - b[None]
    return (offsets[None] * a[:, None, None]).sum((1, 3)), 1 - a[None]


@pytest.mark.parametrize("program", [distances, areas, kept_whole, batched])
def test_pairwise_arithmetic_keeps_its_results(program):
    sizes = [(4, 5), (6, 2), (1, 3), (3, 1), (0, 2)]
    check(program, *[(torch.randn(n, 3), torch.randn(m, 3)) for n, m in sizes])


def test_the_short_axis_is_reduced_as_the_first():
    model = check(distances, *[(torch.randn(n, 2), torch.randn(n + 1, 2)) for n in (4, 9)])
    constants = {tensor.name: tensor for tensor in model.proto.graph.initializer}
    (total,) = [node for node in model.nodes() if node.op_type == "ReduceSum"]
    assert constants[total.input[1]].raw_data == bytes(8)
    assert model.counts["Transpose"] == 0
