"""Measure how many of PyTorch's operators and layers compile and give PyTorch's results.

    python benchmarks/operators.py                        every operator and layer, interpreted
    python benchmarks/operators.py native -k linalg --samples 2

The samples are the OpInfo and ModuleInfo entries of the installed PyTorch, which need the package
`expecttest`. A sample's tensors are the program's arguments, and the rest of it is constant. An
entry is right if all its samples are, and wrong if any gives another result than PyTorch.
"""

import argparse
import copy
import importlib
import itertools
import linecache
import os
import random
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

import tensorscript as ts
from tensorscript.programs import graph_of

VERDICTS = ("right", "refused", "crashed", "wrong")
# Their results are uninitialised memory, or need a GPU or a sparse input.
LEFT_OUT = ("empty", "jiterator", "sparse", "resize_")
# These give vectors whose signs are arbitrary.
UP_TO_SIGN = ("linalg.eigh",)
# Among equal values, these may give any index.
ANY_TIED_INDEX = ("sort", "topk", "kthvalue", "median", "nanmedian", "mode")
# PyTorch's own float32 result can miss the tolerance, so its float64 result also counts.
INEXACT_IN_PYTORCH = ("matrix_exp",)
_numbers = itertools.count()


@dataclass(frozen=True)
class Sample:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]


