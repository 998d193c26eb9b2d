"""ResNet-18 and GPT-2's generation loop, with random weights."""

import torch
import torch.nn.functional as F
from torch import nn


def _normed_conv(inputs, outputs, width, stride):
    conv = nn.Conv2d(inputs, outputs, width, stride, width // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = _normed_conv(inputs, outputs, 3, stride)
        self.second = _normed_conv(outputs, outputs, 3, 1)
        self.skip = nn.Identity() if stride == 1 else _normed_conv(inputs, outputs, 1, stride)

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = _normed_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(BasicBlock, widths, widths[1:]), *head).eval()


class DecoderBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.perceptron = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU("tanh"), narrow)

    def forward(self, x, past, hidden):
        parts = self.project(x).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        past = torch.cat([past, parts[1:]], 2)
        scores = parts[0] @ past[0].mT / parts.size(3) ** 0.5
        mixed = scores.masked_fill(hidden, -torch.inf).softmax(2) @ past[1]
        x = x + self.merge(mixed.transpose(0, 1).flatten(1))
        return x + self.perceptron(x), past


class Gpt2(nn.Module):
    """Generates greedily, with a cache of keys and values, until it picks its last token."""

    def __init__(self, layers=12, width=768, heads=12, vocabulary=50257):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(1024, width)
        self.blocks = nn.ModuleList(DecoderBlock(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.register_buffer("no_past", torch.zeros(2, heads, 0, width // heads))
        self.stop = vocabulary - 1

    def forward(self, text, most: int):
        pasts, new = [self.no_past for _ in self.blocks], text
        for _ in range(most):
            everywhere = torch.arange(len(text), device=text.device)
            here = everywhere[len(text) - len(new) :]
            x = self.tokens(new) + self.positions(here)
            for at, block in enumerate(self.blocks):
                x, pasts[at] = block(x, pasts[at], everywhere > here[:, None])
            new = (self.norm(x[-1:]) @ self.tokens.weight.T).argmax(1)
            text = torch.cat([text, new])
            if new.item() == self.stop:
                break
        return text
