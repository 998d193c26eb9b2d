"""`torch.autocast`, inside a program and around its call."""

import copy
import io
from unittest import mock

import pytest
import torch
from mock_gpu import pytorch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch_tables import program_of, table

import tensorscript as ts
from tensorscript.frontend.lib.torch.binding.autocast import POLICIES


def assert_near(found, wanted):
    """The same dtypes, and values that are as close as bfloat16's."""
    assert_close(tree_leaves(found), tree_leaves(wanted), rtol=0.03, atol=0.03)


def product(x):
    return x @ x.T


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_operator_that_pytorch_lists_has_a_policy(device):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    names = filter(lambda it: it.startswith("aten::"), torch._C._dispatch_get_all_op_names())
    listed = (it for it in names if has_kernel(it, f"Autocast{device.upper()}"))
    assert {it.removeprefix("aten::").partition(".")[0] for it in listed} <= POLICIES[device].keys()


LAYERS = {
    "lstm": nn.LSTM(4, 5),
    "projected": nn.LSTM(4, 5, proj_size=3),
    "gru": nn.GRU(4, 5, 2),
    "cells": (nn.LSTMCell(3, 2), nn.GRUCell(3, 2), nn.RNNCell(3, 2)),
    "encoder": nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(),
    "attention": nn.MultiheadAttention(4, 2),
    "conv": nn.Sequential(nn.Conv2d(4, 2, 3, padding=1), nn.BatchNorm2d(2), nn.PReLU()).eval(),
}


@table("""
    m @ a, m.bfloat16() @ a, F.linear(m, a, v) + v, m @ v, torch.mv(m, v), m.double() @ a.double()
    torch.mm(m, a, out=torch.empty_like(m)), m.clone().addmm_(m, a), grid @ grid.T
    h = m.bfloat16(); F.mse_loss(h, m), h.prod(), h.sum(), torch.cat([h, m]), torch.fft.fft(h)
    h = image.bfloat16(); F.pad(h, (1, 1, 1, 1), "reflect"), F.pad(h, (1, 1)), conv(image)
    torch.einsum("ij,ik->jk", m, m), torch.einsum("ij,j->ij", m, v), torch.inner(m, a)
    torch.einsum("ij,jk,k->ik", m, a, v), torch.tensordot(a, a), torch.tensordot(m, a, 1)
    torch.matrix_power(a, 2), torch.matrix_power(a, 1), torch.linalg.inv(a + 9 * torch.eye(3))
    lstm(t), projected(t), gru(t), [cell(m) for cell in cells]
    attention(t, t, t), encoder(t), F.scaled_dot_product_attention(t, t, t.bfloat16())
    torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled()
    v.to(torch.get_autocast_dtype("cpu"))
""")
def test_on_the_cpu(snippet):
    program, calls = program_of(snippet, **LAYERS)
    script = ts.script(program)
    with torch.autocast("cpu"), torch.no_grad():
        for args in calls[:2]:
            assert_near(script(*args), program(*args))


@table("""
    h = m.half(); m @ v, m.cpu() @ a.cpu(), v.dot(v.half()), h.sum(), 2 / h, h.square(), h.relu()
""")
def test_on_a_gpu(snippet):
    program, calls = program_of(snippet)
    with pytorch.with_gpu(), mock.patch("torch.cuda.is_available", lambda: True), torch.no_grad():
        args = [it.cuda() for it in calls[0]]
        with torch.autocast("cuda"):
            found, wanted = ts.jit(program)(*args), program(*args)
        assert_near([it.cpu() for it in found], [it.cpu() for it in wanted])


def test_a_live_program_follows_its_caller_and_a_snapshot_does_not():
    x, script = torch.randn(2, 3), ts.script(product)
    with torch.autocast("cpu"):
        snapshot = ts.compile(product, [(x,)])
    for dtype, enabled in [(torch.bfloat16, False), (torch.bfloat16, True), (torch.half, True)] * 2:
        with torch.autocast("cpu", dtype, enabled):
            assert_near(script(x), product(x))
            assert snapshot(x).dtype == torch.bfloat16


@torch.autocast("cpu", dtype=torch.float16)
def decorated(x):
    return product(x)


MANAGER = torch.autocast("cpu")


def nested(x, flag: bool):
    with MANAGER:
        first = product(x)
        with torch.autocast("cpu", enabled=False):
            second = product(x), decorated(x)
        if flag:
            return first, second, product(x)
    return first, second, product(x)


def by_flag(x, flag: bool):
    with torch.amp.autocast(x.device.type, enabled=flag):
        return product(x), torch.autocast("cpu", torch.float16)(product)(x)


