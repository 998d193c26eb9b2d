"""`ts.compile`: from a program to native code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorscript.archive.contents import CALL, Contents
from tensorscript.backends.runtime import cuda
from tensorscript.driver import progress
from tensorscript.driver.build import Choice, WeightCopier, build_method
from tensorscript.driver.capture import Examples, graph_of, graphs_of
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.driver.targets import target_names
from tensorscript.frontend.entry.devices import building_for
from tensorscript.frontend.entry.signatures import Dynamic
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.graph import Graph
from tensorscript.passes.pipeline import Pipeline, optimize
from tensorscript.runtime.compiled import Compiled
from tensorscript.runtime.state import flat_copy
from tensorscript.runtime.targets import backend_for
from tensorscript.scripts.loaded import LoadedScript

Methods = Mapping[str, Examples] | Sequence[str]


def compile(
    program: Any,
    examples: Examples = (),
    dynamic: Dynamic | None = None,
    target: Any = "cpu",
    backend: str | None = None,
    methods: Methods | None = None,
    passes: Pipeline | None = None,
) -> Compiled:
    """Compile a snapshot of a program, script, graph or compiled program to native code.

    Args:
        examples: argument tuples. A dimension that differs between them is dynamic.
        dynamic: names for dynamic dimensions, as in `{"x": {0: "batch"}}`.
        target: "cpu", "cuda", an instruction set, a TVM target, or a list of them.
        backend: "tir" or "relax". By default, the target decides.
        methods: each method's examples, by name. In a plain list of names, `forward` takes
            `examples` and the others take no arguments.
        passes: a pipeline to run in place of the default one.
    """
    choices = [(name, backend_for(name, backend)) for name in target_names(target)]
    with progress.shown("tensorscript is compiling"), rare_collections():
        progress.step("reading the program")
        with building_for(gpu=any(cuda.is_target(name) for name, _ in choices)):
            graphs = _graphs_of(program, examples, dynamic, methods)
        contents = _contents_of(graphs, passes, choices)
    if isinstance(program, Compiled):
        contents = replace(contents, extra_files=program.extra_files)
        compiled = Compiled(contents, arrays_for_tensors=program.state.arrays_for_tensors)
    elif isinstance(program, LoadedScript):
        contents = replace(contents, extra_files=program.extra_files)
        compiled = Compiled(contents, arrays_for_tensors=True)
    else:
        compiled = Compiled(contents)
    for method in compiled.methods.values():
        method.link()
    return compiled


def _contents_of(
    graphs: Mapping[str, Graph], passes: Pipeline | None, choices: Sequence[Choice]
) -> Contents:
    for graph in graphs.values():
        progress.step(f"optimising {graph.schema.name}")
        optimize(graph, passes)
    first = next(iter(graphs.values()))
    if any(graph.schema.state != first.schema.state for graph in graphs.values()):
        raise ArgumentError("the passes froze state that another of the methods changes")
    state = flat_copy(first.schema.state, first.state)
    copier, built = WeightCopier(), {}
    for name, graph in graphs.items():
        built[name] = build_method(graph, copier.weights_of(graph), choices)
    return Contents(built, state)


def _graphs_of(
    program: Any, examples: Examples, dynamic: Dynamic | None, methods: Methods | None
) -> Mapping[str, Graph]:
    if isinstance(program, Compiled):
        if examples or dynamic or methods:
            raise ArgumentError(
                "a compiled program keeps its signatures: give no examples, dynamic or methods"
            )
        return {name: method.graph for name, method in program.methods.items()}
    if isinstance(program, LoadedScript):
        return _graphs_of_loaded(program, examples, dynamic, methods)
    if not methods:
        return {CALL: graph_of(program, examples, dynamic)}
    wanted = _examples_by_method(examples, methods)
    if examples and CALL not in wanted:
        wanted = {CALL: examples, **wanted}
    return graphs_of(program, wanted, dynamic)


def _graphs_of_loaded(
    script: LoadedScript, examples: Examples, dynamic: Dynamic | None, methods: Methods | None
) -> Mapping[str, Graph]:
    """By default, all its methods, with the signatures that they were saved with."""
    wanted = _examples_by_method(examples, methods or list(script.methods))
    if not isinstance(methods, Mapping):
        wanted = dict.fromkeys(wanted, ())
    if examples:
        wanted[CALL] = wanted.get(CALL) or examples
    for name in wanted.keys() - script.methods.keys():
        raise ArgumentError(f"{name!r} is not among the saved methods {list(script.methods)}")
    return {
        name: script.methods[name].graph_for_examples(it, dynamic) for name, it in wanted.items()
    }


def _examples_by_method(examples: Examples, methods: Methods) -> dict[str, Examples]:
    if isinstance(methods, str) or not all(isinstance(name, str) for name in methods):
        raise ArgumentError(
            f"methods must be a list of names, or map names to examples, but got {methods!r:.60}"
        )
    if isinstance(methods, Mapping):
        return dict(methods)
    return {name: examples if name == CALL else [()] for name in methods}
