"""Finds the first line on which a back end differs from the interpreter.

A copy of the graph returns the values that each line computes, and both run that copy.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from xdsl.ir import Operation, SSAValue

from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import SourcePlace
from tensorscript.ir.graph import Graph, leaf_spec
from tensorscript.ir.locations import source_place
from tensorscript.ir.objects.generator_loans import rewinding
from tensorscript.ir.signature import calling, specs
from tensorscript.ir.signature.examples import Example
from tensorscript.ir.signature.streams import run_out
from tensorscript.ir.types import ListType, NumberType, TensorType, dtype_of
from tensorscript.passes.legalize.inline import inline_transient_composites
from tensorscript.tools.verify.differences import Difference, as_array
from tensorscript.tools.verify.runners import Runner, with_own_state


def _last_values_of_lines(graph: Graph) -> list[SSAValue]:
    """In each block, the last tensor and the last number of each dtype on each line."""
    found: dict[Any, SSAValue] = {}
    for op in graph.entry.walk():
        place = source_place(op)
        is_computed = isinstance(op, ops.ValueOp | ops.CompositeOp)
        is_hidden = any(isinstance(outer, ops.CompositeOp) for outer in structure.ancestors(op))
        if place is None or not is_computed or is_hidden or isinstance(op, ops.DeclaredOp):
            continue
        for value in op.results:
            if isinstance(value.type, TensorType | NumberType) and not isinstance(op, ops.GetOp):
                found[op.parent, place.file, place.line, value.type.name, dtype_of(value)] = value
    return list(found.values())


def _add_probes(graph: Graph) -> list[SSAValue]:
    """Make the graph return a list for each of the values that this gives."""
    inline_transient_composites(graph)
    probed, lists = _last_values_of_lines(graph), []
    for value in probed:
        op = value.owner
        assert isinstance(op, Operation)
        assert op.next_op is not None
        assert graph.block.first_op is not None
        (seen,) = Builder.before(graph.block.first_op).add(ops.ListOp, types=[ListType(value.type)])
        build = Builder.before(op.next_op)
        kept = build.value(ops.CopyOp, value) if isinstance(value.type, TensorType) else value
        build.add(ops.AppendOp, seen, kept)
        lists.append(seen)
    structure.terminator(graph.block).operands = lists
    structure.update_function_type(graph.entry)
    graph.schema = replace(
        graph.schema, result=specs.Tuple(tuple(leaf_spec(v.type) for v in lists))
    )
    return probed


def _lists_in(outcome: dict[str, Any]) -> list[Any]:
    """The result's items, or a model's outputs and then its arguments."""
    return list(outcome.get("the result") or outcome.values())


def first_line_unlike_interpreter(
    graph: Graph,
    calls: Sequence[Example],
    make_runner: Callable[[Graph, Sequence[Example]], Runner],
    tolerance: float,
) -> SourcePlace | None:
    """The first source line on which a back end differs from the interpreter, in the last call.

    The other calls bring the state to where it was.
    """
    graph = with_own_state(graph)
    probed = {value: index for index, value in enumerate(_add_probes(graph))}
    runner = make_runner(graph, calls)
    for arguments in calls[:-1]:
        for run in (runner.call, lambda given: given.passed_to(graph)):
            with suppress(Exception), rewinding():
                run(copy.deepcopy(arguments))
    with rewinding():
        outcome = runner.call(copy.deepcopy(calls[-1]))
    got = [iter(values) for values in _lists_in(outcome)[: len(probed)]]
    differing: list[SourcePlace | None] = []

    def compare(name: SSAValue, value: Any) -> None:
        if name in probed and not differing and isinstance(name.owner, Operation):
            theirs = as_array(next(got[probed[name]], None))
            if Difference(tolerance).add(theirs, as_array(value), "").problem:
                differing.append(source_place(name.owner))

    with rewinding():
        last = copy.deepcopy(calls[-1])
        run = Interpreter(graph, compare)
        run_out(calling.call(graph.schema, run, last.args, last.kwargs, graph.state))
    return next(iter(differing), None)
