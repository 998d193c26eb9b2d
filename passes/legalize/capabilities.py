"""What a back end can run, and the one sequence of rewrites that removes all else from a graph."""

from dataclasses import dataclass

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.passes.hardening import harden
from tensorscript.passes.legalize.decompose import Kept, decompose
from tensorscript.passes.legalize.inline import (
    inline_calls,
    inline_forks,
    inline_transient_composites,
)
from tensorscript.passes.legalize.plain_inputs import assume_plain_inputs
from tensorscript.passes.legalize.routines import remove_routines
from tensorscript.passes.legalize.runtime_stream import use_runtime_stream
from tensorscript.passes.legalize.streams import remove_streams
from tensorscript.passes.loops.tail_calls import loop_tail_calls
from tensorscript.passes.memory.functionalize import refuse_shared_state, remove_writes
from tensorscript.passes.memory.functionalize.families import is_write
from tensorscript.passes.pipeline import optimize


@dataclass(frozen=True)
class Capabilities:
    """The parts of the dialect that a back end has rules for, beyond those that all have."""

    # Of the elementwise operations with a decomposition, those that it lowers itself.
    operations: Kept
    forks: bool = False
    # Whether a call is cheap. If not, only those that must recurse are left.
    calls: bool = False
    # Whether a tensor has an address and strides, and can be written.
    memory: bool = False
    # Whether it draws the very numbers that the libraries' random generators do.
    generators: bool = False
    # Whether it has Fourier transforms, and can call LAPACK.
    routines: bool = False
    # Whether its runtime checks each access, so that an untrusted graph can do no harm.
    bounds_checks: bool = False


def legalize(graph: Graph, capabilities: Capabilities) -> None:
    """Rewrite, in place, what the back end lacks.

    Writes stay, as removing them changes the graph's results. A back end without memory first
    arranges what its callers will see, and then calls `make_functional`.
    """
    inline_transient_composites(graph)
    remove_streams(graph)
    if not capabilities.bounds_checks:
        harden(graph)
    can_simplify = not capabilities.routines and remove_routines(graph)
    if not capabilities.memory and _holds(graph, ops.MemoryQueryOp, ops.IdentityOp):
        assume_plain_inputs(graph)
        can_simplify = True
    if not capabilities.generators:
        use_runtime_stream(graph)
    if not capabilities.forks and _holds(graph, ops.ForkOp):
        inline_forks(graph)
        can_simplify = True
    if can_simplify:
        optimize(graph)
    if not capabilities.memory:
        refuse_shared_state(graph)
    if not capabilities.calls and (len(graph.functions) > 1 or _holds(graph, ops.CallOp)):
        optimize(graph, "ts-canonicalize")
        loop_tail_calls(graph)
        inline_calls(graph)
    decompose(graph, capabilities.operations)


def make_functional(graph: Graph) -> dict[int, int]:
    """Remove the writes. Gives, for each written input, the output that holds its last value."""
    has_writes, count = any(map(is_write, graph.module.walk())), len(graph.outputs)
    written = remove_writes(graph)
    if has_writes:
        optimize(graph)
    return {position: at for at, position in enumerate(written, count)}


def _holds(graph: Graph, *classes: type[ops.Op]) -> bool:
    return any(isinstance(op, classes) for op in graph.module.walk())
