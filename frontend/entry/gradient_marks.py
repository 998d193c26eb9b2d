"""Finishes what the evaluator has noted about gradients, once the graph is whole."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tensorscript.frontend.core.objects.deferred import (
    has_unstored_changes,
    settle_deferred,
    store_deferred,
)
from tensorscript.frontend.core.state.gradients import (
    GradRead,
    JoinedLeaf,
    Leaf,
    Mode,
    Requirement,
    gradients,
    values_of,
)
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.entry.gradient_questions import origins_of, settle_questions
from tensorscript.frontend.entry.primals import refuse_writes_to_primals
from tensorscript.frontend.entry.returned_leaves import (
    compute_leaf_flags,
    detached_on_some_paths,
    refuse_gradients_of_leaves,
)
from tensorscript.frontend.entry.saved_tensors import mark_saved_tensors
from tensorscript.frontend.entry.signatures import requires_grad_of
from tensorscript.frontend.entry.tracked_results import describe_tracking, find_spent_results
from tensorscript.frontend.staging import stop_gradients
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.gradient_flow import Paths, holds_torch_tensors, with_gradient_flow
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.saved_tensors import AS_AUTOGRAD
from tensorscript.ir.edit.weight_inputs import hand_down_weights
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients.autograd import backward_hooks
from tensorscript.ir.signature.schema import Parameter

_CLIPPING = ("nn", "utils", "clip_grad.py")


def enter_call(parameters: Sequence[Parameter], state: specs.Record, *, is_live: bool) -> None:
    """Before the program runs: note which of its inputs require gradients."""
    gradients().switch(Mode.CALLERS)
    gradients().before_raising = partial(_store_gradients, is_live=is_live)
    gradients().before_failing = partial(_keep_gradients, is_live=is_live)
    arguments = iter(stage().builder.block.args)
    for parameter in parameters:
        _track([next(arguments) for _ in parameter.spec.leaves], parameter.requires_grad)
    for entry, spec in zip(session().speculation.state.values(), state.fields, strict=True):
        _track([next(arguments) for _ in spec.leaves], requires_grad_of(entry.get()))


def _track(leaves: Sequence[SSAValue], flags: Sequence[bool]) -> None:
    tensors = list(filter(holds_torch_tensors, leaves))
    if len(tensors) == len(flags):
        gradients().tracked_inputs.update(it for at, it in enumerate(tensors) if flags[at])


def leave_call(*, is_live: bool) -> None:
    """After it has returned: store the gradients and the optimisers' state that it has changed."""
    for value, leaf in gradients().leaves.items():
        source = session().outside.source_tensor(value)
        if source is not None and leaf.fields.read("requires_grad") is not source.requires_grad:
            raise CompileError(
                f"the program leaves `requires_grad` of {leaf.fields.label} changed, which "
                "compiled code cannot do to a weight",
                "Set it before the call, or set it back before the program returns.",
            )
    _store_gradients(is_live=is_live)


def _store_gradients(*, is_live: bool) -> None:
    for value, leaf in gradients().leaves.items():
        if isinstance(value, BlockArgument) and value.owner is _entry_block():
            _return_gradient(value.index, leaf)
    store_deferred(is_live=is_live)


def _keep_gradients(*, is_live: bool) -> bool:
    """If the next check fails, the caller is to find the gradients that there are so far.

    Those of PyTorch's optimisers and clipping do not count. They are about the parameters' shapes
    and the settings, and would cost each training step a copy of all its gradients. So this tells
    whether the caller would miss any.
    """
    files = (Path(it.place.file).parts for it in session().frames)
    is_updating = any(
        parts[-3:-1] == ("torch", "optim") or parts[-3:] == _CLIPPING for parts in files
    )
    if gradients().before_raising is None:
        return False
    if is_updating:
        return is_live and stage().once(("lost", gradients().unstored), has_unstored_changes)
    stage().once(("kept", gradients().unstored), partial(settle_deferred, is_live=is_live))
    return False


def _entry_block() -> Block:
    *_, root = stage().node.chain()
    return root.block


def _return_gradient(position: int, leaf: Leaf) -> None:
    if (cells := gradients().argument_cells.get(position)) is not None:
        session().outside.assign(cells[1], leaf.fields.read("grad"))
        session().outside.assign(cells[0], None)


