"""Signal processing."""

import cmath
import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from numpy.random import randn
from torch import nn


@case(lambda: [(torch.randn(n),) for n in (40, 64, 100)])
class LogMelSpectrogram(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("filters", torch.rand(4, 9))

    def forward(self, audio):
        audio = torch.cat([audio[:1], audio[1:] - 0.97 * audio[:-1]])
        spectrum = torch.stft(audio, 16, 8, window=torch.hann_window(16), return_complex=True)
        mel = torch.clamp(self.filters @ spectrum[..., :-1].abs() ** 2, min=1e-10).log10()
        return (torch.maximum(mel, mel.max() - 8.0) + 4.0) / 4.0


@case(lambda: [(randn(n), r) for n, r in [(48, 8000), (64, 16000), (90, 8000)]])
def mel_cepstral_coefficients(signal, rate):
    starts = np.arange(0, len(signal) - 32 + 1, 8)
    frames = signal[starts[:, None] + np.arange(32)] * np.hamming(32)
    power = np.absolute(np.fft.rfft(frames, 32)) ** 2 / 32
    mels = np.linspace(0, 2595 * np.log10(1 + rate / 2 / 700), 6)
    edges = np.floor(33 * 700 * (10 ** (mels / 2595) - 1) / rate)
    bank = np.zeros((4, 17))
    for m in range(1, 5):
        for k in range(int(edges[m - 1]), int(edges[m])):
            bank[m - 1, k] = (k - edges[m - 1]) / (edges[m] - edges[m - 1])
        for k in range(int(edges[m]), int(edges[m + 1])):
            bank[m - 1, k] = (edges[m + 1] - k) / (edges[m + 1] - edges[m])
    energies = np.dot(power, bank.T)
    energies = np.log(np.where(energies == 0, np.finfo(float).eps, energies))
    return energies @ np.cos(np.pi / 4 * np.outer(np.arange(4) + 0.5, np.arange(3)))


@case(lambda: [(randn(n),) for n in (4, 7, 0, 12)], reach="native")
class StreamingBiquadCascade:
    def __init__(self):
        self.sections = np.array([[0.2, 0.4, 0.2, 1, -0.4, 0.2], [1, -1.5, 0.7, 1, -0.9, 0.3]])
        self.memory = np.zeros((2, 2))

    def __call__(self, block):
        out = np.empty_like(block)
        for n, x in enumerate(block):
            for (b0, b1, b2, _, a1, a2), z in zip(self.sections, self.memory):
                y = b0 * x + z[0]
                z[0], z[1] = b1 * x - a1 * y + z[1], b2 * x - a2 * y
                x = y
            out[n] = x
        return out


@case(lambda: [(randn(n), d) for n, d in [(10, 1), (20, 3), (3, 2), (40, 5)]], reach="native")
def peaks_with_distance_and_prominence(x, distance):
    peaks = np.flatnonzero((np.diff(np.sign(np.diff(x))) < 0)) + 1
    keep = np.ones(peaks.size, dtype=bool)
    for i in np.argsort(x[peaks])[::-1]:
        if keep[i]:
            keep &= ~(np.abs(peaks - peaks[i]) <= distance)
            keep[i] = True
    found = []
    for p in peaks[keep]:
        left = next((j for j in range(p - 1, -1, -1) if x[j] > x[p]), 0)
        right = next((j for j in range(p + 1, len(x)) if x[j] > x[p]), len(x) - 1)
        found.append(
            {
                "index": int(p),
                "prominence": x[p] - max(x[left : p + 1].min(), x[p : right + 1].min()),
            }
        )
    return found


@case(lambda: [(randn(n), p) for n, p in [(16, 2), (30, 4), (50, 1)]])
def linear_prediction(x, order):
    r = np.correlate(x, x, mode="full")[len(x) - 1 :]
    a, error = np.array([1.0]), r[0]
    for k in range(1, order + 1):
        reflection = -np.dot(a, r[k:0:-1]) / error
        a = np.append(a, 0)
        a = a + reflection * a[::-1]
        error *= 1 - reflection**2
    return a, error, np.convolve(x, a, "same")


@case(lambda: [(randn(n), randn(n), t) for n, t in [(10, 2), (15, 4), (3, 3)]])
def normalised_least_mean_squares(reference, desired, taps, rate=0.5):
    weights, recent, errors = np.zeros(taps), np.zeros(taps), []
    for x, d in zip(reference, desired):
        recent = np.roll(recent, 1)
        recent[0] = x
        errors.append(d - np.inner(weights, recent))
        weights += rate * errors[-1] * recent / (1e-3 + recent @ recent)
    return weights, np.asarray(errors)


def _fft(values):
    n = len(values)
    if n <= 1:
        return values
    even, odd = _fft(values[0::2]), _fft(values[1::2])
    turned = [cmath.exp(-2j * cmath.pi * k / n) * odd[k] for k in range(n // 2)]
    return [e + t for e, t in zip(even, turned)] + [e - t for e, t in zip(even, turned)]


@case(lambda: [(randn(n).tolist(),) for n in (2, 4, 1, 16)], reach="native")
def textbook_fourier_transform(samples):
    return [abs(z) for z in _fft([complex(v) for v in samples])]


@case(
    lambda: [(torch.randn(n) * (torch.arange(n) // 16 % 2),) for n in (48, 70, 16, 130)],
    reach="native",
)
def voice_activity_segments(audio):
    frames = audio.unfold(0, 8, 4)
    level = 20 * torch.log10(frames.pow(2).mean(dim=1).sqrt() + 1e-6)
    smooth = F.avg_pool1d(level[None, None], 3, 1, 1, count_include_pad=False).flatten()
    segments, position = [], 0
    for active, run in itertools.groupby((smooth > -50).tolist()):
        length = len(list(run))
        if active and length >= 2:
            segments.append((position * 4, (position + length) * 4))
        position += length
    return segments


@case(
    lambda: [(np.sin(np.arange(n) * w), 8000) for n, w in [(60, 0.6), (80, 0.4), (64, 3.0)]],
    reach="native",
)
def pitch_by_difference_function(x, rate):
    lags = len(x) // 2
    difference = np.array([np.sum((x[:lags] - x[lag : lag + lags]) ** 2) for lag in range(lags)])
    normalised = np.insert(difference[1:] * range(1, lags) / np.cumsum(difference[1:]), 0, 1)
    lag = 2
    while lag < lags:
        if normalised[lag] < 0.1:
            while lag + 1 < lags and normalised[lag + 1] < normalised[lag]:
                lag += 1
            return rate / lag
        lag += 1
    return None


STEPS = [7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 19, 21, 23, 25, 28, 31, 34, 37, 41, 45]


@case(lambda: [((randn(n) * 40).astype(np.int16),) for n in (4, 7, 0, 20)], reach="native")
def adaptive_delta_coding_with_checksum(samples):
    predicted = index = 0
    codes, crc = [], 0xFFFF
    for sample in samples:
        gap = int(sample) - predicted
        code = min(abs(gap) * 4 // STEPS[index], 7) | (8 if gap < 0 else 0)
        change = ((code & 7) * 2 + 1) * STEPS[index] >> 3
        predicted += -change if code & 8 else change
        index = max(0, min(len(STEPS) - 1, index + (-1, -1, -1, -1, 2, 4, 6, 8)[code & 7]))
        codes.append(code)
        crc ^= code << 8
        for _ in range(8):
            crc = ((crc << 1) ^ 0x1021 if crc & 0x8000 else crc << 1) & 0xFFFF
    return np.array(codes, dtype=np.uint8), f"{crc:#06x}"


@case(lambda: [(randn(n), k) for n, k in [(8, 2), (16, 3), (32, 1)]])
def wavelet_denoising(x, levels):
    details = []
    for _ in range(levels):
        x, detail = (x[::2] + x[1::2]) / np.sqrt(2), (x[::2] - x[1::2]) / np.sqrt(2)
        details.insert(0, detail)
    cut = np.median(np.abs(details[-1])) / 0.6745
    for detail in details:
        detail = np.sign(detail) * np.clip(np.abs(detail) - cut, 0, None)
        x = np.stack([x + detail, x - detail], axis=1).ravel() / np.sqrt(2)
    return x


@case(
    lambda: [
        (torch.randn(c, n), a, b) for c, n, a, b in [(1, 12, 8, 12), (2, 20, 6, 4), (1, 9, 5, 5)]
    ]
)
def polyphase_resampling(wave, source, target):
    if source == target:
        return wave
    common = math.gcd(source, target)
    source, target = source // common, target // common
    width = math.ceil(2 * source / min(source, target))
    t = (
        torch.arange(0, -target, -1)[:, None, None] / target
        + torch.arange(-width, width + source) / source
    )
    t = (t * min(source, target)).clamp_(-2, 2)
    kernels = torch.sinc(t) * torch.cos(t * math.pi / 4) ** 2
    out = F.conv1d(F.pad(wave, (width, width + source))[:, None], kernels, stride=source)
    return out.transpose(1, 2).reshape(len(wave), -1)[
        ..., : math.ceil(target * wave.shape[-1] / source)
    ]
