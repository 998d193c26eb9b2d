import pytest
import torch
from torch import nn
from torch_tables import agree, interpreted, table


def made(text):
    torch.manual_seed(0)
    layer = eval(text, vars(nn)).eval()
    for name, tensor in layer.state_dict().items():
        if "norm" in f"{text}{name}".lower() and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return layer


@table("""
    Conv2d(4, 6, 3, 2, 1, groups=2)
    Conv2d(4, 2, (2, 3), padding="same", dilation=(1, 2), bias=False)
    Conv2d(4, 2, 3, padding=1, padding_mode="reflect")
    ConvTranspose2d(4, 6, 4, 2, 1, groups=2)
    ConvTranspose2d(4, 2, (3, 1), (2, 3), (1, 0), (1, 2), dilation=(2, 1))
    BatchNorm2d(4)
    BatchNorm2d(4, track_running_stats=False)
    GroupNorm(2, 4)
    LocalResponseNorm(2)
    MaxPool2d(3, 2, 1, ceil_mode=True)
    MaxPool2d(2, 1, 1, 2, return_indices=True)
    AvgPool2d(3, 2, 1, ceil_mode=True)
    AvgPool2d(3, 2, 1, count_include_pad=False)
    AdaptiveAvgPool2d((3, None))
    AdaptiveMaxPool2d((4, 3), return_indices=True)
    LPPool2d(2, 2)
    Upsample(scale_factor=2)
    Upsample(scale_factor=1.7, mode="nearest-exact")
    Upsample(size=(5, 11))
    Upsample(scale_factor=0.6, mode="bilinear")
    Upsample(size=(9, 4), mode="bicubic", align_corners=True)
    Sequential(PReLU(4), Dropout2d(), ZeroPad2d(1), Flatten(2), Conv1d(4, 2, 3), MaxPool1d(2))
""")
def test_image_layer(snippet):
    agree("layer(image)", layer=made(snippet))


@table("""
    Sequential(Linear(4, 5), LayerNorm(5), GELU(), RMSNorm(5))
    LSTM(4, 3, 2, batch_first=True, bidirectional=True, proj_size=2)
    GRU(4, 3, bias=False)
    RNN(4, 3, nonlinearity="relu", batch_first=True)
    TransformerEncoder(TransformerEncoderLayer(4, 2, 6, norm_first=True), 2)
""")
def test_sequence_layer(snippet):
    agree("layer(torch.cat([t, t[:, :1] * 0 + 1, torch.ones(2, 1, 4)], 1))", layer=made(snippet))


@pytest.mark.parametrize(
    ("layer", "snippet"),
    [
        ("LSTMCell(3, 2)", "layer(m, layer(m)), layer(v)"),
        ("InstanceNorm2d(4, affine=True)", "layer(torch.cat([image, image.sum(0)[None] + 1]))"),
        ("MultiheadAttention(4, 2, kdim=3, vdim=3)", "layer(t[0, :1], a, a, is_causal=False)"),
        ("TransformerDecoderLayer(3, 1, 4, batch_first=True)", "layer(a[None], a.T[None])"),
        (
            "TransformerEncoder(TransformerEncoderLayer(4, 2, 6, batch_first=True), 1)",
            "layer(a.repeat(2, 1, 2)[..., :4], None, torch.arange(3) > torch.tensor([[2], [n]]))",
        ),
        (
            "LSTM(1, 2, bidirectional=True)",
            "p = torch.nn.utils.rnn.pack_padded_sequence(a[..., None], [2, 3, n], False, False); "
            "o, h = layer(p); torch.nn.utils.rnn.pad_packed_sequence(o), h",
        ),
        ("EmbeddingBag(3, 2, mode='mean')", "layer(grid)"),
    ],
)
def test_layer_call(layer, snippet):
    agree(snippet, layer=made(layer))


def test_batch_norm_in_training_updates_its_statistics():
    agree("layer(a), layer.running_var.clone()", layer=made("BatchNorm1d(3)").train())


