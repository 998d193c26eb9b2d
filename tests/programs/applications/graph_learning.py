"""Graph algorithms, recommenders and reinforcement learning."""

import heapq
import math
from collections import Counter, defaultdict, deque

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from torch import nn, rand, randint, randn


def ratings(users, items):
    return (randint(1, 6, (users, items)) * (rand(users, items) > 0.3)).double().numpy()


@case(lambda: [(randn(n, 4), randint(0, n, (2, 2 * n))) for n in (4, 6, 9)], reach="native")
class GraphAttention(nn.Module):
    def __init__(self, heads=2, width=3):
        super().__init__()
        self.heads, self.width = heads, width
        self.lin = nn.Linear(4, heads * width, bias=False)
        self.att = nn.Parameter(randn(1, heads, 2 * width))

    def forward(self, x, edge_index):
        n = x.size(0)
        loops = torch.arange(n, device=x.device).repeat(2, 1)
        keep = edge_index[0] != edge_index[1]
        src, dst = torch.cat([edge_index[:, keep], loops], dim=1)
        h = self.lin(x).view(-1, self.heads, self.width)
        alpha = F.leaky_relu((torch.cat([h[dst], h[src]], -1) * self.att).sum(-1), 0.2)
        index = dst.unsqueeze(-1).expand_as(alpha)
        peak = alpha.new_zeros(n, self.heads).scatter_reduce_(
            0, index, alpha, reduce="amax", include_self=False
        )
        alpha = (alpha - peak.index_select(0, dst)).exp()
        total = torch.zeros_like(peak).index_add_(0, dst, alpha)
        out = torch.zeros_like(h)
        out.index_add_(0, dst, h[src] * (alpha / total[dst])[..., None])
        return F.elu(out.flatten(1))


@case(lambda: [(rand(n, n + 1).numpy(),) for n in (4, 5, 7)], reach="native")
def a_star_on_a_cost_map(costs):
    rows, cols = costs.shape
    start, goal = (0, 0), (rows - 1, cols - 1)
    frontier = [(0.0, start)]
    came_from = {start: None}
    so_far = {start: 0.0}
    while frontier:
        _, current = heapq.heappop(frontier)
        if current == goal:
            break
        for dr, dc in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            step = (current[0] + dr, current[1] + dc)
            if not (0 <= step[0] < rows and 0 <= step[1] < cols):
                continue
            cost = so_far[current] + 1 + float(costs[step])
            if cost < so_far.get(step, math.inf):
                so_far[step] = cost
                came_from[step] = current
                guess = sum(abs(a - b) for a, b in zip(step, goal))
                heapq.heappush(frontier, (cost + guess, step))
    path, node = [], goal
    while node is not None:
        path.append(node)
        node = came_from[node]
    return path[::-1], so_far[goal]


@case(lambda: [(randint(0, n, (2 * n, 2)).tolist(), n) for n in (4, 6, 9)], reach="native")
def betweenness_centrality(edges, n):
    graph = defaultdict(set)
    for u, v in edges:
        if u != v:
            graph[u].add(v)
            graph[v].add(u)
    centrality = dict.fromkeys(range(n), 0.0)
    for source in range(n):
        order, parents = [], {v: [] for v in range(n)}
        paths, depth = Counter({source: 1}), {source: 0}
        queue = deque([source])
        while queue:
            v = queue.popleft()
            order.append(v)
            for w in sorted(graph[v]):
                if w not in depth:
                    depth[w] = depth[v] + 1
                    queue.append(w)
                if depth[w] == depth[v] + 1:
                    paths[w] += paths[v]
                    parents[w].append(v)
        delta = dict.fromkeys(order, 0)
        for w in reversed(order):
            for v in parents[w]:
                delta[v] += paths[v] / paths[w] * (1 + delta[w])
            if w != source:
                centrality[w] += delta[w]
    return {v: c / ((n - 1) * (n - 2)) for v, c in centrality.items()}


@case(lambda: [(ratings(u, i), 2) for u, i in [(4, 5), (5, 6), (7, 4)]], reach="native")
def implicit_alternating_least_squares(counts, rank):
    users, items = counts.shape
    x = np.cos(np.arange(users * rank)).reshape(users, rank) * 0.1
    y = np.sin(np.arange(items * rank) + 1).reshape(items, rank) * 0.1

    def half_step(matrix, solved, fixed):
        gram = fixed.T.dot(fixed) + 0.1 * np.identity(rank)
        for u, row in enumerate(matrix):
            (seen,) = row.nonzero()
            confidence = 1 + 4 * np.log1p(row[seen])
            a = gram + (fixed[seen].T * (confidence - 1)) @ fixed[seen]
            solved[u] = np.linalg.solve(a, confidence @ fixed[seen])

    for _ in range(3):
        half_step(counts, x, y)
        half_step(counts.T, y, x)
    scores = np.einsum("uk,ik->ui", x, y)
    np.putmask(scores, counts > 0, -1.0)
    return scores


