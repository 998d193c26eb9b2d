"""Trackers, filters and geometry."""

import itertools
import math
from collections import OrderedDict, deque
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from case import case
from numpy.random import rand, randn


def _frames():
    return [
        (np.array([[0.0, 0], [5, 5], [9, 1], [2, 8]])[:n] + 0.2 * randn(n, 2),)
        for n in (2, 3, 1, 0, 0, 4, 4)
    ]


class Status(IntEnum):
    TENTATIVE = 1
    CONFIRMED = 2
    DELETED = 3


class Track:
    count = 0

    def __init__(self, point, number):
        self.mean, self.covariance = np.r_[point, 0.0, 0.0], np.diag([1.0, 1.0, 10.0, 10.0])
        self.number, self.hits, self.misses, self.status = number, 1, 0, Status.TENTATIVE

    def predict(self):
        motion = np.eye(4)
        for i in range(2):
            motion[i, 2 + i] = 1.0
        self.mean = np.dot(motion, self.mean)
        self.covariance = np.linalg.multi_dot((motion, self.covariance, motion.T)) + 0.1 * np.eye(4)
        self.misses += 1

    def update(self, point):
        sensor = np.eye(2, 4)
        spread = sensor @ self.covariance @ sensor.T + np.identity(2)
        gain = np.linalg.solve(spread, sensor @ self.covariance).T
        self.mean += gain.dot(point - self.mean[:2])
        self.covariance -= gain @ spread @ gain.T
        self.hits, self.misses = self.hits + 1, 0
        if self.status == Status.TENTATIVE and self.hits >= 2:
            self.status = Status.CONFIRMED


@case(_frames, reach="native")
class KalmanMultiObjectTracker:
    def __init__(self):
        self.tracks, self.numbered = [], 0

    def __call__(self, points):
        for track in self.tracks:
            track.predict()
        unmatched = set(range(len(points)))
        for track in self.tracks:
            if unmatched:
                gap, j = min((np.linalg.norm(points[j] - track.mean[:2]), j) for j in unmatched)
                if gap < 2:
                    track.update(points[j])
                    unmatched.discard(j)
            if track.misses > 2:
                track.status = Status.DELETED
        for j in sorted(unmatched):
            self.numbered += 1
            self.tracks.append(Track(points[j], self.numbered))
        self.tracks = [t for t in self.tracks if t.status is not Status.DELETED]
        return [(t.number, t.mean[:2].copy()) for t in self.tracks if t.status == Status.CONFIRMED]


@case(_frames, reach="native")
class CentroidTracker:
    def __init__(self):
        self.next_id, self.objects, self.missing = 0, OrderedDict(), OrderedDict()

    def register(self, point):
        self.objects[self.next_id], self.missing[self.next_id] = point, 0
        self.next_id += 1

    def __call__(self, points):
        ids, used_rows, used_columns = list(self.objects.keys()), set(), set()
        if len(ids) > 0 and len(points) > 0:
            known = np.array(list(self.objects.values()))
            distances = np.sqrt(((known[:, None] - points[None]) ** 2).sum(-1))
            rows = distances.min(axis=1).argsort()
            for row, column in zip(rows, distances.argmin(axis=1)[rows]):
                if row in used_rows or column in used_columns:
                    continue
                self.objects[ids[row]], self.missing[ids[row]] = points[column], 0
                used_rows.add(row)
                used_columns.add(column)
        for row in sorted(set(range(len(ids))).difference(used_rows)):
            self.missing[ids[row]] += 1
            if self.missing[ids[row]] > 1:
                del self.objects[ids[row]], self.missing[ids[row]]
        for column in range(len(points)):
            if column not in used_columns:
                self.register(points[column])
        return dict(self.objects)


