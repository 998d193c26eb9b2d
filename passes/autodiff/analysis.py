"""Finds what a request differentiates, and puts that into the form that both modes take."""

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.ops.lists import item_type
from tensorscript.passes.autodiff import rules
from tensorscript.passes.autodiff.activity import Activity, is_group, is_list
from tensorscript.passes.autodiff.expressions import placeholder
from tensorscript.passes.autodiff.history import History, function_of
from tensorscript.passes.autodiff.preparation import is_received
from tensorscript.passes.autodiff.stretched import refuse_handed_writes, separate_written_views
from tensorscript.passes.legalize.routines import calls_lapack
from tensorscript.passes.rewriter import Rewriter, is_undefined


def analyse(
    graph: Graph, end: Operation, inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]
) -> tuple[History, Activity]:
    """The history up to `end`, in which every active operation is one that the modes know.

    `end` takes the inputs and the outputs as operands, so that they follow each replacement.
    """
    places = [end.operands.index(value) for value in (*inputs, *outputs)]
    has_own_functions = has_checks = False
    while True:
        values = [end.operands[at] for at in places]
        history = History(end, values[: len(inputs)])
        activity = Activity(history.operations, values[: len(inputs)], values[len(inputs) :])
        if _open_up(graph, activity) or separate_written_views(activity):
            continue
        if not has_checks and refuse_handed_writes(graph, activity):
            has_checks = True
            continue
        if has_own_functions or not activity.functions():
            _require_one_trip(history, activity)
            return history, activity
        _copy_functions(graph, history, activity)
        has_own_functions = True


def _open_up(graph: Graph, activity: Activity) -> bool:
    """Inline groups, name the scatters that are not linear, and define what is undefined."""
    rewriter = Rewriter(graph)
    for op in reversed(activity.positions):
        if isinstance(op, ops.ScatterOp):
            if op.combine.data not in ("set", "add") and activity.is_active(op):
                _name_scatter(op)
                rewriter.changed = True
        elif isinstance(op, ops.CompositeOp | ops.ForkOp) and _lacks_rule(op, activity):
            rewriter.inline(op, op.body.block)
        elif calls_lapack(op) and activity.is_active(op):
            rewriter.inline(op, op.regions[1].block)
    for source, receiver, op in () if rewriter.changed else activity.handovers:
        if is_undefined(source) and receiver in activity.active and source in op.operands:
            stored = isinstance(op, ops.ListOp | ops.ListWriteOp)
            made = placeholder(Builder.before(op), item_type(receiver) if stored else receiver.type)
            rewriter.set_operand(op, op.operands.index(source), made)
    return rewriter.changed and rewriter.finish()


def _lacks_rule(op: Operation, activity: Activity) -> bool:
    if is_group(op):
        return activity.is_active(op)
    return not activity.active.isdisjoint(rules.extra_results(op))


def _name_scatter(op: ops.ScatterOp) -> None:
    build, target = Builder.before(op), op.target
    operands = [*op.operands, build.operand(op.axis.data)]
    with build.inside(Block()) as body:
        result = build.value(ops.CopyOp, target)
        build.insert(op.clone()).operands[0] = result
        build.add(ops.YieldOp, result)
    name = f"scatter_{op.combine.data}"
    found = build.add(ops.CompositeOp, *operands, types=[result.type], blocks=[body], function=name)
    build.add(ops.WriteOp, target, found[0])
    structure.erase(op)


def _copy_functions(graph: Graph, history: History, activity: Activity) -> None:
    """Let the history call its own copies of the functions, which may then be changed."""
    if function_of(history.end) in activity.calls:
        raise error_at(
            history.end,
            "a recursive function cannot differentiate its own calls",
            "Take the derivative outside the recursion.",
        )
    names, taken = {}, set(graph.functions)
    for function in activity.calls:
        name = function.sym_name.data
        names[name] = next(it for n in range(len(taken) + 1) if (it := f"{name}.{n}") not in taken)
    twins: dict[Operation, Operation] = {}
    for function in activity.calls:
        copy = function.clone()
        copy.sym_name = StringAttr(names[copy.sym_name.data])
        graph.module.body.block.add_op(copy)
        twins.update(zip(function.walk(), copy.walk(), strict=True))
    for op in (op for calls in activity.calls.values() for op in calls):
        twins.get(op, op).properties["callee"] = StringAttr(names[op.callee.data])


def _require_one_trip(history: History, activity: Activity) -> None:
    """Refuse a request in a loop, if its outputs depend on its inputs through earlier trips."""
    for loop in (op for op in history.entered if isinstance(op, ops.LoopOp)):
        inputs = [it for it in activity.inputs if not loop.is_ancestor(it.owner)]
        carried = activity.useful.intersection(loop.body.block.args)
        before = [op for op in history.operations if not loop.is_ancestor(op)]
        whole = Activity([*before, loop], inputs, ())
        for op in filter(loop.is_ancestor, whole.positions):
            if isinstance(op, ops.WriteOp | ops.ScatterOp | ops.ListWriteOp):
                memory = traverse([op.operands[0]], lambda it: whole.origins.get(it, ()))  # noqa: B023
                carried |= {it for it in memory if not loop.is_ancestor(it.owner)}
        if carried & activity.useful & whole.varied:
            raise error_at(
                history.end,
                "this derivative is taken inside a loop, and goes back through its earlier trips",
                "Take it after the loop, or detach() what one trip hands to the next.",
            )


def require_one_name(request: ops.RequestOp) -> None:
    """Refuse an input that the outputs also depend on under another name."""
    inputs = set(request.inputs())
    if not any(map(is_received, inputs)):
        return
    body = function_of(request).regions[0].block
    flow = Activity(list(body.ops), (), ())
    used = set(
        traverse(request.outputs(), lambda it: () if it in inputs else flow.sources.get(it, ()))
    )
    names = traverse(
        filter(is_received, inputs), lambda it: () if flow.is_view(it) else flow.origins.get(it, ())
    )
    is_whole = any(map(is_list, inputs))
    if any(it in used and it not in inputs and not (is_whole and is_list(it)) for it in names):
        raise error_at(
            request,
            "an input of this derivative comes out of a list, a branch or a loop, and may have "
            "been used before it went in",
            "Compute the outputs from that very variable, after it has been chosen.",
        )
