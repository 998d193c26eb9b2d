"""Programs of the same kinds as the others, written after the compiler was tuned on those.

One that it has been tuned on since is not marked as held out.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workload import workload


def cluster(points: Tensor, centres: Tensor, tolerance: float) -> Tensor:
    moved = torch.tensor(1e9)
    while bool(moved > tolerance):
        distances = (points[:, None, :] - centres[None, :, :]).pow(2).sum(-1)
        members = (distances.argmin(1)[:, None] == torch.arange(centres.size(0))).float()
        updated = members.t() @ points / members.sum(0).clamp(min=1.0)[:, None]
        moved = (updated - centres).abs().max()
        centres = updated
    return centres


@workload("loops", is_held_out=True)
def kmeans():
    def blobs(count):
        points = 2 * torch.randn(12, 8)[torch.randint(12, (count,))] + torch.randn(count, 8)
        return points, points[:12].clone(), 1e-4

    return cluster, [blobs(2000), blobs(150)]


def transport(cost: Tensor, blur: float, steps: int) -> Tensor:
    """Sinkhorn's iteration, in logarithms."""
    scores = -cost / blur
    rows, columns = torch.zeros(cost.size(0)), torch.zeros(cost.size(1))
    for _ in range(steps):
        rows = -torch.logsumexp(scores + columns[None, :], 1)
        columns = -torch.logsumexp(scores + rows[:, None], 0)
    return torch.exp(scores + rows[:, None] + columns[None, :])


@workload("loops")
def sinkhorn():
    return transport, [(torch.rand(200, 160), 0.05, 12), (torch.rand(9, 21), 0.1, 3)]


def focal(logits: Tensor, targets: Tensor) -> Tensor:
    chances = torch.sigmoid(logits)
    entropy = F.softplus(logits) - logits * targets
    right = chances * targets + (1 - chances) * (1 - targets)
    balance = 0.25 * targets + 0.75 * (1 - targets)
    return (balance * (1 - right) ** 2 * entropy).sum(-1)


@workload("fusion", is_held_out=True)
def focal_loss():
    return focal, [(3 * torch.randn(n, 80), (torch.rand(n, 80) < 0.05).float()) for n in (8400, 30)]


def orbit(positions, velocities, masses, steps):
    positions, velocities = positions.copy(), velocities.copy()
    for _ in range(steps):
        apart = positions[None, :, :] - positions[:, None, :]
        squared = (apart * apart).sum(axis=2) + 0.1
        pull = masses / (squared * np.sqrt(squared))
        velocities += 0.01 * (apart * pull[:, :, None]).sum(axis=1)
        positions += 0.01 * velocities
    return positions


@workload("numpy", is_held_out=True)
def nbody():
    def bodies(count, steps):
        return *np.random.randn(2, count, 3), np.random.rand(count) / count, steps

    return orbit, [bodies(100, 20), bodies(7, 3)]


def equalise(signal, sections):
    """Second-order filters in series, on each channel."""
    out = signal.copy()
    for channel in range(out.shape[0]):
        for b0, b1, b2, a1, a2 in sections:
            first, second = 0.0, 0.0
            for t in range(out.shape[1]):
                x = out[channel, t]
                y = b0 * x + first
                first, second = b1 * x - a1 * y + second, b2 * x - a2 * y
                out[channel, t] = y
    return out / np.abs(out).max()


@workload("numpy")
def biquads():
    def recording(channels, length, count):
        return np.random.randn(channels, length), np.random.uniform(-0.45, 0.45, (count, 5))

    return equalise, [recording(8, 4000, 4), recording(2, 50, 3)]


def convolve(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, momentum=1.0))


class InvertedResidual(nn.Module):
    """A depthwise convolution between two pointwise ones, with a gate on each channel."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int):
        super().__init__()
        wide = 4 * inputs
        self.has_skip = inputs == outputs and stride == 1
        self.expand = convolve(inputs, wide, 1)
        self.spread = convolve(wide, wide, size, stride, wide)
        self.squeeze, self.excite = nn.Conv2d(wide, inputs, 1), nn.Conv2d(inputs, wide, 1)
        self.project = convolve(wide, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = F.silu(self.spread(F.silu(self.expand(x))))
        gate = self.excite(F.relu(self.squeeze(y.mean((2, 3), keepdim=True))))
        y = self.project(y * torch.sigmoid(gate))
        return x + y if self.has_skip else y


@workload("models", is_held_out=True)
def mobile_net():
    blocks = [(16, 24, 3, 2), (24, 24, 3, 1), (24, 40, 5, 2), (40, 40, 5, 1), (40, 80, 3, 2)]
    blocks += [(80, 80, 3, 1), (80, 160, 5, 2), (160, 160, 5, 1)]
    model = nn.Sequential(
        convolve(3, 16, 3, 2),
        nn.SiLU(),
        *(InvertedResidual(*block) for block in blocks),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(160, 1000),
    )
    model(torch.randn(2, 3, 224, 224))  # the weights are random, and this fits the norms to them
    return model.eval(), [(torch.randn(1, 3, 224, 224),) for _ in range(2)]