def as_program(sample: Sample) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """A function of the sample's tensors that makes its call, and those tensors."""
    scope: dict[str, Any] = {"function": sample.function, "__name__": "sample"}
    tensors: list[torch.Tensor] = []

    def spell(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            tensors.append(value.detach())
            return f"t{len(tensors) - 1}"
        if type(value) in (list, tuple):
            items = "".join(f"{spell(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        scope[name := f"c{len(scope)}"] = value
        return name

    named = [f"{name}={spell(value)}" for name, value in sample.kwargs.items()]
    arguments = ", ".join([*map(spell, sample.args), *named])
    parameters = ", ".join(f"t{index}" for index in range(len(tensors)))
    source = f"def program({parameters}):\n    return function({arguments})\n"
    file = f"<sample {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    return scope["program"], tensors


def onnx_runner(program: Any, examples: Any, dynamic: Any) -> Callable[..., Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = importlib.import_module("onnxruntime")
    runtime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        ts.export_onnx(program, examples, Path(folder, "sample.onnx"), dynamic)
        session = runtime.InferenceSession(Path(folder, "sample.onnx"))

    def run(*tensors: torch.Tensor) -> list[torch.Tensor]:
        slots = zip(session.get_inputs(), tensors, strict=False)
        outputs = session.run(None, {slot.name: tensor.numpy() for slot, tensor in slots})
        return [torch.from_numpy(output) for output in tree_leaves(outputs)]

    return run


BACKENDS: dict[str, Callable[..., Any]] = {
    "interpreter": lambda *given: ts.Graph.of(graph_of(*given)),
    "native": lambda *given: ts.compile(*given),
    "onnx": onnx_runner,
}


def comparable(name: str, result: Any) -> list[Any]:
    leaves = [leaf for leaf in tree_leaves(result) if leaf is not None]
    if name in ("svd", "linalg.svd"):
        # Vectors beyond the singular values may be any basis of what is left.
        u, values, v = leaves
        sides = u, v if name == "svd" else v.mT
        kept = [side[..., : values.shape[-1]].abs() for side in sides]
        return [values, *kept, *(side.mT @ side for side in sides)]
    if name in UP_TO_SIGN:
        return [leaf.abs() for leaf in leaves]
    return leaves[:1] if name in ANY_TIED_INDEX else leaves


def difference(found: list[Any], wanted: list[Any], tolerance: float) -> str:
    try:
        torch.testing.assert_close(
            found, wanted, rtol=tolerance, atol=tolerance / 5, equal_nan=True
        )
    except (AssertionError, TypeError) as error:
        return str(error)
    return ""


def judge(name: str, sample: Sample, options: argparse.Namespace) -> tuple[str, str]:
    program, tensors = as_program(sample)
    reference, _ = as_program(Sample(copy.deepcopy(sample.function), sample.args, sample.kwargs))
    wanted = comparable(name, reference(*copy.deepcopy(tensors)))
    dynamic = {
        f"t{index}": {axis: f"t{index}_{axis}" for axis in range(tensor.ndim)}
        for index, tensor in enumerate(tensors)
        if options.dynamic and tensor.ndim
    }
    try:
        compiled = BACKENDS[options.backend](program, [tuple(tensors)], dynamic)
        found = comparable(name, compiled(*copy.deepcopy(tensors)))
    except ts.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    if options.backend == "onnx":
        found = [a if torch.is_tensor(b) else a.item() for a, b in zip(found, wanted, strict=False)]
    why = difference(found, wanted, 2e-2 if options.dtype == "float16" else 1e-3)
    if why and options.dtype == "float32" and name in INEXACT_IN_PYTORCH:
        exact = comparable(name, reference(*(tensor.double() for tensor in tensors)))
        why = difference(found, [tensor.float() for tensor in exact], 1e-5)
    return "wrong" if why else "right", why


def is_random(sample: Sample) -> bool:
    """Whether the call draws from PyTorch's generator. It raises if PyTorch rejects the sample."""
    before = torch.get_rng_state()
    function, args, kwargs = copy.deepcopy((sample.function, sample.args, sample.kwargs))
    function(*args, **kwargs)
    return not torch.equal(before, torch.get_rng_state())


def operators(dtype: torch.dtype) -> Iterator[tuple[str, str, Iterator[Sample]]]:
    for info in op_db:
        if dtype in info.supported_dtypes("cpu") and not any(w in info.name for w in LEFT_OUT):
            # An entry that may draw random numbers wraps its operator to seed it.
            is_seeded = "wrapper_set_seed" in getattr(
                getattr(info.op, "__code__", None), "co_names", ()
            )
            if not is_seeded:
                inputs = info.sample_inputs("cpu", dtype)
                samples = (Sample(info.op, (s.input, *s.args), s.kwargs) for s in inputs)
                yield info.full_name, info.name, samples


def layer_samples(info: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for found in info.module_inputs_func(info, "cpu", dtype, requires_grad=False, training=False):
        if found.forward_input is not None:
            made, given = found.constructor_input, found.forward_input
            layer = info.module_cls(*made.args, **made.kwargs).to(dtype).eval()
            # A lazy layer makes its parameters in its first call.
            layer(*copy.deepcopy(given.args), **copy.deepcopy(given.kwargs))
            yield Sample(layer, given.args, given.kwargs)


def layers(dtype: torch.dtype) -> Iterator[tuple[str, str, Iterator[Sample]]]:
    for info in module_db if dtype.is_floating_point else ():
        yield info.name, info.name, layer_samples(info, dtype)


def measure(group: Callable[..., Any], options: argparse.Namespace) -> Counter[str]:
    count: Counter[str] = Counter()
    for title, name, samples in group(getattr(torch, options.dtype)):
        if not any(word in title for word in options.k or [""]):
            continue
        torch.manual_seed(0)
        listed = list(samples)
        chosen = random.Random(0).sample(listed, min(options.samples, len(listed)))
        outcomes = [judge(name, sample, options) for sample in chosen if not is_random(sample)]
        if outcomes:
            verdict, why = max(outcomes, key=lambda outcome: VERDICTS.index(outcome[0]))
            count[verdict] += 1
            if verdict != "right":
                reason = " ".join(why.partition("  File ")[0].split())
                print(f"{verdict} {title}: {reason:.200}", flush=True)
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the coverage of PyTorch's operators.")
    parser.add_argument("backend", nargs="?", default="interpreter", choices=BACKENDS)
    parser.add_argument("-k", nargs="+", help="only entries whose name contains one of these")
    parser.add_argument("--samples", type=int, default=20, help="the most to try for each entry")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--dynamic", action="store_true", help="make every size dynamic")
    options, any_wrong = parser.parse_args(), False
    warnings.simplefilter("ignore")
    for group in operators, layers:
        with torch.no_grad():
            count = measure(group, options)
        share = count["right"] / max(count.total(), 1)
        rest = ", ".join(f"{count[verdict]} {verdict}" for verdict in VERDICTS[1:])
        print(f"{group.__name__}: {count['right']}/{count.total()} right ({share:.1%}), {rest}")
        sys.stdout.flush()
        any_wrong |= count["wrong"] > 0
    return int(any_wrong)


if __name__ == "__main__":
    sys.exit(main())
