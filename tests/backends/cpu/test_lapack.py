"""Large factorisations, which call LAPACK, and small ones in the same program, which do not."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import tensorscript as ts
from tensorscript.backends.runtime import native

RANDOM = np.random.default_rng(0)
# Rows, columns and right-hand sides: inline, one panel, several, tall, and wide.
SIZES = [(3, 2, 2), (20, 33, 1), (130, 100, 70), (250, 97, 2), (97, 200, 5)]


def sample(dtype, *shape):
    parts = RANDOM.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)


def direct(a, b):
    la, square = torch.linalg, a @ a.mH / a.shape[-1] + torch.eye(a.shape[-2])
    packed, pivots = la.lu_factor(square.flip(-1))
    lower = la.cholesky(square)
    return (
        la.solve(square.flip(-2), b),
        la.lu_solve(packed, pivots, b, adjoint=True),
        la.solve_triangular(lower.mT, b, upper=True),
        lower,
        *la.slogdet(square),
        *(it.abs() for it in la.qr(a)),  # MKL may flip the last column
    )


def spectral(a, b):
    la, square = np.linalg, a @ a.conj().mT
    u, values, vh = la.svd(a)
    count, (levels, vectors) = values.shape[-1], la.eigh(square)
    return (
        (u[..., :count] * values[..., None, :]) @ vh[..., :count, :],
        u @ u.conj().mT,
        (vectors * levels[..., None, :]) @ vectors.conj().mT,
        levels,
        *la.lstsq(a[0], b[0]),
    )


def assert_close(found, wanted, tolerance):
    for got, value in zip(map(np.asarray, found), map(np.asarray, wanted), strict=True):
        assert (got.dtype, got.shape) == (value.dtype, value.shape)
        assert np.abs(got - value).max(initial=0) <= tolerance * np.abs(value).max(initial=1)


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        (direct, "float32"),
        (spectral, "float64"),
        pytest.param(direct, "complex128", marks=pytest.mark.slow),
    ],
)
def test_small_and_large_matrices_in_one_program(program, dtype):
    def arguments(batch, rows, columns, sides):
        made = sample(dtype, batch, rows, columns), sample(dtype, batch, rows, sides)
        return tuple(map(torch.from_numpy, made)) if program is direct else made

    compiled = ts.compile(program, [arguments(2, 3, 4, 5), arguments(6, 7, 8, 9)])
    for batch, sizes in zip([2, 3, 1, 1, 2], SIZES, strict=True):
        given = arguments(batch, *sizes)
        assert_close(compiled(*given), program(*given), 1e-3 if dtype == "float32" else 1e-10)


def by_eigenvalues(a):
    values, vectors = np.linalg.eig(a)
    return a @ vectors - vectors * values, np.sort(np.abs(values))


@pytest.mark.slow
def test_conjugate_pairs_of_eigenvectors():
    a = sample("float64", 30, 30)
    assert_close(ts.compile(by_eigenvalues, [(a,)])(a), by_eigenvalues(a), 1e-10)


def failures(a):
    count = 0
    try:
        total = np.linalg.solve(a, a[0]).sum()
    except np.linalg.LinAlgError:
        count, total = count + 1, a[0, 0]
    try:
        total += np.linalg.cholesky(a).sum()
    except np.linalg.LinAlgError:
        count += 2
    try:
        total += np.linalg.eigvalsh(a).sum()
    except np.linalg.LinAlgError:
        count += 4
    return count, total


@pytest.mark.parametrize("has_lapack", [True, False])
def test_errors_are_the_library_s(has_lapack, monkeypatch):
    if not has_lapack:
        monkeypatch.setattr(native, "connect_lapack", lambda code: None)
    compiled = ts.compile(failures, [(np.eye(2),), (np.eye(3),)])
    for size in 3, 70:
        for item in 1.0, 0.0, -1.0, np.nan:
            a = np.eye(size)
            a[-1, -1], a[-1, 0] = item, item * 0.5
            np.testing.assert_allclose(compiled(a), failures(a))


def test_a_matrix_of_low_rank_has_the_shortest_solution():
    def solved(a, b):
        return np.linalg.lstsq(a, b)[::2]

    a, b = sample("float64", 60, 3) @ sample("float64", 3, 20), sample("float64", 60)
    assert_close(ts.compile(solved, [(a, b)])(a, b), solved(a, b), 1e-10)


def loss(a, b):
    try:
        lower = torch.linalg.cholesky(a @ a.T + torch.eye(len(a)))
    except torch.linalg.LinAlgError:
        lower = a
    return (torch.linalg.solve(lower, b) + torch.linalg.lstsq(a, b).solution).square().sum()


@pytest.mark.slow
def test_gradients():
    a, b = (torch.from_numpy(sample("float64", 20, columns)) for columns in (20, 2))
    compiled = ts.compile(ts.grad(loss), [(a, b)])
    torch.testing.assert_close(compiled(a, b), torch.func.grad(loss)(a, b))


def test_only_a_program_that_may_need_it_loads_lapack(tmp_path):
    for size in 3, 40:
        ts.compile(lambda a: np.linalg.inv(a), [(np.eye(size),)]).save(tmp_path / f"{size}.tsa")
    script = """
import numpy as np, tensorscript as ts
from tensorscript.backends.runtime.lapack import _table
for size in 3, 40:
    print(ts.load(f"{size}.tsa")(np.eye(size) * 2).trace(), _table.cache_info().currsize)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["1.5", "0", "20.0", "1"]