@table("""
    F.interpolate(image, size=(n + 1, 3), mode="bilinear"), F.interpolate(image, n + 1, mode="area")
    F.interpolate(image, scale_factor=abs(r) + 0.5)
    F.interpolate(image.flatten(2), 7, mode="linear")
    F.interpolate(image, (3, 11), mode="bilinear", antialias=True)
    F.interpolate(image, 3, mode="bicubic", antialias=True)
    F.grid_sample(image, image[:, :2].permute(0, 2, 3, 1), align_corners=flag)
    F.grid_sample(image, image[:, :2].permute(0, 2, 3, 1), "bicubic", "reflection", False)
    F.grid_sample(image, image[:, :2].permute(0, 2, 3, 1), "nearest", "border", True)
    F.interpolate(image, [2 + abs(size) for size in ints], mode="bilinear")
    F.conv1d(wave[None], z[None, None], padding=len(z) // 2)
    F.conv1d(wave[None], z[None, None], padding="same")
    w = a.expand(4, 2, 3, 3); F.conv2d(image, w, None, n + 1, n, n % 2 + 1, image.size(1) // 2)
    F.conv1d(t, x[:, None, None].expand(-1, 1, 2), groups=t.size(1))
    F.conv_transpose1d(wave[None], z[None, None], None, n + 1, n, n)
    F.conv_transpose2d(image, a.expand(4, 1, 3, 3), stride=n + 1, groups=2)
    F.avg_pool1d(wave[None], n, 1), F.max_pool2d(image, n, 1, n // 2)
    F.avg_pool2d(image, n, 2, n // 2, True, False)
    F.max_pool2d(image, n, return_indices=True), F.layer_norm(m, [3], eps=abs(r))
    F.unfold(image, n, stride=n)
    F.triplet_margin_with_distance_loss(m, m.flip(0), v[None], margin=r, swap=flag)
    F.affine_grid(a[None, :2], (1, 1, n + 2, 3), align_corners=flag)
    F.scaled_dot_product_attention(t, t, t, is_causal=flag)
    F.scaled_dot_product_attention(t, t, t, sq > 0.5)
    F.scaled_dot_product_attention(t, t[:1], t[:1], sq, scale=r, enable_gqa=True)
    F.cross_entropy(m, j), F.cross_entropy(m, j, v.abs(), ignore_index=1, label_smoothing=0.1)
    F.nll_loss(m, j, reduction="none")
    F.mse_loss(x, y), F.l1_loss(x, y, reduction="sum"), F.huber_loss(x, y)
    F.binary_cross_entropy_with_logits(x, y)
    F.interpolate(image, None, (1.15, 2.1)), F.interpolate(image, None, (2.1, 15.5))
    F.binary_cross_entropy_with_logits(x, double.sigmoid()), F.cross_entropy(m, m.double())
    F.cross_entropy(m.relu().log(), m.argmax(1), label_smoothing=r * 0, reduction="none")
    torch.batch_norm(m, None, None, v, a[0], True, 0.1, 1e-5, False)
    torch._weight_norm(a, a[:, :1], -2), F.layer_norm(a.half(), (3,), v, v)
    F.interpolate(image, None, (1.05, 0.5), "bilinear", antialias=True)
""")
def test_function(snippet):
    agree(snippet)


@pytest.mark.parametrize(
    ("layer", "operations"),
    [
        ("Linear(4, 2)", ["ts.transpose", "ts.matmul", "ts.add"]),
        ("LayerNorm(4)", ["ts.composite"]),
        ("Sequential(Softmax(-1), Dropout(), GELU())", ["ts.composite", "ts.composite"]),
    ],
)
def test_graph_is_lean(layer, operations):
    graph = interpreted("layer(t)", layer=made(layer))
    plain = ("ts.weight", "ts.constant", "ts.size", "func.return")
    assert [op.name for op in graph.block.ops if op.name not in plain] == operations