def by_hand(x, flag: bool):
    inside = product(x)
    for _ in range(len(x)):
        MANAGER.__enter__()
        inside = inside + product(x)
        MANAGER.__exit__(None, None, None)
    return inside, product(x)


def recursive(x, flag: bool):
    def descend(y, depth):
        if depth == 0:
            return product(y).float()
        with torch.autocast("cpu", enabled=not torch.is_autocast_enabled("cpu")):
            return descend(y, depth - 1)

    return descend(x + 100.1, len(x) + flag) - product(x + 100.1)


@pytest.mark.parametrize("program", [nested, by_flag, by_hand, recursive])
def test_inside_a_program(program):
    x, script = torch.randn(2, 3), ts.script(program)
    for flag in (True, False):
        assert_near(script(x, flag), program(x, flag))
    assert not torch.is_autocast_enabled("cpu")


def test_settings_that_are_not_known_or_not_restored_are_refused():
    def sometimes(x):
        if x.sum() > 0:
            MANAGER.__enter__()
        return product(x)

    def for_good(x):
        torch.set_autocast_enabled("cpu", True)

    for program in (sometimes, for_good, lambda x: MANAGER.__enter__() and x):
        with pytest.raises(ts.CompileError, match="autocast"):
            ts.script(program)(torch.ones(2, 2))
        assert not torch.is_autocast_enabled("cpu")


def test_equal_layers_in_and_out_of_a_block():
    layers = [nn.Sequential(*(nn.Linear(3, 3) for _ in range(4))) for _ in range(4)]

    def program(x):
        outside = [layer(x) for layer in layers]
        with torch.autocast("cpu"):
            return outside, [layer(x) for layer in layers]

    assert_near(ts.script(program)(x := torch.randn(2, 3)), program(x))


class Doubled(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x):
        return x @ (2 * torch.eye(3))

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, gradient):
        return gradient @ (2 * torch.eye(3))


def test_gradients_reach_the_float32_weights():
    first, second, x = nn.Linear(4, 3), nn.Linear(3, 2), torch.randn(5, 4)

    def loss(x):
        with torch.autocast("cpu"):
            return nn.functional.mse_loss(second(Doubled.apply(first(x).tanh())), x[:, :2])

    weights = [*first.parameters(), *second.parameters()]
    assert_near(*(torch.autograd.grad(it(x), weights) for it in (ts.script(loss), loss)))


def test_a_weight_that_pytorch_has_cached_cannot_be_updated_and_used_again():
    layer, x = nn.Linear(3, 3), torch.ones(2, 3)

    def step(x, clears):
        with torch.autocast("cpu"), torch.no_grad():
            layer(x)
            layer.weight.mul_(2)
            if clears:
                torch.clear_autocast_cache()
            return layer(x)

    with pytest.raises(ts.CompileError, match="old value"):
        ts.compile(lambda x: step(x, False), [(x,)])
    assert_near(ts.script(lambda x: step(x, True))(x), layer(x).bfloat16())


def training_step(layer, x):
    found = layer(x)
    with torch.no_grad():
        layer.weight.mul_(2)
    return found


def in_a_loop(layer, x, caches):
    with torch.autocast("cpu", cache_enabled=caches):
        for _ in range(len(x)):
            x = training_step(layer, x).float()
    return x


def block_for_each_trip(layer, x, caches):
    for _ in range(len(x)):
        with torch.autocast("cpu"):
            x = training_step(layer, x).float()
    return x


def test_a_cached_weight_in_a_later_trip():
    layer, x = nn.Linear(3, 3), torch.ones(5, 3)
    with pytest.raises(ts.CompileError, match="old value"):
        ts.script(lambda x: in_a_loop(layer, x, True))(x)
    with torch.autocast("cpu", enabled=False), pytest.raises(ts.CompileError, match="old value"):
        ts.script(lambda x: block_for_each_trip(layer, x, True))(x)
    for program in (in_a_loop, block_for_each_trip):
        wanted = program(copy.deepcopy(layer), x, False)
        assert_near(ts.script(lambda x, f=program: f(layer, x, False))(x), wanted)


@pytest.mark.parametrize("write", ["program", "caller", "data", "argument"])
def test_a_cached_weight_in_a_later_call(write):
    layer, x = nn.Linear(3, 3), torch.ones(2, 3, requires_grad=True)
    script = ts.script(lambda x: training_step(layer, x) if write == "program" else layer(x))

    def step():
        wanted = nn.functional.linear(x.detach(), layer.weight.detach(), layer.bias.detach())
        assert_near(script(x), wanted)
        with torch.no_grad():
            {"caller": layer.bias, "data": layer.weight.data, "argument": x}.get(write, x + 0).mul_(
                2
            )

    for caches, count in [(True, 1), (True, 1), (False, 2)]:
        with torch.autocast("cpu", cache_enabled=caches):
            for _ in range(count):
                step()
    with torch.autocast("cpu"):
        step()
        torch.clear_autocast_cache()
        step()
        with pytest.raises(ts.LimitError, match="old value"):
            step()


