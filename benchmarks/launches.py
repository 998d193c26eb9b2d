"""Counts the launches and waits of some workloads on the mock GPU, and holds them to limits.

A kernel within a CUDA graph counts as a launch, and so does a call of cuBLASLt or cuDNN.
"""

import importlib
import sys
from pathlib import Path
from unittest import mock

import torch

import tensorscript as ts

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "benchmarks/workloads")]
loops, models = map(importlib.import_module, ("loops", "models"))
GPU = importlib.import_module("mock_gpu").install()
PROCESSORS = 132  # an H100's


def counts(compiled, arguments, *, dry):
    """A call's launches and waits. Where no branch reads a tensor, no kernel has to run."""
    with GPU.set_to(dry=dry), GPU.counting() as counted:
        compiled(*arguments)
    return counted["launches"], counted["waits"]


def whole(setup):
    program, examples = setup()
    launches, waits = counts(ts.compile(program, examples, target="cuda"), examples[0], dry=True)
    return launches, waits - 1  # for the result to come to the host


def each_more(first, second, more):
    return tuple((one - other) / more for one, other in zip(first, second, strict=True))


def each_trip(setup, trips_of, *, dry=False):
    program, examples = setup()
    compiled = ts.compile(program, examples, target="cuda")
    long, short = (trips_of(program, arguments) for arguments in examples)
    return each_more(*(counts(compiled, it, dry=dry) for it in examples), long - short)


def conditions_read(program, arguments):
    with mock.patch.object(loops, "bool", create=True, side_effect=bool) as condition:
        program(*arguments)
    return condition.call_count


class Encoder(torch.nn.Module):
    """Layers of MiniLM's sizes."""

    def __init__(self, count):
        super().__init__()
        sizes = {f"attention.self.{it}": (384, 384) for it in ("query", "key", "value")}
        sizes |= {"attention.output.dense": (384, 384), "attention.output.LayerNorm": (384,)}
        sizes |= {"intermediate.dense": (1536, 384), "output.dense": (384, 1536)}
        sizes |= {"output.LayerNorm": (384,)}
        self.layers = torch.nn.ModuleList()
        for _ in range(count):
            weights = {f"it.{name}.weight": torch.randn(size) for name, size in sizes.items()}
            weights |= {f"it.{name}.bias": torch.randn(size[0]) for name, size in sizes.items()}
            self.layers.append(models.EncoderLayer(weights, "it"))

    def forward(self, x, bias):
        for layer in self.layers:
            x = layer(x, bias)
        return x


def encoder_layer():
    examples = [(torch.randn(n, 384), torch.zeros(n)) for n in (128, 19)]
    return each_more(*(whole(lambda n=n: (Encoder(n), examples)) for n in (2, 1)), 1)


# Each row's measure, and its most launches and waits.
ROWS = {
    "gated_rms_norm": (lambda: whole(loops.gated_rms_norm), 1, 0),
    "box_iou": (lambda: whole(loops.box_iou), 1, 0),
    "one layer of minilm": (encoder_layer, 10, 0),
    "norm_lstm, for each step": (
        lambda: each_trip(loops.norm_lstm, lambda _, it: len(it[0]), dry=True),
        2,
        0,
    ),
    "nms, for each trip": (lambda: each_trip(loops.nms, lambda f, it: len(f(*it))), 2, 1),
    "solver, for each trip": (lambda: each_trip(loops.solver, conditions_read), 3, 1),
}


def main():
    print(f"{'':28}{'launches':>10}{'at most':>9}{'waits':>8}{'at most':>9}")
    is_over = False
    for name, (measure, most_launches, most_waits) in ROWS.items():
        torch.manual_seed(0)
        with torch.no_grad(), GPU.set_to(processors=PROCESSORS):
            launches, waits = measure()
        print(f"{name:28}{launches:10.2f}{most_launches:9}{waits:8.2f}{most_waits:9}")
        is_over |= launches > most_launches or waits > most_waits
    return is_over


if __name__ == "__main__":
    sys.exit(main())
