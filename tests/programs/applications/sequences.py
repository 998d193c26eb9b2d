"""Taggers, aligners, samplers and text scores."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from torch import nn


def _masked_batches():
    def batch(size, length):
        lengths = torch.randint(1, length + 1, (size,))
        return torch.randn(size, length, 5), torch.arange(length) < lengths[:, None]

    return [batch(2, 6), batch(3, 4), batch(1, 1), batch(5, 11)]


@case(_masked_batches, reach="native")
class ConditionalRandomField(nn.Module):
    def __init__(self):
        super().__init__()
        self.opening = nn.Parameter(torch.randn(5))
        self.closing = nn.Parameter(torch.randn(5))
        self.moves = nn.Parameter(torch.randn(5, 5))

    def forward(self, emissions, mask):
        emissions, mask = emissions.transpose(0, 1), mask.transpose(0, 1)
        assert mask[0].all(), "every sentence needs a word"
        best = total = self.opening + emissions[0]
        history = []
        for word, present in zip(emissions[1:], mask[1:]):
            longer, sources = (best.unsqueeze(2) + self.moves + word.unsqueeze(1)).max(dim=1)
            summed = torch.logsumexp(total.unsqueeze(2) + self.moves + word.unsqueeze(1), dim=1)
            best = torch.where(present.unsqueeze(1), longer, best)
            total = torch.where(present.unsqueeze(1), summed, total)
            history.append(sources)
        ends, paths = mask.long().sum(dim=0) - 1, []
        for row in range(mask.size(1)):
            tags = [(best[row] + self.closing).argmax().item()]
            for sources in reversed(history[: ends[row]]):
                tags.append(sources[row][tags[-1]].item())
            tags.reverse()
            paths.append(tags)
        return paths, (total + self.closing).logsumexp(1)


class Segment(NamedTuple):
    token: int
    start: int
    end: int
    score: float


@case(
    lambda: [
        (torch.randn(frames, 6).log_softmax(-1), tokens)
        for frames, tokens in [(9, [1, 2]), (14, [3, 3, 5]), (4, [4]), (30, [1, 5, 2, 2, 4])]
    ],
    reach="native",
)
def forced_alignment(emission, tokens):
    frames = emission.size(0)
    trellis = emission.new_full((frames + 1, len(tokens) + 1), -float("inf"))
    trellis[0, 0] = 0
    trellis[1:, 0] = torch.cumsum(emission[:, 0], 0)
    for t in range(frames):
        trellis[t + 1, 1:] = torch.maximum(
            trellis[t, 1:] + emission[t, 0], trellis[t, :-1] + emission[t, tokens]
        )
    j = len(tokens)
    end = int(torch.argmax(trellis[:, j]))
    segments = []
    for t in range(end, 0, -1):
        stayed = trellis[t - 1, j] + emission[t - 1, 0]
        moved = trellis[t - 1, j - 1] + emission[t - 1, tokens[j - 1]]
        if moved > stayed:
            chance = emission[t - 1, tokens[j - 1]].exp().item()
            segments.insert(0, Segment(tokens[j - 1], t - 1, end, chance))
            end, j = t - 1, j - 1
            if j == 0:
                break
    else:
        raise ValueError("the transcript does not fit")
    return segments


def _grams(words, n):
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


@case(
    lambda: [
        ("the cat sat on the mat", "the cat is on the mat"),
        ("A b c d e", "a b c d e f g"),
        ("one", "two words"),
        ("to be or not to be", "to be or not to be"),
    ],
    reach="native",
)
def smoothed_bleu(candidate, reference):
    said, meant = candidate.lower().split(), reference.lower().split()
    logs = []
    for n in range(1, 4):
        overlap = _grams(said, n) & _grams(meant, n)
        possible = max(len(said) - n + 1, 0)
        logs.append(math.log((sum(overlap.values()) + 1) / (possible + 1)))
    brevity = 1.0 if len(said) > len(meant) else math.exp(1 - len(meant) / len(said))
    return brevity * math.exp(sum(logs) / len(logs))


@case(
    lambda: [
        (["red fish", "blue fish fish", "old boat"], "fish"),
        (["a b", "b c c"], "c a"),
        (["x"], "y"),
        (["sun rain", "rain rain wind", "wind", "snow sun sun"], "sun wind"),
    ],
    reach="native",
)
def okapi_ranking(documents, query):
    postings = defaultdict(dict)
    lengths = np.array([len(text.split()) for text in documents], dtype=float)
    for number, text in enumerate(documents):
        for word, count in Counter(text.split()).items():
            postings[word][number] = count
    scores = np.zeros(len(documents))
    for word in query.split():
        if word not in postings:
            continue
        found = len(postings[word])
        rarity = np.log1p((len(documents) - found + 0.5) / (found + 0.5))
        for number, count in postings[word].items():
            damping = 1.2 * (0.25 + 0.75 * lengths[number] / lengths.mean())
            scores[number] += rarity * count * 2.2 / (count + damping)
    return [(int(i), float(scores[i])) for i in np.argsort(-scores, kind="stable") if scores[i]]


@case(
    lambda: [("GATTACA", "GCATGCA"), ("ACGT", "TTACGG"), ("A", "C"), ("TGTTACGG", "GGTTGACTA")],
    reach="native",
)
def local_alignment(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1), dtype=np.int32)
    for i, a in enumerate(first, 1):
        for j, b in enumerate(second, 1):
            diagonal = table[i - 1, j - 1] + (3 if a == b else -3)
            table[i, j] = max(0, diagonal, table[i - 1, j] - 2, table[i, j - 1] - 2)
    i, j = np.unravel_index(table.argmax(), table.shape)
    top, bottom = "", ""
    while table[i, j] > 0:
        if table[i, j] == table[i - 1, j] - 2:
            top, bottom, i = first[i - 1] + top, "-" + bottom, i - 1
        elif table[i, j] == table[i, j - 1] - 2:
            top, bottom, j = "-" + top, second[j - 1] + bottom, j - 1
        else:
            top, bottom, i, j = first[i - 1] + top, second[j - 1] + bottom, i - 1, j - 1
    return f"{top}\n{bottom}", int(table.max())


@case(lambda: [(torch.randn(b, n, 8),) for b, n in [(1, 5), (2, 9), (3, 1), (2, 20)]], "native")
class SelectiveStateSpace(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.narrow = nn.Linear(8, 24), nn.Linear(12, 8)
        self.mix = nn.Conv1d(12, 12, 3, groups=12, padding=2)
        self.select, self.pace = nn.Linear(12, 2 + 8, bias=False), nn.Linear(2, 12)
        self.log_decay = nn.Parameter(torch.arange(1, 5).float().log().repeat(12, 1))

    def forward(self, x):
        batch, length, _ = x.shape
        x, gate = self.widen(x).chunk(2, dim=-1)
        x = F.silu(self.mix(x.mT)[..., :length].mT)
        delta, into, out_of = self.select(x).split([2, 4, 4], dim=-1)
        delta = F.softplus(self.pace(delta))
        decay = torch.einsum("bld,dn->bldn", delta, -self.log_decay.exp()).exp()
        drive = torch.einsum("bld,bln,bld->bldn", delta, into, x)
        state, ys = torch.zeros((batch, 12, 4), device=x.device), []
        for i in range(length):
            state = decay[:, i] * state + drive[:, i]
            ys.append(torch.einsum("bdn,bn->bd", state, out_of[:, i]))
        return self.narrow((torch.stack(ys, dim=1) + x) * F.silu(gate))


@case(
    lambda: [(torch.randn(b, n), steps) for b, n, steps in [(2, 4, 5), (3, 4, 8), (1, 4, 1)]],
    reach="native",
)
class MultistepDiffusionSampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.Mish(), nn.Linear(16, 4))

    def denoise(self, x, sigma):
        angles = sigma.log() / 4 * torch.logspace(0, 1, 2)
        time = torch.cat([angles.sin(), angles.cos()]).expand(len(x), -1)
        scale = (sigma**2 + 1).rsqrt()
        return x * scale**2 + sigma * scale * self.net(torch.hstack([x * scale, time]))

    @torch.no_grad()
    def forward(self, noise, steps):
        ramp = torch.linspace(0, 1, steps)
        sigmas = (10 ** (1 / 7) + ramp * (0.1 ** (1 / 7) - 10 ** (1 / 7))) ** 7
        sigmas = torch.cat([sigmas, sigmas.new_zeros([1])])
        x, earlier = noise * sigmas[0], None
        time_of = lambda sigma: sigma.log().neg()
        for i in range(len(sigmas) - 1):
            clean = self.denoise(x, sigmas[i])
            h = time_of(sigmas[i + 1]) - time_of(sigmas[i])
            if earlier is None or sigmas[i + 1] == 0:
                target = clean
            else:
                ratio = (time_of(sigmas[i]) - time_of(sigmas[i - 1])) / h
                target = (1 + 1 / (2 * ratio)) * clean - earlier / (2 * ratio)
            x = sigmas[i + 1] / sigmas[i] * x - (-h).expm1() * target
            earlier = clean
        return x


@case(lambda: [(torch.randn(n, 6), k) for n, k in [(5, 2), (9, 3), (1, 1), (20, 3)]], "native")
class ResidualQuantizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.books = nn.ModuleList(nn.Embedding(10, 6) for _ in range(3))

    def forward(self, x, stages=None):
        left, codes, usage = x, [], {}
        for depth, book in enumerate(self.books[: stages or len(self.books)]):
            code = torch.cdist(left, book.weight).argmin(-1)
            left = left - book(code)
            share = torch.bincount(code, minlength=book.num_embeddings) / code.numel()
            usage[f"perplexity_{depth}"] = torch.exp(-(share * (share + 1e-7).log()).sum())
            codes.append(code)
        return x - left, torch.stack(codes), usage


@case(
    lambda: [(np.random.randint(0, 4, n), rounds) for n, rounds in [(12, 2), (30, 4), (2, 1)]],
    reach="native",
)
def baum_welch(seen, rounds):
    start = np.array([0.6, 0.4])
    moves = np.array([[0.7, 0.3], [0.4, 0.6]])
    emits = np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]])
    length, likelihoods = len(seen), []
    for _ in range(rounds):
        alpha, beta, scale = np.empty((length, 2)), np.ones((length, 2)), np.empty(length)
        for t, symbol in enumerate(seen):
            alpha[t] = (start if t == 0 else alpha[t - 1] @ moves) * emits[:, symbol]
            scale[t] = alpha[t].sum()
            alpha[t] /= scale[t]
        for t in reversed(range(length - 1)):
            beta[t] = moves @ (emits[:, seen[t + 1]] * beta[t + 1]) / scale[t + 1]
        gamma = alpha * beta
        ahead = emits[:, seen[1:]].T * beta[1:] / scale[1:, np.newaxis]
        counts = np.einsum("ti,ij,tj->ij", alpha[:-1], moves, ahead)
        start, moves = gamma[0], counts / counts.sum(axis=1, keepdims=True)
        emits = np.column_stack([gamma[seen == k].sum(0) for k in range(emits.shape[1])])
        emits /= gamma.sum(0)[:, None]
        likelihoods.append(np.log(scale).sum())
    return moves, emits, np.asarray(likelihoods)


@case(
    lambda: [(torch.randn(n), torch.randn(n), 3) for n in (8, 15, 3, 40)],
    reach="native",
)
def answer_spans(starts, ends, count):
    scores = torch.outer(starts.softmax(0), ends.softmax(0)).triu().tril(4)
    answers = []
    for flat in scores.flatten().argsort(descending=True)[: count * 2].tolist():
        first, last = divmod(flat, scores.shape[1])
        if any(first <= kept["end"] and kept["start"] <= last for kept in answers):
            continue
        answers.append({"start": first, "end": last, "score": float(scores[first, last])})
    return sorted(answers, key=lambda answer: answer["start"])[:count]
