"""Speech, text and image pipelines around a model."""

import enum
import math
from collections import Counter, defaultdict

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from torch import nn, rand, randint, randn


def boxes(n):
    corner = rand(n, 2) * 4
    return torch.cat([corner, corner + 3 + rand(n, 2) * 3], 1)


@case(lambda: [(randn(t, 3).log_softmax(-1).numpy(), 3) for t in (3, 4, 6)], reach="native")
def prefix_beam_search(log_probs, width):
    beam = [((), (0.0, -np.inf))]
    for frame in log_probs:
        following = defaultdict(lambda: (-np.inf, -np.inf))
        for prefix, (blank, other) in beam:
            for token, p in enumerate(frame.tolist()):
                if token == 0:
                    b, o = following[prefix]
                    following[prefix] = (np.logaddexp(b, np.logaddexp(blank, other) + p), o)
                    continue
                longer = prefix + (token,)
                b, o = following[longer]
                if prefix and prefix[-1] == token:
                    following[longer] = (b, np.logaddexp(o, blank + p))
                    b, o = following[prefix]
                    following[prefix] = (b, np.logaddexp(o, other + p))
                else:
                    following[longer] = (b, np.logaddexp(o, np.logaddexp(blank, other) + p))
        beam = sorted(following.items(), key=lambda kv: -np.logaddexp(*kv[1]))[:width]
    prefix, scores = beam[0]
    return "".join(chr(ord("a") + t - 1) for t in prefix), float(np.logaddexp(*scores))


@case(
    lambda: [
        ("the cat sat on the mat", ["the cat is on the mat", "a cat sat"]),
        ("Hello there, world", ["hello world"]),
        ("a b c d e", ["a b c d", "b c d e f g", "x"]),
    ],
    reach="native",
)
def smoothed_bleu(hypothesis, references):
    def ngrams(words, n):
        return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))

    words = hypothesis.lower().replace(",", " ,").split()
    truths = [reference.lower().split() for reference in references]
    precisions = []
    for n in range(1, 4):
        allowed = Counter()
        for truth in truths:
            allowed |= ngrams(truth, n)
        found = ngrams(words, n)
        precisions.append((sum((found & allowed).values()) + 1) / (sum(found.values()) + 1))
    closest = min(map(len, truths), key=lambda size: (abs(size - len(words)), size))
    penalty = min(1.0, math.exp(1 - closest / len(words)))
    return penalty * math.exp(math.fsum(map(math.log, precisions)) / len(precisions))


