"""Finds which results require gradients on every call, and which through the program's own leaves.

`ir/signature/gradients/tracked_results.py` has what a call does with that.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state.gradients import IsTracked, Mode, Requirement, gradients
from tensorscript.frontend.core.state.places import Place, StateEntry
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import number_of
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import Reach, Setting, StaticWalk, is_list
from tensorscript.ir.analysis.gradient_flow import Paths, holds_torch_tensors
from tensorscript.ir.analysis.points_to import Flow
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.dependence_masks import add_item_flags, cells_of, computed_flags
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients.autograd import WEIGHTS, input_bit
from tensorscript.ir.signature.schema import REPLACES_PARAMETERS, Signature
from tensorscript.ir.types import BOOL, ListType

# The bit of the program's own leaves. Those of a signature's masks lie above it.
_OWN, _SHIFT = 2, 2
# Without these, what may reach a value always does.
_CHOOSING = (ops.IfOp, ops.LoopOp, ops.CallOp, ops.GetOp, ops.ListOp, ops.WriteOp, ops.ScatterOp)
_FLAGS = specs.List(specs.BOOL)


def _cell(schema: Signature, position: int) -> Place:
    return Place(
        session().speculation.gradients.cells, f"{schema.name}()[{position}].requires_grad"
    )


def store_tracked_flags(schema: Signature, results: Sequence[SSAValue]) -> None:
    """Tell the caller of each result that an earlier attempt found to differ from call to call."""
    *_, root = stage().node.chain()
    for position, value in enumerate([*results, *root.block.args]):
        if (place := _cell(schema, position)).key not in session().speculation.state:
            continue
        if is_list(value):
            (flags,) = stage().builder.add(ops.ListOp, types=[ListType(BOOL)])
            gradients().note(IsTracked(position), [value, flags])
            session().outside.assign(place, containers.list_of(RunTimeList(_FLAGS, (flags,))))
        else:
            note = gradients().note(IsTracked(position), [value])
            session().outside.assign(place, number_of(note.results[0]))


def _own_leaves(graph: Graph) -> list[SSAValue]:
    notes = gradients().notes.items()
    marked = (op for op, it in notes if isinstance(it, Requirement) and it.is_required)
    values = (it for op in marked for it in op.operands if it.owner is not graph.block)
    return [it for it in values if session().outside.source_tensor(it) is None]


def find_spent_results(graph: Graph, paths: Callable[[], Paths]) -> tuple[int, ...]:
    """The results behind which a backward pass of the program may have freed something."""
    freeing = (op for op, keeps in gradients().keeps_graph.items() if not keeps)
    requests = [op for op in freeing if isinstance(op, ops.GradientOp) and op.parent is not None]
    if not requests or not _own_leaves(graph):
        return ()
    after = paths().after(
        it for op in requests for it in paths().between(op.inputs(), op.outputs())
    )
    return tuple(at for at, it in enumerate([*graph.outputs, *graph.inputs]) if it in after)


def may_be_recorded(graph: Graph) -> bool:
    """Whether a call may be a node of its caller's graph. A snapshot's weights are frozen."""
    schema = graph.schema
    arguments = graph.inputs[: len(graph.inputs) - len(schema.state.leaves)]
    has_floats = any(holds_torch_tensors(it, floating=True) for it in arguments)
    return bool(schema.gradient_outputs) and (has_floats or session().outside.is_live)


def describe_tracking(graph: Graph, found: Sequence[Operation]) -> None:
    """Fill in the signature, once the graph says where gradients stop."""
    schema, outside = graph.schema, session().outside
    is_called = outside.is_live or session().speculation.is_for_python
    own = _own_leaves(graph) if found else []
    varies = may_be_recorded(graph) and any(isinstance(it, _CHOOSING) for it in graph.module.walk())
    graph.schema = replace(schema, spent_results=())
    if not is_called or isinstance(schema.result, specs.Stream) or not (own or varies):
        return
    ends = [*graph.outputs, *graph.inputs]
    setting = Setting(Flow(graph.functions), _sources(graph, own), tracking=-1)
    stored = _stored_positions(graph) if own else []
    setting.itemised = {*graph.outputs, *(ends[at] for at in (*schema.gradient_outputs, *stored))}
    notes = {op: it for op in found if isinstance(it := gradients().notes[op], IsTracked)}
    setting.probes = {op: op.operands[:1] for op in notes}
    known = StaticWalk(setting, graph)
    reaches = [_at_the_end(known, graph, it) for it in ends]
    masks = schema.gradient_masks
    if any(
        reaches[at].maybe >> _SHIFT & ~(reaches[at].always >> _SHIFT)
        for at in schema.gradient_outputs
    ):
        certain = tuple(it.always >> _SHIFT & masks[at] for at, it in enumerate(reaches))
        graph.schema = replace(graph.schema, certain_sources=certain)
    chosen = [
        at
        for at in (*range(len(graph.outputs)), *stored)
        if reaches[at].maybe & _OWN
        and holds_torch_tensors(ends[at])
        and at not in schema.leaf_results
    ]
    if not chosen:
        return
    if replaced := _parameter_positions(graph).intersection(chosen):
        # A new parameter is made a leaf as it is stored, where no backward pass would reach it.
        graph.schema = replace(graph.schema, traits=(*schema.traits, REPLACES_PARAMETERS))
        chosen = [at for at in chosen if at not in replaced]
    _refuse_stored_leaves([ends[at] for at in chosen if at in stored], own)
    # A cell also keeps the call off the fast path, which looks only at results.
    cells = {
        at: _cell(schema, at) for at in chosen if at in stored or not reaches[at].always & _OWN
    }
    _require_cells({place: is_list(ends[at]) for at, place in cells.items()})
    callers = gradients().emitted[Mode.CALLERS]
    off = replace(setting, is_recorded=lambda op: not any(it in callers for it in op.walk()))
    without_mode = StaticWalk(off, graph)
    graph.schema = replace(
        graph.schema,
        own_results=tuple(chosen),
        own_cells=tuple(cells[at].name if at in cells else "" for at in chosen),
        enabled_results=tuple(
            at for at in chosen if _at_the_end(without_mode, graph, ends[at]).maybe & _OWN
        ),
        spent_results=tuple(
            at
            for at in chosen
            if at in schema.spent_results
            or schema.leaf_results
            or replaced
            or reaches[at].maybe >> _SHIFT & WEIGHTS
        ),
    )
    _compute_flags(graph, known, list(notes))


def _stored_positions(graph: Graph) -> list[int]:
    """The inputs in which the caller may see new tensors or values, counted after the results."""
    count = len(graph.inputs) - (0 if session().outside.is_live else len(graph.schema.state.leaves))
    return [
        len(graph.outputs) + at
        for at, it in enumerate(graph.inputs[:count])
        if holds_torch_tensors(it, floating=True) and (is_list(it) or at in graph.schema.written)
    ]


def _parameter_positions(graph: Graph) -> set[int]:
    """The state that holds a module's parameters and is assigned, counted as above."""
    state, entries = graph.schema.state, session().speculation.state.values()
    names = {it.name for it in entries if it.place and it.place.parameter() is not None}
    keys = [key for key, spec in zip(state.keys, state.fields, strict=True) for _ in spec.leaves]
    first = len(graph.outputs) + len(graph.inputs) - len(keys)
    return {at for at, key in enumerate(keys, first) if key in names}


