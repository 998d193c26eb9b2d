"""A tensor's `requires_grad` and `grad`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from xdsl.ir import Block, BlockArgument, SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects.deferred import Deferred, make_state
from tensorscript.frontend.core.state.gradients import (
    Backward,
    GradRead,
    JoinedLeaf,
    Leaf,
    Mode,
    Requirement,
    detach,
    gradients,
    values_of,
)
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND, Value, expect
from tensorscript.frontend.lib.algorithms.derivatives import request
from tensorscript.frontend.lib.torch.binding.axes import require, sizes_equal
from tensorscript.frontend.lib.torch.binding.definitions import define_only
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.numbers import BoolLike
from tensorscript.frontend.staging.registry import attribute, from_source, method, raw, setter
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import holds_floats
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import CompileError
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import ListType

FAMILY = StandInFamily(may_be_probed=False)


@dataclass(frozen=True, eq=False)
class GradPlace(Place):
    """The `grad` of a tensor that exists before the call."""

    owner: torch.Tensor

    def is_in_own_dict(self) -> bool:
        return False

    def get(self) -> object:
        return self.owner.grad

    def set(self, value: Any) -> None:
        self.owner.grad = value

    put = set


def value_of(x: Tensor) -> SSAValue:
    return x.parts()[0].value


def source_of(x: Tensor) -> torch.Tensor | None:
    return session().outside.source_tensor(value_of(x))


def is_argument(value: SSAValue) -> bool:
    *_, root = stage().node.chain()
    return value.owner is root.block and session().outside.in_entry_function


def is_joined(value: SSAValue) -> bool:
    """Whether a loop, a branch, a call or a list has given it."""
    giving = Block | ops.IfOp | ops.LoopOp | ops.CallOp | ops.GetOp
    return isinstance(value.owner, giving) and not is_argument(value)


def leaf_of(x: Tensor, *, is_required: bool = False) -> Leaf:
    """The tensor's record. One that is not from outside starts with this `requires_grad`."""
    leaves, outside = gradients().leaves, session().outside
    if (value := value_of(x)) in leaves:
        return leaves[value]
    if (source := source_of(x)) is None:
        leaf = Leaf(x, Deferred.own(x.born), session().site())
        if isinstance(value, BlockArgument) and is_argument(value):
            leaf.fields.place = partial(_argument_place, x, value.index)
        else:
            leaf.fields.holder.initial["grad"] = None
    else:
        # No other tensor may take its place between calls.
        outside.lift(source)
        place = GradPlace(source, "grad")
        leaf = Leaf(x, Deferred.own(0), id(source))
        leaf.fields.place, leaf.fields.label = {"grad": place}.get, outside.name(source, "")
        gradients().deferred[id(source)], is_required = leaf.fields, source.requires_grad
    leaf.fields.holder.initial["requires_grad"] = is_required
    leaves[value] = leaf
    return leaf


def _argument_place(x: Tensor, position: int, name: str) -> Place | None:
    """The state that brings an argument's `grad`. Another entry takes it back.

    With one for both, a caller in C would find the last call's gradient in a new tensor.
    """
    if name != "grad":
        return None
    speculation, label = session().speculation, f"{value_of(x).name_hint}[{position}]"
    cells = speculation.gradients.cells
    given, taken = places = Place(cells, f"{label}.grad"), Place(cells, f"{label}.new_grad")
    if given.key not in speculation.state:
        for place in places:
            cells[place.name] = None
            make_state(place, place.name, [x])
        raise Restart(None)
    gradients().argument_cells[position] = given, taken
    leaf_of(x).fields.taken = taken
    return given


def argument_leaf(x: Tensor) -> Leaf:
    is_known = value_of(x) in gradients().leaves
    return leaf_of(x, is_required=not is_known and requires_grad(x) is True)


