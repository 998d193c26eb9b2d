"""Times one runner on one workload."""

import functools
import resource
import statistics
import time

import numpy as np
import torch

import tensorscript as ts
from suite import memory
from suite.runners import NATIVE, PEERS, RUNNERS, WORKLOADS

_TOLERANCE = 1e-3
_WARMING_CALLS, _LEAST_CALLS = 3, 7


class WrongResult(Exception):
    pass


def _arrays(result):
    return [np.array(item) for item in (result if isinstance(result, tuple | list) else [result])]


def _check(result, expected):
    arrays = _arrays(result)
    if [array.shape for array in arrays] != [array.shape for array in expected]:
        raise WrongResult
    for got, want in zip(arrays, expected, strict=True):
        tolerance = _TOLERANCE if want.dtype.kind == "f" else 0
        if not np.allclose(got, want, tolerance, tolerance):
            raise WrongResult


def _seconds(run, args):
    started = time.perf_counter()
    run(*args)
    return time.perf_counter() - started


def _page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def negate(x):
    return -x


@functools.cache
def _import_compiler():
    for x in np.ones(2), torch.ones(2):
        ts.compile(negate, [(x,)])


@torch.no_grad()
def measure(runner, name, seconds):
    torch.manual_seed(0)
    np.random.seed(0)
    program, examples = WORKLOADS[name].setup()
    # A peer answers only for the example that is timed, since another may be a second compile.
    checked = examples[:1] if runner in PEERS else examples
    expected = [_arrays(program(*args)) for args in checked]
    if runner not in PEERS:
        _import_compiler()
    started = time.perf_counter()
    run = RUNNERS[runner](program, examples)
    build_seconds, faults = time.perf_counter() - started, _page_faults()
    first, faults = _seconds(run, examples[0]), _page_faults() - faults
    for _ in range(_WARMING_CALLS):
        run(*examples[0])
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or time.perf_counter() < deadline:
        times.append(_seconds(run, examples[0]))
    for args, wanted in zip(checked, expected, strict=True):
        _check(run(*args), wanted)
    result = {"ms": 1e3 * statistics.median(times), "first_ms": 1e3 * first}
    result |= {"first_faults": faults, "build_seconds": build_seconds}
    if runner == NATIVE and WORKLOADS[name].group == "models":
        result |= memory.of_loaded_model(run, examples[0])
        result["source_mb"] = sum(p.nbytes for p in program.parameters()) / 1e6
    return result
