"""Simulation, optimisation and features from tables."""

import bisect
import heapq
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from numpy.random import rand, randint, randn
from torch import nn


@case(lambda: [(randn(n, 3), randn(n, 3), rand(n, 1), s) for n, s in [(3, 2), (5, 4), (2, 0)]])
def gravitating_bodies(position, velocity, mass, steps):
    def acceleration(p):
        gap = p[np.newaxis] - p[:, np.newaxis]
        inverse = np.linalg.norm(gap, axis=-1) ** 2 + 0.1
        np.fill_diagonal(inverse, np.inf)
        return np.einsum("ijk,ij,j->ik", gap, inverse**-1.5, mass.squeeze(1))

    position, velocity = position.copy(), velocity - np.mean(mass * velocity, 0) / np.mean(mass)
    for _ in range(steps):
        velocity += acceleration(position) * 0.005
        position += velocity * 0.01
        velocity += acceleration(position) * 0.005
    return position, 0.5 * np.sum(mass * velocity**2)


def _adaptive_steps(f, y, end, tolerance):
    t, h = 0.0, 0.1
    while t < end:
        h = min(h, end - t)
        k = [f(t, y)]
        for c in (0.5, 0.75):
            k.append(f(t + c * h, y + c * h * k[-1]))
        following = y + h * sum(w * slope for w, slope in zip((2 / 9, 1 / 3, 4 / 9), k))
        error = np.max(np.abs(following - y - h * k[1]))
        if error <= tolerance:
            t, y = t + h, following
            yield t, y
        h *= min(2.0, max(0.2, 0.9 * (tolerance / (error + 1e-12)) ** (1 / 3)))


@case(lambda: [(b, e) for b, e in [(0.5, 2.0), (1.5, 5.0), (3.0, 1.0)]], reach="native")
def epidemic_with_adaptive_steps(beta, end):
    def rates(t, y):
        s, i, _ = y
        return np.array([-beta * s * i, beta * s * i - 0.2 * i, 0.2 * i])

    times, states = zip(*_adaptive_steps(rates, np.array([0.99, 0.01, 0.0]), end, 1e-4))
    return np.array(times), np.array(states)


@case(
    lambda: [
        (np.sign(randn(n, n)).astype(int), rand(k, 3), 0.4) for n, k in [(3, 10), (5, 30), (4, 0)]
    ]
)
def ising_sweeps(spins, noise, beta):
    spins, n, flips = spins.copy(), len(spins), 0
    for a, b, u in noise:
        i, j = int(a * n), int(b * n)
        field = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        cost = 2 * spins[i, j] * field
        if cost < 0 or u < np.exp(-beta * cost):
            spins[i, j] *= -1
            flips += 1
    bonds = sum(np.roll(spins, 1, axis) for axis in (0, 1))
    return spins, flips, -(spins * bonds).mean()


@case(
    lambda: [
        (np.sort(rand(n) * 3).tolist(), rand(n).tolist(), c) for n, c in [(3, 1), (6, 2), (10, 3)]
    ],
    reach="native",
)
def event_driven_queue(arrivals, durations, servers):
    events = [(t, "arrive", job) for job, t in enumerate(arrivals)]
    heapq.heapify(events)
    waiting, waits, busy = [], {}, 0
    while events:
        now, kind, job = heapq.heappop(events)
        if kind == "arrive":
            waiting.append(job)
        else:
            busy -= 1
        while waiting and busy < servers:
            job = waiting.pop(0)
            waits[job], busy = now - arrivals[job], busy + 1
            heapq.heappush(events, (now + durations[job], "leave", job))
    return waits, max(waits.values())


@dataclass(frozen=True)
class Cart:
    x: torch.Tensor
    speed: torch.Tensor
    steps: int = 0


@case(lambda: [(torch.randn(n) * 0.3, h) for n, h in [(2, 5), (3, 12), (1, 0), (4, 40)]])
class PolicyRolloutWithReturns(nn.Module):
    def __init__(self):
        super().__init__()
        self.policy = nn.Sequential(nn.Linear(2, 4), nn.ELU(), nn.Linear(4, 2))

    def forward(self, start, horizon):
        cart, rewards = Cart(start, torch.zeros_like(start)), []
        while cart.steps < horizon and not torch.all(cart.x.abs() > 1):
            logits = self.policy(torch.column_stack([cart.x, cart.speed]))
            push = torch.distributions.Categorical(logits=logits).probs[:, 1] * 2 - 1
            cart = replace(
                cart, x=cart.x + 0.1 * cart.speed, speed=cart.speed + push, steps=cart.steps + 1
            )
            rewards.append(1 - cart.x.square())
        total = torch.zeros_like(start)
        for reward in rewards[::-1]:
            total = reward + 0.9 * total
        return total, cart.steps


@case(lambda: [(randn(n),) for n in (2, 3, 4)])
def simplex_search(start):
    def loss(x):
        return float(np.sum((x - np.arange(len(x))) ** 2))

    points = [start] + [start + step for step in np.eye(len(start))]
    for _ in range(15):
        points.sort(key=loss)
        centre = np.mean(points[:-1], axis=0)
        for scale in (2.0, 1.0, -0.5):
            trial = centre + scale * (centre - points[-1])
            if loss(trial) < loss(points[-2]):
                points[-1] = trial
                break
        else:
            points = [(p + points[0]) / 2 for p in points]
    return min(points, key=loss)


