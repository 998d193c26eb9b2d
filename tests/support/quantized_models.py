"""Small models that `torch.ao` has quantized, each with three calls."""

import warnings

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.ao.quantization import quantize_fx
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves

MODELS = {}
_CALLS = {}


def _model(*shape, dtype=None):
    """Register a model whose argument has this shape. None stands for a size that varies."""

    def call(size):
        sizes = [size if it is None else it for it in shape]
        return (torch.randn(sizes) if dtype is None else torch.randint(20, sizes, dtype=dtype),)

    def register(make):
        def seeded():
            torch.manual_seed(0)
            with warnings.catch_warnings(action="ignore"):
                return make()

        MODELS[make.__name__], _CALLS[make.__name__] = seeded, call
        return make

    return register


def examples_of(name):
    torch.manual_seed(1)
    return [_CALLS[name](size) for size in (3, 5, 4)]


def assert_close_in_steps(found, wanted, mostly_equal=True):
    """Another order of rounding may move a rare value by one step of its scale."""
    for ours, theirs in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
        ours, theirs = torch.as_tensor(ours), theirs.detach()
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert not mostly_equal or torch.isclose(ours, theirs, 1e-4, 1e-5).float().mean() >= 0.98
        assert (ours - theirs).abs().max() <= 0.03 * theirs.abs().max()


def _calibrated(prepared, name):
    for args in examples_of(name):
        prepared(*args)
    return prepared


def _statically(model, name, qconfig=None):
    wrapped = quantization.QuantWrapper(model).eval()
    wrapped.qconfig = qconfig or quantization.get_default_qconfig("x86")
    return quantization.convert(_calibrated(quantization.prepare(wrapped), name))


def _perceptron():
    return nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 32, bias=False)).eval()


@_model(None, 2, 64)
def dynamic():
    return quantization.quantize_dynamic(_perceptron())


@_model(None, 64)
def dynamic_by_channel():
    fused = quantization.fuse_modules(_perceptron(), [["0", "1"]])
    return quantization.quantize_dynamic(fused, {"": quantization.per_channel_dynamic_qconfig})


@_model(None, 64)
def dynamic_float16():
    return quantization.quantize_dynamic(_perceptron(), dtype=torch.float16)


class _Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.inner = nn.Conv2d(16, 16, 3, padding=1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=16)
        self.sum, self.join = quantized.FloatFunctional(), quantized.FloatFunctional()
        self.pool, self.head = nn.MaxPool2d(2), nn.Linear(32, 40)

    def forward(self, x):
        x = self.stem(x)
        x = self.pool(self.join.cat([self.sum.add_relu(x, self.inner(x)), self.depthwise(x)], 1))
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).view(x.size(0), -1))


@_model(None, 3, 12, 12)
def static():
    fused = quantization.fuse_modules(_Residual().eval(), [["stem.0", "stem.1", "stem.2"]])
    return _statically(fused, "static")


@_model(None, 3, 12, 12)
def fx():
    mapping = quantization.get_default_qconfig_mapping("x86")
    prepared = quantize_fx.prepare_fx(_Residual().eval(), mapping, examples_of("fx")[0])
    return quantize_fx.convert_fx(_calibrated(prepared, "fx"))


@_model(None, 3, 12, 12)
def reference():
    mapping = quantization.get_default_qconfig_mapping("x86")
    prepared = quantize_fx.prepare_fx(_Residual().eval(), mapping, examples_of("reference")[0])
    return quantize_fx.convert_to_reference_fx(_calibrated(prepared, "reference"))


_ASYMMETRIC = quantization.QConfig(
    activation=quantization.default_observer,
    weight=quantization.MinMaxObserver.with_args(dtype=torch.qint8),
)


@_model(2, 4, None)
def asymmetric():
    layers = nn.Conv1d(4, 6, 3, padding=1, groups=2), nn.ConvTranspose1d(6, 4, 3, 2, 1, 1)
    tail = nn.AdaptiveAvgPool1d(2), nn.Linear(2, 9)
    return _statically(nn.Sequential(*layers, *tail), "asymmetric", _ASYMMETRIC)


@_model(None, 2, 4, 4, 4)
def volumes():
    layers = nn.Conv3d(2, 9, 3, padding=1), nn.BatchNorm3d(9), nn.Hardswish(), nn.AvgPool3d(2)
    flat = nn.Flatten(2, 3), nn.Conv2d(9, 4, 1), nn.ConvTranspose2d(4, 4, 3, 2, 1), nn.LayerNorm(3)
    return _statically(nn.Sequential(*layers, *flat), "volumes", quantization.default_qconfig)


class _Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(8, 16, 2, bidirectional=True)

    def forward(self, x):
        packed = rnn.pack_padded_sequence(x, torch.tensor([3, 1]), batch_first=True)
        output, last = self.layer(packed, torch.full((4, 2, 16), 2.0))
        return output.data, last


@_model(2, None, 8)
def lstm():
    return quantization.quantize_dynamic(nn.Sequential(nn.LSTM(8, 16, 2, bidirectional=True)))


@_model(2, None, 8)
def packed_gru():
    return quantization.quantize_dynamic(_Packing())


class _Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList([nn.LSTMCell(8, 8), nn.GRUCell(8, 8), nn.RNNCell(8, 8)])

    def forward(self, x):
        return self.cells[2](self.cells[1](*self.cells[0](x)), x)


@_model(None, 8)
def cells():
    return quantization.quantize_dynamic(_Cells())


class _Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.bags = nn.Embedding(20, 8), nn.EmbeddingBag(20, 8, mode="sum")

    def forward(self, ids):
        starts = torch.tensor([0, 2])
        return (
            self.rows(ids),
            self.narrow_rows(ids[0]),
            self.bags(ids.flatten(), starts),
            self.bags(ids),
        )


@_model(None, 2, dtype=torch.int64)
def embeddings():
    wide = quantization.float_qparams_weight_only_qconfig
    model = quantization.quantize_dynamic(_Tables(), {"rows": wide, "bags": wide})
    scales, zero_points = torch.full([20], 0.25), torch.full([20], 7.5)
    weight = torch.quantize_per_channel(torch.randn(20, 8), scales, zero_points, 0, torch.quint4x2)
    model.narrow_rows = quantized.Embedding(20, 8, _weight=weight, dtype=torch.quint4x2)
    return model
