"""Compiles the backward pass of a whole program, for a caller that has reached its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tensorscript.archive.contents import CALL, MethodContents, StoredBackward
from tensorscript.backends.runtime.fast_path.flat_calls import flat_calls
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.driver import progress
from tensorscript.driver.build import Choice, frozen, parse_method
from tensorscript.driver.devices import current_target, runner_of
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.dependence_masks import add_dependence_outputs
from tensorscript.ir.graph import Graph, plain_signature
from tensorscript.ir.ops.base import references
from tensorscript.ir.signature.gradients.autograd import GradientError
from tensorscript.ir.signature.gradients.recording import Passes, Run, Selection
from tensorscript.passes.autodiff import split, with_gradients
from tensorscript.passes.pipeline import Pipeline, optimize
from tensorscript.runtime.program import Program


def native(graph: Graph) -> Run:
    is_defined = not any(references(op.results) for op in graph.find_all(ops.UndefinedOp.name))
    with progress.shown("tensorscript is compiling a backward pass"), rare_collections():
        runner = runner_of(_built(graph, [(current_target(), "tir")]).builds[0].code)
    return flat_calls(runner) if is_defined and type(runner) is NativeRunner else runner


def _built(graph: Graph, choices: Sequence[Choice]) -> MethodContents:
    return frozen(Program.of_graphs({CALL: graph}), choices)[0].methods[CALL]


@dataclass(frozen=True)
class GraphSource:
    """The derivatives of a graph, whose inputs include the weights that need gradients."""

    graph: Graph
    build: Callable[[Graph], Run] = native

    def passes(self, selection: Selection) -> Passes:
        graph, inputs, outputs, _ = _prepared(self.graph, selection)
        if not outputs:
            graph.schema, graph.state = plain_signature(graph.entry), {}
            return Passes(selection, self.build(graph), list, ())
        parts = split(graph, inputs, outputs, has_flags=True)
        return Passes(selection, self.build(parts.forward), self.build(parts.backward), parts.kept)

    def gradients(self, selection: Selection) -> tuple[Run, "GraphSource"]:
        graph, inputs, outputs, is_curved = _prepared(self.graph, selection)
        graph = with_gradients(graph, inputs, outputs, has_flags=True)
        end = structure.terminator(graph.block)
        flag = Builder.before(end).operand(is_curved)
        end.operands = [*end.operands[len(self.graph.outputs) :], flag]
        structure.update_function_type(graph.entry)
        graph.schema = replace(plain_signature(graph.entry), is_differentiable=True)
        return self.build(graph.copy()), replace(self, graph=graph)

    def stored(self, choices: Sequence[Choice]) -> StoredBackward:
        """The passes that an archive keeps: from all the results to the arguments and the state."""
        selection = Selection(*self.graph.schema.differentiable_positions())
        parts = split(*_prepared(self.graph, selection)[:3], has_flags=True)
        forward, backward = _built(parts.forward, choices), _built(parts.backward, choices)
        return StoredBackward(forward, backward, selection.inputs, selection.outputs, parts.kept)


def _prepared(graph: Graph, selection: Selection) -> tuple[Graph, tuple[int, ...], list[int], bool]:
    """A copy that prints nothing and says which inputs reach the outputs, and its positions.

    Last comes whether its derivatives may depend on those inputs.
    """
    if not graph.schema.is_differentiable:
        raise GradientError(
            f"backward() has reached a result of {graph.schema.name}(), whose graph does not say "
            "where gradients stop or whose modules have backward hooks. Compile it from its source."
        )
    graph, count = graph.copy(), len(graph.outputs)
    for op in graph.find_all(ops.PrintOp.name):
        structure.erase(op)
    is_curved = add_dependence_outputs(graph, selection.inputs, selection.masked)
    added = len(graph.outputs) - count
    outputs = [at if at < count else at + added for at in selection.outputs]
    return graph, selection.inputs, outputs, is_curved


def graph_to_differentiate(
    method: MethodContents, again: Callable[[], Graph] | None, passes: Pipeline | None
) -> Graph:
    """A compiled method's graph. If optimising has lost its marks, `again` reads it anew."""
    if again is None:
        return parse_method(method)
    graph = again()
    frozen_weights = {key: weight.values() for key, weight in method.weights.items()}
    graph.weights |= {
        key: it
        for key, it in frozen_weights.items()
        if key in graph.weights and it.shape == graph.weights[key].shape
    }
    optimize(optimised := graph.copy(), passes)
    # A folded weight is named by its contents.
    if optimised.text(locations=True) != method.ir:
        raise GradientError(
            f"backward() has reached a result of {graph.schema.name}(), whose program has changed "
            "since it was compiled. Compile it again, or with gradients=True."
        )
    return graph
