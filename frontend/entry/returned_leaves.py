"""Has the leaves that a program makes and returns keep their `requires_grad` and their `grad`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.objects.deferred import make_state
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.gradients import (
    GradRead,
    IsLeaf,
    Leaf,
    Requirement,
    gradients,
    values_of,
)
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND, Value, expect
from tensorscript.frontend.entry.gradient_questions import origins_of
from tensorscript.frontend.entry.tracked_results import store_tracked_flags
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.memory_notes import is_fresh
from tensorscript.frontend.staging.numbers import number_of
from tensorscript.frontend.staging.stop_gradients import refusing
from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import is_list
from tensorscript.ir.analysis.gradient_flow import Paths, holds_torch_tensors
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import Companions
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.schema import Signature


def with_returned_leaves(schema: Signature, results: Sequence[SSAValue]) -> Signature:
    """Hand each one's `grad` to the caller through an entry of state, and say so."""
    cells = {}
    for position, value in enumerate(results if gradients().leaves else ()):
        if (leaf := _own_leaf(value)) is not None:
            cells[position] = _return_grad(leaf, f"{schema.name}()[{position}].grad")
        elif starts := _leaves_among(value):
            cells[position] = _return_flag(value, starts, f"{schema.name}()[{position}].is_leaf")
    store_tracked_flags(schema, results)
    return replace(schema, leaf_results=tuple(cells), leaf_cells=tuple(cells.values()))


def _own_leaf(value: SSAValue) -> Leaf | None:
    leaf = gradients().leaves.get(value)
    if leaf is None or leaf.fields.place("grad") is not None:
        return None
    is_leaf = leaf.fields.read("is_retained") is UNBOUND
    return leaf if is_leaf and leaf.fields.read("requires_grad") is True else None


def _is_own_leaf(value: SSAValue) -> bool:
    """As `_own_leaf`, but also for one in a loop or a branch, whose fields are gone."""
    if (leaf := gradients().leaves.get(value)) is None or leaf.fields.place("grad") is not None:
        return False
    notes = [it for op, it in gradients().notes.items() if value in op.operands]
    return [False, *(it.is_required for it in notes if isinstance(it, Requirement))][-1]


def _return_grad(leaf: Leaf, name: str) -> str:
    if (gradient := heap.resolve(leaf.fields.read("grad"))) is None:
        return ""
    place = _cell(name, leaf.tensor)
    gradients().note(GradRead(), values_of([leaf.tensor]))
    session().outside.assign(place, gradient)
    return name


def _cell(name: str, example: Value, first: bool | None = None) -> Place:
    speculation = session().speculation
    place = Place(speculation.gradients.cells, name)
    if place.key not in speculation.state:
        speculation.gradients.cells[name] = first
        make_state(place, name, [example])
        raise Restart(None)
    return place


def _sources(value: SSAValue) -> list[SSAValue]:
    """What a loop, a branch or a look-up has taken it from, and what a list is given."""
    found, op = origins_of(value), value.owner
    if is_list(value):
        found += op.items if isinstance(op, ops.ListOp) else ()
        stores = (use.operation for use in value.uses if not use.index)
        found += [it.item for it in stores if isinstance(it, ops.SetOp | ops.AppendOp)]
    return found


def detached_on_some_paths(graph: Graph) -> set[int]:
    """The results that may be an outside tensor's memory, through which no gradient may pass."""
    views = {it for it in gradients().detached if not is_fresh(viewed(it)[-1])}
    return {
        at
        for at, value in enumerate(graph.outputs if views else ())
        if value not in views and not views.isdisjoint(traverse([value], _sources))
    }


def _leaves_among(value: SSAValue) -> dict[SSAValue, bool]:
    """What it may be or hold, and which of those are leaves, if any is. They have no `grad`."""
    names = traverse([value], _sources) if holds_torch_tensors(value, floating=True) else ()
    starts = {it: _is_own_leaf(it) for it in names if not is_list(it) and not origins_of(it)}
    leaves = [it for it in starts if starts[it]]
    is_item = any(map(is_list, traverse([value], _sources))) if leaves else False
    for request in gradients().accumulating if leaves else ():
        is_given = request.parent is not None and not set(leaves).isdisjoint(request.operands)
        if is_given and (is_item or request.parent in map(structure.home, leaves)):
            raise error_at(
                request,
                "the program returns a leaf that a loop, a branch or a list has given, and "
                "compiled code cannot tell whether this has given it a `grad`",
                "Return `x.detach()`, and beside it the `x.grad` that you need.",
            )
    if is_item and len(leaves) < len(starts):
        raise error_at(
            expect(Operation, leaves[0].owner),
            "the program returns this leaf from a list in which other tensors are no leaves",
            "Put `x.detach()` into the list.",
        )
    return starts if leaves else {}


def _return_flag(value: SSAValue, starts: dict[SSAValue, bool], name: str) -> str:
    """If it is a leaf on only some paths, its cell says whether this call has taken one."""
    if all(starts.values()):
        return ""
    unknown = gradients().note(IsLeaf(frozenset(it for it in starts if starts[it])), [value])
    flag = number_of(unknown.results[0])
    session().outside.assign(_cell(name, flag, False), flag)
    return name


class _LeafFlags(Companions):
    def __init__(self, graph: Graph, leaves: Collection[SSAValue]) -> None:
        super().__init__(graph)
        self._leaves = leaves

    def start(self, value: SSAValue, build: Builder) -> int:
        return int(value in self._leaves)


def compute_leaf_flags(graph: Graph) -> None:
    for op, note in gradients().notes.items():
        if isinstance(note, IsLeaf):
            flags, build = _LeafFlags(graph, note.leaves), Builder.before(op)
            is_leaf = build.value(ops.NeOp, flags.of(op.operands[0], build), 0)
            op.results[0].replace_all_uses_with(is_leaf)
            flags.finish()


def refuse_gradients_of_leaves(graph: Graph, paths: Paths) -> None:
    """The caller's backward pass cannot get to a returned leaf through another result."""
    end, positions = structure.terminator(graph.block), graph.schema.leaf_results
    names = traverse([graph.outputs[at] for at in positions], _sources)
    after = paths.after(list(filter(_is_own_leaf, names)))
    for at, value in enumerate(graph.outputs):
        is_tensor = not is_list(value) and holds_torch_tensors(value, floating=True)
        if at not in positions and value in after and is_tensor:
            reason = "a gradient would have to reach a leaf that the program has made and returned"
            hint = "Make that tensor outside the program and pass it in, or return it detached."
            (end.operands[at],) = refusing(reason, hint, [value], [value], Builder.before(end))