@case(lambda: [(rand(n, m),) for n, m in [(2, 3), (4, 4), (1, 1), (5, 7)]], reach="native")
def hungarian_assignment(cost):
    n, m = cost.shape
    u, v, owner, way = [0.0] * (n + 1), [0.0] * (m + 1), [0] * (m + 1), [0] * (m + 1)
    for i in range(1, n + 1):
        owner[0], j0 = i, 0
        slack, used = [math.inf] * (m + 1), [False] * (m + 1)
        while True:
            used[j0], i0, delta, j1 = True, owner[j0], math.inf, None
            for j in range(1, m + 1):
                if not used[j]:
                    current = cost[i0 - 1][j - 1] - u[i0] - v[j]
                    if current < slack[j]:
                        slack[j], way[j] = current, j0
                    if slack[j] < delta:
                        delta, j1 = slack[j], j
            for j in range(m + 1):
                if used[j]:
                    u[owner[j]] += delta
                    v[j] -= delta
                else:
                    slack[j] -= delta
            j0 = j1
            if owner[j0] == 0:
                break
        while j0:
            owner[j0], j0 = owner[way[j0]], way[j0]
    return sorted((row - 1, j - 1) for j, row in enumerate(owner) if j and row)


@case(lambda: [(randn(n, 2), randn(t, 2), rand(t)) for n, t in [(6, 2), (9, 4), (20, 7)]])
def particle_filter(particles, readings, offsets):
    n = len(particles)
    weights, estimates = np.ones(n) / n, []
    for z, offset in zip(readings, offsets):
        weights *= np.exp(-0.5 * np.sum(np.square(particles - z), axis=1)) + 1e-300
        weights /= sum(weights)
        estimates.append(np.average(particles, weights=weights, axis=0))
        if 1.0 / np.sum(weights**2) < n / 2:
            chosen = np.searchsorted(np.cumsum(weights), (np.arange(n) + offset) / n)
            particles = particles[np.minimum(chosen, n - 1)]
            weights.fill(1.0 / n)
    return np.vstack(estimates)


@case(lambda: [(torch.randn(n, 3, dtype=torch.float64), 0.2) for n in (6, 9, 14)])
def iterative_closest_point(target, angle):
    c, s = math.cos(angle), math.sin(angle)
    source = target @ target.new_tensor([[c, -s, 0], [s, c, 0], [0, 0, 1]]) + 0.05
    previous = float("inf")
    for iteration in range(10):
        gaps, nearest = torch.cdist(source, target).min(dim=1)
        a, b = source - source.mean(0), target[nearest] - target[nearest].mean(0)
        u, _, vh = torch.linalg.svd(a.T @ b)
        fix = torch.diag(
            torch.stack([torch.ones_like(gaps[0]), torch.ones_like(gaps[0]), torch.det(u @ vh)])
        )
        source = a @ (u @ fix @ vh) + target[nearest].mean(0)
        if abs(previous - gaps.mean().item()) < 1e-6:
            break
        previous = gaps.mean().item()
    return source, iteration


class _LowPass:
    def __init__(self):
        self.last = None

    def __call__(self, value, alpha):
        self.last = value if self.last is None else alpha * value + (1.0 - alpha) * self.last
        return self.last


@case(lambda: [(randn(2), t) for t in (0.0, 0.1, 0.25, 0.25, 0.4)], reach="native")
class OneEuroFilter:
    def __init__(self):
        self.position, self.speed, self.time = _LowPass(), _LowPass(), None

    @staticmethod
    def alpha(cutoff, period):
        return 1.0 / (1.0 + 1.0 / (2 * np.pi * cutoff) / period)

    def __call__(self, x, now):
        if self.time is not None and now <= self.time:
            raise ValueError("time must advance: got %.2f after %.2f" % (now, self.time))
        period = 1 / 30 if self.time is None else now - self.time
        self.time = now
        change = (
            np.zeros_like(x) if self.position.last is None else (x - self.position.last) / period
        )
        cutoff = 1.0 + 0.3 * np.abs(self.speed(change, self.alpha(1.0, period)))
        return self.position(x, self.alpha(cutoff, period))


@case(lambda: [(v,) for v in (1.0, 1.2, 0.9, 1.1, 7.0, 1.0, 1.05)], reach="native")
class RollingAnomalyDetector:
    def __init__(self):
        self.window = deque(maxlen=4)

    def __call__(self, value):
        flagged = False
        if len(self.window) == self.window.maxlen:
            median = np.median(self.window)
            flagged = bool(
                abs(value - median) > 5 * np.median([abs(v - median) for v in self.window])
            )
        self.window.append(value)
        return flagged, sum(self.window) / len(self.window)


