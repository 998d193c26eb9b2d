"""Controllers, optimisers, simulations and statistics."""

import bisect
import heapq
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

import numpy as np
import torch
from case import case
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import rand, randn


def _rosenbrock(x, steepness):
    bend = x[1:] - x[:-1] ** 2
    slope = np.zeros_like(x)
    slope[:-1] = -4 * steepness * x[:-1] * bend - 2 * (1 - x[:-1])
    slope[1:] += 2 * steepness * bend
    return np.sum(steepness * bend**2 + (1 - x[:-1]) ** 2), slope


@case(lambda: [(rand(n),) for n in (2, 4, 7)], reach="native")
def limited_memory_bfgs(x):
    objective = partial(_rosenbrock, steepness=2.0)
    pairs = deque(maxlen=3)
    value, slope = objective(x)
    for _ in range(8):
        q, alphas = slope.copy(), []
        for s, y in reversed(pairs):
            alphas.append(s.dot(q) / y.dot(s))
            q -= alphas[-1] * y
        for (s, y), alpha in zip(pairs, alphas[::-1]):
            q += s * (alpha - y.dot(q) / y.dot(s))
        step = 1.0
        while (trial := objective(x - step * q))[0] > value - 1e-4 * step * (slope @ q):
            step *= 0.5
        if np.inner(-step * q, trial[1] - slope) > 1e-10:
            pairs.append((-step * q, trial[1] - slope))
        x = x - step * q
        value, slope = trial
    return x, value


@case(lambda: [(randn(n, n) * 0.5, randn(n, 2), randn(n), 6) for n in (3, 4, 2)], reach="native")
def finite_horizon_regulator(a, b, state, horizon):
    n, m = b.shape
    value, gains = np.eye(n), [None] * horizon
    for t in range(horizon - 1, -1, -1):
        gains[t] = -np.linalg.inv(0.1 * np.eye(m) + b.T @ value @ b) @ b.T @ value @ a
        value = np.eye(n) + a.T @ value @ (a + b @ gains[t])
        value = 0.5 * (value + value.T)
    path = [state]
    for gain in gains:
        path.append(a @ path[-1] + b @ np.clip(gain @ path[-1], -1, 1))
    return np.vstack(path), np.trace(np.block([[value, b], [b.T, np.zeros((m, m))]]))


class Happening(Enum):
    ARRIVAL = auto()
    DEPARTURE = auto()


@dataclass(order=True)
class Event:
    time: float
    kind: Happening = field(compare=False)
    customer: int = field(compare=False, default=0)


@case(lambda: [(rand(n), rand(n) * 2, k) for n, k in [(5, 1), (12, 2), (1, 3), (40, 2)]], "native")
def queue_of_customers(gaps, services, servers):
    arrivals = np.cumsum(gaps).tolist()
    events = [Event(time, Happening.ARRIVAL, k) for k, time in enumerate(arrivals)]
    heapq.heapify(events)
    waiting, waits, longest = deque(), [], 0
    while events:
        event = heapq.heappop(events)
        match event.kind:
            case Happening.ARRIVAL:
                waiting.append(event.customer)
            case Happening.DEPARTURE:
                servers += 1
        while servers and waiting:
            customer = waiting.popleft()
            servers -= 1
            waits.append(event.time - arrivals[customer])
            end = event.time + float(services[customer])
            heapq.heappush(events, Event(end, Happening.DEPARTURE, customer))
        longest = max(longest, len(waiting))
    return np.percentile(waits, [50, 95]), longest


@case(lambda: [(randn(n) + np.arange(n) / 4,) for n in (6, 15, 1, 50)], reach="native")
def isotonic_fit(values):
    blocks = []
    for value in values:
        blocks.append([value, 1])
        while len(blocks) > 1 and blocks[-2][0] > blocks[-1][0]:
            mean, count = blocks.pop()
            blocks[-1][0] = (blocks[-1][0] * blocks[-1][1] + mean * count) / (blocks[-1][1] + count)
            blocks[-1][1] += count
    means, counts = zip(*blocks)
    return np.repeat(means, counts)


@case(lambda: [(np.r_[randn(n), 4 + randn(n)], 5.0) for n in (6, 10, 2, 25)], reach="native")
def change_points(signal, penalty):
    sums, squares = (np.concatenate(([0], np.cumsum(signal**p))) for p in (1, 2))

    def cost(a, b):
        return squares[b] - squares[a] - (sums[b] - sums[a]) ** 2 / (b - a)

    best, cuts, candidates = {0: -penalty}, {0: []}, [0]
    for end in range(1, len(signal) + 1):
        totals = {start: best[start] + cost(start, end) for start in candidates}
        start = min(totals, key=totals.get)
        best[end], cuts[end] = float(totals[start] + penalty), cuts[start] + [end]
        candidates = [s for s in candidates if totals[s] <= best[end]] + [end]
    return cuts[len(signal)]


