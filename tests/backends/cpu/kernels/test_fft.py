"""The native Fourier transform and its decomposition, against the interpreter's."""

import functools

import numpy as np
import pytest
import torch
from native_graphs import graph_of, native
from native_kernels import RUNNABLE, guarded, sample

import tensorscript as ts
from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir import ops
from tensorscript.passes.legalize.routines import remove_routines

# Each radix, Bluestein's method, and the lengths that are too long for one signal in each lane.
LENGTHS = [*range(1, 20), 49, 64, 67, 71, 142, 256, 360, 1009, 4099, 10_000, 16_385]
# The sizes before and after the axis.
BATCHES = [(1, 1), (19, 1), (2, 2), (1, 17), (0, 1)]


def transforms(build, real, imag):
    length = build.size(real, 1)
    half = build.value(ops.AddOp, build.value(ops.FloorDivOp, length, 2), 1)
    halves = (build.value(ops.SliceOp, part, 0, half, 1, axis=1) for part in (real, imag))
    return [
        build.value(ops.FftOp, real, imag, axis=1),
        build.value(ops.RealFftOp, real, axis=1),
        build.value(ops.InverseRealFftOp, *halves, length, axis=1),
    ]


def signals(dtype, *shape):
    return [guarded(sample(shape, dtype, seed)) for seed in range(2)]


@functools.cache
def graph_for(dtype):
    return graph_of(transforms, *signals(dtype, 1, 1, 1), dynamic=True)


def compare(run, graph, parts):
    for got, wanted in zip(run(parts), Interpreter(graph)(parts), strict=True):
        assert got.shape == wanted.shape
        error = np.linalg.norm(got - wanted)
        assert error <= 10 * np.finfo(got.dtype).eps * np.linalg.norm(wanted), parts[0].shape


@pytest.mark.parametrize(
    ("target", "dtype"), [(RUNNABLE[0].name, "float32"), (RUNNABLE[-1].name, "float64")]
)
def test_any_length_along_any_axis(target, dtype):
    graph = graph_for(dtype)
    run = native(graph, target)
    for length in LENGTHS:
        for outer, inner in BATCHES if length < 5000 else [(1, 1), (3, 1)]:
            compare(run, graph, signals(dtype, outer, length, inner))


def test_a_signal_that_is_not_finite_spoils_no_other():
    graph, parts = graph_for("float32"), signals("float32", 5, 12, 1)
    parts[0][2, 3] = np.nan
    for found in native(graph)(parts):
        assert np.isnan(found).any((-2, -1)).reshape(-1, 5).any(0).tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_decomposition(dynamic):
    for length in [1, 12, 401 * 2, 96] if dynamic else [1, 7, 600]:
        parts = signals("float64", 2, length, 3)
        graph = graph_of(transforms, *parts, dynamic=dynamic)
        decomposed = graph.copy()
        assert remove_routines(decomposed)
        assert not any(isinstance(op, ops.FourierOp) for op in decomposed.module.walk())
        compare(Interpreter(decomposed), graph, parts)


def spectra(z, x):
    return np.fft.fft(z, axis=1), np.fft.ifft(z, axis=1, norm="forward"), np.fft.rfft(x, axis=1)


def test_complex_arguments_and_results_stay_interleaved():
    def arguments(*shape):
        real, imag = signals("float32", *shape)
        return real + 1j * imag, real

    compiled = ts.compile(spectra, [arguments(2, 3, 4), arguments(5, 6, 7)])
    for length in 1, 2, 9, 142, 360, 5000:
        for outer, inner in BATCHES:
            z, x = arguments(outer, length, inner)
            for given in (z, x), (z[:, ::-1], x[:, ::-1]):
                for got, wanted in zip(compiled(*given), spectra(*given), strict=True):
                    assert got.dtype == wanted.dtype and got.flags.c_contiguous
                    np.testing.assert_allclose(got, wanted, atol=1e-5 * length)


def test_a_conjugated_tensor_is_read_as_one():
    def program(z, count):
        return z * count, z.abs().sum()

    z = torch.randn(5, 3, dtype=torch.complex64)
    compiled = ts.compile(program, [(z, 2)])
    for given in z, z.conj(), z.T.contiguous().T:
        torch.testing.assert_close(compiled(given, 3), program(given, 3))
