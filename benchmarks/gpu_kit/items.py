"""What the kit does for each of its items, in a process of that item's own."""

import contextlib
import copy
import gzip
import io
import pickle
import statistics
import time
import warnings
from pathlib import Path

import conformance
import gpu_scenarios
import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tensorscript as ts

ITEMS = Path(__file__).parent / "items"
OURS = "tensorscript"
TIMING_SECONDS, MOST_CALLS = 0.5, 500


def _unpacked(name, ending):
    return gzip.decompress((ITEMS / f"{name}.{ending}.gz").read_bytes())


def load(name, device="cuda"):
    return ts.load(io.BytesIO(_unpacked(name, "tsa")), device=device)


def on_host(value):
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, value)


def on_gpu(value):
    return tree_map_only(torch.Tensor, torch.Tensor.cuda, value)


def scenario(name):
    _, _, check = gpu_scenarios.SCENARIOS[name.partition("/")[2]]
    check(lambda **options: load(name, **options))


def case(name):
    (found,) = (it for it in conformance.cases_reaching("native") if name == f"case/{it.name}")
    conformance.check(found, lambda *_: load(name))
    with gpu_scenarios.tf32(False):
        conformance.check(found, lambda *_: gpu_scenarios.behind_copies(load(name)))


def _error(got, want):
    """The greatest difference, as a share of the greatest value that is expected."""
    worst = 0.0
    for one, other in zip(tree_leaves(on_host(got)), tree_leaves(want), strict=True):
        one, other = np.asarray(one, float), np.asarray(other, float)
        if one.shape != other.shape or np.isnan(one).any():
            return float("inf")
        worst = max(worst, np.abs(one - other).max() / max(np.abs(other).max(), 1e-30))
    return worst


def _torchscript(program):
    scripted = torch.jit.script(program)
    return torch.jit.freeze(scripted) if isinstance(program, torch.nn.Module) else scripted


PEERS = {
    "eager": lambda program: program,
    "torchscript": _torchscript,
    "inductor": lambda program: torch.compile(program, options={"freezing": True}),
}


def _seconds(function, arguments):
    start = time.perf_counter()
    function(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def race(name, runner, turn=contextlib.nullcontext()):
    """The median time of a call until its results are ready. It is timed within `turn`."""
    warnings.simplefilter("ignore")
    program, arguments, want = pickle.loads(_unpacked(name, "pickle"))
    if runner != "eager" and runner in PEERS and not any(map(torch.is_tensor, arguments)):
        return {}
    arguments = on_gpu(arguments)
    if runner == OURS:
        function = load(name)
    else:
        # The programs name no device. Unlike a default device, this costs nothing at each call.
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        function = PEERS[runner](
            program.cuda() if isinstance(program, torch.nn.Module) else program
        )
    with torch.no_grad():
        errors = [_error(function(*copy.deepcopy(arguments)), want) for _ in range(5)]
        with turn:
            times = [_seconds(function, arguments) for _ in range(8)][-1:]
            while len(times) < 5 or (sum(times) < TIMING_SECONDS and len(times) < MOST_CALLS):
                times.append(_seconds(function, arguments))
            errors.append(_error(function(*arguments), want))
    return {"ms": 1e3 * statistics.median(times), "error": max(errors)}