def _refuse_stored_leaves(holders: Sequence[SSAValue], own: Sequence[SSAValue]) -> None:
    for op in (use.operation for it in holders for use in it.uses):
        if isinstance(op, ops.SetOp | ops.AppendOp) and op.item in own:
            raise error_at(
                op,
                "a leaf that the program has made is stored where it outlives the call, and "
                "compiled code cannot keep it a leaf with its `grad`",
                "Store it detached, return it, or make it outside the program.",
            )


def _sources(graph: Graph, own: Sequence[SSAValue]) -> dict[SSAValue, int]:
    weights = session().outside.weight_values
    tracked = (it.owner for it in weights if getattr(weights[it], "requires_grad", False))
    keys = {op.key for op in tracked if isinstance(op, ops.WeightOp)}
    named = (op for op in graph.module.walk() if isinstance(op, ops.WeightOp) and op.key in keys)
    given = (it for it in graph.block.args if holds_torch_tensors(it, floating=True))
    return {
        **dict.fromkeys(own, _OWN),
        **{op.result: WEIGHTS << _SHIFT for op in named},
        **{it: input_bit(it.index) << _SHIFT for it in given},
    }


def _at_the_end(known: StaticWalk, graph: Graph, value: SSAValue) -> Reach:
    """What reaches a tensor, or each item of a list, when the call returns."""
    end = structure.terminator(graph.block)
    if not is_list(value):
        return known.read(value, end)
    stores = [use.operation for use in value.uses if isinstance(use.operation, ops.SetOp)]
    if any(op.parent is graph.block for op in stores) and value in cells_of(graph):
        # Each call replaces its one item.
        return reduce(Reach.either, [known.read(op.item, end) for op in stores])
    return known.union_of([known.own(value), known.any_item(value), known.written(value, end)], end)


def _require_cells(are_lists: dict[Place, bool]) -> None:
    speculation = session().speculation
    missing = [place for place in are_lists if place.key not in speculation.state]
    for place in missing:
        speculation.gradients.cells[place.name] = [] if are_lists[place] else False
        speculation.state[place.key] = StateEntry(place.name, place)
        speculation.items[place.key] = _FLAGS if are_lists[place] else specs.BOOL
    if missing:
        raise Restart(None)


def _compute_flags(graph: Graph, known: StaticWalk, notes: Sequence[Operation]) -> None:
    single = [op for op in notes if len(op.operands) == 1]
    if len(single) < len(notes):
        add_item_flags(graph, known, [op for op in notes if op not in single], _OWN)
        known = StaticWalk(replace(known.setting, flow=Flow(graph.functions)), graph)
    flags = computed_flags(graph, known, [(op, _OWN) for op in single])
    for op, flag in zip(single, flags, strict=True):
        op.results[0].replace_all_uses_with(flag)
