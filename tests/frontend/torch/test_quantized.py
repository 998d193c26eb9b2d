"""Quantized tensors, the layers of `torch.ao`, and fake quantization."""

import copy
from unittest import mock

import pytest
import torch
from quantized_models import MODELS, assert_close_in_steps, examples_of
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.testing import assert_close
from torch_tables import agree, table

import tensorscript as ts
from tensorscript.frontend.lib.torch.aten import foreign

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantiz|observer|reduce_range|torch.jit)")


def q(x, scale=0.0317, zero_point=100, dtype=torch.quint8):
    return torch.quantize_per_tensor(x, scale, zero_point, dtype)


def parts(*tensors):
    return [(it.int_repr(), it.q_scale(), it.q_zero_point(), it.dtype) for it in tensors]


@pytest.mark.parametrize("engine", ["x86", "qnnpack"])
def test_each_engine_and_memory_order_rounds_as_in_pytorch(engine, monkeypatch):
    if engine not in torch.backends.quantized.supported_engines:
        pytest.skip(f"PyTorch has no {engine} here")
    monkeypatch.setattr(torch.backends.quantized, "engine", engine)
    torch.manual_seed(0)
    weight = torch.quantize_per_tensor(torch.randn(24, 4), 0.03, 0, torch.qint8)
    packed, ones = torch.ops.quantized.linear_prepack(weight, torch.randn(24)), torch.ones(32)

    def program(x):
        return parts(
            nn.functional.avg_pool2d(x.relu(), 2),
            torch.ops.quantized.linear(x, packed, 0.05, 120),
            torch.ops.quantized.batch_norm2d(x[:0], ones, ones, ones, ones, 1e-5, 0.3, 4),
        )

    x, script = q(torch.randn(2, 32, 4, 4), zero_point=101), ts.script(program)
    for given in (x, x.contiguous(memory_format=torch.channels_last)):
        for found, wanted in zip(script(given), program(given), strict=True):
            assert torch.equal(found[0], wanted[0])
            assert found[1:] == wanted[1:]


SCOPE = {
    "q": q,
    "parts": parts,
    "held": q(torch.linspace(-2, 2, 6).view(2, 3)),
    "scales": torch.tensor([0.011, 0.023, 0.047]),
    "zeros": torch.tensor([3, 120, 77], dtype=torch.int32),
    "wide": torch.ops.quantized.embedding_bag_byte_prepack(torch.linspace(-2, 3, 24).view(3, 8)),
    "thin": torch.ops.quantized.embedding_bag_4bit_prepack(torch.linspace(-2, 3, 24).view(3, 8)),
    "four": torch.tensor([0.7, 1.3, 0.9, 1.1]),
}


