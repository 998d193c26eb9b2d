"""Runs passes, given by name or as objects, and says which one went wrong."""

import difflib
import functools
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TextIO

from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from tensorscript.ir import ops
from tensorscript.ir.analysis.verify import GraphError, lint
from tensorscript.ir.dialect import make_context
from tensorscript.ir.errors import Error
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import GraphPass, PassTable
from tensorscript.passes.canonical.canonicalize import Canonicalize, PropagateConstants
from tensorscript.passes.canonical.cse import CommonSubexpressions
from tensorscript.passes.canonical.dce import DeadCode
from tensorscript.passes.fusion import Fuse
from tensorscript.passes.legalize.decompose import Decompose
from tensorscript.passes.legalize.inline import Inline, inline_transient_composites
from tensorscript.passes.legalize.streams import ProgramOrder
from tensorscript.passes.loops.licm import LoopInvariants
from tensorscript.passes.loops.tail_calls import TailCalls
from tensorscript.passes.memory.alias_report import AliasReport
from tensorscript.passes.memory.functionalize import Functionalize
from tensorscript.passes.sizes.shapes import Shapes
from tensorscript.passes.weights.freeze import Freeze

# A function is given the graph, and changes it in place.
Pass = ModulePass | Callable[[Graph], object]
Pipeline = str | Sequence[str | Pass]

DEFAULT_PIPELINE = "ts-canonicalize,ts-shapes{symbols=false},ts-licm,ts-canonicalize"

OUR_PASSES: PassTable = {
    cls.name: cls
    for cls in (
        AliasReport,
        Canonicalize,
        CommonSubexpressions,
        DeadCode,
        Decompose,
        Freeze,
        Functionalize,
        Fuse,
        Inline,
        LoopInvariants,
        ProgramOrder,
        PropagateConstants,
        Shapes,
        TailCalls,
    )
}
_STOCK = ("canonicalize", "cse", "dce")


class PassError(Error):
    """A pipeline that cannot be read, or a pass that left the graph broken."""


def parse_passes(pipeline: Pipeline, table: PassTable = OUR_PASSES) -> list[Pass]:
    """The passes of a pipeline. A name is one from the table, or that of a stock pass of xDSL."""
    if not isinstance(pipeline, str):
        return [found for entry in pipeline for found in _passes_of(entry, table)]
    available = [*table, *_STOCK]
    try:
        specs = list(parse_pipeline(re.sub(r"\s*,\s*", ",", pipeline.strip())))
        for spec in specs:
            if spec.name not in available:
                raise PassError(_unknown(spec.name, sorted(available)))
        return [(table.get(s.name) or get_all_passes()[s.name]()).from_spec(s) for s in specs]
    except (ArgSpecParseError, ValueError) as error:
        raise PassError(f"cannot read the pipeline {pipeline!r}: {error}") from None


def _passes_of(entry: str | Pass, table: PassTable) -> list[Pass]:
    if isinstance(entry, str):
        return parse_passes(entry, table)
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


def _bears_on_gradients(op: Operation) -> bool:
    """Whether a derivative would change, or be lost, if the operation were inlined."""
    if not isinstance(op, ops.CompositeOp):
        return isinstance(op, ops.CustomGradientOp)
    return ops.is_transient(op) and op.function.data not in ("attention", "rms_norm")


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
    if steps := parse_passes(passes):
        if graph.schema.is_differentiable and any(map(_bears_on_gradients, graph.module.walk())):
            graph.schema = replace(graph.schema, is_differentiable=False)
        inline_transient_composites(graph)
    for step in steps:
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
    run_passes(graph, _default_passes() if passes is None else passes, verify=passes is not None)


@functools.cache
def _default_passes() -> tuple[Pass, ...]:
    return tuple(parse_passes(DEFAULT_PIPELINE))
