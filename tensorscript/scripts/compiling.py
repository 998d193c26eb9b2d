"""Takes one version of a live program through the compiler."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorscript.archive.contents import CALL
from tensorscript.backends.interpreter import Interpreter
from tensorscript.cache.live import Bindings
from tensorscript.driver import progress
from tensorscript.driver.build import frozen
from tensorscript.driver.capture import announced
from tensorscript.driver.devices import current_target, runner_of
from tensorscript.driver.gradients import GraphSource
from tensorscript.frontend.core.state.places import Place, StateEntry
from tensorscript.frontend.core.state.readings import UNCHANGING
from tensorscript.frontend.core.state.session import Speculation
from tensorscript.frontend.translate import translate
from tensorscript.ir.edit.weight_inputs import with_weights_as_inputs
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.schema import Executor, Parameter
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.runtime.program import Program


def translated(
    program: object, parameters: Sequence[Parameter], variables: Mapping[Hashable, Place]
) -> tuple[Graph, Bindings]:
    """The program's graph for these types. The `variables` are passed with its state."""
    state = {key: StateEntry(it.name, it) for key, it in variables.items()}
    made = translate(program, parameters, Speculation(state=state), is_live=True)
    remove_dead_code(graph := announced(made.graph))
    weights = {key: made.weights[key] for key in graph.weights}
    return graph, Bindings(graph.schema, made.guards, made.state, weights, made.changed)


def executor_of(
    graph: Graph, bindings: Bindings, *, is_native: bool
) -> tuple[Executor, str | None]:
    """What runs the graph, with its weights as the last inputs, and its code's key in the cache."""
    fixed = [key for key, (found, _) in bindings.weights.items() if id(found.subject) in UNCHANGING]
    graph = with_weights_as_inputs(graph, fixed)
    if not is_native:
        return Interpreter(graph), None
    with progress.shown("tensorscript is compiling"):
        program, key = frozen(Program.of_graphs({CALL: graph.copy()}), [(current_target(), "tir")])
    return runner_of(program.methods[CALL].builds[0].code), key


def derivatives_of(graph: Graph, keys: Iterable[str], *, is_native: bool) -> GraphSource:
    """The derivatives of a version, whose last inputs are the weights with these keys."""
    graph = with_weights_as_inputs(replace(graph, weights=dict.fromkeys(keys, np.empty(0))))
    return GraphSource(graph) if is_native else GraphSource(graph, Interpreter)
