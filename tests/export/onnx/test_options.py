import io
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx_models import Exported, assert_close, check, export
from torch import nn
from torch.nn import functional

import tensorscript as ts
from tensorscript.export.onnx import files
from tensorscript.export.onnx.options import NEWEST_OPSET, OLDEST_OPSET
from tensorscript.export.onnx.printing import model_text


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return functional.relu(y, inplace=True)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, 3)

    def forward(self, image):
        features = functional.avg_pool2d(self.blocks(image), 2).mean((2, 3))
        return self.head(functional.gelu(self.norm(features))).softmax(-1)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net().eval().requires_grad_(False)


IMAGES = [(torch.rand(batch, 8, 4, 4),) for batch in (1, 2, 5)]


def test_a_network_is_made_of_the_usual_operators(net):
    twice = dict.fromkeys(["Conv", "BatchNormalization", "Add", "Relu"], 2)
    once = ["AveragePool", "ReduceMean", "LayerNormalization", "Gelu", "Gemm", "Softmax"]
    assert check(net, *IMAGES).counts == twice | dict.fromkeys(once, 1)


@pytest.mark.parametrize("opset", range(OLDEST_OPSET, NEWEST_OPSET + 1))
def test_each_opset(net, opset):
    (imported,) = check(net, *IMAGES, opset=opset).proto.opset_import
    assert (imported.domain, imported.version) == ("", opset)


def test_what_an_opset_lacks_is_refused():
    def peaks(x, index):
        return torch.zeros(3).scatter_reduce(0, index, x, "amax")

    with pytest.raises(ts.CompileError, match="opset=18") as caught:
        export(peaks, [(torch.rand(2), torch.tensor([0, 0]))], opset=17)
    assert "scatter_reduce" in caught.value.source


def test_named_dimensions_and_names(net):
    options = {"input_names": ["pixels"], "output_names": ["chances"]}
    model = export(net, IMAGES[:1], dynamic={"image": {0: "batch"}}, **options)
    assert (model.inputs, model.outputs) == (["pixels"], ["chances"])
    for value in (*model.proto.graph.input, *model.proto.graph.output):
        assert value.type.tensor_type.shape.dim[0].dim_param == "batch"
    assert_close(model(*IMAGES[2]), [net(*IMAGES[2])])


def test_weights_keep_their_names_as_initializers_or_inputs(net):
    names = {name for name in net.state_dict() if "num_batches" not in name}
    assert names <= {tensor.name for tensor in export(net, IMAGES).proto.graph.initializer}
    model = export(net, IMAGES, weights_as_inputs=True)
    assert set(model.inputs[1:]) == set(model.extra_inputs) == names
    other = Net().eval().requires_grad_(False)
    weights = {name: other.state_dict()[name].numpy() for name in names}
    assert_close(model(*IMAGES[0], **weights), [other(*IMAGES[0])])


def test_external_data(net, tmp_path):
    ts.export_onnx(net, IMAGES, tmp_path / "net.onnx", external_data=True)
    moved = tmp_path / "moved"
    moved.mkdir()
    for name in ("net.onnx", "net.onnx.data"):
        (tmp_path / name).rename(moved / name)
    assert (moved / "net.onnx.data").stat().st_size > 2 * net.blocks[0].conv.weight.nbytes
    assert_close(Exported(moved / "net.onnx")(*IMAGES[2]), [net(*IMAGES[2])])


def test_only_a_model_s_own_data_is_replaced(net, tmp_path):
    path, data = tmp_path / "net.onnx", tmp_path / "net.onnx.data"
    data.write_text("measurements")
    with pytest.raises(FileExistsError):
        ts.export_onnx(net, IMAGES, path, external_data=True)
    assert (data.read_text(), path.exists()) == ("measurements", False)
    data.unlink()
    for _ in range(2):
        ts.export_onnx(net, IMAGES, path, external_data=True)


def test_an_archive_is_not_replaced(tmp_path):
    program, examples = lambda n: n + 1, [(1,)]
    ts.compile(program, examples).save(path := tmp_path / "next.tsa")
    with pytest.raises(FileExistsError, match="archive"):
        ts.export_onnx(program, examples, path)
    assert ts.load(path)(2) == 3