@case(lambda: [(randn(1, 2, h, h + 1), randn(1, 4, h, h + 1)) for h in (5, 6, 8)], "native")
def centre_point_decoding(heatmap, regression):
    batch, classes, height, width = heatmap.size()
    heat = heatmap.sigmoid()
    heat = heat * F.max_pool2d(heat, (3, 3), stride=1, padding=1).eq(heat).float()
    scores, flat = torch.topk(heat.reshape(batch, -1), k=2)
    label = torch.div(flat, height * width, rounding_mode="floor")
    cell = flat.remainder(height * width)
    centre = torch.stack((cell % width, cell // width), dim=2).type_as(scores)
    features = regression.permute(0, 2, 3, 1).contiguous().view(batch, -1, 4)
    offset, size = features.take_along_dim(cell[..., None], dim=1).split([2, 2], dim=-1)
    centre += offset.tanh()
    half = F.softplus(size) / 2
    found = torch.cat([centre - half, centre + half], dim=2)
    found[..., 0::2].clamp_(0, width)
    found[..., 1::2].clamp_(0, height)
    return [
        {"boxes": b[s > 0.7], "scores": s[s > 0.7], "labels": c[s > 0.7]}
        for b, s, c in zip(found, scores, label)
    ]


def overlaps(a, b):
    inner = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = inner.clip(min=0).prod(2)
    area_a, area_b = (np.prod(x[:, 2:] - x[:, :2], axis=1) for x in (a, b))
    return shared / (np.add.outer(area_a, area_b) - shared)


@case(lambda: [(boxes(n).numpy(), rand(n).numpy(), boxes(3).numpy()) for n in (4, 6, 9)], "native")
def average_precision(found, confidence, truth):
    iou = overlaps(found[np.argsort(-confidence)], truth)
    results = []
    for threshold in np.arange(0.2, 0.65, 0.2):
        taken = np.zeros(len(truth), dtype=bool)
        correct = np.zeros(len(found))
        for d, row in enumerate(iou):
            best = np.where(taken, -1, row).argmax()
            if row[best] >= threshold and not taken[best]:
                taken[best] = correct[d] = True
        hits = np.cumsum(correct)
        recall = np.hstack([0.0, hits / len(truth), 1.0])
        precision = np.hstack([1.0, hits / np.arange(1, len(hits) + 1), 0.0])
        precision = np.flip(np.maximum.accumulate(np.flip(precision)))
        change = np.nonzero(recall[1:] != recall[:-1])[0]
        results.append(((recall[change + 1] - recall[change]) * precision[change + 1]).sum())
    return np.array(results)


class Status(enum.Enum):
    TENTATIVE = enum.auto()
    CONFIRMED = enum.auto()
    LOST = enum.auto()


class Tracklet:
    def __init__(self, number, box):
        self.number, self.history = number, [box]
        self.status, self.missed = Status.TENTATIVE, 0

    def update(self, box=None):
        if box is None:
            self.missed += 1
            if self.status is Status.TENTATIVE or self.missed > 1:
                self.status = Status.LOST
            return
        self.history.append(0.7 * box + 0.3 * self.history[-1])
        self.status, self.missed = Status.CONFIRMED, 0


@case(lambda: [([boxes(2 + t % 2).numpy() for t in range(n)],) for n in (2, 3, 6)], "native")
def overlap_tracker(frames):
    tracks, issued = [], 0
    for detections in frames:
        free = list(range(len(detections)))
        for track in tracks:
            iou = overlaps(np.atleast_2d(track.history[-1]), detections[free])[0]
            if len(free) > 0 and iou.max() > 0.25:
                track.update(detections[free.pop(iou.argmax())])
            else:
                track.update()
        for index in free:
            issued += 1
            tracks.append(Tracklet(issued, detections[index]))
        tracks[:] = [t for t in tracks if t.status != Status.LOST]
    return [(t.number, t.status.name.lower(), np.mean(t.history, axis=0)) for t in tracks]


@case(lambda: [(randn(n).double().numpy(),) for n in (48, 64, 90)], reach="native")
def cepstral_features(wave):
    size, hop, bands, rate = 16, 8, 4, 8000
    wave = np.append(wave[0], wave[1:] - 0.97 * wave[:-1])
    wave = np.pad(wave, size // 2, mode="reflect")
    count = 1 + (len(wave) - size) // hop
    frames = wave[np.arange(size)[None] + hop * np.arange(count)[:, None]] * np.hamming(size)
    power = np.abs(np.fft.rfft(frames, n=size)) ** 2 / size
    mels = np.linspace(0, 2595 * np.log10(1 + rate / 1400), bands + 2)
    hertz = 700 * (10 ** (mels / 2595) - 1)
    bins = np.fft.rfftfreq(size, d=1 / rate)
    bank = np.vstack([np.interp(bins, hertz[m : m + 3], [0, 1, 0]) for m in range(bands)])
    energy = 10 * np.log10(np.maximum(power @ bank.T, 1e-10))
    basis = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(3)))
    cepstra = energy @ basis
    delta = np.apply_along_axis(lambda c: np.convolve(c, [0.5, 0, -0.5], "same"), 0, cepstra)
    return np.concatenate([cepstra, delta], axis=1).astype("float32")


@case(lambda: [(randn(2, n),) for n in (40, 56, 72)], reach="native")
class SpectralGate(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(16), persistent=False)
        self.rnn = nn.GRU(9, 5, batch_first=True, bidirectional=True)
        self.mask = nn.Linear(10, 9)

    def forward(self, wave):
        options = dict(n_fft=16, hop_length=4, window=self.window)
        spectrum = torch.stft(wave, return_complex=True, **options)
        magnitude, phase = spectrum.abs(), spectrum.angle()
        hidden, _ = self.rnn(magnitude.pow(0.3).transpose(1, 2))
        gain = self.mask(hidden).sigmoid().transpose(1, 2)
        clean = torch.istft(torch.polar(magnitude * gain, phase), length=wave.shape[-1], **options)
        return clean / clean.abs().amax(dim=-1, keepdim=True).clamp(min=1e-5)


@case(lambda: [(randn(2, t, 4), randint(1, t + 1, (2,))) for t in (3, 5, 7)], reach="native")
class DurationExpander(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(4, 3, batch_first=True)
        self.duration = nn.Conv1d(3, 1, 3, padding="same")

    def forward(self, phonemes, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(
            phonemes, lengths.cpu(), batch_first=True, enforce_sorted=False
        )
        encoded, _ = nn.utils.rnn.pad_packed_sequence(self.encoder(packed)[0], batch_first=True)
        padding = torch.arange(encoded.size(1)).unsqueeze(0) >= lengths.unsqueeze(1)
        log_duration = self.duration(encoded.transpose(1, 2)).squeeze(1)
        frames = torch.clamp(torch.round(log_duration.exp() * 2), min=1).long()
        frames.masked_fill_(padding, 0)
        expanded = [torch.repeat_interleave(e, f, dim=0) for e, f in zip(encoded, frames)]
        return nn.utils.rnn.pad_sequence(expanded, batch_first=True), frames.sum(1)


@case(lambda: [(randint(0, 256, (h, h + 2, 3)).byte().numpy(),) for h in (5, 6, 9)], "native")
def threshold_and_run_lengths(image):
    grey = np.dot(image[..., ::-1], [0.1141, 0.5872, 0.2987]).astype(np.uint8)
    counts, edges = np.histogram(grey.ravel(), bins=16, range=(0, 256))
    centres = (edges[:-1] + edges[1:]) / 2
    below = counts.cumsum()
    above = grey.size - below
    moment = np.cumsum(counts * centres)
    gap = (moment[-1] * below / grey.size - moment) ** 2
    variance = np.divide(gap, below * above, out=np.zeros(16), where=below * above > 0)
    mask = grey > centres[np.argmax(variance)]
    pixels = np.concatenate([[0], mask.flatten(order="F"), [0]])
    runs = np.where(pixels[1:] != pixels[:-1])[0] + 1
    runs[1::2] -= runs[::2]
    ys, xs = np.nonzero(mask)
    return " ".join(str(r) for r in runs), [int(v) for v in (xs.min(), ys.min(), np.ptp(xs))]


@case(lambda: [(rand(1, 2, h, h + 1), randn(1, 2, h, h + 1)) for h in (4, 6, 7)], reach="native")
def photometric_warp_error(image, flow):
    *_, h, w = image.shape
    grid = torch.stack(torch.meshgrid(torch.arange(w), torch.arange(h), indexing="xy")).float()
    x, y = (grid + flow).unbind(1)
    target = torch.stack([2 * x / max(w - 1, 1) - 1, 2 * y / max(h - 1, 1) - 1], dim=-1)
    warped = F.grid_sample(image, target, padding_mode="border", align_corners=True)
    valid = (target.abs() <= 1).all(dim=-1, keepdim=True).movedim(-1, 1)
    losses = []
    for scale in (1, 0.5):
        a, b = (F.interpolate(t, scale_factor=scale, mode="bilinear") for t in (image, warped))
        weight = F.adaptive_avg_pool2d(valid.float(), a.shape[-2:])
        losses.append((F.smooth_l1_loss(a, b, reduction="none", beta=0.1) * weight).mean())
    return sum(losses) / len(losses), warped
