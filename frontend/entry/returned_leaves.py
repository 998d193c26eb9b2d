"""Has the leaves that a program makes and returns keep their `requires_grad` and their `grad`."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from tensorscript.frontend.core.objects.deferred import make_state
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.gradients import GradRead, Leaf, gradients, values_of
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND
from tensorscript.frontend.entry.gradient_questions import origins_of
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.edit import structure
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.schema import Signature


def with_returned_leaves(schema: Signature, results: Sequence[SSAValue]) -> Signature:
    """Hand each one's `grad` to the caller through an entry of state, and say so."""
    cells = {}
    for position, value in enumerate(results if gradients().leaves else ()):
        if (leaf := _own_leaf(value)) is not None:
            cells[position] = _return_grad(leaf, f"{schema.name}()[{position}].grad")
        elif _is_joined_leaf(value):
            cells[position] = ""
    return replace(schema, leaf_results=tuple(cells), leaf_cells=tuple(cells.values()))


def _own_leaf(value: SSAValue) -> Leaf | None:
    leaf = gradients().leaves.get(value)
    if leaf is None or leaf.fields.place("grad") is not None:
        return None
    is_leaf = leaf.fields.read("is_retained") is UNBOUND
    return leaf if is_leaf and leaf.fields.read("requires_grad") is True else None


def _return_grad(leaf: Leaf, name: str) -> str:
    if (gradient := heap.resolve(leaf.fields.read("grad"))) is None:
        return ""
    speculation = session().speculation
    place = Place(speculation.gradients.cells, name)
    if place.key not in speculation.state:
        speculation.gradients.cells[name] = None
        make_state(place, name, [leaf.tensor])
        raise Restart(None)
    gradients().note(GradRead(), values_of([leaf.tensor]))
    session().outside.assign(place, gradient)
    return name


def _is_joined_leaf(value: SSAValue) -> bool:
    """Whether a loop or a branch has chosen it among leaves. None of them may have a `grad`."""
    names = set(traverse([value], origins_of))
    starts = {it for it in names if not origins_of(it)}
    if value in starts or not all(map(_own_leaf, starts)):
        return False
    for request in gradients().accumulating:
        if not starts.isdisjoint(request.operands) and request.parent in map(
            structure.home, starts
        ):
            raise error_at(
                request,
                "the program returns a leaf that a loop or a branch has chosen, and compiled code "
                "cannot tell whether this has given it a `grad`",
                "Return `x.detach()`, and beside it the `x.grad` that you need.",
            )
    return True
