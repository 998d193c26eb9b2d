"""Time models whose authors chose a lower precision, as native code and in eager PyTorch.

python benchmarks/precisions.py                       every model in every form
python benchmarks/precisions.py -k resnet18.static    those whose names contain this
python benchmarks/precisions.py --jit                 `ts.jit` in place of `ts.compile`
"""

import argparse
import copy
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.utils._pytree import tree_leaves

import tensorscript as ts

sys.path.insert(0, str(Path(__file__).parent / "workloads"))
import models

Calls = list[tuple[Any, ...]]
# Idle threads spin for a while, and would slow the other side's.
SETTLING_SECONDS = 0.2


def perceptron() -> tuple[nn.Module, Calls]:
    layers = nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024)
    return nn.Sequential(*layers).eval(), [(torch.randn(rows, 1024),) for rows in (1, 3)]


def lstm() -> tuple[nn.Module, Calls]:
    calls = [(torch.randn(steps, 1, 256),) for steps in (50, 9)]
    return nn.Sequential(nn.LSTM(256, 512, 2)).eval(), calls


class Inverted(nn.Module):
    """A block of MobileNetV2."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = 6 * inputs
        widening = nn.Conv2d(inputs, wide, 1), nn.ReLU6()
        depthwise = nn.Conv2d(wide, wide, 3, stride, 1, groups=wide), nn.ReLU6()
        self.body = nn.Sequential(*widening, *depthwise, nn.Conv2d(wide, outputs, 1))
        self.is_residual = stride == 1

    def forward(self, x: torch.Tensor) -> Any:
        return x + self.body(x) if self.is_residual else self.body(x)


def mobile_net() -> tuple[nn.Module, Calls]:
    stages = [(16, 24, 2), (24, 24, 1), (24, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)]
    blocks = nn.Conv2d(3, 16, 3, 2, 1), *(Inverted(*stage) for stage in stages)
    return nn.Sequential(*blocks).eval(), [(torch.randn(1, 3, 224, 224),)]


class Ragged(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bags = nn.EmbeddingBag(100_000, 64, mode="sum")

    def forward(self, ids: torch.Tensor, starts: torch.Tensor) -> Any:
        return self.bags(ids, starts)


def bags() -> tuple[nn.Module, Calls]:
    calls = [(torch.randint(100_000, (rows, 40)),) for rows in (512, 7)]
    return nn.Sequential(nn.EmbeddingBag(100_000, 64, mode="sum")).eval(), calls


def ragged_bags() -> tuple[nn.Module, Calls]:
    starts = (torch.arange(rows) * 40 + torch.arange(rows) % 7 for rows in (512, 7))
    calls = [(torch.randint(100_000, (40 * len(it),)), it) for it in starts]
    return Ragged().eval(), calls


def uneven_bags() -> tuple[nn.Module, Calls]:
    lengths = (1 + 250 * torch.rand(rows) ** 6 for rows in (512, 7))
    ends = (it.long().cumsum(0) for it in lengths)
    calls = [(torch.randint(100_000, (int(it[-1]),)), it[:-1] - it[0]) for it in ends]
    return Ragged().eval(), calls


def with_byte_rows(model: nn.Module, calls: Calls) -> tuple[nn.Module, Calls]:
    chosen = {nn.EmbeddingBag: quantization.float_qparams_weight_only_qconfig}
    return quantization.quantize_dynamic(model, chosen), calls


class Autocast(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        with torch.autocast("cpu"):
            return self.model(x)


def converted(dtype: torch.dtype, model: nn.Module, calls: Calls) -> tuple[nn.Module, Calls]:
    return model.to(dtype), [(x.to(dtype) if x.is_floating_point() else x,) for (x,) in calls]


def static(model: nn.Module, calls: Calls) -> tuple[nn.Module, Calls]:
    prepared = quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping(), calls[0])
    for args in calls:
        prepared(*args)
    return quantize_fx.convert_fx(prepared), calls


FORMS: dict[str, Callable[[nn.Module, Calls], tuple[nn.Module, Calls]]] = {
    "float32": lambda model, calls: (model, calls),
    "bfloat16": partial(converted, torch.bfloat16),
    "float16": partial(converted, torch.float16),
    "autocast": lambda model, calls: (Autocast(model), calls),
    "dynamic": lambda model, calls: (quantization.quantize_dynamic(model), calls),
    "dynamic16": lambda model, calls: (
        quantization.quantize_dynamic(model, dtype=torch.half),
        calls,
    ),
    "static": static,
    "bytes": with_byte_rows,
}
MODELS = {
    perceptron: "bfloat16 float16 autocast dynamic dynamic16 static",
    lstm: "bfloat16 dynamic",
    mobile_net: "bfloat16 float16 static",
    bags: "float32 bytes",
    ragged_bags: "float32 bytes",
    uneven_bags: "float32 bytes",
    models.minilm: "autocast dynamic",
    models.resnet18: "bfloat16 autocast static",
}


def milliseconds(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    time.sleep(SETTLING_SECONDS)
    return min(timeit.repeat(partial(function, *args), number=2, repeat=10)) / 2 * 1e3


def megabytes(fast: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        fast.save(path := Path(folder, "model.tsa"))
        return path.stat().st_size / 1e6


def report(name: str, model: nn.Module, calls: Calls, *, is_live: bool) -> None:
    fast = ts.jit(model) if is_live else ts.compile(model, calls)
    found, wanted = (tree_leaves(it(*calls[0]))[0].float() for it in (fast, model))
    error = (found - wanted).norm() / wanted.norm()
    ours, eager = (milliseconds(it, calls[0]) for it in (fast, model))
    size = "" if is_live else f"{megabytes(fast):12.1f}"
    print(f"{name:22}{ours:10.2f}{eager:10.2f}{error:12.1e}{size}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", nargs="+", default=[""], help="only names that contain one of these")
    parser.add_argument("--jit", action="store_true", help="time live programs")
    options = parser.parse_args()
    print(f"{'':22}{'native ms':>10}{'eager ms':>10}{'difference':>12}{'archive MB':>12}")
    for make, forms in MODELS.items():
        names = {f"{make.__name__}.{form}": FORMS[form] for form in forms.split()}
        chosen = [name for name in names if any(word in name for word in options.k)]
        made = make() if chosen else None
        for name in chosen:
            report(name, *names[name](*copy.deepcopy(made)), is_live=options.jit)


if __name__ == "__main__":
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        main()
