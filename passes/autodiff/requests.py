"""Replaces each request for derivatives by the operations that compute them."""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.saved_tensors import AS_AUTOGRAD
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.ops.derivatives import RECOMPUTED
from tensorscript.passes.autodiff import preparation
from tensorscript.passes.autodiff.activity import Activity, is_list
from tensorscript.passes.autodiff.analysis import analyse, require_one_name
from tensorscript.passes.autodiff.backward.reverse import BackwardPass
from tensorscript.passes.autodiff.backward.saved_tensors import checked_marks
from tensorscript.passes.autodiff.expressions import Expr
from tensorscript.passes.autodiff.forward import Tangents, copied
from tensorscript.passes.autodiff.history import History
from tensorscript.passes.autodiff.operands import lay_out_operands


def expand_derivatives(graph: Graph) -> None:
    """Replace each `ts.gradient` and `ts.tangent`, in place. A graph without any is unchanged.

    The graph keeps its stops, its custom gradients and its weights, so it can be differentiated.
    """
    if requests := preparation.requests_in(graph):
        inputs = [value for op in requests if AS_AUTOGRAD in op.attributes for value in op.inputs()]
        with checked_marks(graph, inputs, is_inner=True), preparation.protected_weights(graph):
            _expand_all(graph)
        lay_out_operands(graph)


def _expand_all(graph: Graph) -> None:
    if preparation.mark_inputs(graph, received=False):
        preparation.unite_names(graph)
        for request in preparation.requests_in(graph):
            require_one_name(request)
        preparation.mark_inputs(graph, received=True)
    # The operations of the derivatives that have been added since the graph was last simplified.
    added: set[Operation] | None = None
    while requests := preparation.requests_in(graph):
        if added is not None:
            request = requests[0]
            history, activity = analyse(graph, request, request.inputs(), request.outputs())
            if not any(map(activity.is_active, added)):
                added.update(_expand(graph, request, history, activity))
                continue
        preparation.simplify(graph)
        added = set()


def _expand(
    graph: Graph, request: ops.RequestOp, history: History, activity: Activity
) -> list[Operation]:
    """Gives the operations that now make its results."""
    if isinstance(request, ops.GradientOp):
        backward = BackwardPass(graph, history, activity)
        found = backward.run(request.outputs(), request.seeds(), request.inputs(), at_entry=False)
        if any(RECOMPUTED in op.attributes for op in activity.positions):
            backward.tape.recompute_dropped(backward.block)
        structure.move_before(list(backward.block.ops), request)
        values = [it.value for it in found]
    else:
        values = _tangents(graph, request, history, activity)
    build = Builder.before(request)
    build.log = set()
    for result, value in zip(request.results, values, strict=True):
        fresh = copied(Expr(build, value))
        result.replace_all_uses_with((fresh if is_list(value) else fresh.typed(result.type)).value)
    structure.erase(request)
    return list(build.log)


def _tangents(
    graph: Graph, request: ops.RequestOp, history: History, activity: Activity
) -> list[SSAValue]:
    tangents = Tangents(graph, history, activity)
    positions = activity.positions
    for value, seed in zip(request.inputs(), request.seeds(), strict=True):
        defined, given = (_position(it, positions) for it in (value, seed))
        uses = (use.operation for use in value.uses if activity.is_active(use.operation))
        if any(positions[op] < given for op in uses):
            raise error_at(request, "a tangent must exist before its input is first used")
        tangents.seed(value, seed, history.after(seed if given > defined else value))
    tangents.run()
    return [tangents.handed(output, request) for output in request.outputs()]


def _position(value: SSAValue, positions: dict[Operation, int]) -> float:
    """When the value is defined, among the operations that have these positions."""
    owner = value.owner
    if isinstance(owner, Operation):
        return positions.get(owner, -1)
    return positions.get(structure.first_op(owner), 0) - 0.5