class _Search:
    """Follows a value back to the weights and arguments that it is computed from.

    It `is_open` where memory or a loop may bring it more than its operands show. If it is
    `cautious`, it takes the caller to record, and does not ask.
    """

    def __init__(self, start: Tensor, *, cautious: bool = False) -> None:
        self.is_tracked = self.is_open = False
        self.arguments: set[SSAValue] = set()
        self._cautious = cautious
        for _ in traverse(values_of([start]), self._sources):
            if self.is_tracked:
                break

    def _sources(self, value: SSAValue) -> list[SSAValue]:
        op, notes = value.owner, gradients()
        if not holds_floats(value):
            return []
        if value in notes.transformed:
            self.is_tracked = True
        elif value in notes.leaves:
            flag = notes.leaves[value].fields.read("requires_grad")
            # What was computed before the flag was set has no gradient.
            self.is_open |= flag is not False or session().outside.source_tensor(value) is not None
        elif (source := session().outside.source_tensor(value)) is not None:
            self.is_tracked |= source.requires_grad
        elif is_argument(value):
            self.arguments.add(value)
        elif value in notes.detached:
            self.is_open |= self._may_be_written(value)
        elif isinstance(op, ops.ViewOp | ops.ViewOrCopyOp):
            return [op.source]
        elif is_joined(value) or isinstance(value.type, ListType):
            self.is_open = True
        elif not isinstance(op, Block):
            is_callers = op in notes.emitted[Mode.CALLERS] and not self._cautious
            is_off = op in notes.emitted[Mode.OFF] or (is_callers and not notes.is_on_in_caller())
            is_plain = isinstance(op, ops.ValueOp | ops.CompositeOp)
            self.is_open |= self._may_be_written(value) or not (is_off or is_plain)
            if op in notes.emitted[Mode.UNKNOWN]:
                raise CompileError(
                    "whether this tensor requires gradients is not known when compiling",
                    "Set the mode with `with torch.no_grad():` or `with torch.enable_grad():`.",
                )
            return [it for it in op.operands if not is_off and is_plain and _is_not_number(it)]
        return []

    def _may_be_written(self, value: SSAValue) -> bool:
        users = (use.operation for use in value.uses)
        is_shared = any(isinstance(it, ops.ViewOp) or getattr(it, "WRITES", 0) for it in users)
        return is_shared and (self._cautious or gradients().may_record())


def _is_not_number(value: SSAValue) -> bool:
    return bool(references([value]))


@attribute(torch.Tensor, "requires_grad")
def requires_grad(x: Tensor) -> BoolLike:
    notes = gradients()
    if x.dtype not in INEXACT:
        return False
    if (leaf := notes.leaves.get(value_of(x))) is not None:
        flag: Any = leaf.fields.read("requires_grad")
        return flag  # type: ignore[no-any-return]
    found = _Search(x)
    if found.is_tracked:
        return True
    if not found.is_open:
        notes.asked_inputs |= found.arguments
        return not found.arguments.isdisjoint(notes.tracked_inputs)

    def guess() -> bool:
        any_is = notes.leaves or notes.tracked_inputs or session().outside.may_track_gradients()
        return bool(any_is) and notes.may_record()

    return notes.ask("requires_grad", values_of([x]), [], guess)


def may_require_grad(x: object) -> bool:
    """False only if it is a tensor that never does. The graph does not depend on the answer."""
    if not isinstance(x, Tensor) or x.kind != "torch" or x.dtype not in INEXACT:
        return False
    found = _Search(x, cautious=True)
    return found.is_tracked or found.is_open or bool(found.arguments)


def _set_required(x: Tensor, is_required: bool, *, was_required: bool) -> None:
    leaf_of(x, is_required=was_required).fields.write("requires_grad", is_required)
    gradients().note(Requirement(is_required, was_required), values_of([x]))


@define_only("requires_grad_")
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    if input.dtype not in INEXACT:
        require(not requires_grad, "only Tensors of floating point dtype can require gradients")
    elif requires_grad:
        _start_requiring(input)
    else:
        _stop_requiring(input, is_detaching=False)
    return input


setter(torch.Tensor, "requires_grad")(requires_grad_)


def _start_requiring(x: Tensor) -> None:
    value = value_of(x)
    is_used = any(not isinstance(use.operation, ops.SizeOp) for use in value.uses)
    is_known = value in gradients().leaves or source_of(x) is not None
    # Asking would tie the graph to the arguments, and matters only to the earlier uses.
    if (requires_grad(x) if is_known or is_used else _Search(x).is_tracked) is True:
        return
    if value in gradients().leaves and leaf_of(x).fields.read("was_detached") is not UNBOUND:
        raise CompileError(
            "compiled code cannot have a tensor require gradients again after `detach_()`",
            "Write `x = x.detach().requires_grad_()`.",
        )
    _set_required(x, True, was_required=False)


def _stop_requiring(x: Tensor, *, is_detaching: bool) -> None:
    value = value_of(x)
    is_leaf = value in gradients().leaves or source_of(x) is not None
    is_callers = is_argument(value) or isinstance(viewed(value)[-1].owner, ops.GetOp)
    if not may_require_grad(x) or ((is_leaf or is_callers) and requires_grad(x) is False):
        return
    if is_callers and not is_leaf:
        raise CompileError(
            "compiled code cannot stop an argument or an item of a list from requiring gradients",
            "Use `x = x.detach()`.",
        )
    if not is_leaf and not is_detaching:
        message = "you can only change requires_grad flags of leaf variables."
        require(requires_grad(x) ^ True, message)
        return
    _set_required(x, False, was_required=True)
    if not is_leaf:
        leaf_of(x).fields.write("was_detached", True)


