"""NumPy programs in the styles of real projects. Each is marked with a maker of its arguments."""

import math
from dataclasses import dataclass

import numpy as np

PROGRAMS = []


def given(arguments):
    """`arguments(random, n)` makes one call, of a size that grows with n."""

    def mark(program):
        PROGRAMS.append((program, arguments))
        return program

    return mark


def _signal(random, n):
    return (random.normal(size=8 * n),)


def _table(random, n):
    return (random.normal(size=(4 * n, 3)),)


def _labelled(random, n):
    return random.normal(size=(5 * n, 3)), random.integers(0, 3, 5 * n)


def _image(random, n):
    return (random.integers(0, 256, (2 * n + 2, n + 4), dtype=np.uint8),)


def _boxes(random, n):
    corners = random.random((n, 2)) * 4
    return np.hstack([corners, corners + 2 + random.random((n, 2))])


@given(lambda random, n: (random.normal(size=8 * n), [0.2, 0.3, 0.1], [1.0, -0.5, 0.1]))
def recursive_filter(x, b, a):
    b, a = np.asarray(b) / a[0], np.asarray(a) / a[0]
    state = np.zeros(len(a) - 1)
    y = np.empty_like(x)
    for t, sample in enumerate(x):
        y[t] = b[0] * sample + state[0]
        state = np.append(state[1:], 0.0) + b[1:] * sample - a[1:] * y[t]
    return y


@given(_signal)
def peaks_with_distance(x):
    rising = np.diff(x) > 0
    peaks = np.where(rising[:-1] & ~rising[1:])[0] + 1
    kept = []
    for peak in peaks[np.argsort(-x[peaks])]:
        if all(abs(peak - other) >= 3 for other in kept):
            kept.append(peak)
    return np.sort(np.array(kept, dtype=int))


