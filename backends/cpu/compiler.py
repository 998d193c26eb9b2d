"""Compiles a graph to one module of object code."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import astuple
from typing import Any

from tensorscript.backends.cpu.pipeline import prepare
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.control import native_function
from tensorscript.backends.native.host.generators import using_own_generators
from tensorscript.backends.native.host.profiler import export_sampler
from tensorscript.backends.native.host.program import Program, layout_of
from tensorscript.backends.native.support import blocks, limits, stacks, tasks
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir import ops
from tensorscript.ir.analysis.python_calls import refuse_python_calls
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at, source_place
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import OPAQUE, TensorType, dims_of, innermost_type


def compile_graph(graph: Graph, target: str = "cpu", *, with_sites: bool = False) -> NativeCode:
    """Compile a graph to native code. This changes the graph.

    `target` is "cpu" for this machine, or an instruction set. Code `with_sites` can be sampled
    for a profile.
    """
    is_trusted = graph.is_trusted
    program, module = _lower(graph, target, with_sites)
    metadata = _metadata(program)
    if not is_trusted:
        metadata["input_sizes"] = [
            [dim if isinstance(dim, int) else None for dim in dims_of(it)] for it in graph.inputs
        ]
    features = tuple(sorted(module.target.features))
    code = tir.object_code(module)
    return NativeCode(module.target.name, features, code, program.constants, metadata)


def kernel_text(graph: Graph, target: str = "cpu") -> str:
    """The TIR that the graph compiles to."""
    program, module = _lower(graph.copy(), target)
    return "".join(f"# {note}\n" for note in program.notes) + tir.listing(module, "tir")


def _lower(graph: Graph, target: str, with_sites: bool = False) -> tuple[Program, tir.Module]:
    module = tir.Module(tir.target_named(target))
    _refuse_python(graph)
    notes = prepare(graph)
    program = Program(graph, with_sites=with_sites, has_masks=module.target.has_masks)
    program.notes += notes

    def run(address: tir.Value, depth_limit: tir.Value) -> tir.Value:
        context = blocks.words_at(address)
        limits.start_call(context, depth_limit)
        entry = native_function(program, graph.entry)
        with tir.if_(~stacks.start(context, module.stack_bytes(entry.symbol)), likely=False):
            tir.return_(abi.Status.TOO_DEEP)
        with (
            using_own_generators(program, context),
            tasks.running(context) if program.claims.forks else nullcontext(),
        ):
            entry(context, 0, context + abi.Context.VALUES)
        if program.sites:
            program.sites.leave()
        return context[abi.Context.STATUS]

    with module:
        if program.claims.forks:
            tasks.enable()
        tir.export(abi.RUN, 2, run)
        _export(abi.FINISH, blocks.finish)
        _export(abi.TRIM, blocks.trim)
        if program.sites:
            export_sampler()
    return program, module


def _export(name: str, action: Callable[[tir.Pointer], None]) -> None:
    def body(address: tir.Value) -> int:
        action(blocks.words_at(address))
        return 0

    tir.export(name, 1, body)


def _refuse_python(graph: Graph) -> None:
    hint = "Run the program with ts.script, whose interpreter can, or move this out of it."
    refuse_python_calls(graph, "native code", hint)
    for op in [*graph.module.walk(), graph.entry]:
        types = (
            graph.block.arg_types if op is graph.entry else (*op.operand_types, *op.result_types)
        )
        if OPAQUE in map(innermost_type, types):
            raise error_at(op, "native code cannot hold a Python object (!ts.opaque)", hint)


def _recursive_calls(graph: Graph) -> list[tuple[Any, ...]]:
    """The places of the calls that may nest too deeply."""
    functions = (it for it in graph.functions.values() if it is not graph.entry)
    calls = (op for it in functions for op in it.walk() if isinstance(op, ops.CallOp))
    return [astuple(place) for place in dict.fromkeys(map(source_place, calls)) if place]


def _passed_back(graph: Graph) -> list[int | None]:
    """For each result, the position of the argument that it is, if it is one."""
    positions = {value: position for position, value in enumerate(graph.inputs)}
    return [positions.get(value) for value in graph.outputs]


def _has_own_results(program: Program) -> bool:
    """Whether each result is an argument, or else shares memory with nothing."""
    outputs = [v for v in references(program.graph.outputs) if v not in program.graph.inputs]
    storages = [storage for value in outputs for storage in program.aliases.storages(value)]
    is_apart = len(set(storages)) == len(storages)
    return is_apart and not any(map(program.aliases.is_from_outside, outputs))


def _strided_results(program: Program) -> list[int]:
    return [
        position
        for position, value in enumerate(program.graph.outputs)
        if isinstance(value.type, TensorType)
        and program.boundaries.dense_axes(value) < len(dims_of(value))
    ]


def _metadata(program: Program) -> dict[str, Any]:
    graph = program.graph
    inputs = [layout_of(value.type) for value in graph.inputs]
    outputs = [layout_of(value.type) for value in graph.outputs]
    rows: list[Sequence[abi.Layout]] = [inputs, outputs, *(c["details"] for c in program.checks)]
    storages = frozenset().union(*map(program.aliases.contained_storages, graph.inputs))
    return {
        "inputs": inputs,
        "outputs": outputs,
        "value_words": max(sum(map(abi.word_count, row)) for row in rows),
        "writes_arguments": not storages.isdisjoint(program.aliases.written_by(graph.entry)),
        "has_own_results": _has_own_results(program),
        "strided_results": _strided_results(program),
        "passed_back": _passed_back(graph),
        "constants": list(program.constants),
        "unpack": program.unpacking,
        "reserves": program.reserves,
        "checks": program.checks,
        "recursive_calls": _recursive_calls(graph),
        **({"sites": program.sites.table()} if program.sites else {}),
    }