@define_only("detach_")
def detach_(input: Tensor) -> Tensor:
    _stop_requiring(input, is_detaching=True)
    return input


@method(torch.Tensor, "retain_grad")
def _retain_grad(x: Tensor) -> None:
    require(requires_grad(x), "can't retain_grad on Tensor that has requires_grad=False")
    if not is_made_as_leaf(x):
        leaf_of(x, is_required=True).fields.write("is_retained", True)


@method(torch.Tensor, "register_hook", "register_post_accumulate_grad_hook")
@raw
def _register_hook(x: Tensor, hook: Value) -> None:
    raise CompileError(
        "compiled code cannot register a hook on a tensor",
        "Change the gradient with a `torch.autograd.Function`, or read it with `retain_grad`.",
    )


def is_made_as_leaf(x: Tensor) -> bool:
    if (source := source_of(x)) is not None:
        return source.is_leaf
    leaf = gradients().leaves.get(value_of(x))
    if leaf is None and (is_joined(value_of(x)) or is_argument(value_of(x))):
        raise CompileError(
            "whether this tensor is a leaf is not known when compiling",
            "Ask it of `x.detach().requires_grad_()`, or outside the compiled function.",
        )
    return leaf is not None and leaf.fields.read("is_retained") is UNBOUND


@attribute(torch.Tensor, "is_leaf")
@from_source
def _is_leaf(x: Any) -> Any:
    return not x.requires_grad or is_made_as_leaf(x)


@attribute(torch.Tensor, "grad_fn")
@from_source
def _grad_fn(x: Any) -> None:
    if not x.is_leaf:
        _refuse_grad_fn()


def _refuse_grad_fn() -> None:
    raise CompileError(
        "compiled code has no `grad_fn` objects", "Ask `x.requires_grad` or `x.is_leaf`."
    )


def _holder_of_grad(x: Tensor) -> Leaf | None:
    value = value_of(x)
    if is_argument(value) and source_of(x) is None:
        return argument_leaf(x)
    if value in gradients().leaves or source_of(x) is not None:
        return leaf_of(x)
    if is_joined(value) and requires_grad(x) is not False:
        return _joined_leaf(x)
    return None


def _joined_leaf(x: Tensor) -> Leaf:
    """A leaf that a loop carries. The `backward` that has run since then gives it a gradient."""
    notes, value = gradients(), value_of(x)
    calls = [
        op
        for op, note in notes.notes.items()
        if isinstance(note, Backward) and note.time > x.born and all(it.uses for it in op.operands)
    ]
    leaf = leaf_of(x, is_required=True)
    notes.note(JoinedLeaf(), values_of([x]))
    if not calls:
        return leaf
    if len(calls) > 1 or calls[0].parent is not structure.home(value):
        raise CompileError(
            "which `backward` calls have reached this tensor is not known when compiling",
            "Write `x = x.detach().requires_grad_()` before them, in the same trip of the loop.",
        )
    half, build = len(calls[0].operands) // 2, stage().builder
    with build.inside(expect(Block, calls[0].parent)):
        build.anchor = calls[0]
        ends, seeds = calls[0].operands[:half], calls[0].operands[half:]
        found = iter(request(ops.GradientOp, ends, values_of([x]), seeds))
        gradient = detach(x.each(lambda part: Tensor(next(found), part.shape, part.kind)))
    leaf.fields.holder.initial["grad"] = gradient
    return leaf


@attribute(torch.Tensor, "grad")
@raw
def _grad(x: Tensor) -> Value:
    if (leaf := _holder_of_grad(x)) is None:
        return None
    if source_of(x) is None:
        gradients().note(GradRead(), values_of([x]))
    return leaf.fields.read("grad")


@setter(torch.Tensor, "grad")
def _set_grad(x: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        require(isinstance(gradient, Tensor), "assigned grad expected to be a Tensor or None")
        require(gradient.dtype == x.dtype, "attempting to assign a gradient of another dtype")
        require(sizes_equal(gradient.shape, x.shape), "assigned grad has data of a different size")
    if (leaf := _holder_of_grad(x)) is not None:
        leaf.fields.assign("grad", gradient)
    elif gradient is not None:
        if is_joined(value_of(x)):
            raise CompileError(
                "which tensor's `grad` this assigns is not known when compiling",
                "Assign it to a parameter, or to a tensor that the program has just made.",
            )
        leaf_of(x).fields.write("grad", gradient)
