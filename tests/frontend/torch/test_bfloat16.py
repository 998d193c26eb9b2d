import subprocess
import sys

import pytest
import torch
from torch import nn

import tensorscript as ts

BACKENDS = ["interpreter", "native", "onnx"]


def _steps(x, wide):
    """Each result is rounded once, from exact steps, so it must be PyTorch's to the bit."""
    total = x.new_zeros(())
    for item in x[:8]:
        total = total + item
    chosen = torch.where(x > 1, x, -x)[torch.tensor([2, 0])]
    cut = x.div(x.flip(0) / 64, rounding_mode="trunc")
    x[1] = 0.1
    moved = torch.cat([x.flip(0), chosen.expand(2, 2).flatten()])
    return wide.bfloat16(), x * 0.3 + x, x / 3, x.float(), total, moved, x.max(), x * wide, cut


def _inputs():
    # Ties, the largest numbers and the least.
    edges = [1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -3.3e38, 1e-40, -0.0, float("inf"), float("nan")]
    return torch.randn(40).bfloat16() * 9, torch.cat([torch.tensor(edges), torch.randn(32)])


@pytest.mark.parametrize("build", [lambda f, _: ts.script(f), ts.compile], ids=BACKENDS[:2])
def test_rounding_is_pytorchs(build):
    x, wide = _inputs()
    mine = x.clone()
    found = build(_steps, [_inputs()])(mine, wide)
    torch.testing.assert_close((found, mine), (_steps(x, wide), x), rtol=0, atol=0, equal_nan=True)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 32), nn.RMSNorm(32)
        self.attend, self.out = nn.MultiheadAttention(32, 2), nn.Linear(32, 50)
        self.register_buffer("seen", torch.zeros(50))

    def forward(self, tokens, scale):
        x = self.norm(self.embed(tokens) * scale)
        self.seen.index_add_(0, tokens, torch.ones_like(x[:, 0]))
        return self.out(self.attend(x, x, x, need_weights=False)[0] + x).softmax(-1) + self.seen


def _calls():
    return [(torch.randint(50, (n,)), torch.ones(32).bfloat16()) for n in (3, 6)]


@pytest.mark.slow
def test_a_model_on_every_back_end():
    report = ts.verify(Decoder().bfloat16().eval(), _calls(), BACKENDS)
    assert report.ok, str(report)


@pytest.mark.slow
def test_an_archive_runs_without_pytorch(tmp_path):
    layer, path = nn.Linear(64, 40).bfloat16(), tmp_path / "layer.tsa"
    x = torch.ones(1, 64).bfloat16()
    ts.compile(layer, [(x,)]).save(path)
    source = f"""
import sys, numpy as np, ml_dtypes, tensorscript as ts
sys.modules["torch"] = None
print(*ts.load({str(path)!r})(np.ones((1, 64), "bfloat16")).astype(float)[0])
"""
    printed = subprocess.run([sys.executable, "-c", source], capture_output=True, check=True).stdout
    found = torch.tensor([list(map(float, printed.split()))]).bfloat16()
    torch.testing.assert_close(found, layer(x).detach())


def test_a_graph_may_not_compute_in_bfloat16():
    graph = ts.script(torch.sum).graph_for(torch.ones(2))
    with pytest.raises(ts.Error, match="cast to float32"):
        ts.Graph.parse(str(graph).replace("float32", "bfloat16")).lint()