@table("""
    s = q(m); s.dequantize(), s.shape, s.ndim, s.is_quantized, s.qscheme(), len(s), parts(s)
    parts(q(x, r * r + 0.01, n, torch.qint8), q(x, 1e-4, -7, torch.qint32), q(x * 99), q(point))
    parts(q(x, 0.1, k * 90))
    parts(q(x) if flag else q(x, 0.2, 3)), torch.dequantize(half)
    s = torch.quantize_per_channel(m, scales, zeros, 1, torch.quint8); s.dequantize(), s.int_repr()
    s = torch.quantize_per_channel(m, scales, scales, 1, torch.qint8); s.qscheme(), s.int_repr()
    s = torch.quantize_per_channel(a, scales, zeros, 0, torch.qint8); s.q_per_channel_scales()
    parts(torch.quantize_per_tensor_dynamic(z, torch.quint8, flag), q(m).T if flag else held)
    parts(torch.quantize_per_tensor_dynamic(z * 1e-5, torch.qint8, True))
    torch._choose_qparams_per_tensor(z), torch._choose_qparams_per_tensor(z * 0, True)
    parts(torch._make_per_tensor_quantized_tensor(byte, 0.5, n), held[1], held.T, held.flatten())
    s = q(t); parts(s.permute(2, 0, 1), s[0, 1:], s.view(-1), *s.chunk(2, 2), s[None].clone())
    s = q(a); parts(s.max(), s.min(1).values, s.sort()[0], s.topk(2)[0], s.flip(0), *s.unbind())
    s = q(x); parts(s.relu(), F.relu6(s), F.hardtanh(s), s.clamp(min=r), F.threshold(s, 0.3, r))
    s = q(x); u = s[1:]; F.relu(u, inplace=True); F.hardtanh_(s); parts(s, u)
    s = q(x); parts(s.sigmoid(), s.tanh(), F.hardsigmoid(s), F.gelu(s), F.leaky_relu(s, 0.13))
    s = q(x, 0.03, -5, torch.qint8); parts(s.sigmoid(), s.tanh(), F.hardsigmoid(s))
    s = q(x); parts(Q.hardswish(s, 0.013, 9), Q.elu(s, 0.017, 70, 0.9), Q.sigmoid(s, 0.0041, 2))
    parts(Q.prelu(q(image), q(four, 0.0113, 0), 0.04117, 99))
    parts(torch.cat([q(v * at, 0.02 + at) for at in range(n)]), q(x) if flag else q(m))
    torch._int_mm(grid.char(), a.char()), torch._weight_int8pack_mm(m, a.char(), scales)
    Q.embedding_bag_byte_rowwise_offsets(wide, j, j[:1] * 0, per_sample_weights=x)
    Q.embedding_bag_4bit_rowwise_offsets(thin, j, torch.tensor([0, len(j) // 2]))
    parts(Q.leaky_relu(q(x), 0.1, False, 0.0411, 9))
    s = q(x); s == q(y), s > r, s <= y, q(point).item(), F.dropout(s, 0.5, False).int_repr()
    parts(Q.add(q(x), q(y, 0.0213, 90), 0.0411, 99), Q.add_relu(q(x), q(y), 0.0411, 99))
    parts(Q.mul(q(x), q(y, 0.0213, 90), 0.0411, 99), Q.mul_relu(q(x), q(y), 0.0411, 99))
    parts(Q.add_scalar(q(x), r * 3), Q.add(q(x), -9.0), Q.mul_scalar(q(x), r), Q.mul(2.0, q(x)))
    parts(Q.cat([q(m), q(m, 0.02), held], 0, 0.0411, 9), torch.stack([q(x), q(y)], 1))
    parts(torch.cat([held, q(m)]), Q.matmul(q(m), q(a), 0.0513, 130), Q.softmax(q(a), 1, 0.004, 0))
    s = q(image); parts(F.max_pool2d(s, 3, 2, 1), F.max_pool1d(s[:, 0], 2), F.pad(s, (1, 2)))
    s = q(image); parts(F.avg_pool2d(s, 2), F.avg_pool2d(s, 3, 2, 1, count_include_pad=False))
    s = q(image); parts(F.adaptive_avg_pool2d(s, 1), F.adaptive_avg_pool2d(s, (2, 3)))
    s = q(image, zero_point=77); parts(s.mean((2, 3)), s.mean(3, keepdim=True), F.avg_pool2d(s, 2))
    s = q(image); parts(F.interpolate(s, scale_factor=2.0), F.channel_shuffle(s, 2))
    s = q(image, zero_point=77); parts(F.interpolate(s, scale_factor=2.0, mode="bilinear"))
    parts(Q.batch_norm2d(q(image.sum(0)[None]), four, four, four, four, 1e-5, 0.0411, 99))
    parts(Q.layer_norm(q(t), [4], four, four, eps=1e-5, output_scale=0.02, output_zero_point=9))
    parts(Q.group_norm(q(image), 2, four, four, 1e-5, 0.0411, 99))
    parts(Q.instance_norm(q(image), four, four, 1e-5, 0.0411, 99))
    torch.fake_quantize_per_tensor_affine(special, 0.11, n, 0, 255)
    torch.fake_quantize_per_tensor_affine(double, 0.01, 0, -2000, 50)
    torch.fake_quantize_per_tensor_affine(x, scales[:1], zeros[:1], 0, 127)
    torch.fake_quantize_per_tensor_affine(half, 0.13, k, -8, 7)
    torch.fake_quantize_per_channel_affine(m, scales, zeros, 1, 0, 255)
    torch.fake_quantize_per_channel_affine(m, scales, scales * 99, 1, 0, 15)
""")
def test_an_operator_compiles_and_gives_pytorchs_integers(snippet):
    snippet = snippet.replace("Q.", "torch.ops.quantized.")
    with mock.patch.object(foreign, "call_pytorch", side_effect=AssertionError):
        agree(snippet, **SCOPE)


@table("""
    s = q(a); s[0] = 0.5; s.fill_(r); parts(s)
    torch.quantize_per_channel(a, scales, zeros, 0, torch.quint8).select(0, 1).dequantize()
    torch.equal(q(x), q(x)), q(a).std().dequantize()
""")
def test_the_interpreter_leaves_any_other_operator_to_pytorch(snippet):
    agree(snippet, **SCOPE)


def test_a_quantized_tensor_is_an_argument_and_a_result():
    def program(first, second):
        first.relu_()
        return first[0], second.clone(), second.dequantize().sum(0)

    x = torch.randn(3, 3)
    by_channel = torch.quantize_per_channel(x, SCOPE["scales"], SCOPE["zeros"], 1, torch.quint8)
    fast = ts.compile(program, [(q(x), by_channel)])
    mine, theirs = q(-x, 0.05, 7), q(-x, 0.05, 7)
    assert_close(fast(mine, by_channel), program(theirs, by_channel))
    assert_close(mine, theirs)


