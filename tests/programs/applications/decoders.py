"""Decoders and samplers, as sequence-model projects write them."""

import heapq
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from torch import nn, randint, randn, tensor


def _logsumexp(*values):
    top = max(values)
    if top == -math.inf:
        return top
    return top + math.log(sum(math.exp(v - top) for v in values))


@case(
    lambda: [(np.random.dirichlet(np.ones(4), t), b) for t, b in [(3, 2), (5, 3), (1, 4), (7, 2)]],
    reach="native",
)
def ctc_prefix_beam_search(probs, beam_size):
    beam = [((), (0.0, -math.inf))]
    for frame in np.log(probs):
        following = defaultdict(lambda: (-math.inf, -math.inf))
        for symbol, p in enumerate(frame.tolist()):
            for prefix, (blank, label) in beam:
                if symbol == 0:
                    b, n = following[prefix]
                    following[prefix] = (_logsumexp(b, blank + p, label + p), n)
                    continue
                last = prefix[-1] if prefix else None
                longer = prefix + (symbol,)
                b, n = following[longer]
                n = (
                    _logsumexp(n, blank + p)
                    if symbol == last
                    else _logsumexp(n, blank + p, label + p)
                )
                following[longer] = (b, n)
                if symbol == last:
                    b, n = following[prefix]
                    following[prefix] = (b, _logsumexp(n, label + p))
        beam = sorted(following.items(), key=lambda item: _logsumexp(*item[1]), reverse=True)
        beam = beam[:beam_size]
    return list(beam[0][0]), _logsumexp(*beam[0][1])


@dataclass
class Hypothesis:
    tokens: list
    score: float
    state: torch.Tensor

    def normalised(self, alpha=0.7):
        return self.score / ((5 + len(self.tokens)) / 6) ** alpha