@case(lambda: [(np.where(rand(n) < 0.15, np.nan, randn(n) ** 3),) for n in (12, 30, 7)], "native")
def hampel_cleaning(series):
    series = series.copy()
    gaps = np.isnan(series)
    series[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), series[~gaps])
    windows = sliding_window_view(np.pad(series, 2, mode="reflect"), 5)
    middle = np.median(windows, axis=1)
    spread = 1.4826 * np.median(abs(windows - middle[:, None]), axis=1)
    wild = abs(series - middle) > 3 * spread
    np.putmask(series, wild, middle)
    trend = np.polyval(np.polyfit(np.arange(series.size), series, 1), np.arange(series.size))
    return series - trend, np.count_nonzero(wild), np.corrcoef(series[1:], series[:-1])[0, 1]


@case(lambda: [(float(x),) for x in randn(14)], reach="native")
class RunningMedianAlarm:
    def __init__(self):
        self.order, self.recent, self.alarms = [], deque(), 0

    @property
    def median(self):
        half, is_odd = divmod(len(self.order), 2)
        return self.order[half] if is_odd else sum(self.order[half - 1 : half + 1]) / 2

    def __call__(self, value):
        if len(self.recent) == 5:
            del self.order[bisect.bisect_left(self.order, self.recent.popleft())]
        bisect.insort(self.order, value)
        self.recent.append(value)
        if abs(value - self.median) <= 1:
            return None
        self.alarms += 1
        return f"alarm {self.alarms}: {value - self.median:+.2f}"


@case(lambda: [(torch.randn(n, n, dtype=torch.float64), 3) for n in (8, 12, 4)], reach="native")
def spectral_vorticity(vorticity, steps):
    n = vorticity.size(-1)
    kx = torch.fft.fftfreq(n, d=1 / n, dtype=vorticity.dtype)[:, None]
    ky = torch.fft.rfftfreq(n, d=1 / n, dtype=vorticity.dtype)[None, :]
    laplacian = kx**2 + ky**2
    laplacian[0, 0] = 1.0
    unaliased = torch.logical_and(kx.abs() <= n // 3, ky.abs() <= n // 3)
    spectrum = torch.fft.rfft2(vorticity)
    for _ in range(steps):
        stream = spectrum / laplacian
        u, v, wx, wy = (
            torch.fft.irfft2(1j * k * field, s=(n, n))
            for k, field in ((ky, stream), (-kx, stream), (kx, spectrum), (ky, spectrum))
        )
        advection = unaliased * torch.fft.rfft2(u * wx + v * wy)
        spectrum = (spectrum - 0.01 * advection) / (1 + 1e-3 * laplacian)
    return torch.fft.irfft2(spectrum, s=vorticity.shape)


@case(lambda: [(100.0, 95.0, 20, "put"), (50.0, 55.0, 7, "call"), (1.0, 1.0, 1, "put")], "native")
def implied_binomial_volatility(spot, strike, steps, kind):
    sign = {"call": 1, "put": -1}[kind]

    def price(volatility):
        up, discount = np.exp(volatility / np.sqrt(steps)), np.exp(-0.02 / steps)
        chance = (1 / discount - 1 / up) / (up - 1 / up)
        prices = spot * up ** np.arange(-steps, steps + 1, 2)
        values = (sign * (prices - strike)).clip(min=0)
        while len(values) > 1:
            prices = prices[:-1] * up
            held = discount * (chance * values[1:] + (1 - chance) * values[:-1])
            values = np.fmax(held, sign * (prices - strike))
        return values.item()

    low, high = 0.05, 2.0
    while not np.isclose(low, high, atol=1e-5):
        middle = (low + high) / 2
        low, high = (middle, high) if price(middle) < spot / 10 else (low, middle)
    return round(low, 3)


@case(lambda: [(randn(n, d), randn(n), 0.1) for n, d in [(10, 3), (20, 5), (4, 1)]], "native")
def lasso_path(features, target, smallest):
    features = (features - features.mean(0)) / features.std(0, ddof=1)
    n, d = features.shape
    weights, path = np.zeros(d), []
    for strength in np.geomspace(1.0, smallest, num=4):
        for sweep in range(100):
            before = np.copy(weights)
            for j, column in enumerate(features.T):
                pull = column @ (target - features @ weights + column * weights[j]) / n
                weights[j] = np.sign(pull) * max(abs(pull) - strength, 0.0) / np.mean(column**2)
            if np.allclose(before, weights, atol=1e-6):
                break
        path.append({"active": np.nonzero(weights)[0].tolist(), "sweeps": sweep + 1})
    return weights, path
