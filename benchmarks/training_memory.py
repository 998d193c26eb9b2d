"""Prints the peak memory of gradients beside eager PyTorch's, and its growth while training.

Each figure comes from a new process, and needs Linux. A peak is how far three calls raise the
resident size, after one on the workload's small example has loaded the code.
"""

import argparse
import gc
import importlib
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from suite.memory import added_megabytes, resident_megabytes
from torch import nn

import tensorscript as ts

sys.path.insert(0, str(Path(__file__).parent / "workloads"))
importlib.import_module("derivatives")
WORKLOADS = importlib.import_module("workload").WORKLOADS
WAYS = "ts.jit of the model", "ts.jit of the step", "ts.compile of the step"
WARM_UP = 200


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def set_up(name):
    torch.manual_seed(0)
    return WORKLOADS[name].setup()


def peak(name, archive):
    program, (large, small) = set_up(name)
    run = ts.load(archive) if archive else program
    run(*small)

    def call():
        for _ in range(3):
            run(*large)

    return added_megabytes(call)


def training_step(way, example):
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
    optimiser = torch.optim.Adam(model.parameters())
    forward = ts.jit(model) if way == WAYS[0] else model

    def step(x, y):
        loss = (forward(x) - y).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    if way == WAYS[0]:
        return step
    return ts.jit(step) if way == WAYS[1] else ts.compile(step, [example])


def growth(way, steps):
    """What the steps add to the resident size, after the first few."""

    def batch():
        return torch.randn(64, 8), torch.randn(64, 1)

    step, sizes = training_step(way, batch()), []
    for count in WARM_UP, steps:
        for _ in range(count):
            step(*batch())
        gc.collect()
        sizes.append(resident_megabytes())
    return sizes[1] - sizes[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--steps", type=int, default=10_000, help="of training, or 0 for none")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    print(f"{'Peak, MB':<24}{'tensorscript':>14}{'eager':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads or WORKLOADS:
            ts.compile(*set_up(name)).save(archive := Path(folder, f"{name}.tsa"))
            ours, eager = (in_new_process(peak, name, it) for it in (archive, None))
            print(f"{name:<24}{ours:>14.1f}{eager:>10.1f}", flush=True)
    for way in WAYS if options.steps else ():
        added = in_new_process(growth, way, options.steps)
        print(f"{way}: {options.steps:,} training steps add {added:.2f} MB", flush=True)


if __name__ == "__main__":
    main()