@case(lambda: [(randn(4), n) for n in (3, 5, 1, 7)], reach="native")
class BeamOfHypothesisObjects(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.out = nn.Embedding(6, 4), nn.GRUCell(4, 4), nn.Linear(4, 6)

    def forward(self, context, max_len):
        live, ended = [Hypothesis([1], 0.0, context)], []
        for _ in range(max_len):
            candidates = []
            for hyp in live:
                state = self.cell(self.embed(torch.tensor([hyp.tokens[-1]])), hyp.state[None])
                scores, ids = F.log_softmax(self.out(state)[0] * 3, dim=-1).topk(2)
                for s, i in zip(scores.tolist(), ids.tolist()):
                    candidates.append(Hypothesis(hyp.tokens + [i], hyp.score + s, state[0]))
            candidates.sort(key=lambda h: -h.score)
            live = []
            for hyp in candidates[:3]:
                (ended if hyp.tokens[-1] == 0 else live).append(hyp)
            if not live:
                break
        best = max(ended or live, key=Hypothesis.normalised)
        return best.tokens, best.score


@case(lambda: [(randn(t, 4),) for t in (3, 5, 1, 8)], reach="native")
class TransducerGreedySearch(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.predict = nn.Embedding(5, 4), nn.LSTM(4, 4)
        self.joint = nn.Sequential(nn.Tanh(), nn.Linear(4, 5))

    def forward(self, encoded):
        hyp, hidden = [], None
        out, hidden = self.predict(self.embed(torch.zeros(1, 1, dtype=torch.long)), hidden)
        for t in range(encoded.size(0)):
            emitted = 0
            while emitted < 3:
                k = self.joint(encoded[t] + out.view(-1)).argmax().item()
                if k == 0:
                    break
                hyp.append((t, k))
                out, hidden = self.predict(self.embed(torch.LongTensor([[k]])), hidden)
                emitted += 1
        return hyp


@case(
    lambda: [(randint(5, (2, t)), randn(2, 5), n) for t, n in [(4, 2), (7, 3), (1, 2), (9, 1)]],
    reach="native",
)
def ban_repeated_ngrams(input_ids, scores, size):
    scores = scores.clone()
    for row, tokens in enumerate(input_ids.tolist()):
        seen = {}
        for gram in zip(*[tokens[i:] for i in range(2)]):
            seen.setdefault(gram[:-1], []).append(gram[-1])
        banned = seen.get(tuple(tokens[-1:]), [])
        if len(tokens) >= size:
            scores[row, banned] = -float("inf")
    return scores


@case(lambda: [(randint(8, (b, t)), randn(b, 8), 1.3) for b, t in [(1, 3), (2, 5), (3, 1)]])
def repetition_penalty_and_min_p(input_ids, logits, penalty):
    score = torch.gather(logits, 1, input_ids)
    logits = logits.scatter(1, input_ids, torch.where(score < 0, score * penalty, score / penalty))
    probs = torch.softmax(logits, dim=-1)
    top, _ = probs.max(dim=-1, keepdim=True)
    logits = logits.masked_fill(probs < 0.2 * top, torch.finfo(logits.dtype).min)
    entropy = torch.special.entr(logits.softmax(-1)).nansum(-1)
    return logits.argmax(-1), entropy


def _rotate_half(x):
    a, b = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return torch.cat((-b, a), dim=-1)


class KeyValueCache:
    def __init__(self):
        self.keys, self.values = [], []

    def length(self):
        return self.keys[0].shape[-2] if self.keys else 0

    def update(self, k, v, layer):
        if len(self.keys) <= layer:
            self.keys.append(k)
            self.values.append(v)
        else:
            self.keys[layer] = torch.cat([self.keys[layer], k], dim=-2)
            self.values[layer] = torch.cat([self.values[layer], v], dim=-2)
        return self.keys[layer], self.values[layer]


class _RotaryAttention(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index, self.norm = index, nn.RMSNorm(8)
        self.q, self.kv, self.o = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x, cos, sin, cache):
        b, t, _ = x.size()
        h = self.norm(x)
        q = self.q(h).view(b, t, 2, 4).transpose(1, 2)
        k, v = (part.view(b, t, 1, 4).transpose(1, 2) for part in self.kv(h).split(4, dim=2))
        q, k = q * cos + _rotate_half(q) * sin, k * cos + _rotate_half(k) * sin
        k, v = cache.update(k, v, self.index)
        k, v = k.repeat_interleave(2, dim=1), v.repeat_interleave(2, dim=1)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=t > 1)
        return x + self.o(y.transpose(1, 2).contiguous().view(b, t, -1))


@case(
    lambda: [(randint(9, (1, t)), n) for t, n in [(2, 3), (4, 2), (1, 5), (3, 0)]], reach="native"
)
class RotaryDecoderWithCacheObject(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(9, 8)
        self.layers = nn.ModuleList(_RotaryAttention(i) for i in range(2))
        self.register_buffer("inv_freq", 1.0 / (100 ** (torch.arange(0, 4, 2).float() / 4)))

    @torch.inference_mode()
    def forward(self, ids, steps):
        cache, fresh = KeyValueCache(), ids
        for _ in range(steps):
            start = cache.length()
            angles = torch.outer(torch.arange(start, start + fresh.shape[1]).float(), self.inv_freq)
            angles = torch.cat((angles, angles), dim=-1)
            x = self.embed(fresh)
            for layer in self.layers:
                x = layer(x, angles.cos(), angles.sin(), cache)
            fresh = (x[:, -1, :] @ self.embed.weight.T).argmax(dim=-1, keepdim=True)
            ids = torch.cat((ids, fresh), dim=1)
        return ids


@case(lambda: [(w,) for w in ("lower", "lowest newer", "", "wow low")], reach="native")
class BytePairEncoder:
    def __init__(self):
        merges = [("l", "o"), ("lo", "w"), ("e", "r"), ("e", "s"), ("es", "t")]
        self.ranks = {pair: i for i, pair in enumerate(merges)}
        self.ids = {t: i for i, t in enumerate([*"lowerstn", "lo", "low", "er", "es", "est"])}

    def __call__(self, text):
        ids = []
        for word in text.split():
            parts = list(word)
            while len(parts) > 1:
                pairs = list(zip(parts, parts[1:]))
                best = min(pairs, key=lambda p: self.ranks.get(p, float("inf")))
                if best not in self.ranks:
                    break
                i = pairs.index(best)
                parts[i : i + 2] = ["".join(best)]
            ids.extend(self.ids[p] for p in parts)
        return ids


@case(
    lambda: [
        (randn(t, 2, 3), torch.arange(t)[:, None] < tensor([t, max(t - 2, 1)])) for t in (3, 5, 1)
    ],
    reach="native",
)
class ConditionalRandomField(nn.Module):
    def __init__(self):
        super().__init__()
        self.start, self.end = nn.Parameter(randn(3)), nn.Parameter(randn(3))
        self.transitions = nn.Parameter(randn(3, 3))

    def forward(self, emissions, mask):
        if emissions.dim() != 3:
            raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
        assert emissions.shape[:2] == mask.shape and mask[0].all()
        score, history = self.start + emissions[0], []
        for i in range(1, emissions.size(0)):
            following, indices = (
                score.unsqueeze(2) + self.transitions + emissions[i].unsqueeze(1)
            ).max(dim=1)
            score = torch.where(mask[i].unsqueeze(1), following, score)
            history.append(indices)
        score += self.end
        ends, paths = mask.long().sum(dim=0) - 1, []
        for b in range(mask.size(1)):
            tags = [score[b].max(dim=0)[1].item()]
            for step in reversed(history[: ends[b]]):
                tags.append(step[b][tags[-1]].item())
            paths.append(tags[::-1])
        return paths


@case(lambda: [(randn(k, 6), randn(k + 1, 6), torch.rand(k)) for k in (2, 4, 1, 5)])
def speculative_acceptance(draft_logits, target_logits, noise):
    q, p = draft_logits.softmax(-1), target_logits.softmax(-1)
    tokens = q.argmax(-1)
    steps = torch.arange(len(tokens), device=tokens.device)
    accepted = noise <= p[steps, tokens] / q[steps, tokens]
    count = int(((~accepted).cumsum(-1) < 1).sum())
    if count < len(tokens):
        residual = torch.clamp(p[count] - q[count], min=0)
        residual.div_(residual.sum())
    else:
        residual = p[count]
    return torch.cat([tokens[:count], residual.argmax().reshape(1)])


@case(
    lambda: [
        (a.split(), b.split())
        for a, b in [
            ("a b c", "a c"),
            ("the cat sat", "a cat sat down"),
            ("x", "y z"),
            ("a a b", "a a b"),
        ]
    ],
    reach="native",
)
def word_error_rate_and_bleu(reference, hypothesis):
    table = [[0] * (len(hypothesis) + 1) for _ in range(len(reference) + 1)]
    for i, row in enumerate(table):
        for j in range(len(row)):
            if i == 0 or j == 0:
                row[j] = i + j
            else:
                cost = reference[i - 1] != hypothesis[j - 1]
                row[j] = min(table[i - 1][j] + 1, row[j - 1] + 1, table[i - 1][j - 1] + cost)
    precisions = []
    for n in (1, 2):
        got = Counter(tuple(hypothesis[i : i + n]) for i in range(len(hypothesis) - n + 1))
        want = Counter(tuple(reference[i : i + n]) for i in range(len(reference) - n + 1))
        precisions.append((sum((got & want).values()) + 1) / (sum(got.values()) + 1))
    return {"wer": table[-1][-1] / len(reference), "bleu": math.prod(precisions) ** 0.5}


@dataclass(order=True)
class _Partial:
    cost: float
    path: list = field(compare=False)


@case(
    lambda: [(np.random.rand(t, 3), k) for t, k in [(2, 2), (3, 4), (1, 5), (4, 1)]], reach="native"
)
def best_first_n_best_list(costs, count):
    frontier, results = [_Partial(0.0, [])], []
    while frontier and len(results) < count:
        node = heapq.heappop(frontier)
        if len(node.path) == len(costs):
            results.append((node.path, round(node.cost, 3)))
            continue
        for label, cost in enumerate(costs[len(node.path)]):
            heapq.heappush(frontier, _Partial(node.cost + float(cost), [*node.path, label]))
    return results


@case(
    lambda: [(randn(t, 4).log_softmax(-1), y) for t, y in [(4, [1, 2]), (7, [3, 3, 1]), (3, [2])]],
    reach="native",
)
def forced_alignment(emission, tokens):
    trellis = torch.full((emission.size(0) + 1, len(tokens) + 1), -float("inf"))
    trellis[0, 0] = 0
    trellis[1:, 0] = torch.cumsum(emission[:, 0], 0)
    for t, frame in enumerate(emission):
        trellis[t + 1, 1:] = torch.maximum(
            trellis[t, 1:] + frame[0], trellis[t, :-1] + frame[tokens]
        )
    j, path = len(tokens), []
    for t in range(torch.argmax(trellis[:, j]).item(), 0, -1):
        moved = (
            trellis[t - 1, j - 1] + emission[t - 1, tokens[j - 1]]
            > trellis[t - 1, j] + emission[t - 1, 0]
        )
        path.append((j - 1, t - 1, emission[t - 1, tokens[j - 1] if moved else 0].exp().item()))
        if moved:
            j -= 1
            if j == 0:
                break
    else:
        raise ValueError("failed to align")
    return path[::-1]
