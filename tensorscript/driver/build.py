"""Builds a program's graphs into what an archive holds: their IR, weights and code."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.archive.contents import Build, MethodContents, Weight
from tensorscript.archive.reader import MALFORMED
from tensorscript.backends.runtime.abi import ABI_VERSION
from tensorscript.backends.runtime.memory import address_of
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.driver import cache, progress
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.driver.targets import compile_graph
from tensorscript.ir import ops
from tensorscript.ir.errors import ArchiveError, ArgumentError, Error
from tensorscript.ir.graph import Graph, leaf_spec
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.inference import tensor_spec
from tensorscript.ir.signature.specs import Tensor
from tensorscript.passes.pipeline import Pipeline, optimize
from tensorscript.runtime.program import Program

# A target, and the name of the back end that builds for it.
Choice = tuple[str, str]


def frozen(
    program: Program[Graph], choices: Sequence[Choice], passes: Pipeline | None = None
) -> Program[MethodContents]:
    """The program with a copy of its weights, and code for each choice. Its graphs are changed."""
    graphs = program.methods
    for graph in graphs.values():
        progress.step(f"optimising {graph.schema.name}")
        optimize(graph, passes)
        if not choices:
            require_no_python(graph)
    # A pass may have made constants of some of the state.
    state = Program.of_graphs(graphs).state
    if any(graph.schema.state != state.spec for graph in graphs.values()):
        raise ArgumentError("the passes froze state that another of the methods changes")
    copier = WeightCopier()
    built = {name: build_method(it, copier.weights_of(it), choices) for name, it in graphs.items()}
    return Program(built, state, extra_files=program.extra_files)


def require_no_python(graph: Graph) -> None:
    for op in graph.find_all(ops.PythonCallOp.name):
        raise error_at(
            op, "an archive cannot hold a call into Python", "Move it out of the program."
        )


class WeightCopier:
    """Copies weights out of the program's memory, once for all the methods that share them."""

    def __init__(self) -> None:
        # Each original is kept, so that no other array takes its address.
        self._copies: dict[tuple[Any, ...], tuple[NDArray[Any], Weight]] = {}

    def weights_of(self, graph: Graph) -> dict[str, Weight]:
        return {key: self._copy(values) for key, values in used_weights(graph).items()}

    def _copy(self, values: NDArray[Any]) -> Weight:
        place = address_of(values), values.dtype, values.shape, values.strides
        if place not in self._copies:
            self._copies[place] = values, Weight.copy_of(values)
        return self._copies[place][1]


def used_weights(graph: Graph) -> dict[str, NDArray[Any]]:
    """The weights that the graph names. Native code trusts their types, so they are checked."""
    used = {}
    for op in graph.module.walk():
        if not isinstance(op, ops.WeightOp):
            continue
        key, declared = op.key.data, leaf_spec(op.result.type)
        if key not in graph.weights:
            raise error_at(op, f"the graph has no weight {key!r}", "Pass it in weights=.")
        found = tensor_spec(graph.weights[key])
        assert isinstance(declared, Tensor)
        if found is None or (found.dtype, found.dims) != (declared.dtype, declared.dims):
            raise error_at(op, f"the weight {key!r} should be {declared}, but is {found}")
        used[key] = graph.weights[key]
    return used


def build_method(
    graph: Graph, weights: dict[str, Weight], choices: Sequence[Choice]
) -> MethodContents:
    """Build one method's IR, weights and code, without changing the graph.

    `weights` take the place of the graph's own.
    """
    text = graph.text(locations=True)
    values = {key: weight.values() for key, weight in weights.items()}
    builds: dict[tuple[str, str], Build] = {}
    for target, backend in choices:
        progress.step(f"generating the code of {graph.schema.name} for {target}")
        build = _build(replace(graph, weights=values), text, target, backend)
        builds.setdefault((build.code.target, backend), build)
        weights = {**weights, **_weights_within(build.code, values)}
    return MethodContents(graph.schema, text, weights, tuple(builds.values()), graph.is_trusted)


def _build(graph: Graph, text: str, target: str, backend: str) -> Build:
    def generate() -> Build:
        code = compile_graph(graph.copy(), target, backend)
        return Build(backend, code, ABI_VERSION)

    return cache.cached([backend, target, text, str(graph.is_trusted)], graph.weights, generate)


def _weights_within(code: NativeCode, values: dict[str, NDArray[Any]]) -> dict[str, Weight]:
    """The weights that can be had again from the code's constants, and need no other copy."""
    found = {}
    for name, origin in code.metadata.get("unpack", {}).items():
        weight, key = Weight(code.constants[name], origin["steps"]), origin["weight"]
        if key in values and _same_bits(weight.values(), values[key]):
            found[key] = weight
    return found


def _same_bits(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


def parse_method(method: MethodContents) -> Graph:
    """The graph of a method from an archive, which may have been altered."""
    try:
        weights = {key: weight.values() for key, weight in method.weights.items()}
        graph = Graph.parse(method.ir, weights)
        used_weights(graph)
    except (Error, *MALFORMED) as error:
        raise ArchiveError(f"the archive's IR is malformed: {error}") from error
    # Unlike the one in the text, this signature may know the user's classes.
    graph.schema, graph.is_trusted = method.signature, method.is_trusted
    return graph


def rebuild(method: MethodContents, target: str, backend: str) -> MethodContents:
    """The method, with code for one more target."""
    with progress.shown("tensorscript is compiling an archive"), rare_collections():
        progress.step("reading its IR")
        built = build_method(parse_method(method), method.weights, [(target, backend)])
    return replace(method, builds=(*method.builds, *built.builds))
