"""A new result has the order in memory that Python gives it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from captured import graph_of
from conformance import assert_same
from memory_orders import memory_orders

import tensorscript as ts
from tensorscript.ir.signature.schema import Signature

CUBE = np.random.default_rng(0).normal(size=(3, 4, 4))
IMAGES = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
WEIGHT = torch.ones(2, 3, 3, 3)


def in_order(x, axes):
    back = np.argsort(axes).tolist()
    if torch.is_tensor(x):
        return x.permute(axes).contiguous().permute(back)
    return x.transpose(axes).copy().transpose(back)


def of_arrays(x, n):
    turned, halved = np.ones((4, 4)), x
    for _ in range(n):
        turned, halved = turned.T * 2, halved / 2
    made = x.sum(1), np.pad(x, 1), np.concatenate([x, x]), x @ x, np.fft.fft(x), x.copy()
    picked = x[:, :, [0, 2]], x[[1, 0]], np.argwhere(x > 0), (x + 1).reshape(3, 2, 2, 4)
    listed = [x * it for it in range(n)], np.split(x - 1, 2, axis=2)
    return x + np.ones(x.shape), x.T * 2, turned, np.diff(turned), halved, made, picked, listed


def of_tensors(x, n):
    square = x[0, :, :, :4] + 9 * torch.eye(4)
    images = F.conv2d(x, WEIGHT).relu(), F.interpolate(x, scale_factor=n), torch.cat([x, x], 1)
    solved = torch.linalg.inv(square), torch.linalg.solve(square, square, left=False)
    mixed = x + torch.ones(x.shape), torch.ones(x.shape) + x, (x * 2).flatten(2), x.sum(1)
    return images, solved, mixed, x.nonzero(), torch.einsum("abcd,abce->eabd", x, x)


@pytest.mark.parametrize(
    ("program", "x", "orders"),
    [
        (of_arrays, CUBE, [(0, 1, 2), (2, 1, 0), (1, 2, 0)]),
        (of_tensors, IMAGES, [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0)]),
    ],
)
def test_results_follow_the_library(program, x, orders):
    graph = ts.Graph.of(graph_of(program, [(x, 1), (x[1:], 2)] if x is IMAGES else [(x, 1)]))
    for n, axes in [(1, orders[0]), (2, orders[0]), (2, orders[1]), (2, orders[2])]:
        given = in_order(x, axes)
        got, want = graph(given, n), program(given, n)
        assert_same(got, want)
        assert memory_orders(got) == memory_orders(want)


def scaled(x, y):
    return x * 2 + y, x > y


def centred(x, y):
    return x - y.mean(0)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("program", [scaled, centred])
def test_native_code_leaves_its_fast_path_for_another_order(program, convert):
    x, y = CUBE[:, 0].copy(), CUBE[:, 1].copy()
    compiled = ts.compile(program, [(convert(x), convert(y))])
    columns = np.asfortranarray
    for pair in (x, y), (columns(x), columns(y)), (columns(x), y), (CUBE[:, 0], y), (x, y):
        got, want = (it(*map(convert, pair)) for it in (compiled, program))
        assert_same(got, want)
        assert memory_orders(got) == memory_orders(want)


def test_a_stub_goes_by_the_flags_of_an_array_whatever_it_holds():
    compiled = ts.compile(lambda x: x + 1, [(np.zeros((3, 4), int),)])
    for value in (0, -1):
        for order in "CF":
            x = np.full((3, 4), value, order=order)
            assert compiled(x).strides == x.strides


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_an_axis_that_turns_out_to_have_one_element_has_no_say(convert):
    def program(x, y):
        return x.T * y, x[:1].T + y

    shapes = [((3, 4), (4, 3)), ((5, 2), (2, 5)), ((1, 4), (4, 3)), ((3, 1), (4, 3))]
    calls = [tuple(convert(np.ones(it)) for it in pair) for pair in shapes]
    for compiled in ts.Graph.of(graph_of(program, calls[:2])), ts.compile(program, calls[:2]):
        for args in calls:
            assert memory_orders(compiled(*args)) == memory_orders(program(*args))


def test_a_reshape_inside_an_operator_takes_a_strided_argument():
    def program(a, b):
        return torch.linalg.tensorinv(a), torch.linalg.tensorsolve(a, b)

    a = in_order((torch.eye(6) + 0.1).reshape(2, 3, 3, 2), (3, 1, 2, 0))
    b = IMAGES[0, :, :2, 0].T
    torch.testing.assert_close(ts.script(program)(a, b), program(a, b))


def test_what_shares_memory_still_does():
    def program(x):
        y = x * 2
        return y, y, y[1:, 0], x if x.sum() < 99 else x + 1

    x = np.asfortranarray(CUBE)
    first, second, part, last = ts.script(program)(x)
    assert first is second and first.flags.f_contiguous and last is x
    assert part.strides == program(x)[2].strides and np.shares_memory(part, first)
    assert_same(part, program(x)[2])


def test_a_large_pointwise_call_runs_on_memory_as_it_lies():
    x, y = np.random.default_rng(0).normal(size=(2, 150, 120))
    compiled = ts.compile(scaled, [(x.T.copy(), y.T.copy())])
    for pair in (x.T, y.T), (x.T, y.T.copy()):
        assert_same(compiled(*pair), scaled(*pair))
        assert memory_orders(compiled(*pair)) == memory_orders(scaled(*pair))


def test_a_filled_array_that_is_written_is_not_the_same_everywhere():
    def program(x):
        mask = np.ones_like(x)
        mask[0] = 0
        return x * mask

    x = np.random.default_rng(0).normal(size=(150, 120))
    assert_same(ts.compile(program, [(x,)])(np.asfortranarray(x)), program(x))


def test_a_signature_cannot_make_code_pointwise():
    x = np.random.default_rng(0).normal(size=(150, 120))
    graph = graph_of(lambda x: x.cumsum(0), [(x,)])
    graph.schema = replace(graph.schema, orders=graph_of(lambda x: -x, [(x,)]).schema.orders)
    for program in ts.Graph.of(graph), ts.compile(graph):
        assert_same(program(np.asfortranarray(x)), x.cumsum(0))


def test_a_gradient_passes_through_a_result_that_is_copied():
    x = IMAGES.contiguous(memory_format=torch.channels_last).requires_grad_()
    y = ts.script(lambda x: (x * x).relu())(x)
    y.backward(IMAGES)
    assert y.stride() == x.stride()
    torch.testing.assert_close(x.grad, 2 * IMAGES * IMAGES)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.einsum("bij,bkj->kbi", x.mT, x),
        lambda x: torch.svd(x).U,
        lambda x: torch.linalg.lstsq(x, x).solution,
        lambda x: torch.linalg.solve(x, x, left=False).mT,
    ],
)
def test_a_view_raises_where_pytorch_has_another_order(make):
    x = torch.from_numpy(CUBE)
    for program in (lambda x: make(x).view(-1)), ts.script(lambda x: make(x).view(-1)):
        with pytest.raises(RuntimeError, match="view size is not compatible"):
            program(x)


@pytest.mark.parametrize("rule", ["other :", "torch 9 : 2 1", "input : 7 2 1", "result 0 :", "x"])
def test_a_malformed_table_is_refused(rule):
    data = graph_of(scaled, [(CUBE, CUBE)]).schema.to_json()
    at = next(at for at, it in enumerate(data) if "pointwise" in str(it))
    with pytest.raises(ValueError):
        Signature.from_json([*data[:at], [rule]])
