"""Describes a host program to the loader: its values, constants and checks."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from tensorscript.backends.native.host.program import Program, layout_of
from tensorscript.backends.native.plan.arguments import real_parts
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops
from tensorscript.ir.analysis.pointwise import is_pointwise
from tensorscript.ir.graph import Graph, leaf_type
from tensorscript.ir.locations import source_place
from tensorscript.ir.ops.base import references
from tensorscript.ir.signature import specs
from tensorscript.ir.types import TensorType, dims_of


def metadata_of(program: Program, *, is_trusted: bool) -> dict[str, Any]:
    graph = program.graph
    inputs = [layout_of(value.type) for value in graph.inputs]
    outputs = [layout_of(value.type) for value in graph.outputs]
    rows: list[Sequence[abi.Layout]] = [inputs, outputs, *(c["details"] for c in program.checks)]
    stream = _stream_layouts(graph)
    rows += [[["int"], *layouts] for layouts in stream.values()]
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
        **({} if is_trusted else {"input_sizes": _input_sizes(graph)}),
        **({"is_pointwise": True} if is_pointwise(graph) else {}),
        **({"stream": stream} if stream else {}),
        **({"sites": program.sites.table()} if program.sites else {}),
    }


def _stream_layouts(graph: Graph) -> dict[str, list[abi.Layout]]:
    """The layouts of an item, and of what the call is given as it goes on."""
    if not isinstance(stream := graph.schema.result, specs.Stream):
        return {}
    leaves = {"item": stream.item.leaves, "given": (specs.BOOL, *stream.sent.leaves)}
    return {name: [layout_of(leaf_type(it)) for it in found] for name, found in leaves.items()}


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
    """Whether each result is an argument, or else shares memory with nothing.

    The two parts of a complex result count as one.
    """
    graph = program.graph
    owned = {at: it for at, it in enumerate(graph.outputs) if it not in graph.inputs}
    outputs = references(owned.values())
    found = {at: program.aliases.storages(it) for at, it in owned.items() if it in outputs}
    for at in real_parts([graph.schema.result]):
        found[at] = found.get(at, frozenset()) | found.pop(at + 1, frozenset())
    storages = [storage for each in found.values() for storage in each]
    is_apart = len(set(storages)) == len(storages)
    return is_apart and not any(map(program.aliases.is_from_outside, outputs))


def _strided_results(program: Program) -> list[int]:
    return [
        position
        for position, value in enumerate(program.graph.outputs)
        if isinstance(value.type, TensorType)
        and program.boundaries.dense_axes(value) < len(dims_of(value))
    ]


def _input_sizes(graph: Graph) -> list[list[int | None]]:
    return [[dim if isinstance(dim, int) else None for dim in dims_of(it)] for it in graph.inputs]