@case(lambda: [(randint(0, 4, n), rand(n), 2.0) for n in (5, 9, 1, 20)], reach="native")
def target_encoding_by_group(category, target, smoothing):
    groups = defaultdict(list)
    for key, value in zip(category.tolist(), target.tolist()):
        groups[key].append(value)
    prior = target.mean()
    encoded = {k: (sum(v) + smoothing * prior) / (len(v) + smoothing) for k, v in groups.items()}
    spread = {k: np.std(v) if len(v) > 1 else np.nan for k, v in sorted(groups.items())}
    return np.fromiter((encoded[k] for k in category), float), spread


def _with_gaps(n):
    return np.where((rand(n, 3) < 0.2) & (np.arange(n) > 1)[:, None], np.nan, randn(n, 3))


@case(lambda: [(_with_gaps(n),) for n in (5, 8, 20)])
def impute_scale_and_bin(table):
    table = np.array(table, dtype=np.float64, copy=True)
    missing = np.isnan(table)
    table[missing] = np.take(np.nanmedian(table, axis=0), np.where(missing)[1])
    q1, q3 = np.percentile(table, [25, 75], axis=0)
    scaled = (table - table.mean(axis=0)) / np.where(q3 > q1, q3 - q1, 1)
    bins = np.digitize(scaled[:, 0], [-0.5, 0.5])
    return np.c_[scaled, np.eye(3)[bins], missing.any(axis=1)].astype("float32"), np.corrcoef(
        table.T
    )


@case(lambda: [(100 + np.cumsum(randn(n)), w) for n, w in [(8, 3), (15, 4), (30, 7)]])
def price_indicators(close, window):
    returns = np.diff(np.log(close), prepend=np.log(close[0]))
    views = np.lib.stride_tricks.sliding_window_view(close, window)
    average = np.full_like(close, np.nan)
    average[window - 1 :] = views.mean(axis=-1)
    smooth = [close[0]]
    for price in close[1:]:
        smooth += [smooth[-1] + 2 / (window + 1) * (price - smooth[-1])]
    signal = np.select([close > average, close < average], [1, -1], default=0)
    drawdown = 1 - close / np.maximum.accumulate(close)
    return dict(
        ema=np.array(smooth), profit=(signal[:-1] * returns[1:]).sum(), worst=drawdown.max()
    )


@case(lambda: [(randn(n, 3),) for n in (2, 4, 1, 7)])
class BoostedTrees:
    def __init__(self):
        leaf = lambda value: {"value": value}
        split = lambda feature, cut, low, high: {
            "feature": feature,
            "cut": cut,
            "low": low,
            "high": high,
        }
        self.trees = [
            split(0, 0.0, leaf(-1.0), split(1, 0.5, leaf(0.3), leaf(1.2))),
            split(2, -0.2, split(0, 1.0, leaf(0.1), leaf(-0.4)), leaf(0.6)),
        ]

    def predict_row(self, node, row):
        while "value" not in node:
            node = node["low"] if row[node["feature"]] <= node["cut"] else node["high"]
        return node["value"]

    def __call__(self, rows):
        margin = np.array([sum(self.predict_row(tree, row) for tree in self.trees) for row in rows])
        return 1 / (1 + np.exp(-margin))


@case(
    lambda: [
        (np.sort(randint(0, 100, n)).tolist(), g) for n, g in [(4, 10), (9, 15), (1, 3), (20, 5)]
    ],
    reach="native",
)
def visit_features(times, gap):
    visits = []
    for t in times:
        if not visits or t - visits[-1]["end"] > gap:
            visits.append({"start": t, "end": t, "events": 0})
        visits[-1]["end"] = t
        visits[-1]["events"] += 1
    recent = [i - bisect.bisect_left(times, t - 20) for i, t in enumerate(times)]
    return visits, recent, ["short", "long"][any(v["events"] > 3 for v in visits)]


@case(
    lambda: [
        (
            {
                "user": torch.randint(5, (n,)),
                "tags": torch.randint(7, (n, 3)),
                "dense": torch.randn(n, 2),
            },
        )
        for n in (2, 4, 1)
    ]
)
class FactorisationRanker(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleDict(
            {"user": nn.Embedding(5, 4), "tags": nn.EmbeddingBag(7, 4, mode="mean")}
        )
        self.dense = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 4), nn.Mish())
        self.register_buffer("edges", torch.tensor([-1.0, 0.0, 1.0]))
        self.top = nn.Linear(7, 1)

    def forward(self, batch):
        fields = [table(batch[name]) for name, table in self.tables.items()]
        stacked = torch.stack([*fields, self.dense(batch["dense"].nan_to_num())], dim=1)
        rows, columns = torch.triu_indices(3, 3, offset=1)
        pairs = torch.bmm(stacked, stacked.mT)[:, rows, columns]
        bucket = F.one_hot(torch.bucketize(batch["dense"][:, 0].contiguous(), self.edges), 4)
        score = self.top(torch.hstack([pairs, bucket.to(pairs)])).squeeze(-1).sigmoid()
        return score, score.argsort(descending=True)[:2]