def describe_gradients(graph: Graph, aliases: Callable[[], AliasDb]) -> None:
    """Fill in the signature's fields about autograd."""
    notes, weights = gradients(), session().outside.weight_values
    off, unknown = notes.emitted[Mode.OFF], notes.emitted[Mode.UNKNOWN]
    paths = cache(lambda: Paths(graph, aliases, notes.stops_at, off))
    if notes.requests:
        # The caller's mode matters only to the operations that a gradient passes through.
        passed = paths().operations() & notes.emitted[Mode.CALLERS]
        if passed and not notes.is_on_in_caller():
            off.update(passed)
        graph.schema = replace(graph.schema, apart=paths().written_inputs())
    tracked = [it for it in weights if getattr(weights[it], "requires_grad", False)]
    graph.schema = with_gradient_flow(
        graph, aliases, tracked, notes.stops_at, off, unknown, notes.unversioned
    )
    if detached := detached_on_some_paths(graph):
        own = tuple(sorted(detached.union(graph.schema.custom_results)))
        graph.schema = replace(graph.schema, custom_results=own)
    mark_saved_tensors(graph, aliases, paths, tracked)
    graph.schema = replace(graph.schema, spent_results=find_spent_results(graph, paths))
    if notes.primals:
        refuse_writes_to_primals(graph, aliases())
    if graph.schema.leaf_results:
        refuse_gradients_of_leaves(graph, paths())
        compute_leaf_flags(graph)


def mark_gradients(graph: Graph) -> None:
    """Put into the graph where gradients stop, and act on the evaluator's notes."""
    notes, module = gradients(), graph.module
    found = [op for op in module.walk() if op in notes.notes] if notes.notes else []
    if found:
        _settle_leaves(graph, found)
    stop_gradients.stop_detached(notes.detached)
    stop_gradients.stop_numbers(module)
    stop_gradients.stop_unrecorded(module, notes.emitted[Mode.OFF])
    stop_gradients.stop_unrecorded(module, notes.emitted[Mode.UNKNOWN], _in_unknown_mode)
    if found:
        _apply_requirements(graph, found)
    if found or notes.requests:
        hand_down_weights(graph)
        settle_questions(graph, found)
    if notes.requests:
        _require_no_hooks()
    elif notes.caller_records is not None and any(map(backward_hooks, session().outside.modules())):
        graph.schema = replace(graph.schema, is_differentiable=False)
    describe_tracking(graph, found)
    for op in found:
        structure.erase(op)
    asked, tracked = notes.asked_inputs, notes.tracked_inputs
    graph.schema = replace(
        graph.schema,
        gradient_free=tuple(it.index for it in graph.block.args if it in asked - tracked),
        gradient_needed=tuple(it.index for it in graph.block.args if it in asked & tracked),
        needs_recording=notes.needs_recording,
        uses_grad=tuple(notes.argument_cells),
        grad_cells=tuple(place.name for it in notes.argument_cells.values() for place in it),
    )


def _in_unknown_mode(value: SSAValue, build: Builder) -> SSAValue:
    reason = (
        "a derivative reaches code whose gradient mode is not known when compiling, that is "
        "once_differentiable, or that is under `no_grad` in forward mode"
    )
    hint = "Set the mode with `with torch.no_grad():`, or in forward mode use `detach()`."
    return stop_gradients.refusing(reason, hint, [value], [value], build)[0]


def _require_no_hooks() -> None:
    outside = session().outside
    for module in outside.modules():
        if backward_hooks(module, outside.watch_table):
            raise CompileError(
                f"a {type(module).__name__} has a backward hook, which compiled code cannot run",
                "Remove the hook, or write it as a `torch.autograd.Function`.",
            )