@given(_signal)
def mel_spectrogram(x):
    size, hop = 8, 4
    x = np.pad(np.append(x[0], x[1:] - 0.97 * x[:-1]), size // 2, mode="reflect")
    count = 1 + (len(x) - size) // hop
    frames = np.stack([x[i * hop : i * hop + size] for i in range(count)]) * np.hanning(size)
    power = np.abs(np.fft.rfft(frames, axis=1)) ** 2
    mels = np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 5)
    edges = 700 * (10 ** (mels / 2595) - 1)
    frequencies = np.fft.rfftfreq(size, 1 / 8000)
    bank = np.zeros((3, size // 2 + 1))
    for m in range(3):
        bank[m] = np.interp(frequencies, edges[m : m + 3], [0, 1, 0])
    return 10 * np.log10(np.maximum(power @ bank.T, 1e-10))


@given(_signal)
def envelope_and_autocorrelation(x):
    n = len(x)
    weights = np.zeros(n)
    weights[0] = weights[n // 2] = 1
    weights[1 : n // 2] = 2
    analytic = np.fft.ifft(np.fft.fft(x) * weights)
    lags = np.correlate(x - x.mean(), x - x.mean(), mode="full")[n - 1 :]
    return np.abs(analytic), np.unwrap(np.angle(analytic)), lags / lags[0]


@given(_signal)
def robust_outliers(x):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 2, "edge"), 5)
    middle = np.median(windows, axis=-1)
    deviation = 1.4826 * np.median(np.abs(windows - middle[:, None]), axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        score = np.abs(x - middle) / deviation
    low, high = np.percentile(x, [25, 75])
    return np.where(score > 2, middle, x), int(((x < low) | (x > high)).sum())


@given(lambda random, n: (random.normal(size=(n + 1, 3)), random.random(n + 1) + 1, n))
def gravity_leapfrog(position, mass, steps):
    def acceleration(p):
        offsets = p[None] - p[:, None]
        distance = np.sqrt(np.sum(offsets**2, axis=-1) + 0.01)
        np.fill_diagonal(distance, np.inf)
        return np.einsum("ijk,ij,j->ik", offsets, distance**-3, mass)

    velocity = np.zeros_like(position)
    energies = []
    for _ in range(steps):
        velocity += 0.005 * acceleration(position)
        position = position + 0.01 * velocity
        energies.append(0.5 * np.sum(mass * (velocity**2).sum(1)))
    return position, np.array(energies)


@given(lambda random, n: (random.random(3), 3 * n))
def lorenz_runge_kutta(start, steps):
    def slope(state):
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    times = np.linspace(0, 0.1, steps + 1)
    path = np.zeros((len(times), 3))
    path[0] = start
    for i, dt in enumerate(np.diff(times)):
        k1 = slope(path[i])
        k2 = slope(path[i] + dt / 2 * k1)
        path[i + 1] = path[i] + dt * k2
    return path


@given(lambda random, n: (random.random((n + 2, n + 3)) < 0.4, n))
def game_of_life(board, steps):
    for _ in range(steps):
        shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        neighbours = sum(np.roll(board, shift, (0, 1)).astype(np.uint8) for shift in shifts)
        board = (neighbours == 3) | (board & (neighbours == 2))
    return board


@given(lambda random, n: (n + 2, 2 * n))
def escape_times(size, limit):
    y, x = np.ogrid[-1:1:5j, -2 : 1 : 2 / size]
    c = x + y * 1j
    z = np.zeros_like(c)
    times = np.full(c.shape, limit)
    for i in range(limit):
        z = z**2 + c
        escaped = abs(z) > 2
        times[escaped & (times == limit)] = i
        z[escaped] = 2
    return times


@given(lambda random, n: (_boxes(random, 2 * n), _boxes(random, n + 1)))
def greedy_matching(tracks, detections):
    a, b = np.expand_dims(tracks, 1), np.expand_dims(detections, 0)
    sides = np.clip(
        np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0, None
    )
    overlap = sides.prod(-1)
    areas = [np.prod(x[..., 2:] - x[..., :2], axis=-1) for x in (a, b)]
    iou = overlap / (areas[0] + areas[1] - overlap)
    matches = []
    while iou.size and iou.max() > 0.2:
        row, column = np.unravel_index(np.argmax(iou), iou.shape)
        matches.append([row, column])
        iou[row, :] = iou[:, column] = 0
    pairs = np.array(matches).reshape(-1, 2) if matches else np.empty((0, 2), dtype=int)
    return pairs, np.setdiff1d(np.arange(len(detections)), pairs[:, 1])


@dataclass
class _Track:
    mean: np.ndarray
    covariance: np.ndarray
    hits: int = 1

    def update(self, reading):
        spread = self.covariance + np.diag([0.1, 0.2])
        gain = np.linalg.solve(spread.T, self.covariance.T).T
        self.mean = self.mean + gain.dot(reading - self.mean)
        self.covariance = (np.identity(2) - gain) @ self.covariance
        self.hits += 1


@given(lambda random, n: (random.normal(size=(3 * n, 2)) * 2,))
def nearest_neighbour_tracker(readings):
    tracks = []
    for reading in readings:
        distances = [np.linalg.norm(reading - track.mean) for track in tracks]
        if distances and min(distances) < 2:
            tracks[int(np.argmin(distances))].update(reading)
        else:
            tracks.append(_Track(reading.copy(), np.eye(2)))
    return np.vstack([track.mean for track in tracks]), [track.hits for track in tracks]


@given(lambda random, n: (random.normal(size=4 * n), random.random()))
def systematic_resampling(particles, offset):
    weights = np.exp(-0.5 * particles**2) / math.sqrt(2 * math.pi)
    weights /= weights.sum()
    count = particles.size
    if 1.0 / np.sum(np.square(weights)) < count:
        picks = np.searchsorted(np.cumsum(weights), (np.arange(count) + offset) / count)
        particles[:] = particles[picks]
        weights.fill(1.0 / count)
    return np.average(particles, weights=weights)


@given(_labelled)
def group_features(table, labels):
    groups, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(inverse, column) / counts for column in table.T], axis=1)
    one_hot = np.eye(len(groups), dtype=np.float32)[inverse]
    ranks = table.argsort(axis=0).argsort(axis=0) / (len(table) - 1)
    bins = np.digitize(table[:, 0], np.quantile(table[:, 0], np.linspace(0, 1, 4)[1:-1]))
    return np.column_stack([table - means[inverse], one_hot, ranks, bins])


@given(lambda random, n: (np.where(random.random((5 * n, 3)) < 0.2, np.nan, random.random(3)),))
def fill_gaps(table):
    missing = np.isnan(table)
    last = np.maximum.accumulate(np.where(~missing, np.arange(len(table))[:, None], 0), axis=0)
    filled = table[last, np.arange(table.shape[1])]
    rows, columns = np.where(np.isnan(filled))
    filled[rows, columns] = np.take(np.nanmean(table, axis=0), columns)
    return filled, missing.mean(axis=0).round(2).tolist()


@given(_labelled)
def best_split(table, labels):
    def impurity(y):
        shares = np.bincount(y, minlength=3) / max(len(y), 1)
        return 1.0 - np.sum(shares**2)

    best, least = None, np.inf
    for feature in range(table.shape[1]):
        for threshold in np.unique(table[:, feature])[:-1]:
            left = table[:, feature] <= threshold
            score = left.mean() * impurity(labels[left]) + (~left).mean() * impurity(labels[~left])
            if score < least - 1e-12:
                best, least = (feature, threshold), score
    return best, least


@given(_labelled)
def softmax_regression(table, labels):
    x = np.c_[np.ones(len(table)), (table - table.mean(0)) / (table.std(0) + 1e-8)]
    weights = np.zeros((x.shape[1], 3))
    previous = float("inf")
    for _ in range(20):
        logits = x @ weights
        logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
        loss = -logits[range(len(x)), labels].mean()
        if abs(previous - loss) < 1e-3:
            break
        gradient = np.exp(logits)
        gradient[np.arange(len(x)), labels] -= 1
        weights -= 0.5 * x.T.dot(gradient) / len(x)
        previous = loss
    confusion = np.zeros((3, 3), dtype=np.int32)
    np.add.at(confusion, (labels, (x @ weights).argmax(1)), 1)
    return weights, confusion, float(np.trace(confusion) / confusion.sum())


@given(_table)
def whitening(table):
    values, vectors = np.linalg.eigh(np.cov(table, rowvar=False))
    whitened = (table - table.mean(axis=0)) @ vectors @ np.diag(values**-0.5) @ vectors.T
    explained = np.cumsum(values[::-1]) / values.sum()
    return whitened, int(np.searchsorted(explained, 0.9) + 1)


@given(lambda random, n: (random.normal(size=(n + 3, 3)), random.normal(size=(n + 3, 3))))
def rigid_alignment(source, target):
    u, _, vt = np.linalg.svd((source - source.mean(0)).T @ (target - target.mean(0)))
    if np.linalg.det(vt.T @ u.T) < 0:
        vt[-1, :] *= -1
    pose = np.eye(4)
    pose[:3, :3] = vt.T @ u.T
    pose[:3, 3] = target.mean(0) - pose[:3, :3] @ source.mean(0)
    return pose


@given(_image)
def edges_and_equalised(image):
    kernel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
    height, width = image.shape
    edges = np.zeros((height - 2, width - 2), np.float32)
    for i in range(height - 2):
        for j in range(width - 2):
            patch = image[i : i + 3, j : j + 3]
            edges[i, j] = np.hypot(np.sum(patch * kernel), np.sum(patch * kernel.T))
    running = np.histogram(image.flatten(), 256, [0, 256])[0].cumsum()
    return edges, (255 * running / running[-1]).astype("uint8")[image]


@given(_image)
def connected_components(image):
    labels = np.zeros(image.shape, dtype=int)
    count = 0
    for start in zip(*np.nonzero(image > 128), strict=True):
        if labels[start]:
            continue
        count += 1
        stack = [start]
        while stack:
            y, x = stack.pop()
            inside = 0 <= y < image.shape[0] and 0 <= x < image.shape[1]
            if inside and image[y, x] > 128 and not labels[y, x]:
                labels[y, x] = count
                stack.extend([(y + 1, x), (y - 1, x), (y, x + 1), (y, x - 1)])
    return labels, count


@given(_image)
def bilinear_resize_and_bits(image):
    rows = np.linspace(0, image.shape[0] - 1, 5)
    top = np.floor(rows).astype(np.intp)
    bottom = np.minimum(top + 1, image.shape[0] - 1)
    share = (rows - top)[:, np.newaxis]
    resized = np.rint(image[top] * (1 - share) + image[bottom] * share).astype(image.dtype)
    bits = np.packbits(resized > 127, axis=1)
    return resized, bits, np.unpackbits(bits).sum()


@given(lambda random, n: (np.exp(np.cumsum(random.normal(size=6 * n) * 0.1)), n))
def drawdown_and_crossings(prices, window):
    average = np.convolve(prices, np.ones(window) / window, mode="valid")
    position = np.sign(prices[window - 1 :] - average)
    returns = np.diff(np.log(prices), prepend=np.nan)
    drawdown = 1 - prices / np.maximum.accumulate(prices)
    slope, _ = np.polyfit(np.arange(len(prices)), prices, 1)
    return {
        "trades": np.count_nonzero(np.diff(position)),
        "sharpe": np.nanmean(returns) / np.nanstd(returns, ddof=1) * np.sqrt(252),
        "worst": (drawdown.max(), drawdown.argmax()),
        "slope": round(float(slope), 4),
    }


@given(lambda random, n: (random.integers(0, 4, 3 * n), random.integers(0, 4, 2 * n + 1)))
def edit_distance_and_runs(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    table[:, 0] = range(len(a) + 1)
    table[0] = np.arange(len(b) + 1)
    for i, j in np.ndindex(len(a), len(b)):
        changed = table[i, j] + (a[i] != b[j])
        table[i + 1, j + 1] = min(changed, table[i, j + 1] + 1, table[i + 1, j] + 1)
    starts = np.r_[0, np.flatnonzero(a[1:] != a[:-1]) + 1]
    return int(table[-1, -1]), [len(run) for run in np.split(a, starts[1:])]
