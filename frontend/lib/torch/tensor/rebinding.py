"""What changes a tensor object itself: `unsqueeze_` and its kin, and assigning `.data`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.calls.devices import placement
from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects.rebinding import (
    References,
    own_view,
    rebind,
    replace_references,
    value_of,
)
from tensorscript.frontend.core.state import reads
from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.readings import as_array
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import full, sizes_equal, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define_only
from tensorscript.frontend.lib.torch.binding.parameters import Integers, is_tensor, unsupported
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.assumptions import AliasReview
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Raises, Restart
from tensorscript.frontend.staging.memory_notes import is_apart
from tensorscript.frontend.staging.numbers import number_of, size_product
from tensorscript.frontend.staging.registry import call, from_source, method, setter
from tensorscript.frontend.staging.stage import MISSING, check, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.errors import CompileError, SourcePlace, UnsupportedLimitError
from tensorscript.ir.signature.marshal import is_torch_tensor

FAMILY = StandInFamily(order=None, may_be_probed=False)

_RESHAPE = "change this tensor's shape in place"
_ASSIGN = "assign this tensor's `.data`"
_ARGUMENT_IN_OLD_MEMORY = (
    f"compiled code cannot {_ASSIGN}, since an argument shares its old memory. "
    "Pass or assign a `.clone()`."
)


def _define_in_place(name: str) -> None:
    @method(torch.Tensor, f"{name}_")
    def apply(x: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        # Through `call`, each rank that the result may have gets a branch.
        return call(_rebind_shape, x, call(getattr(torch.Tensor, name), x, *args, **kwargs))


def _rebind_shape(x: Tensor, new: Tensor) -> Tensor:
    is_same = new.ndim == x.ndim and value_of(new) is value_of(x)
    return x if is_same else rebind(x, new, _RESHAPE)


for _name in ("unsqueeze", "squeeze", "t", "transpose", "swapaxes", "swapdims", "as_strided"):
    _define_in_place(_name)


def resized(x: Tensor, size: Sequence[Any]) -> Any:
    if sizes_equal(x.shape, size) is True:
        return x
    if (x.numel() == 0) is True:
        return rebind(x, full(size, 0, x.dtype), _RESHAPE)
    message = "compiled code cannot make a tensor larger in place. Make a new one."
    check(size_product(size) <= x.numel(), UnsupportedLimitError, message)
    strides = [size_product(size[axis + 1 :]) for axis in range(len(size))]
    return rebind(x, OPERATORS["as_strided"](x, size, strides), _RESHAPE)


@define_only("resize_")
def resize_(input: Tensor, size: Integers) -> Any:
    return resized(input, size)


@define_only("resize_as_")
def resize_as_(input: Tensor, the_template: Tensor) -> Any:
    return resized(input, the_template.shape)


def _data(x: Tensor) -> Tensor:
    data: Tensor = call(getattr, x, "data")
    return data


@setter(torch.Tensor, "data")
def assign_data(x: Tensor, value: Any) -> None:
    if not is_tensor(value):
        raise Raises(TypeError, "Variable data has to be a tensor")
    fits = x.dtype == value.dtype and sizes_equal(x.shape, value.shape)
    if fits is True and (_shows_all_of(value, x) or _are_tied(x, value)):
        return  # as after `x.data += y`
    is_held = session().outside.source_tensor(value_of(x)) is not None
    # A leaf must stay the tensor that has the `grad`.
    if x.is_another or not (is_held or (fits is not False and gradients().is_own_leaf(x))):
        either(
            x.dtype in INEXACT and fits,
            # A gradient still goes to where the old elements came from.
            lambda: _take_elements(rebind(x, prims.clone(x), _ASSIGN), value),
            lambda: _take_memory(x, value),
        )
        return
    if fits is False:
        raise unsupported(
            "giving a module's tensor another shape or dtype through `.data`",
            "Assign the attribute itself.",
        )
    check(fits, UnsupportedLimitError, "compiled code cannot give a module's tensor another shape")
    _take_elements(x, value)


def _are_tied(x: Tensor, value: Tensor) -> bool:
    """Whether they are two live tensors that an earlier call has given the same memory."""
    outside, root = session().outside, Tensor(viewed(value_of(value))[-1])
    held, other = (outside.source_tensor(value_of(it)) for it in (x, root))
    if held is None or other is None or not _shows_all_of(value, root):
        return False
    return held.is_set_to(other)


def _take_memory(x: Tensor, value: Tensor) -> None:
    rebind(x, _data(value), _ASSIGN)


def _shows_all_of(view: Tensor, x: Tensor) -> bool:
    """For two tensors of one shape, whether they are certainly the same elements in order."""
    chain = viewed(value_of(view))
    steps = chain[: chain.index(value_of(x))] if value_of(x) in chain else None
    return steps is not None and all(
        isinstance(it.owner, ops.SelectOp | ops.UnsqueezeOp) for it in steps
    )


@dataclass(frozen=True, eq=False)
class _OldElements(Place):
    """What a live tensor held when `.data` was first assigned in a call, or None.

    The call writes its memory. Afterwards the tensor moves out, and leaves these for its old views.
    """

    NAME = "old_data"
    owner: torch.Tensor
    line: str = ""

    def is_in_own_dict(self) -> bool:
        return False

    def get(self) -> None:
        return None

    def set(self, value: Any) -> None:
        if value is not None:
            with torch.inference_mode(self.owner.is_inference()):
                memory = self.owner.data
                self.owner.data = memory.clone()
                memory.copy_(value)

    put = set


class _NewMemory(_OldElements):
    """The tensor that a call last assigned to `.data`, whose memory the owner then takes."""

    NAME = "new_data"

    def set(self, value: Any) -> None:
        if value is not None:
            if _may_overlap_itself(value):  # The next call may write the owner.
                raise UnsupportedLimitError(
                    "compiled code cannot give a module's tensor the `.data` of one whose "
                    f"elements share memory ({self.line}). Assign a `.clone()` of it."
                )
            with torch.inference_mode(value.is_inference()):
                if value.data_ptr() != self.owner.data_ptr():
                    value.data.copy_(self.owner.data)  # The call may have gone on to write it.
                self.owner.data = value.data

    put = set


def _may_overlap_itself(x: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)) if x.numel() else ():
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def _place_of(x: Tensor, cls: type[_OldElements], *, is_needed: bool = True) -> Place | None:
    outside = session().outside
    if not outside.is_live or (held := outside.source_tensor(value_of(x))) is None:
        return None
    reads.note_unrepeatable("it assigns a tensor's `.data`")
    line = "".join(f"{it.file}, line {it.line}" for it in session().chain()[-1:])
    if (place := cls(held, cls.NAME, line=line)).key not in outside.state:
        if not is_needed:
            return None
        outside.assign(place, None)
    return place


@from_source
def _unless_none(flag: Any, x: Any) -> Any:
    return None if flag is None else x


@from_source
def _first(earlier: Any, x: Any) -> Any:
    return x.detach().clone() if earlier is None else earlier


def _is_argument(x: Tensor) -> bool:
    """Whether it is one, or a view of one."""
    root = viewed(value_of(x))[-1]
    is_input = root.owner is [*stage().node.chain()][-1].block
    return is_input and session().outside.source_tensor(root) is None


def _have_apart_spans(x: Tensor, y: Tensor) -> Any:
    def address(it: Tensor, *, last: bool) -> Any:
        return number_of(stage().builder.value(ops.ElementAddressOp, value_of(it), last=last))

    is_before = address(x, last=True) < address(y, last=False)
    is_after = address(y, last=True) < address(x, last=False)
    return is_before | is_after | (x.numel() == 0) | (y.numel() == 0)


def _take_elements(x: Tensor, value: Tensor) -> None:
    """Have `x` take the memory of `value`, by writing its own. Its old views get copies first."""
    target, outside = value_of(x), session().outside
    place, lesson = _place_of(x, _OldElements), ("shares data", session().site())
    is_shared = lesson in session().speculation.by_reference
    shared = _place_of(x, _NewMemory, is_needed=is_shared)
    earlier = place and outside.read(place)
    arguments: dict[SSAValue, Tensor] = {}

    def unshared(it: Tensor) -> Tensor:
        if it is x or target not in viewed(value_of(it)):
            if place is not None and _is_argument(it):
                arguments.setdefault(value_of(it), it)
            return it
        copy = prims.clone(it)
        if sizes_equal(it.shape, x.shape) is True and _shows_all_of(it, x):
            # Assigning it back returns the tensor to the memory that it has now.
            stage().node.known[target, value_of(copy)] = earlier
        return copy

    source = unshared(value)
    replace_references(lambda it: source if it is value else unshared(it))
    for argument in arguments.values():
        is_source = viewed(value_of(argument))[-1] is viewed(value_of(source))[-1]
        apart = is_apart(x, argument) if is_source else _have_apart_spans(x, argument)
        check(apart, UnsupportedLimitError, _ARGUMENT_IN_OLD_MEMORY)
    if place is not None:
        restored = stage().recall((target, value_of(source)))
        old = invoke(_first, earlier, x) if restored is MISSING else restored
        outside.assign(place, old)
        if shared is not None:
            outside.assign(shared, invoke(_unless_none, old, _data(source)) if is_shared else None)
    elements = with_sizes(_data(source), x.shape)
    prims.write(view := _data(own_view(x)), elements)
    write = stage().builder.block.last_op
    assert write is not None
    assignment = _Assignment(
        target,
        value_of(source),
        value_of(view),
        write,
        session().chain(),
        lesson if place else None,
    )
    stage().assumptions += [assignment, AliasReview(assignment.review)]


@dataclass(frozen=True)
class _Assignment:
    """An assignment of `.data` that is compiled as a write, through the view `mark`."""

    target: SSAValue
    source: SSAValue
    mark: SSAValue
    write: Operation
    chain: list[SourcePlace]
    # For a live tensor: what is learned if the caller can see the source too.
    lesson: Hashable

    def review(self, aliases: AliasDb) -> None:
        if not aliases.knows(self.mark):
            return
        flow = References(aliases, with_views=True)
        if self._keeps_old_memory(flow, aliases) or self._shares_new_memory(flow, aliases):
            raise CompileError(
                f"compiled code cannot {_ASSIGN}, since other tensors share its old or new memory",
                "Keep a `.clone()` of them, or write the elements with `.data.copy_(...)`.",
                self.chain,
            )
        origins, learned = flow.origins(self.source), session().speculation.by_reference
        is_returned = not flow.holders(origins).isdisjoint(aliases.graph.outputs)
        is_seen = is_returned or any(map(flow.is_from_outside, origins))
        is_seen |= placement().gpu is not None  # The tensor may go to another device.
        if self.lesson and is_seen and self.lesson not in learned:
            learned[self.lesson] = None
            raise Restart(None)

    def _keeps_old_memory(self, flow: References, aliases: AliasDb) -> bool:
        outside = session().outside
        if (held := outside.source_tensor(self.target)) is None:
            return False
        views = flow.holders([self.target]) - {self.target, self.mark}
        # The next call would write a view that this one has returned.
        if flow.is_used_after(views, self.mark) or not views.isdisjoint(aliases.graph.outputs):
            return True
        state = (entry.fixed for entry in session().speculation.state.values())
        others = (it for it in (*outside.weight_values.values(), *state) if is_torch_tensor(it))
        memory = as_array(held)
        return any(it is not held and np.may_share_memory(as_array(it), memory) for it in others)

    def _shares_new_memory(self, flow: References, aliases: AliasDb) -> bool:
        origins = flow.origins(self.source)
        shared, outlasts = flow.holders(origins), any(map(flow.is_from_outside, origins))
        assignments = {it.write for it in stage().assumptions if isinstance(it, _Assignment)}

        def is_written(values: set[SSAValue]) -> bool:
            users = {use.operation for it in values for use in it.uses if use.index == 0}
            return any(
                isinstance(op, ops.WriteOp | ops.ScatterOp)
                and (outlasts or aliases.spans[op] > aliases.spans[self.write])
                for op in users.intersection(aliases.spans) - assignments
            )

        is_seen = outlasts or flow.is_used_after(shared - {self.write.operands[1]}, self.mark)
        return is_written(shared) or (is_seen and is_written(flow.holders([self.target])))
