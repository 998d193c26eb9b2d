"""Rounded weights and quantized models in ONNX's own forms."""

import pytest
import torch
from onnx import TensorProto
from onnx_models import Exported
from quantized_models import MODELS, assert_close_in_steps, examples_of
from torch import nn
from torch.ao import quantization

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantiz|observer|reduce_range)")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.conv = nn.Embedding(1001, 72), nn.Conv1d(72, 64, 3, padding=1)
        self.body = nn.Sequential(nn.Linear(64, 255), nn.ReLU(), nn.Linear(255, 72))

    def forward(self, tokens):
        hidden = self.body(self.conv(self.words(tokens).mT).mT)
        return hidden @ self.words.weight.T, self.body(hidden[0, :, :64])


TOKENS = [(torch.tensor([[3, 1000, 17]]),), (torch.tensor([[999, 0]]),)]


@pytest.mark.parametrize(
    ("precision", "dtype", "share", "error", "external_data"),
    [
        ("bfloat16", TensorProto.BFLOAT16, 0.53, 0.01, False),
        ("int8", TensorProto.INT8, 0.3, 0.03, False),
        ("int4", TensorProto.INT4, 0.26, 0.2, False),
        ("int4", TensorProto.INT4, 0.26, 0.2, True),
    ],
)
def test_rounded_weights_are_small(precision, dtype, share, error, external_data, tmp_path):
    model, path = Mixed(), tmp_path / "model.onnx"
    ts.export_onnx(model, TOKENS, path, precision=precision, external_data=external_data)
    size = sum(it.stat().st_size for it in tmp_path.iterdir()) - 20_000 * external_data
    assert size < share * sum(it.nbytes for it in model.parameters())
    exported = Exported(path)
    assert dtype in {it.data_type for it in exported.proto.graph.initializer}
    assert bool(exported.counts["DequantizeLinear"]) == (precision != "bfloat16")
    for found, wanted in zip(exported(*TOKENS[0]), model(*TOKENS[0]), strict=True):
        assert 0 < (torch.tensor(found) - wanted).norm() / wanted.norm() < error


def test_rounded_weights_in_a_loop(tmp_path):
    torch.manual_seed(0)
    layer, stack = nn.Linear(64, 64), torch.randn(3, 64, 64) / 8

    def program(x, steps):
        x = layer(x)
        for step in range(steps):
            x = layer(x).tanh() @ stack[step % 3].T
        return x

    x = torch.randn(2, 64)
    ts.export_onnx(program, [(x, 2)], tmp_path / "model.onnx", precision="int4")
    (found,), wanted = Exported(tmp_path / "model.onnx")(x, 4), program(x, 4)
    assert (torch.tensor(found) - wanted).norm() < 0.3 * wanted.norm()


def test_rounded_weights_as_inputs_and_at_an_older_opset(tmp_path):
    model, path = Mixed(), tmp_path / "model.onnx"
    weights = ts.export_onnx(model, TOKENS, path, precision="int4", weights_as_inputs=True)
    found, wanted = Exported(path)(*TOKENS[0], **weights)[0], model(*TOKENS[0])[0]
    assert (torch.tensor(found) - wanted).norm() < 0.2 * wanted.norm()
    with pytest.raises(ts.CompileError, match="opset 21"):
        ts.export_onnx(model, TOKENS, path, opset=20, precision="int8")


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("dynamic", "QuantizeLinear MatMulInteger"),
        ("static", "QuantizeLinear DequantizeLinear ConvInteger MatMulInteger MaxPool"),
        ("reference", "QuantizeLinear DequantizeLinear Conv"),
        ("asymmetric", "ConvInteger"),
        ("embeddings", "Gather"),
    ],
)
def test_a_quantized_model(name, operators, tmp_path):
    model, examples = MODELS[name](), examples_of(name)
    ts.export_onnx(model, examples[:2], tmp_path / "model.onnx")
    exported = Exported(tmp_path / "model.onnx")
    assert set(operators.split()) <= exported.counts.keys()
    # The runtime fuses the reference form into its own kernels, which round the bias.
    assert_close_in_steps(exported(*examples[2]), model(*examples[2]), name != "reference")


@pytest.mark.parametrize("version", [0, 1])
def test_a_model_that_was_trained_for_rounding_has_no_state(version, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 5), nn.Tanh())
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    model, x = quantization.prepare_qat(model), torch.randn(6, 4)
    model(x)
    model.apply(quantization.disable_observer).eval()
    assert not ts.export_onnx(model, [(x,)], tmp_path / "model.onnx")
    exported = Exported(tmp_path / "model.onnx")
    assert exported.counts["QuantizeLinear"] == exported.counts["DequantizeLinear"] == 4
    assert_close_in_steps(exported(x * 2), model(x * 2))


def test_a_float16_product_of_a_transposed_batch(tmp_path):
    layer, x = nn.GRU(2, 2, batch_first=True).half(), torch.randn(1, 3, 2).half()
    ts.export_onnx(layer, [(x,)], tmp_path / "model.onnx")
    found = torch.tensor(Exported(tmp_path / "model.onnx")(x)[0])
    torch.testing.assert_close(found, layer(x)[0], atol=0.01, rtol=0)