def test_a_model_past_the_limit_gets_external_data(net, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 5000)
    for path, external_data in [(io.BytesIO(), None), (tmp_path / "net.onnx", False)]:
        with pytest.raises(ts.ArgumentError, match="external data"):
            ts.export_onnx(net, IMAGES, path, external_data=external_data)
    assert not list(tmp_path.iterdir())
    ts.export_onnx(net, IMAGES, tmp_path / "net.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["net.onnx", "net.onnx.data"]


def test_nodes_have_their_module_and_line_but_no_folder(net):
    model = export(net, IMAGES)
    convolutions = [node for node in model.nodes() if node.op_type == "Conv"]
    assert [node.name for node in convolutions] == ["/blocks/0/conv/Conv", "/blocks/1/conv/Conv"]
    line = Block.forward.__code__.co_firstlineno + 1
    assert {node.doc_string for node in convolutions} == {f"test_options.py:{line}"}
    assert str(Path(__file__).parent).encode() not in model.proto.SerializeToString()


def test_names_and_lines_can_be_left_out(net):
    model = check(net, *IMAGES, node_names=False, source_lines=False)
    assert not any(node.name or node.doc_string for node in model.nodes())
    assert b"test_options" not in model.proto.SerializeToString()


def test_the_same_program_gives_the_same_bytes(net):
    assert export(net, IMAGES).proto == export(ts.script(net), IMAGES).proto


def test_a_graph_needs_no_examples_and_is_left_alone(net):
    graph = ts.script(net).graph_for(*IMAGES[0])
    text = str(graph)
    assert_close(export(graph, [])(*IMAGES[0]), [net(*IMAGES[0])])
    assert str(graph) == text


@torch.jit.ignore
def quick_gelu(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(1.5 * x)


@torch.library.custom_op("onnx_tests::quick_gelu", mutates_args=())
def registered_gelu(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(1.5 * x)


QUICK_GELU = ts.OnnxOperator("QuickGelu", "com.microsoft", 1, {"alpha": 1.5})


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("quick_gelu", quick_gelu),
        ("onnx_tests::quick_gelu", registered_gelu),
        ("onnx_tests::quick_gelu", torch.ops.onnx_tests.quick_gelu),
    ],
)
def test_the_users_own_operator(name, function):
    calls = [(torch.randn(n),) for n in (2, 3, 4)]
    model = check(lambda x: function(x + 1) * 2, *calls, operators={name: QUICK_GELU})
    assert [node.domain for node in model.nodes()] == ["", "com.microsoft", ""]
    assert ("com.microsoft", 1) in [(it.domain, it.version) for it in model.proto.opset_import]


@ts.ignore
def _halved(x: torch.Tensor) -> torch.Tensor:
    return x / 2


def test_every_call_into_python_without_one_is_refused_at_once():
    with pytest.raises(ts.CompileError, match=r"(?s)quick_gelu.*Nor _halved.*Name a node for it"):
        export(lambda x: _halved(quick_gelu(x)), [(torch.ones(2),)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset": 16}, "from 17 to"),
        ({"opset": "20"}, "from 17 to"),
        ({"input_names": "x"}, "a list of names"),
        ({"input_names": ["a", "b"]}, "the inputs are x"),
        ({"input_names": ["a"], "output_names": ["a"]}, "must differ"),
        ({"operators": {"f": "Relu"}}, "OnnxOperator"),
        ({"operators": {"f": QUICK_GELU}}, "never calls f"),
        ({"operators": {"f": QUICK_GELU, "g": ts.OnnxOperator("G", "com.microsoft", 2)}}, "two"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ts.ArgumentError, match=message):
        export(lambda x: x + 1, [(np.ones(2),)], **options)


def test_the_output_must_be_a_path_or_a_binary_file():
    for path in (None, io.StringIO()):
        with pytest.raises(ts.ArgumentError, match="binary file"):
            ts.export_onnx(lambda x: x + 1, [(np.ones(2),)], path)


def test_text_of_a_model(tmp_path):
    def halve(x, steps):
        for _ in range(steps):
            x = x / 2
        return x

    ts.export_onnx(halve, [(np.ones(2), 1)], tmp_path / "m.onnx", input_names=["a\x1b"])
    text = model_text(tmp_path / "m.onnx")
    assert r'(double[2] "a\\x1b", int64 steps) => (double[2] output)' in text
    assert "output = Loop (" in text and "=  {2}" in text
    assert f'["/Div test_options.py:{halve.__code__.co_firstlineno + 2}"]' in text


def test_text_of_a_model_leaves_out_its_weights(tmp_path):
    weight = np.full(100, 12345.0)
    ts.export_onnx(lambda x: x * weight, [(np.ones(100),)], tmp_path / "m.onnx")
    text = model_text(tmp_path / "m.onnx")
    assert "double[100] weight" in text and "12345" not in text


def test_text_of_a_damaged_model(tmp_path):
    model = onnx.ModelProto()
    model.graph.initializer.add(name="w", dims=[4], data_type=1, raw_data=b"abc")
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(ts.Error, match="damaged"):
        model_text(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "contents", [b"", b"not a model", onnx.ModelProto(ir_version=9).SerializeToString()]
)
def test_text_of_something_else(tmp_path, contents):
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(ts.Error, match="not an ONNX model"):
        model_text(tmp_path / "m.onnx")
