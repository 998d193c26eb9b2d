"""Narrow products and convolutions, beside the interpreter.

The activations are whole numbers with 127 in every group, so that rounding them loses nothing.
"""

import shutil
import subprocess

import numpy as np
import pytest
import torch
from c_programs import build_caller
from native_kernels import RUNNABLE
from torch import nn

import tensorscript as ts
from tensorscript.archive.reader import read_archive
from tensorscript.backends.cpu.compiler import kernel_text
from tensorscript.backends.cpu.kernels.matmul import packing
from tensorscript.backends.cpu.rules import packed
from tensorscript.backends.interpreter.machine import Interpreter
from tensorscript.driver.capture import graph_of
from tensorscript.driver.precision import Precision
from tensorscript.passes.pipeline import optimize
from tensorscript.passes.weights.precision import Rounding

PRECISIONS = ["bfloat16", "int8", "int4"]
TARGETS = ["cpu", *(target.name for target in RUNNABLE)]


def whole_numbers(*shape, axis=-1):
    numbers = torch.randint(-127, 128, shape).float()
    numbers.movedim(axis, -1)[..., ::32] = 127
    return numbers


class Layers(nn.Module):
    """Odd sizes, a stack of experts, a weight on the left, and convolutions."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.experts = nn.Linear(71, 83), nn.Parameter(torch.randn(3, 20, 71))
        self.strided = nn.Conv2d(21, 40, 3, 2, (1, 2))
        self.first = nn.Conv2d(3, 16, 5, 2, (2, 1))
        self.grouped = nn.Conv1d(64, 36, 3, dilation=2, groups=2)

    def forward(self, x, image, signal, expert):
        products = self.linear(x).relu(), self.experts[expert] @ x[0]
        return *products, self.strided(image), self.first(image[:, :3]), self.grouped(signal)


def calls():
    images = whole_numbers(1, 21, 7, 5, axis=1), whole_numbers(2, 64, 9, axis=1)
    return [(whole_numbers(rows, 71), *images, rows % 3) for rows in (1, 14)]


def rounded_graph(program, examples, precision):
    graph = graph_of(program, examples)
    Precision.of(precision).apply([graph])
    return graph


def assert_alike(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())


@pytest.mark.parametrize("target", TARGETS[:1] + TARGETS[2:])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_coding_gives_the_product_with_the_rounded_weights(precision, target):
    model, examples = Layers(), calls()
    reference = Interpreter(rounded_graph(model, examples, precision))
    compiled = ts.compile(model, examples, target=target, precision=precision)
    with torch.no_grad():
        for example in examples:
            wanted = reference([it.numpy() if torch.is_tensor(it) else it for it in example])
            assert_alike(compiled(*example), wanted)


@pytest.mark.parametrize("precision", [None, *PRECISIONS])
def test_one_row_streams_its_weights(precision, monkeypatch):
    monkeypatch.setattr(packed, "STREAMED_BYTES", 0)
    monkeypatch.setattr(packing, "_LEAST_NARROWED_BYTES", 0)
    layer, x = Layers().linear.bfloat16().float(), whole_numbers(1, 71)
    wanted = Interpreter(rounded_graph(layer, [(x,)], precision))([x.numpy()])
    with torch.no_grad():
        assert_alike([ts.compile(layer, [(x,)], precision=precision)(x)], wanted)


WEIGHTS = np.random.default_rng(0).integers(-128, 128, (70, 37)).astype(np.int8)


def exact_products(unsigned, signed):
    return tuple(it.astype(np.int32) @ WEIGHTS.astype(np.int32) for it in (unsigned, signed))


def extreme_bytes():
    unsigned = np.random.default_rng(1).choice(np.uint8([0, 1, 127, 128, 255]), (7, 70))
    return unsigned, unsigned.view(np.int8).copy()


@pytest.mark.parametrize("target", TARGETS[:1] + TARGETS[2:3])
def test_products_of_bytes_are_exact(target):
    example = extreme_bytes()
    assert (
        kernel_text(graph_of(exact_products, [example]), target).count("kernel narrow_matmul") == 2
    )
    compiled = ts.compile(exact_products, [example], target=target)
    np.testing.assert_array_equal(compiled(*example), exact_products(*example))


def test_a_row_that_is_not_finite_gives_no_numbers_and_spoils_no_other():
    layer, x = nn.Linear(64, 32, bias=False), torch.zeros(4, 64)
    x[0, 3], x[1, 40], x[3] = torch.nan, torch.inf, 1e-42
    with torch.no_grad():
        got = ts.compile(layer, [(x,)], precision="int8")(x)
    assert not got[:2].isfinite().any()
    assert not got[2].any() and got[3].abs().max() < 1e-38


def test_activations_are_rounded_by_the_kernel_that_computes_them():
    model = nn.Sequential(nn.RMSNorm(64), nn.Linear(64, 200), nn.GELU(), nn.Linear(200, 64))
    x = torch.randn(9, 64)
    optimize(graph := rounded_graph(model, [(x,)], "int8"))
    text = kernel_text(graph)
    names = [line.split("(")[0] for line in text.splitlines() if line.startswith("kernel ")]
    assert names == ["kernel narrow", "kernel narrow_matmul", "kernel narrow_matmul"]
    assert "reduce_add" in text.split("kernel ")[1]
    with torch.no_grad():
        torch.testing.assert_close(
            ts.compile(model, [(x,)], precision="int8")(x), model(x), atol=0.02, rtol=0
        )


MATRICES = [np.random.default_rng(seed).normal(size=(70, 37)).astype("f4") for seed in range(3)]
CALLER = """
#include <stdio.h>
#include "dots.h"