@dataclass(frozen=True)
class Quaternion:
    w: float = 1.0
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0

    def __mul__(self, o):
        return Quaternion(
            self.w * o.w - self.x * o.x - self.y * o.y - self.z * o.z,
            self.w * o.x + self.x * o.w + self.y * o.z - self.z * o.y,
            self.w * o.y - self.x * o.z + self.y * o.w + self.z * o.x,
            self.w * o.z + self.x * o.y - self.y * o.x + self.z * o.w,
        )

    def __iter__(self):
        yield from (self.w, self.x, self.y, self.z)

    def unit(self):
        size = math.hypot(*self)
        return Quaternion(*(part / size for part in self))


@case(lambda: [(randn(n, 3), 0.1) for n in (2, 5, 0, 9)], reach="native")
def integrate_a_gyroscope(rates, dt):
    q = Quaternion()
    for rate in rates:
        q = (q * Quaternion(1.0, *(rate * dt / 2).tolist())).unit()
    return q, math.degrees(math.atan2(2 * (q.w * q.z + q.x * q.y), 1 - 2 * (q.y**2 + q.z**2)))


def _simplify(points, epsilon):
    start, end = points[0], points[-1]
    line, offsets = end - start, points - start
    gaps = np.abs(line[0] * offsets[:, 1] - line[1] * offsets[:, 0]) / np.hypot(*line)
    index = np.argmax(gaps)
    if gaps[index] > epsilon:
        return np.vstack(
            (_simplify(points[: index + 1], epsilon)[:-1], _simplify(points[index:], epsilon))
        )
    return np.array([start, end])


@case(
    lambda: [(np.cumsum(rand(n, 2), 0), e) for n, e in [(5, 0.1), (9, 0.2), (2, 0.1), (20, 0.05)]],
    reach="native",
)
def simplify_a_trajectory(points, epsilon):
    return _simplify(points, epsilon)


@case(lambda: [([tuple(p) for p in rand(n, 2).tolist()],) for n in (4, 7, 3, 12)], reach="native")
def convex_hull_and_area(points):
    def cross(o, a, b):
        return (a[0] - o[0]) * (b[1] - o[1]) - (a[1] - o[1]) * (b[0] - o[0])

    def half(ordered):
        hull = []
        for p in ordered:
            while len(hull) >= 2 and cross(hull[-2], hull[-1], p) <= 0:
                hull.pop()
            hull.append(p)
        return hull[:-1]

    points = sorted(set(points))
    hull = half(points) + half(reversed(points))
    return hull, abs(sum(cross((0, 0), a, b) for a, b in itertools.pairwise(hull + hull[:1]))) / 2


@case(
    lambda: [
        (np.linspace(0, 1, n), 2 * np.linspace(0, 1, n) + (rand(n) > 0.8) + 0.01 * randn(n))
        for n in (5, 8, 11)
    ],
    reach="native",
)
def consensus_line_fit(x, y):
    best = None
    for i, j in itertools.combinations(range(len(x)), 2):
        slope = (y[j] - y[i]) / (x[j] - x[i])
        inliers = np.abs(y - y[i] - slope * (x - x[i])) < 0.05
        if best is None or np.count_nonzero(inliers) > best.sum():
            best = inliers
    design = np.column_stack([x[best], np.ones(best.sum())])
    (slope, intercept), *_ = np.linalg.lstsq(design, y[best], rcond=None)
    return slope, intercept, best


@case(lambda: [(torch.randn(b, n, 3), k) for b, n, k in [(1, 6, 2), (2, 9, 4), (3, 5, 5)]])
def farthest_point_sampling(xyz, count):
    b, n, _ = xyz.shape
    chosen = torch.zeros(b, count, dtype=torch.long).to(xyz.device)
    distance = torch.ones(b, n) * 1e10
    farthest, batch = torch.zeros(b, dtype=torch.long), torch.arange(b, dtype=torch.long)
    for i in range(count):
        chosen[:, i] = farthest
        gap = torch.sum((xyz - xyz[batch, farthest, :].view(b, 1, 3)) ** 2, -1)
        closer = gap < distance
        distance[closer] = gap[closer]
        farthest = torch.max(distance, -1)[1]
    return xyz[batch.view([b] + [1] * (chosen.dim() - 1)), chosen]
