"""The programs that the files in api/format_1 were made from. Never change what they compute."""

import dataclasses
import enum
import math
import random
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import tensorscript as ts


def ramp(*shape):
    """Numbers that depend on no library's random generator."""
    return torch.sin(torch.arange(float(math.prod(shape))) * 1.7).reshape(shape)


def filled(module, scale=1.0):
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(ramp(*tensor.shape).abs() * scale + 0.1)
    return module.eval()


def arithmetic(x, n):
    functions = np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh
    functions += np.arcsinh, np.arctanh, np.exp, np.expm1, np.exp2, np.log, np.log1p, np.log2
    functions += np.log10, np.sqrt, np.cbrt, np.floor, np.ceil, np.trunc, np.rint, np.sign
    functions += np.negative, np.abs, np.signbit, np.isnan
    pairs = np.power, np.arctan2, np.hypot, np.fmod, np.mod, np.floor_divide, np.copysign
    pairs += np.maximum, np.minimum, np.nextafter, np.less_equal, np.not_equal, np.divide
    bits = (n & 6 | n ^ 9) << 2 >> 1, ~n, n // 3, n % 3, x.view(np.int64) >> 52
    others = np.arccosh(x + 1), math.erf(x[0]), math.erfc(x[0]), math.lgamma(x[0])
    return [f(x) for f in functions], [f(x, x[::-1]) for f in pairs], bits, others


def arrays(x):
    y = x.copy()
    y[0, ::2] = -1
    y[[1, 1], [0, 2]] += 5
    order = np.argsort(y[1], kind="stable")
    views = y.T.reshape(-1), np.ascontiguousarray(y[:, None, 1:]), np.broadcast_to(y[0], (2, 4))
    windows = np.lib.stride_tricks.sliding_window_view(y[1], 2).sum(1)
    picked = y[y > 0], y[:, order], np.where(y > 0, y, 0), np.concatenate([x, y]), y.argmax(1)
    made = np.cumsum(y, 1), y @ x.T, np.arange(len(x)), np.array(y[0].tolist()), y.prod()
    rows = np.concatenate([y[i, :i] for i in range(len(y))])
    return y.diagonal(), rows, views, windows, picked, made, np.random.random(3).shape


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Pair(NamedTuple):
    size: Size
    root: complex


@dataclasses.dataclass
class Box:
    count: int
    label: str | None


class Refused(ValueError):
    pass


def _paths(n):
    return 1 if n < 2 else _paths(n - 1) + _paths(n - 2)


def values(box, items, table, *more, scale=1.5):
    if box.count < 0:
        raise Refused("negative", box.count)
    box.count += _paths(len(items)) + sum(more)
    items.append(items.pop(0) * 2)
    table[items[0]] = scale
    random.seed(box.count)
    print(end="")
    label = None if box.label is None else f"{float(box.label) * scale:.2f}"
    pair = Pair(Size.LARGE if box.count > 9 else Size.SMALL, complex(scale, 1))
    return Box(box.count, label), pair, set(items), items is (items if scale > 1 else [])


def _scaled(x, factor):
    return x * factor


def forked(x):
    futures = [ts.fork(_scaled, x, factor) for factor in (2, 3)]
    return ts.wait(futures[0]) + ts.wait(futures[1]), x.bfloat16(), torch.complex(x, x)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.second.weight = self.first.weight
        self.register_buffer("level", torch.zeros(16))
        self.seen = []

    def forward(self, image):
        x = F.max_pool2d(self.norm(self.conv(image)).relu(), 2).flatten(1)
        x = F.gelu(F.layer_norm(self.first(x), (16,)))
        x = F.scaled_dot_product_attention(x[None], x[None], x[None])[0]
        self.level += x.sigmoid().mean(0)
        self.seen.append(len(image))
        return self.second(x).softmax(1) + self.level, sum(self.seen)


# Each function, and what makes its arguments.
CALLS = {
    arithmetic: lambda: (np.linspace(0.1, 0.9, 4), np.arange(-3, 9)),
    arrays: lambda: (ramp(3, 4).double().numpy(),),
    values: lambda: (Box(4, "2.5"), [1, 2, 3], {7: 0.5}, 1, 2),
    forked: lambda: (ramp(3),),
}
