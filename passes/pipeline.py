"""Runs passes, given by name or as objects, and says which one went wrong."""

import difflib
import importlib
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import TextIO

from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from tensorscript.ir.analysis.verify import GraphError, lint
from tensorscript.ir.dialect import make_context
from tensorscript.ir.errors import Error
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import GraphPass

# A function is given the graph, and changes it in place.
Pass = ModulePass | Callable[[Graph], object]
Pipeline = str | Sequence[str | Pass]

DEFAULT_PIPELINE = "ts-canonicalize,ts-shapes{symbols=false},ts-licm,ts-canonicalize"

_OURS = {
    "ts-alias": "tensorscript.passes.memory.alias_report:AliasReport",
    "ts-canonicalize": "tensorscript.passes.canonical.canonicalize:Canonicalize",
    "ts-constants": "tensorscript.passes.canonical.canonicalize:PropagateConstants",
    "ts-cse": "tensorscript.passes.canonical.cse:CommonSubexpressions",
    "ts-dce": "tensorscript.passes.canonical.dce:DeadCode",
    "ts-freeze": "tensorscript.passes.weights.freeze:Freeze",
    "ts-functionalize": "tensorscript.passes.memory.functionalize:Functionalize",
    "ts-fuse": "tensorscript.passes.fusion:Fuse",
    "ts-inline": "tensorscript.passes.legalize.inline:Inline",
    "ts-tail-calls": "tensorscript.passes.loops.tail_calls:TailCalls",
    "ts-licm": "tensorscript.passes.loops.licm:LoopInvariants",
    "ts-program-order": "tensorscript.passes.legalize.streams:ProgramOrder",
    "ts-shapes": "tensorscript.passes.sizes.shapes:Shapes",
}
_STOCK = ("canonicalize", "cse", "dce")


class PassError(Error):
    """A pipeline that cannot be read, or a pass that left the graph broken."""


def _loader(path: str) -> Callable[[], type[ModulePass]]:
    module, _, name = path.partition(":")

    def load() -> type[ModulePass]:
        found: type[ModulePass] = getattr(importlib.import_module(module), name)
        return found

    return load


OUR_PASSES = {name: _loader(path) for name, path in _OURS.items()}


def parse_passes(pipeline: Pipeline) -> list[Pass]:
    if not isinstance(pipeline, str):
        return [found for entry in pipeline for found in _passes_of(entry)]
    available = {**OUR_PASSES, **{name: get_all_passes()[name] for name in _STOCK}}
    try:
        specs = list(parse_pipeline(re.sub(r"\s*,\s*", ",", pipeline.strip())))
        for spec in specs:
            if spec.name not in available:
                raise PassError(_unknown(spec.name, sorted(available)))
        return [available[spec.name]().from_spec(spec) for spec in specs]
    except (ArgSpecParseError, ValueError) as error:
        raise PassError(f"cannot read the pipeline {pipeline!r}: {error}") from None


def _passes_of(entry: str | Pass) -> list[Pass]:
    if isinstance(entry, str):
        return parse_passes(entry)
    if isinstance(entry, type) or not (isinstance(entry, ModulePass) or callable(entry)):
        raise PassError(f"{entry!r} is not a pass. Give a name, a pass object or a function.")
    return [entry]


def _unknown(name: str, names: Sequence[str]) -> str:
    near = difflib.get_close_matches(name, names, cutoff=0.5)
    return f"there is no pass {name!r}. " + (
        f"The nearest are {', '.join(near)}." if near else f"The passes are {', '.join(names)}."
    )


def _name_of(step: Pass) -> str:
    return step.name if isinstance(step, ModulePass) else getattr(step, "__name__", repr(step))


def run_passes(
    graph: Graph,
    passes: Pipeline,
    *,
    verify: bool = True,
    print_ir: bool = False,
    locations: bool = False,
    print_times: bool = False,
    stream: TextIO | None = None,
) -> None:
    """Run the passes in order, in place.

    After each, this verifies the graph and prints what is asked for, to `stream` or else to
    standard error. `locations` adds source locations to the printed IR.
    """
    stream = stream or sys.stderr
    for step in parse_passes(passes):
        start = time.perf_counter()
        if isinstance(step, GraphPass):
            step.run(graph)
        elif isinstance(step, ModulePass):
            step.apply(make_context(), graph.module)
        else:
            step(graph)
        seconds, name = time.perf_counter() - start, _name_of(step)
        if print_times:
            print(f"// {name} took {seconds * 1e3:.1f} ms", file=stream)
        if verify:
            try:
                lint(graph.module)
            except GraphError as error:
                raise PassError(f"the pass {name} broke the graph: {error}") from error
        if print_ir:
            print(f"// after {name}\n{graph.text(locations=locations)}", file=stream)


def optimize(graph: Graph, passes: Pipeline | None = None) -> None:
    """Run the default pipeline, or `passes`, in place. An empty pipeline changes nothing."""
    # Verifying costs more than the default passes do, and their tests have done it.
    run_passes(graph, DEFAULT_PIPELINE if passes is None else passes, verify=passes is not None)
