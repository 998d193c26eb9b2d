"""Trains a hand-written recurrent cell in an ordinary PyTorch loop, eagerly and compiled.

The task is to add the two marked numbers of a sequence. The two loss curves are printed side by
side, with the time that each run took.
"""

import argparse
import copy
import time

import torch
import torch.nn.functional as F
from torch import nn

import tensorscript as ts


class Adder(nn.Module):
    """A gated cell with layer normalisation, for which PyTorch has no fused kernel."""

    def __init__(self, width=32):
        super().__init__()
        self.read, self.recall = nn.Linear(2, 2 * width), nn.Linear(width, 2 * width, bias=False)
        self.answer = nn.Linear(width, 1)

    def forward(self, steps):
        hidden = steps.new_zeros(steps.size(1), self.answer.in_features)
        for step in steps:
            both = self.read(step) + self.recall(hidden)
            gate, new = F.layer_norm(both, both.shape[1:]).chunk(2, 1)
            hidden = torch.lerp(hidden, torch.tanh(new), torch.sigmoid(gate - 2))
        return self.answer(hidden)[:, 0]


def batch(size=32):
    length = int(torch.randint(20, 40, ()))
    numbers = torch.rand(length, size)
    marks = torch.zeros(length, size).scatter(0, torch.rand(length, size).argsort(0)[:2], 1.0)
    return torch.stack([numbers, marks], 2), (numbers * marks).sum(0)


def train(model, steps):
    """The loss of each step, and the seconds that all but the first took."""
    torch.manual_seed(1)
    optimiser, losses, times = torch.optim.Adam(model.parameters(), 0.01), [], []
    for _ in range(steps):
        inputs, wanted = batch()
        loss = F.mse_loss(model(inputs), wanted)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())
        times.append(time.perf_counter())
    return torch.tensor(losses), times[-1] - times[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    model = Adder()
    twin = ts.jit(copy.deepcopy(model))
    (eager, eager_seconds), (compiled, compiled_seconds) = train(model, steps), train(twin, steps)
    print(f"{'steps':>7} {'eager':>9} {'compiled':>9}")
    for part in torch.arange(steps).chunk(10):
        print(f"{part[-1] + 1:7d} {eager[part].mean():9.5f} {compiled[part].mean():9.5f}")
    print(f"{'seconds':>7} {eager_seconds:9.2f} {compiled_seconds:9.2f}")


if __name__ == "__main__":
    main()
