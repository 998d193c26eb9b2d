"""The text of the kernels that lowering plans."""

import numpy as np
import torch

import tensorscript as ts
from tensorscript.backends.cpu.compiler import kernel_text


def planned(program, *examples):
    return kernel_text(ts.compile(program, list(examples)).graph)


def test_a_chain_is_one_kernel_whose_sizes_and_numbers_are_parameters():
    def chain(x, scale: float):
        return np.tanh(x * scale) + 1

    ts.FileCheck().checks_from("""
        CHECK: kernel loops(p0: int64, p1: float64*, p2: float64*, p3: float64) vectors
        CHECK-NEXT: i0 = range(p0)
        CHECK-NEXT: v1 = p2[i0]
        CHECK-NEXT: v2 = mul(v1, p3): float64
        CHECK-NEXT: v3 = tanh(v2): float64
        CHECK-NEXT: v4 = add(v3, float64(1.0)): float64
        CHECK-NEXT: over i0
        CHECK-NEXT: store at p1, i0
        CHECK-NEXT: value v4
        CHECK-NOT: kernel loops(
    """).run(planned(chain, (np.ones(3), 2.0), (np.ones(5), 3.0)))


def test_equal_layers_share_a_product_with_its_epilogue():
    layers = [it for _ in range(4) for it in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    with torch.no_grad():
        text = planned(torch.nn.Sequential(*layers), (torch.ones(8, 64),))
    ts.FileCheck().check_count("kernel matmul(", 1, exactly=True).run(text)
    ts.FileCheck().check("kernel matmul(").check("max(").check("sum over").run(text)


def test_kernels_that_differ_only_in_the_sign_of_a_zero_stay_apart():
    def signs(x):
        return np.copysign(x, 0.0), np.copysign(x, -0.0)

    x = np.arange(100.0)
    np.testing.assert_array_equal(ts.compile(signs, [(x,)])(x), signs(x))


def test_large_zeros_are_zero_however_they_are_cleared():
    def mark(n: int):
        dirty = np.full(n, 7.0)
        dirty[n // 2] = 1
        total = dirty.sum()
        zeros = np.zeros(n)
        zeros[n // 2] = total
        return zeros

    compiled = ts.compile(mark, [(3,)])
    for n in (3, 5_000_000, 5_000_000):
        np.testing.assert_array_equal(compiled(n), mark(n))
