"""Finishes what the evaluator has noted about gradients, once the graph is whole."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorscript.frontend.core.state.gradients import Mode, gradients
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging.stop_gradients import stop_detached, stop_unrecorded
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.gradient_flow import with_gradient_flow
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.schema import Parameter


def enter_call(parameters: Sequence[Parameter]) -> None:
    """Before the program runs: note which of its inputs require gradients."""


def leave_call(*, is_live: bool) -> None:
    """After it has returned: store the gradients and the optimisers' state that it has changed."""


def describe_gradients(graph: Graph, aliases: Callable[[], AliasDb]) -> None:
    """Fill in the signature's fields about autograd."""
    notes, weights = gradients(), session().outside.weight_values
    tracked = [it for it in weights if getattr(weights[it], "requires_grad", False)]
    off, unknown = notes.emitted[Mode.OFF], notes.emitted[Mode.UNKNOWN]
    notes.settle_plain(aliases, tracked, graph.block)
    schema = with_gradient_flow(
        graph, aliases, tracked, notes.stops_at, off, unknown, notes.unversioned
    )
    graph.schema = replace(schema, gradient_free=tuple(sorted(notes.assumed_free)))


def mark_gradients(graph: Graph) -> None:
    """Put into the graph where gradients stop."""
    stop_detached(gradients().detached)
    stop_unrecorded(graph.module, gradients().emitted[Mode.OFF])