@pytest.mark.parametrize("name", MODELS)
def test_a_quantized_model(name):
    model, (args, *_) = MODELS[name](), examples_of(name)
    script = ts.script(model)
    assert_close_in_steps(script(*args), model(*args))
    assert not script.graph_for(*args).find_all("ts.python_call")


@pytest.mark.parametrize("name", ["static", "lstm"])
def test_a_quantized_model_in_a_torchscript_file(name, tmp_path):
    model, (args, *_) = MODELS[name](), examples_of(name)
    made = torch.jit.trace(model, args) if name == "static" else torch.jit.script(model)
    (torch.jit.freeze(made) if name == "static" else made).save(tmp_path / "model.pt")
    script = ts.load(tmp_path / "model.pt")
    assert_close_in_steps(script(*args), model(*args))
    assert not script.graph_for(*args).find_all("ts.python_call")


def test_an_archive_keeps_the_weights_in_eight_bits(tmp_path):
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(1024, 512)))
    x = torch.randn(3, 1024)
    ts.compile(model, [(x,)]).save(tmp_path / "model.tsa")
    assert (tmp_path / "model.tsa").stat().st_size < 1.5 * 1024 * 512
    assert_close_in_steps(ts.load(tmp_path / "model.tsa")(x), model(x))


def test_a_live_program_follows_new_packed_weights():
    layer, x, bias = quantized.dynamic.Linear(3, 2), torch.randn(4, 3), torch.randn(2)
    live = ts.jit(layer)
    for scale in (0.02, 0.03):
        layer.set_weight_bias(q(torch.randn(2, 3), scale, 3, torch.qint8), bias)
        assert_close(live(x), layer(x))
    bias += 1
    assert_close(live(x), layer(x))


def test_a_convolutions_result_is_channels_last():
    layer = quantized.Conv2d(4, 4, 1)
    assert ts.script(lambda x: layer(q(x)).view(-1))(torch.randn(1, 4, 1, 1)).shape == (4,)
    with pytest.raises(RuntimeError):
        ts.script(lambda x: layer(q(x)).view(-1))(torch.randn(1, 4, 2, 2))


@pytest.mark.parametrize("version", [0, 1])
def test_training_with_fake_quantization(version):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 2))
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    theirs = quantization.prepare_qat(model)
    with pytest.raises(ts.CompileError, match="Call the model once"):
        ts.script(theirs)(torch.randn(6, 4))
    theirs(torch.randn(6, 4))
    mine = copy.deepcopy(theirs)
    script = ts.script(mine)
    for step in range(2):
        x = torch.randn(6, 4) * (1 + step)
        results = script(x), theirs(x)
        assert_close(*results)
        sum(it.square().sum() for it in results).backward()
        assert_close(mine.state_dict(), theirs.state_dict())
        assert_close([it.grad for it in mine.parameters()], [it.grad for it in theirs.parameters()])
        for it in (mine, theirs):
            it.apply(quantization.disable_observer)


def test_a_learned_scale_and_zero_point_have_gradients():
    def program(x, scale, zero_point):
        whole = torch._fake_quantize_learnable_per_tensor_affine(
            x, scale[:1], zero_point[:1], 0, 15, 0.5
        )
        rows = torch._fake_quantize_learnable_per_channel_affine(x, scale, zero_point, 1, 0, 15)
        return (whole * x.detach() + rows).sum()

    given = torch.randn(9, 2), torch.tensor([0.13, 0.09]), torch.tensor([6.8, 3.1])
    given = [it.requires_grad_() for it in given]
    found, wanted = ts.script(program)(*given), program(*given)
    assert_close(found, wanted)
    assert_close(torch.autograd.grad(found, given), torch.autograd.grad(wanted, given))


@pytest.mark.parametrize(
    "kind",
    [
        quantization.MovingAverageMinMaxObserver,
        quantization.PerChannelMinMaxObserver,
        quantization.HistogramObserver,
    ],
)
def test_an_observer_calibrates_in_compiled_code(kind):
    torch.manual_seed(0)
    mine, theirs = kind(), kind()
    if "PerChannel" in kind.__name__:
        with pytest.raises(ts.CompileError, match="Call the model once"):
            ts.script(mine)(torch.ones(3, 2))
        mine(first := torch.randn(3, 2)), theirs(first)
    script = ts.script(mine)
    for spread in (1, 3, 0.5):
        x = torch.randn(3, 50) * spread
        assert_close(script(x), theirs(x))
        assert_close(mine.state_dict(), theirs.state_dict())