@case(lambda: [(randn(b, 8), rand(b, 8) > 0.6, [1, 3, 5]) for b in (2, 3, 5)], reach="native")
def ranking_metrics(scores, relevant, cutoffs):
    _, top = scores.topk(max(cutoffs), dim=1)
    hits = relevant.gather(1, top).float()
    positives = relevant.sum(1).clamp_min(1)
    report = {}
    for k in cutoffs:
        discount = torch.log2(torch.arange(2, k + 2, dtype=torch.float)).reciprocal()
        ideal = torch.stack([discount[: min(int(p), k)].sum() for p in positives])
        report[f"ndcg@{k}"] = ((hits[:, :k] @ discount) / ideal).mean().item()
        report[f"recall@{k}"] = (hits[:, :k].sum(1) / positives).mean().item()
        ranks = torch.arange(1, k + 1)
        report["mrr@%d" % k] = (hits[:, :k] / ranks).max(dim=1).values.mean().item()
    return report


@case(lambda: [(randn(b, 3), randint(0, 5, (b, 3))) for b in (2, 3, 1)], reach="native")
class DotInteractionRanker(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleDict({k: nn.Embedding(5, 4) for k in ("user", "item", "hour")})
        self.bottom = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.PReLU())
        self.top = nn.Linear(10, 1)

    def forward(self, dense, sparse):
        base = self.bottom(dense.sign() * dense.abs().log1p())
        fields = [table(sparse[:, i]) for i, table in enumerate(self.tables.values())]
        stacked = torch.stack([base, *fields], dim=1)
        pairs = torch.bmm(stacked, stacked.mT)
        i, j = torch.tril_indices(*pairs.shape[1:], offset=-1)
        logit = self.top(torch.hstack((base, pairs[:, i, j])))
        return logit.squeeze(-1).sigmoid().clip(1e-4, 1 - 1e-4)


@case(lambda: [(randn(b, 4), randn(b, 2), randn(b)) for b in (3, 5, 8)], reach="native")
class ClippedPolicyObjective(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        self.log_std = nn.Parameter(torch.zeros(2))

    def forward(self, obs, actions, advantages):
        mean = self.mean(obs)
        policy = torch.distributions.Normal(mean, self.log_std.exp().expand_as(mean))
        old = torch.distributions.Normal(torch.zeros_like(mean), 1.0)
        log_ratio = (policy.log_prob(actions) - old.log_prob(actions)).sum(axis=-1)
        ratio = log_ratio.exp()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        loss = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        info = dict(
            kl=torch.distributions.kl_divergence(old, policy).mean().item(),
            entropy=policy.entropy().mean().item(),
            clipped=(ratio.gt(1.2) | ratio.lt(0.8)).float().mean().item(),
        )
        return loss, info


@case(lambda: [(randn(b, 7).softmax(-1), randn(b), rand(b) > 0.7) for b in (2, 4, 5)], "native")
def categorical_bellman_projection(next_dist, rewards, dones):
    batch, atoms = next_dist.shape
    support = torch.linspace(-3, 3, atoms).to(next_dist)
    target = rewards.unsqueeze(1) + 0.9 * (~dones).unsqueeze(1) * support
    position = (target.clamp_(min=-3, max=3) + 3) / (6 / (atoms - 1))
    low, high = position.floor().to(torch.int64), position.ceil().to(torch.int64)
    low[(high > 0) * (low == high)] -= 1
    high[(low < atoms - 1) * (low == high)] += 1
    offset = (torch.arange(batch) * atoms).unsqueeze(1).expand(batch, atoms)
    mass = next_dist.new_zeros(batch, atoms)
    mass.view(-1).index_add_(0, (low + offset).view(-1), (next_dist * (high - position)).view(-1))
    mass.view(-1).index_add_(0, (high + offset).view(-1), (next_dist * (position - low)).view(-1))
    return mass


@case(
    lambda: [(rand(s, 2, s).softmax(-1).double().numpy(), randn(s, 2).numpy()) for s in (3, 4, 6)],
    reach="native",
)
def policy_iteration(transitions, rewards):
    states, actions = rewards.shape
    policy = np.zeros(states, dtype=int)
    history = []
    while True:
        chosen = np.eye(actions)[policy]
        dynamics = np.einsum("sa,sat->st", chosen, transitions)
        gain = np.take_along_axis(rewards, policy[:, np.newaxis], axis=1).ravel()
        values = np.linalg.inv(np.eye(states) - 0.9 * dynamics) @ gain
        history.append(values.mean())
        improved = np.argmax(rewards + 0.9 * np.tensordot(transitions, values, axes=1), axis=1)
        if np.array_equal(improved, policy):
            return policy, values, np.asarray(history)
        policy = improved