int main(void) {
    dots_model *model;
    dots_error *error = dots_open(NULL, &model);
    double found;
    if (error || (error = dots_forward(model, 7, &found))) puts(error->message);
    else printf("%.9g\\n", found);
    return 0;
}
"""


def checksum(rows: int):
    numbers = np.arange(rows * 70).reshape(rows, 70) * 37 % 255 - 127
    numbers[:, ::32] = 127
    unsigned, signed = exact_products(numbers.astype(np.uint8), numbers.astype(np.int8))
    rounded = np.stack([numbers.astype(np.float32) @ matrix for matrix in MATRICES])
    return float(np.abs(rounded).sum()) + int((unsigned % 1000).sum() + (signed % 1000).sum())


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")),
    reason="needs qemu-user and gcc-aarch64-linux-gnu",
)
def test_arm_runs_them_with_and_without_its_dot_products(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    graph = graph_of(checksum, [(7,)])
    names = [name for name, weight in graph.weights.items() if weight.dtype == "float32"]
    for name, bits in zip(names, (16, 8, 4), strict=True):
        Rounding(bits, name.__ne__).run(graph)
    (wanted,) = Interpreter(graph)([7])
    targets = ["aarch64", "aarch64+dotprod"]
    ts.compile(graph, target=targets).save(tmp_path / "arm.tsa")
    ts.Compiled(read_archive(tmp_path / "arm.tsa")).save_library(tmp_path / "dots")
    (tmp_path / "caller.c").write_text(CALLER)
    caller = build_caller(tmp_path / "caller.c", tmp_path / "dots", "aarch64-linux-gnu-gcc")
    for processor in ("cortex-a53", "cortex-a76"):
        command = ["qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu", caller]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert float(printed) == pytest.approx(wanted, rel=2e-6)


class ThreeWide(nn.Module):
    def __init__(self):
        super().__init__()
        self.plane = nn.Conv2d(96, 70, 3, (2, 1), (1, 2), dilation=(2, 1), bias=False)
        self.line = nn.Conv1d(32, 20, 3, bias=False)
        for weight in self.parameters():
            weight.data = torch.randint(-8, 8, weight.shape).float()

    def forward(self, image):
        return self.plane(image), self.line(image[:, :32, 0])


@pytest.mark.parametrize("target", ["cpu", TARGETS[-1]])
def test_winograds_schedule_is_exact_for_small_whole_numbers(target):
    model = ThreeWide()
    examples = [
        (torch.randint(-8, 8, shape).float(),) for shape in ((2, 96, 30, 13), (1, 96, 5, 4))
    ]
    compiled = ts.compile(model, examples, target=target, precision="bfloat16")
    with torch.no_grad():
        for example in examples:
            torch.testing.assert_close(compiled(*example), model(*example), atol=0, rtol=0)


def live_product(x, weight):
    return nn.functional.linear(x, weight).float()


@pytest.mark.parametrize("target", ["cpu", TARGETS[-1]])
def test_a_bfloat16_weight_that_comes_with_the_call_is_read_as_it_is(target):
    weight = torch.randint(-2, 3, (70, 550)).bfloat16()
    examples = [(torch.randint(-2, 3, (rows, 550)).bfloat16(), weight) for rows in (2, 9)]
    optimize(graph := graph_of(live_product, examples))
    assert ", live" in kernel_text(graph, target)
    compiled = ts.compile(graph, target=target)
    for example in [*examples, (examples[0][0], weight.T.contiguous().T)]:
        assert torch.equal(compiled(*example), live_product(*example))


@torch.no_grad()
def test_float16_products_take_the_tiles():
    layer, x = nn.Linear(70, 50, bias=False).half(), torch.randn(9, 70).half()

    def both(x, other):
        return layer(x), x @ other.T

    optimize(graph := graph_of(both, [(x, x.flip(0))]))
    assert kernel_text(graph).count("kernel matmul") == 2
    torch.testing.assert_close(ts.compile(graph)(x, x.flip(0)), both(x, x.flip(0)))


@torch.no_grad()
def test_attention_beside_rounded_weights_is_close():
    layer = nn.Linear(96, 96)

    def attend(queries, keys):
        return layer(nn.functional.scaled_dot_product_attention(queries, keys, keys.flip(1)))

    sizes = (3, 17), (101, 531)
    examples = [tuple(torch.randn(2, length, 96) for length in pair) for pair in sizes]
    compiled = ts.compile(attend, examples, precision="bfloat16")
    for example in examples:
        torch.testing.assert_close(compiled(*example), attend(*example), atol=0.01, rtol=0)
