"""Builds a program's graphs into what an archive holds: their IR, weights and code."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.archive.contents import CALL, Build, MethodContents, Weight
from tensorscript.archive.reader import MALFORMED
from tensorscript.backends.runtime.abi import ABI_VERSION
from tensorscript.backends.runtime.memory import address_of, aligned_copy
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.cache import builds as cache
from tensorscript.driver import progress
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
_LARGE_BYTES = 4 << 20


def frozen(
    program: Program[Graph], choices: Sequence[Choice], passes: Pipeline | None = None
) -> tuple[Program[MethodContents], str | None]:
    """The program with a copy of its weights, and code for each choice. Its graphs are changed.

    With it comes the key of its methods in the cache, if that has them.
    """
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
    graphs = {name: replace(it, weights=used_weights(it)) for name, it in graphs.items()}
    texts = {name: it.text(locations=True) for name, it in graphs.items()}

    def generate() -> cache.Methods:
        copier = _WeightCopier()
        return {name: _method(it, texts[name], choices, copier) for name, it in graphs.items()}

    inputs = [choices, texts, [(it.is_trusted, *it.weights) for it in graphs.values()]]
    weights = [values for it in graphs.values() for values in it.weights.values()]
    methods, key = cache.cached(inputs, weights, generate) if choices else (generate(), None)
    methods = {name: replace(it, signature=graphs[name].schema) for name, it in methods.items()}
    return Program(methods, state, extra_files=program.extra_files), key


def require_no_python(graph: Graph) -> None:
    for op in graph.find_all(ops.PythonCallOp.name):
        raise error_at(
            op, "an archive cannot hold a call into Python", "Move it out of the program."
        )


class _WeightCopier:
    """Copies weights out of the program's memory, once for all the methods that share them."""

    def __init__(self) -> None:
        # Each original is kept, so that no other array takes its address.
        self._copies: dict[tuple[object, ...], tuple[NDArray[Any], NDArray[Any]]] = {}

    def array(self, values: NDArray[Any]) -> NDArray[Any]:
        """A copy in C order."""
        form = (values.size,) if values.flags.c_contiguous else (values.shape, values.strides)
        place = address_of(values), values.dtype, *form
        if place not in self._copies:
            self._copies[place] = values, aligned_copy(values)
        return self._copies[place][1].reshape(values.shape)

    def weight(self, values: NDArray[Any]) -> Weight:
        return Weight.copy_of(values, self.array)

    def build(self, build: Build, originals: Sequence[NDArray[Any]]) -> Build:
        """The build, with a copy of each constant that is a view of one of the originals."""
        constants = {
            name: self.array(it) if any(np.may_share_memory(it, x) for x in originals) else it
            for name, it in build.code.constants.items()
        }
        return replace(build, code=replace(build.code, constants=constants))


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


def _method(
    graph: Graph, text: str, choices: Sequence[Choice], copier: _WeightCopier
) -> MethodContents:
    """One method's IR, weights and code.

    A dense weight is copied only once the code is built, since that may pack a copy of its own.
    Nothing packs a table, so a large one is copied meanwhile.
    """
    dense = {key: it for key, it in graph.weights.items() if it.flags.forc}
    values = {
        k: dense[k] if k in dense else copier.weight(x).values() for k, x in graph.weights.items()
    }
    with ThreadPoolExecutor(1, "tensorscript-copy") as meanwhile:
        for table in _large_tables(graph) & dense.keys():
            with suppress(RuntimeError):  # the system has no more threads
                meanwhile.submit(copier.weight, dense[table])
        builds = _builds(replace(graph, weights=values), choices)
    builds = tuple(copier.build(it, list(dense.values())) for it in builds)
    within = {k: it for build in builds for k, it in _weights_within(build.code, values).items()}
    weights = {key: within.get(key) or copier.weight(it) for key, it in graph.weights.items()}
    return MethodContents(graph.schema, text, weights, builds, graph.is_trusted)


def _large_tables(graph: Graph) -> set[str]:
    """The large weights that only gathers read, as they do an embedding."""
    found = {key for key, it in graph.weights.items() if it.nbytes >= _LARGE_BYTES}
    for op in graph.module.walk() if found else ():
        if isinstance(op, ops.WeightOp) and op.key.data in found:
            users = (use.operation for use in op.result.uses)
            if not all(isinstance(user, ops.GatherOp) for user in users):
                found.remove(op.key.data)
    return found


def _builds(graph: Graph, choices: Sequence[Choice]) -> tuple[Build, ...]:
    """The graph's code for each choice. The graph is not changed."""
    builds: dict[Choice, Build] = {}
    for target, backend in choices:
        progress.step(f"generating the code of {graph.schema.name} for {target}")
        code = compile_graph(graph.copy(), target, backend)
        builds.setdefault((code.target, backend), Build(backend, code, ABI_VERSION))
    return tuple(builds.values())


def _weights_within(code: NativeCode, values: dict[str, NDArray[Any]]) -> dict[str, Weight]:
    """The weights that can be had again from the code's constants, and need no other copy."""
    return {
        origin["weight"]: Weight(code.constants[name], origin["steps"])
        for name, origin in code.metadata.get("unpack", {}).items()
        if origin["weight"] in values
    }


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
        graph, choices = parse_method(method), [(target, backend)]
        inputs = [choices, graph.text(locations=True), graph.is_trusted, *graph.weights]

        def generate() -> cache.Methods:
            return {CALL: MethodContents(graph.schema, "", {}, _builds(graph, choices))}

        built, _ = cache.cached(inputs, list(graph.weights.values()), generate)
    return replace(method, builds=(*method.builds, *built[CALL].builds))
