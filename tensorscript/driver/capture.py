"""Makes a `Program` of graphs from whatever the API takes: Python code, or a `ProgramSource`."""

import contextlib
import warnings
from dataclasses import replace
from typing import Any

from tensorscript.archive.contents import CALL
from tensorscript.driver.defaults import completed, exported_methods
from tensorscript.driver.entry_points import entry_points
from tensorscript.driver.observers import OBSERVERS
from tensorscript.frontend.entry.signatures import Dynamic, definition_place
from tensorscript.frontend.importers import graph as _  # noqa: F401  (it registers a stand-in)
from tensorscript.frontend.importers.records import extra_files_of
from tensorscript.frontend.translate import TRANSLATING, build_graphs
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs
from tensorscript.locks import awaited
from tensorscript.runtime.program import Examples, Program, ProgramSource, Request

awaited(TRANSLATING)


def program_of(source: Any, request: Request) -> Program[Graph]:
    """The program's graphs, which no pass has run on, and which the caller may change."""
    if isinstance(source, ProgramSource):
        return source.to_program(request)
    if isinstance(source, Graph) and not request.methods:
        return Program.of_graphs({CALL: source.copy()})
    python, request = completed(source, request)
    graphs = _graphs(python, request)
    checked = {name: _without_python(announced(it), python) for name, it in graphs.items()}
    return replace(Program.of_graphs(checked), extra_files=extra_files_of(python))


def _graphs(python: Any, request: Request) -> dict[str, Graph]:
    """The graphs that are asked for, and those of the exported methods that compile."""
    entries = entry_points(python, request)

    def with_methods(names: list[str]) -> dict[str, Graph]:
        chosen = [*entries.values(), *((getattr(python, name), None) for name in names)]
        owner = python if request.methods or names else None
        built = build_graphs(chosen, request.dynamic, owner, is_for_python=not request.is_call_only)
        return dict(zip([*entries, *names], built, strict=True))

    exported = () if request.is_call_only else exported_methods(python)
    extra = [name for name in exported if name not in entries]
    with contextlib.suppress(CompileError) if extra else contextlib.nullcontext():
        return with_methods(extra)
    found = with_methods([])
    for name in extra:
        try:
            found = with_methods([*(it for it in found if it not in entries), name])
        except CompileError as error:
            warnings.warn(f"the exported method {name} is left out, because {error}", stacklevel=1)
    return found


def graph_of(source: Any, examples: Examples | None, dynamic: Dynamic | None = None) -> Graph:
    """The graph of a call of the program."""
    return program_of(source, Request(examples or (), dynamic, is_call_only=True)).methods[CALL]


def announced(graph: Graph) -> Graph:
    """Expand the derivatives in a new graph from the front end, and show it to the observers."""
    if any(isinstance(op, ops.RequestOp) for op in graph.module.walk()):
        # Few programs need it, and it takes a while to import.
        from tensorscript.passes.autodiff import expand_derivatives

        expand_derivatives(graph)
    for observer in list(OBSERVERS.values()):
        observer(graph)
    return graph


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
                    definition_place(program),
                )
    return graph