def _settle_leaves(graph: Graph, found: Sequence[Operation]) -> None:
    notes, outside = gradients(), session().outside
    read = {it for op in found if isinstance(notes.notes[op], GradRead) for it in op.operands}
    own = {
        value
        for first, leaf in notes.leaves.items()
        if outside.source_tensor(first) is None and first.owner is not graph.block
        for value in values_of([leaf.tensor])
    }
    requests = [op for op in graph.module.walk() if isinstance(op, ops.GradientOp)]
    requests = [op for op in requests if op in notes.accumulating]
    for op in (it for it in found if isinstance(notes.notes[it], JoinedLeaf)):
        if not _is_fresh_leaf(op.operands[0], own - read, requests):
            raise error_at(
                op,
                "which tensor's `grad` this is, is not known when compiling",
                "Make the leaf after the branch, or at the start of each trip of the loop, with "
                "`x = x.detach().requires_grad_()`. Or use `torch.autograd.grad`.",
            )
    for request in (op for op in requests if AS_AUTOGRAD not in op.attributes):
        _drop_inputs(request, own - read)


def _is_fresh_leaf(value: SSAValue, unread: set[SSAValue], requests: list[ops.GradientOp]) -> bool:
    """Whether a joined value is always a leaf that has no `grad` yet, and no other name."""
    join = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
    origins = origins_of(value)
    if join is None or not origins or not unread.issuperset(origins):
        return False
    return all(
        join.is_ancestor(op) and not join.is_ancestor(origin.owner)
        for op in requests
        for origin in origins
        if origin in op.inputs()
    )


def _drop_inputs(request: ops.GradientOp, unread: set[SSAValue]) -> None:
    """Do not differentiate by the leaves whose `grad` nothing reads. Any tensor will do for it."""
    pairs, build = (
        list(zip(request.inputs(), request.results, strict=True)),
        Builder.before(request),
    )
    for value, result in pairs:
        if value in unread:
            result.replace_all_uses_with(build.value(ops.CopyOp, value))
    kept = [pair for pair in pairs if pair[0] not in unread]
    request.operands = [*request.outputs(), *(value for value, _ in kept), *request.seeds()]
    structure.set_results(request, [result for _, result in kept])
    if not kept:
        structure.erase(request)


def _apply_requirements(graph: Graph, found: Sequence[Operation]) -> None:
    """Stop the uses of a tensor while it requires no gradient, and refuse writes while it does."""
    changes: dict[SSAValue, list[tuple[Operation, Requirement]]] = {}
    for op in found:
        if isinstance(note := gradients().notes[op], Requirement):
            for value in op.operands:
                changes.setdefault(value, []).append((op, note))
    times = {op: time for time, op in enumerate(graph.module.walk())} if changes else {}

    def is_required(value: SSAValue, at: Operation) -> bool:
        earlier = [note for op, note in changes[value] if times[op] < times[at]]
        return earlier[-1].is_required if earlier else changes[value][0][1].was_required

    for op in list(stop_gradients.outside_composites(graph.module)) if changes else ():
        if isinstance(op, ops.WriteOp | ops.ScatterOp):
            leaf = next((it for it in viewed(op.operands[0]) if it in changes), None)
            if leaf is not None and is_required(leaf, op) and _is_recorded(op):
                what = "a leaf" if leaf is op.operands[0] else "a view of a leaf"
                message = "Variable that requires grad is being used in an in-place operation."
                build = Builder.before(op)
                build.add(ops.CheckOp, False, error="RuntimeError", message=f"{what} {message}")
        for value in dict.fromkeys(it for it in op.operands if it in changes):
            is_exempt = op in gradients().notes or isinstance(op, ops.SizeOp)
            if not is_exempt and not is_required(value, op):
                _stop_use(op, value)
    set_inputs = (it for it in graph.block.args if it in changes and not _is_state(it))
    required = tuple(it.index for it in set_inputs if changes[it][-1][1].is_required)
    graph.schema = replace(graph.schema, sets_requires_grad=required)


def _is_state(value: SSAValue) -> bool:
    return session().outside.source_tensor(value) is not None


def _is_recorded(op: Operation) -> bool:
    notes = gradients()
    if op in notes.emitted[Mode.CALLERS] and op not in notes.emitted[Mode.OFF]:
        return notes.is_on_in_caller()
    return op in notes.emitted[Mode.ON]


def _stop_use(op: Operation, value: SSAValue) -> None:
    stopped = stop_gradients.stopped(value, Builder.before(op))
    for user in op.walk() if isinstance(op, ops.CompositeOp) else [op]:
        user.operands = [stopped if it is value else it for it in user.operands]
