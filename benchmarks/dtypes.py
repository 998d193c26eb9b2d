"""Time a layer in float32, bfloat16 and complex64, as native code and in eager PyTorch."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

import tensorscript as ts

WIDTH, HIDDEN = 768, 3072


def milliseconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, number=3, repeat=5)) / 3 * 1e3


def main() -> None:
    print(f"{'dtype':16}{'rows':>5}{'native ms':>11}{'eager ms':>10}")
    for dtype in torch.float32, torch.bfloat16, torch.complex64:
        first, second = nn.Linear(WIDTH, HIDDEN, dtype=dtype), nn.Linear(HIDDEN, WIDTH, dtype=dtype)
        layer = nn.Sequential(first, nn.Tanh(), second)
        inputs = [torch.randn(rows, WIDTH, dtype=dtype) for rows in (1, 64)]
        fast = ts.compile(layer, [(x,) for x in inputs])
        for x in inputs:
            native, eager = (milliseconds(partial(function, x)) for function in (fast, layer))
            print(f"{dtype!s:16}{len(x):5}{native:11.2f}{eager:10.2f}")


if __name__ == "__main__":
    with torch.no_grad():
        main()
