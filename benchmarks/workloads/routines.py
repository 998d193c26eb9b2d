"""NumPy programs that spend their time in one transform, factorisation or product."""

import numpy as np
from workload import workload


def squares(*sides):
    return [(np.random.randn(side, side),) for side in sides]


def round_trip(signals):
    return np.fft.irfft(np.fft.rfft(signals) * 0.5)


@workload("numpy")
def fft():
    return round_trip, [(np.random.randn(*shape),) for shape in ((64, 6000), (3, 22))]


def solution(a):
    return np.linalg.solve(a + 60 * np.eye(len(a)), a[0])


@workload("numpy")
def solve():
    return solution, squares(800, 9)


def lower_factor(a):
    return np.linalg.cholesky(a + a.T + 200 * np.eye(len(a)))


@workload("numpy")
def cholesky():
    return lower_factor, squares(800, 9)


def absolute_value(a):
    values, vectors = np.linalg.eigh(a + a.T)
    return (vectors * np.abs(values)) @ vectors.T


@workload("numpy")
def eigh():
    return absolute_value, squares(300, 9)


def polar_factor(a):
    u, _, vh = np.linalg.svd(a)
    return u @ vh


@workload("numpy")
def svd():
    return polar_factor, squares(250, 9)


def upper_covariances(table):
    table -= table.mean(axis=0)
    count = table.shape[1]
    found = np.zeros((count, count))
    for column in range(count):
        found[column, column:] = table[:, column] @ table[:, column:]
    return found


@workload("numpy")
def written_argument():
    return upper_covariances, [(np.random.rand(*shape),) for shape in ((700, 400), (9, 5))]


def weighted_rows(total, weights, rows):
    total[:] = 1
    total += weights @ rows
    return total


@workload("numpy")
def added_product():
    shapes = (4000, 4000), (7, 5)
    return weighted_rows, [(np.ones(n), np.random.rand(m), np.random.rand(m, n)) for m, n in shapes]
