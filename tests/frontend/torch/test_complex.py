import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch_tables import agree, table

import tensorscript as ts


@table("""
    cx * 2j + x, cx / r, double * 1j, i * 1j, point.cdouble() * x, -cx
    cx.sin(), cx.acosh(), cx.atan(), cx.expm1(), cx.sigmoid(), cx.sgn(), cx**-1.5, 2**cx, cx.angle()
    cm.sum(0), cm.prod(1), cm.cumsum(0), cm.mean(1), cm.norm(dim=1), ca.var(0), cm.isfinite()
    cm[mask], cm[j, 1], cm.flip(0).T, torch.stack([cx, x], 1), torch.where(mask, cx, 1j), cm.tril()
    torch.stack([row * 2 for row in ca[: n + 1]]), F.pad(cx, (1, 2)), cx.tolist(), cx.sum().item()
    cm @ ca.mH, torch.vdot(cx, cx), torch.einsum("ij,jk", cm, ca), F.conv1d(ca[None], ca[..., None])
    cx.mul_(1j); cm[:, 0] = 2; cm.real.neg_(); ca.copy_(ca.conj()); cm.index_add_(0, j[:0], cm[:0])
    torch.view_as_complex(t[..., :2].contiguous()), torch.view_as_real(cm), cx.conj() * cx
    torch.linalg.inv(ca), ca.det(), torch.linalg.qr(ca), torch.linalg.lu_factor(ca), ca.matrix_exp()
    u, s, h = torch.linalg.svd(cm, False); u * s @ h, s, torch.linalg.eigvalsh(ca)
    torch.fft.fft(ca), torch.fft.irfft(ca, 4), torch.full((n,), 1j), torch.linspace(0, 2j, n)
    torch.linalg.eigvals(a), torch.linalg.eig(ca).eigenvalues
    f = torch.linalg.ldl_factor(a + a.T); f, torch.linalg.ldl_solve(*f, m.T)
    torch.linalg.ldl_factor_ex(ca + ca.mH, hermitian=True), torch.linalg.ldl_factor_ex(a * 0)
""")
def test_operators(snippet):
    agree(snippet)


class Resonator(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 3, dtype=torch.cfloat)
        self.register_buffer("ringing", torch.zeros(3, dtype=torch.cfloat))
        self.last = torch.ones((), dtype=torch.cfloat)

    def forward(self, frames):
        outputs = []
        for frame in frames:
            self.ringing.mul_(0.5j).add_(self.mix(frame))
            outputs.append(self.ringing * self.last)
        self.last = frames.mean()
        frames *= 2j
        return torch.stack(outputs)


def _frames(count):
    return torch.randn(count, 3, dtype=torch.cfloat)


@pytest.mark.slow
def test_arguments_results_weights_and_state_on_every_back_end():
    report = ts.verify(
        Resonator(), [(_frames(2),), (_frames(5),)], ["interpreter", "native", "onnx"]
    )
    assert report.ok, str(report)


@pytest.mark.slow
def test_an_archive_keeps_complex_weights_and_state(tmp_path):
    model = Resonator()
    fast = ts.compile(copy.deepcopy(model), [(_frames(2),), (_frames(3),)])
    for count in (4, 1):
        frames = _frames(count)
        mine = frames.clone()
        torch.testing.assert_close((fast(mine), mine), (model(frames).detach(), frames))
        fast.save(tmp_path / "resonator.tsa")
        fast = ts.load(tmp_path / "resonator.tsa")


def _rotated(z):
    z[0] *= 1j
    return z, z[1:]


@pytest.mark.parametrize(
    "make", [_frames, lambda n: _frames(n).conj(), lambda n: _frames(n).numpy()]
)
def test_a_write_reaches_the_caller(make):
    z = make(3)
    wanted = _rotated(copy.deepcopy(z))
    same, rest = ts.script(_rotated)(z)
    assert same is z
    torch.testing.assert_close((same, rest), wanted)


def test_a_returned_view_shares_memory():
    z = np.ones(3, complex)
    assert np.shares_memory(ts.script(_rotated)(z)[1], z)


def test_a_wrong_argument_is_named_by_its_whole_dtype():
    graph = ts.script(_rotated).graph_for(_frames(2))
    with pytest.raises(ts.ArgumentError, match=r"expected Tensor.complex64.*got Tensor.float32"):
        graph(torch.ones(2, 3))


def test_a_part_that_came_through_a_branch_is_not_written_through_contiguous():
    def cleared(x, flag):
        z = x * 1j
        part = z.real if flag else z.imag
        part.contiguous().zero_()
        return z

    with pytest.raises(ts.CompileError, match="part of a complex tensor"):
        ts.script(cleared)(torch.ones(3), False)
