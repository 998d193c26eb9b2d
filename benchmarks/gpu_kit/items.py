"""What the kit does for each of its items, in a process of that item's own."""

import copy
import gzip
import io
import pickle
import statistics
import time
import warnings
from pathlib import Path

import conformance
import gpu_programs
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


def _outcome(function, arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _assert_close(got, want):
    for one, other in zip(tree_leaves(on_host(got)), tree_leaves(want), strict=True):
        tolerance = 2e-2 if getattr(other, "itemsize", 4) == 2 else 1e-3
        if isinstance(other, str | Exception):
            assert one == other if isinstance(other, str) else type(one) is type(other), one
        else:
            torch.testing.assert_close(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)


def kernel(name):
    (program, calls), compiled = gpu_programs.CASES[name.partition("/")[2]], load(name)
    for arguments in conformance.seeded(calls):
        plain = copy.deepcopy(arguments)
        want = _outcome(program, plain)
        for given in (copy.deepcopy(arguments), on_gpu(copy.deepcopy(arguments))):
            with gpu_scenarios.tf32(False):
                got = _outcome(compiled, given)
            if isinstance(got, Exception) and not isinstance(want, Exception):
                raise got
            _assert_close((got, given), (want, plain))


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


def _print_profile(name, function, arguments):
    start = time.perf_counter()
    function(*arguments)
    returned = time.perf_counter() - start
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _seconds(function, arguments)
    print(f"{name} returns after {returned * 1e6:.0f} us")
    for it in sorted(profile.key_averages(), key=lambda it: -it.device_time_total)[:16]:
        host = f"{it.self_cpu_time_total:9.1f} us on the host"
        spent = f"{it.device_time_total:9.1f} us" if it.device_time_total else host
        print(f"  {it.count:5} x {it.key[:44]:44}{spent}")


def race(name, runner, turn, *, profiles):
    """The median time of a call until its results are ready. It is timed within `turn`."""
    warnings.simplefilter("ignore")
    program, arguments, want = pickle.loads(_unpacked(name.partition("@")[0], "pickle"))
    if runner != "eager" and runner in PEERS and not any(map(torch.is_tensor, arguments)):
        return {}
    if want is None:
        with torch.no_grad():
            want = program(*copy.deepcopy(arguments))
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
        errors = [_error(function(*arguments), want) for _ in range(5)]
        with turn:
            times = [_seconds(function, arguments) for _ in range(8)][-1:]
            while len(times) < 5 or (sum(times) < TIMING_SECONDS and len(times) < MOST_CALLS):
                times.append(_seconds(function, arguments))
            errors.append(_error(function(*arguments), want))
            if profiles and runner == OURS:
                _print_profile(name, function, arguments)
    return {"ms": 1e3 * statistics.median(times), "error": max(errors)}