class Holder:
    def __init__(self, weight):
        self.weight = weight


@pytest.mark.parametrize("is_held", [False, True])
def test_a_weight_that_eager_code_has_cached(is_held):
    weight, x = torch.ones(40, 40, requires_grad=True), torch.ones(2, 40)
    script = ts.script(lambda x, held: x @ (held.weight if is_held else weight))
    held = Holder(weight) if is_held else None
    with torch.autocast("cpu"):
        wanted = x @ weight
        assert_near(script(x, held), wanted)
    with torch.autocast("cpu"):
        x @ weight
        weight.data[-1, -1] = 5
        for _ in range(2):
            with pytest.raises(ts.LimitError, match="old value"):
                script(x, held)


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient @ gradient


def test_a_custom_backward_that_autocast_would_change_is_refused_inside_the_block():
    def program(x):
        x = x.clone().requires_grad_()
        with torch.autocast("cpu"):
            return torch.autograd.grad(Squared.apply(x).sum(), x)

    with pytest.raises(ts.CompileError, match="custom `backward`"):
        ts.compile(program, [(torch.ones(2, 2),)])


def test_or_in_the_callers_block():
    x = torch.ones(2, 2, requires_grad=True)
    script = ts.script(lambda x: Squared.apply(x).sum())
    with torch.autocast("cpu"), pytest.raises(RuntimeError, match="custom `backward`"):
        script(x).backward()
    assert_close(*(torch.autograd.grad(it, x) for it in (script(x), Squared.apply(x).sum())))
    y = torch.ones(2, 3, requires_grad=True)
    with torch.autocast("cpu"):
        ts.script(lambda y: Doubled.apply(y).sum())(y).backward()
    assert_close(y.grad, 2 * torch.ones(2, 3))


def scripted_lists(x):
    h = x @ x.T
    return h, h.sum(), h + h, h.softmax(0), torch.mv(x, x[0]), torch.einsum("ij,kj->ik", x, x)


def scripted_block(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        inside = scripted_lists(x)
    with torch.autocast("cpu", dtype=torch.bfloat16, enabled=False):
        return inside, (x @ x.T).exp()


@pytest.mark.filterwarnings("ignore:.*(torch.jit|deprecated)")
@pytest.mark.parametrize("program", [scripted_lists, scripted_block])
def test_torchscript_has_lists_of_its_own(program):
    x, stream = torch.randn(2, 3), io.BytesIO()
    torch.jit.save(torch.jit.script(program), stream)
    ours, *theirs = (torch.jit.load(io.BytesIO(stream.getvalue())) for _ in range(3))
    script = ts.script(ours)
    for enabled, loaded in zip((True, False), theirs, strict=True):
        with torch.autocast("cpu", enabled=enabled):
            assert_near(script(x), loaded(x))


def test_a_float16_layer_rounds_once():
    functional = nn.functional

    def layers(x, w, b):
        image, filters = x.T[None], w[..., None]
        return (
            *(functional.linear(it, w, b) for it in (x, x[0], x[None])),
            *(torch.addmm(b, x, w.T), torch.addmm(b, x, w.T, alpha=3)),
            functional.conv1d(image, filters, b),
            functional.conv_transpose1d(image, filters, b, 2),
        )

    # In float32 these sums are exact.
    args = [torch.randint(-60, 60, it).half() for it in [(5, 16), (16, 16), (16,)]]
    wanted = [it.half() for it in layers(*(it.float() for it in args))]
    for program in (ts.script(layers), ts.jit(layers)):
        assert_close(program(*args), wanted, rtol=0, atol=0)
    # PyTorch's own transposed convolution rounds twice.
    report = ts.verify(lambda *it: layers(*it)[:-1], [tuple(args)], "onnx", tolerance=1e-9)
    assert report.rows[0].status == "ok"


class Mixed(nn.Module):
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            inside = x @ x.T
        return inside, x @ x.T


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("how", ["script", "export"])
def test_in_pytorchs_own_programs(how):
    x = torch.randn(2, 3)
    made = torch.jit.script(Mixed()) if how == "script" else torch.export.export(Mixed(), (x,))
    assert_near(ts.script(made)(x), Mixed()(x))
