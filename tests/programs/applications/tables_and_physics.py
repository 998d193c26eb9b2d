"""Tabular features, statistics and small simulations."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from case import case
from torch import rand, randint, randn


def normal(*shape):
    return randn(*shape, dtype=torch.float64).numpy()


def labels(high, n):
    return randint(0, high, (n,)).numpy()


def with_gaps(n):
    table = normal(n, 3)
    table[1, 0] = table[n - 1, 2] = np.nan
    return table


@case(lambda: [(with_gaps(n),) for n in (6, 8, 13)], reach="native")
def impute_scale_and_bin(table):
    table = np.array(table, dtype=np.float64, copy=True)
    missing = np.isnan(table)
    rows, cols = np.where(missing)
    low, high = np.nanpercentile(table, [25, 75], axis=0)
    table[rows, cols] = np.take(np.nanmedian(table, axis=0), cols)
    spread = high - low
    spread[spread < 10 * np.finfo(spread.dtype).eps] = 1.0
    table = (table - table.mean(axis=0)) / spread
    binned = np.empty(table.shape, dtype=np.uint8)
    for j, column in enumerate(table.T):
        edges = np.linspace(column.min(), column.max(), num=5)[1:-1]
        binned[:, j] = np.digitize(column, edges)
    return np.column_stack([table, missing[:, missing.any(axis=0)]]), binned


@case(lambda: [(labels(4, n), normal(n)) for n in (8, 11, 17)], reach="native")
def grouped_aggregates(keys, values):
    order = np.lexsort((values, keys))
    keys, values = keys[order], values[order]
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    sizes = np.diff(starts, append=len(keys))
    means = np.add.reduceat(values, starts) / sizes
    features = {
        "smoothed": (means * sizes + values.mean() * 2) / (sizes + 2),
        "peak": np.maximum.reduceat(values, starts),
        "median": np.array([np.median(part) for part in np.split(values, starts[1:])]),
    }
    restore = np.empty_like(order)
    restore[order] = np.arange(order.size)
    return {name: np.repeat(column, sizes)[restore] for name, column in features.items()}


class Split(NamedTuple):
    gain: float
    feature: int
    threshold: float


@case(lambda: [(normal(n, 3), normal(n)) for n in (12, 15, 20)], reach="native")
def boosted_stumps(x, y):
    prediction = np.full_like(y, np.mean(y))
    stumps = []
    for _ in range(3):
        residual = y - prediction
        best = None
        for feature in range(x.shape[1]):
            order = x[:, feature].argsort(kind="mergesort")
            left = residual[order].cumsum()[:-1]
            count = np.arange(1, len(y))
            gains = left**2 / (count + 1) + (residual.sum() - left) ** 2 / (count[::-1] + 1)
            at = int(gains.argmax())
            gain = gains[at] - 1e-3 * feature
            if best is None or gain > best.gain:
                best = Split(gain, feature, x[order[at : at + 2], feature].mean())
        mask = x[:, best.feature] <= best.threshold
        prediction += 0.5 * np.where(mask, residual[mask].mean(), residual[~mask].mean())
        stumps.append((best.feature, float(best.threshold)))
    return prediction, stumps


@case(lambda: [(normal(n, 2), normal(n), d) for n, d in [(9, 2), (12, 1), (15, 3)]], "native")
def polynomial_ridge_with_folds(x, y, degree):
    columns = [np.ones(len(x))]
    for d in range(1, degree + 1):
        for combo in itertools.combinations_with_replacement(range(x.shape[1]), d):
            columns.append(x[:, list(combo)].prod(axis=1))
    design = np.stack(columns, axis=-1)
    errors = []
    for held_out in np.array_split(np.arange(len(y)), 3):
        train = np.setdiff1d(np.arange(len(y)), held_out)
        u, s, vt = np.linalg.svd(design[train], full_matrices=False)
        weights = vt.T @ (s / (s**2 + 0.5) * (u.T @ y[train]))
        errors.append(np.sqrt(np.mean(np.square(design[held_out] @ weights - y[held_out]))))
    return np.mean(errors), np.std(errors, ddof=1)


@case(lambda: [(labels(6, n) + 1, labels(3, n) > 0) for n in (8, 12, 20)], reach="native")
def kaplan_meier(durations, observed):
    times, inverse, leaving = np.unique(durations, return_inverse=True, return_counts=True)
    deaths = np.bincount(inverse, weights=observed, minlength=times.size)
    at_risk = len(durations) - np.concatenate(([0], np.cumsum(leaving)[:-1]))
    survival = np.cumprod(1.0 - deaths / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.nan_to_num(deaths / (at_risk * (at_risk - deaths)), posinf=0.0)
    error = survival * np.sqrt(terms.cumsum())
    below = np.argwhere(survival <= 0.47)
    median = float(times[below[0, 0]]) if below.size else float("inf")
    return np.c_[times, survival, error], median


@case(lambda: [(normal(n, 2), s) for n, s in [(10, 2), (14, 3), (20, 5)]], reach="native")
def gaussian_mixture_steps(points, steps):
    n, d = points.shape
    means = points[[0, -1]].copy()
    covariances = np.tile(np.cov(points, rowvar=False), (2, 1, 1))
    weights = np.ones(2) / 2
    for _ in range(steps):
        log_prob = np.empty((n, 2))
        for k, (mean, covariance) in enumerate(zip(means, covariances)):
            factor = np.linalg.cholesky(covariance)
            z = np.linalg.solve(factor, (points - mean).T)
            log_det = 2 * np.log(np.diagonal(factor)).sum()
            log_prob[:, k] = -0.5 * (d * np.log(2 * np.pi) + log_det + (z * z).sum(0))
        resp = np.exp(log_prob) * weights
        resp /= resp.sum(axis=1, keepdims=True)
        weights = resp.mean(0)
        for k in range(2):
            means[k] = np.average(points, axis=0, weights=resp[:, k])
            centred = points - means[k]
            covariances[k] = np.dot(resp[:, k] * centred.T, centred) / resp[:, k].sum()
            covariances[k].flat[:: d + 1] += 1e-2
    return weights, means, covariances


@case(lambda: [(normal(n, 3) * 3, normal(n, 3), s) for n, s in [(3, 2), (4, 3), (6, 5)]], "native")
def periodic_molecular_dynamics(positions, velocities, steps):
    box, dt = 6.0, 0.01
    i, j = np.triu_indices(len(positions), k=1)

    def forces(x):
        delta = x[i] - x[j]
        delta -= box * np.rint(delta / box)
        r2 = np.maximum(np.einsum("ij,ij->i", delta, delta), 0.8)
        pair = (24 * (2 * r2**-7 - r2**-4))[:, None] * delta
        total = np.zeros_like(x)
        np.add.at(total, i, pair)
        np.subtract.at(total, j, pair)
        return total, 4 * np.sum(r2**-6 - r2**-3)

    x, v = positions % box, velocities - velocities.mean(axis=0)
    f, potential = forces(x)
    energies = np.zeros(steps)
    for step in range(steps):
        v += 0.5 * dt * f
        x = np.mod(x + dt * v, box)
        f, potential = forces(x)
        v += 0.5 * dt * f
        energies[step] = potential + 0.5 * np.linalg.norm(v) ** 2
    return x, energies


VELOCITIES = np.array([(cx, cy) for cx in (0, 1, -1) for cy in (0, 1, -1)])
WEIGHTS = np.array([16, 4, 4, 4, 1, 1, 4, 1, 1]) / 36


@case(lambda: [(normal(n, n + 1, 9), s) for n, s in [(4, 1), (5, 2), (6, 4)]], reach="native")
def lattice_boltzmann(noise, steps):
    f = WEIGHTS * (1 + 0.01 * noise)
    ny, nx, _ = f.shape
    yy, xx = np.ogrid[:ny, :nx]
    wall = np.hypot(xx - nx // 2, yy - ny // 2) < 1.2
    for _ in range(steps):
        for q, (cx, cy) in enumerate(VELOCITIES):
            f[:, :, q] = np.roll(f[:, :, q], (cy, cx), axis=(0, 1))
        bounced = f[wall, :][:, [0, 2, 1, 6, 8, 7, 3, 5, 4]]
        rho = np.sum(f, 2)
        u = f @ VELOCITIES / rho[..., None]
        cu = 3 * np.inner(u, VELOCITIES)
        speed = (u**2).sum(-1, keepdims=True)
        f += (rho[..., None] * WEIGHTS * (1 + cu + cu**2 / 2 - 1.5 * speed) - f) / 0.6
        f[wall, :] = bounced
    dy, dx = np.gradient(f.sum(-1))
    return f, dx - dy


@case(lambda: [(rand(n, 3), s) for n, s in [(3, 2), (4, 3), (6, 1)]], reach="native")
def forward_kinematics(axis_angles, links):
    angle = torch.linalg.vector_norm(axis_angles + 1e-8, dim=1, keepdim=True)
    x, y, z = torch.unbind(axis_angles / angle, dim=1)
    zero = torch.zeros_like(x)
    skew = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], dim=1).unflatten(1, (3, 3))
    sin, cos = angle.sin()[..., None], angle.cos()[..., None]
    rotations = torch.eye(3, dtype=x.dtype)[None] + sin * skew + (1 - cos) * skew.matrix_power(2)
    local = torch.nn.functional.pad(rotations, [0, 1, 0, 1])
    local[:, :, 3] = local.new_tensor([1.0 / links, 0, 0, 1])
    chain = list(itertools.accumulate(local, torch.matmul))
    joints = torch.stack(chain)[:, :3, 3]
    return joints, torch.linalg.cross(joints[:-1], joints[1:]).norm(dim=-1)


@case(lambda: [(100 + normal(n).cumsum(), w) for n, w in [(12, 3), (16, 4), (25, 6)]], "native")
def moving_average_backtest(prices, window):
    windows = np.lib.stride_tricks.sliding_window_view(prices, window)
    score = (prices[window - 1 :] - windows.mean(axis=-1)) / windows.std(axis=-1)
    position = np.select([score > 0.8, score < -0.8], [-1, 1], default=0)
    returns = np.diff(np.log(prices[window - 1 :])) * position[:-1]
    returns -= 1e-4 * np.abs(np.ediff1d(position))
    equity = np.exp(np.insert(returns, 0, 0).cumsum())
    drawdown = 1 - equity / np.maximum.accumulate(equity)
    runs = [len(list(run)) for side, run in itertools.groupby(position.tolist()) if side]
    slope, _ = np.polyfit(np.arange(equity.size), equity, deg=1)
    return {"drawdown": drawdown.max(), "longest": max(runs, default=0), "slope": slope}
