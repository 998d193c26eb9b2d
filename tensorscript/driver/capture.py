"""The graph of whatever the API takes as a program: Python code, a script or a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorscript.driver.hooks import announce
from tensorscript.frontend.core.state.values import unwrap_script
from tensorscript.frontend.entry.signatures import Dynamic, definition_place
from tensorscript.frontend.translate import TRANSLATING, build_graphs
from tensorscript.graphs import calls  # noqa: F401  (it registers itself with the front end)
from tensorscript.graphs.graph import Graph as PublicGraph
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import is_module
from tensorscript.locks import awaited
from tensorscript.runtime.compiled import Compiled, Method
from tensorscript.scripts.loaded import LoadedMethod, LoadedScript

awaited(TRANSLATING)

Examples = Sequence[tuple[Any, ...]]


def finished(graph: Graph) -> Graph:
    """A graph from the front end, as the API hands it on."""
    announce(graph)
    return PublicGraph.of(graph)


def _without_python(graph: Graph, program: Any) -> Graph:
    schema = graph.schema
    named = [(f"the argument '{p.name}'", p.spec) for p in schema.parameters]
    for name, spec in [*named, *zip(schema.state.keys, schema.state.fields, strict=True)]:
        for part in specs.walk(spec):
            if isinstance(part, specs.Opaque):
                raise CompileError(
                    f"{name} holds a {part}, which only the interpreter can carry",
                    "Pass tensors, numbers, strings, containers or objects of plain classes, "
                    "or run the program with ts.script.",
                    definition_place(unwrap_script(program)),
                )
    return graph


def graph_of(program: Any, examples: Examples | None, dynamic: Dynamic | None = None) -> Graph:
    """An unoptimised graph that the caller may change."""
    if isinstance(program, Graph):
        return program.copy()
    if isinstance(program, Compiled | Method):
        return program.graph
    if isinstance(program, LoadedScript | LoadedMethod):
        method = program.main_method if isinstance(program, LoadedScript) else program
        return method.graph_for_examples(examples or (), dynamic)
    (graph,) = build_graphs([(unwrap_script(program), examples or ())], dynamic)
    return _without_python(finished(graph), program)


def graphs_of(
    program: Any, methods: Mapping[str, Examples], dynamic: Dynamic | None = None
) -> dict[str, Graph]:
    """A graph for each method. They all have the same state."""
    program = unwrap_script(program)
    entries = [(_method(program, name), examples) for name, examples in methods.items()]
    graphs = build_graphs(entries, dynamic, program)
    return {
        name: _without_python(finished(graph), program)
        for name, graph in zip(methods, graphs, strict=True)
    }


def _method(program: Any, name: str) -> Any:
    if name == "__call__" or (
        name == "forward" and (is_module(program) or not hasattr(program, name))
    ):
        return program
    found = getattr(program, name, None)
    if not callable(found):
        raise ArgumentError(f"{type(program).__name__} has no method '{name}'")
    return found
