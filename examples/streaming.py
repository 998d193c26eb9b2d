"""A PyTorch module with state and two methods, saved in the middle of a stream."""

import io

import torch
from torch import nn

import tensorscript as ts


class Smoother(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.gate = nn.Linear(width, width)
        self.register_buffer("level", torch.zeros(width))
        self.seen = 0

    def forward(self, frames):
        smoothed = []
        for frame in frames:
            self.level += torch.sigmoid(self.gate(frame)) * (frame - self.level)
            smoothed.append(self.level.clone())
        self.seen += len(frames)
        return torch.stack(smoothed)

    def reset(self):
        self.level.zero_()
        self.seen = 0


@torch.no_grad()
def main():
    module = Smoother().eval()
    first, second = torch.randn(5, 4), torch.randn(9, 4)
    dynamic = {"frames": {0: "time"}}
    fast = ts.compile(module, [(first,)], dynamic, methods=["forward", "reset"])

    fast(first)
    file = io.BytesIO()
    fast.save(file)
    file.seek(0)
    resumed = ts.load(file)

    module(first)
    torch.testing.assert_close(resumed(second), module(second))
    print(f"the loaded program went on from the saved state, and has seen {resumed.seen} frames")
    resumed.reset()
    print(f"after reset: {dict(resumed.state)}")


if __name__ == "__main__":
    main()
