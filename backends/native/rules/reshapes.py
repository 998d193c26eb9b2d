"""Lowers the operations that give a view or a copy, as the strides decide, possibly at run time."""

from dataclasses import replace

from xdsl.ir import SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import fill
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import ONE, ZERO, Index, Known
from tensorscript.backends.native.plan.tensors import Indices, Stored, dense_strides
from tensorscript.backends.native.support import blocks, packing
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops


def contiguous(
    frame: FunctionLowering,
    source: Stored,
    name: SSAValue | None = None,
    spacing: Index = ONE,
    *,
    may_be_undefined: bool = False,
    may_be_view: tir.Value | bool = True,
) -> Stored:
    """The tensor in C order, for the value `name` or else as a temporary.

    Its elements are `spacing` apart.
    """
    strides = _spaced_strides(source.sizes, spacing)
    if may_be_view is True and source.has_strides(strides):
        return replace(source, strides=strides, is_relaid=False)
    is_dense = tir.as_value(may_be_view)
    for size, stride, wanted in zip(source.sizes, source.strides, strides, strict=True):
        if stride != wanted:
            is_dense &= (frame.evaluate(size) == 1) | (frame.evaluate(stride - wanted) == 0)
    if may_be_undefined:
        is_dense |= source.owner == abi.UNDEFINED_OWNER
    return _view_or_copy(frame, source, is_dense, name, spacing)


def evenly_spaced(frame: FunctionLowering, source: Stored, name: SSAValue, usual: int) -> Stored:
    """An argument in C order, with its elements any one distance apart, which is usually `usual`.

    So its axes still merge, and yet a column or every other element is read where it lies.
    """
    step, is_even = tir.as_value(usual), tir.as_value(True)
    axes = [
        [frame.evaluate(it) for it in axis]
        for axis in zip(source.sizes, source.strides, dense_strides(source.sizes), strict=True)
    ]
    for size, stride, _ in axes:
        step = tir.select(size == 1, step, stride)
    for size, stride, dense in axes:
        is_even &= (size == 1) | (stride == dense * step)
    is_even |= source.owner == abi.UNDEFINED_OWNER
    spacing = Index.of(Known(tir.select(is_even, step, 1), usual=usual))
    found = _view_or_copy(frame, source, is_even, name)
    return replace(found, strides=_spaced_strides(source.sizes, spacing))


def _spaced_strides(sizes: Indices, spacing: Index) -> Indices:
    return dense_strides((*sizes, spacing))[:-1]


def _view_or_copy(
    frame: FunctionLowering,
    source: Stored,
    is_view: tir.Value,
    name: SSAValue | None,
    spacing: Index = ONE,
) -> Stored:
    """It is given the strides of C order, which are right for the copy."""
    if tir.known(is_view) is False and spacing == 1:
        copy = frame.allocate(source.dtype, source.sizes, name)
        fill(frame, copy, source)
        return copy
    strides = _spaced_strides(source.sizes, spacing)
    owner, address = (
        tir.Variable(source.owner),
        tir.Variable(frame.evaluate(source.pointer).address),
    )
    with tir.if_(is_view):
        blocks.retain(source.owner)
    with tir.else_():
        room = frame.allocate_counted(source.dtype, (*source.sizes, spacing))
        _copy(frame, replace(room, sizes=source.sizes, strides=strides), source)
        owner.set(room.owner)
        address.set(frame.evaluate(room.pointer).address)
    held, base = owner.get(), Known(tir.pointer_at(address.get(), source.dtype))
    frame.own(name, held)
    return Stored(source.dtype, source.sizes, strides, base, held, origin=name)


def _copy(frame: FunctionLowering, target: Stored, source: Stored) -> None:
    """A nest suits strides of which something is known, and a hot loop."""
    atoms = (atom for stride in source.strides for atom in stride.children)
    is_unknown = any(isinstance(atom, Known) and atom.usual for atom in atoms)
    is_once = frame.processor.shares_memory and not frame.loop_depth
    if not (is_unknown and is_once and target.is_contiguous):
        fill(frame, target, source)
        return
    to, start = frame.evaluate(target.pointer), frame.evaluate(source.pointer)
    sizes, strides = (frame.processor.evaluate(frame, it) for it in (source.sizes, source.strides))
    packing.pack(to, start, sizes, strides)


def _breaks(source: Stored) -> list[tuple[Index, Index]]:
    """The axes that do not go on from the next one: the elements inside each, and its stride.

    A reshape is a view if each of them is also where one of the new axes starts.
    """
    found, inside, expected = [], ONE, ONE
    for size, stride in zip(source.sizes[::-1], source.strides[::-1], strict=True):
        if size != 1:
            if stride != expected:
                found.append((inside, stride))
            inside, expected = inside * size, stride * size
    return found


def _proven_strides(source: Stored, sizes: Indices) -> Indices | None:
    breaks, strides, inside, stride = _breaks(source), [], ONE, ONE
    for size in reversed(sizes):
        if breaks and breaks[0][0] == inside:
            stride = breaks.pop(0)[1]
        strides.append(stride)
        inside, stride = inside * size, stride * size
    return None if breaks else tuple(reversed(strides))


def _strides_at_run_time(
    frame: FunctionLowering, source: Stored, sizes: Indices
) -> tuple[tir.Value, list[tir.Value]]:
    """Whether the reshape is a view, and its strides if it is. See `_breaks`."""
    starts = [frame.evaluate(start) for start in dense_strides(sizes)]
    strides = list(starts)
    is_view, inside, expected = tir.as_value(True), tir.as_value(1), tir.as_value(1)
    for old_size, old_stride in zip(source.sizes[::-1], source.strides[::-1], strict=True):
        size, stride = frame.evaluate(old_size), frame.evaluate(old_stride)
        is_break, is_met = (size != 1) & (stride != expected), tir.as_value(False)
        for axis, start in enumerate(starts):
            is_met |= start == inside
            scaled = stride * (start // inside)
            strides[axis] = tir.select(is_break & (start >= inside), scaled, strides[axis])
        is_view &= ~is_break | is_met
        inside, expected = inside * size, tir.select(size == 1, expected, stride * size)
    return is_view, strides


def _reshape(frame: FunctionLowering, op: ops.ReshapeOp) -> None:
    source, sizes, boundaries = (
        frame.stored(op.source),
        frame.sizes_of(op),
        frame.program.boundaries,
    )
    strides = _proven_strides(source, sizes)
    if (
        strides is None
        and boundaries.dense_axes(op.source) == len(source.sizes)
        and not source.is_relaid
    ):
        strides = dense_strides(sizes)
    if strides is not None:
        result = replace(source, sizes=sizes, strides=strides)
        # Where any layout will do, the dialect's strides are taken to be dense.
        is_relaid = boundaries.is_value(op.result) and not result.is_contiguous
        frame.values[op.result] = replace(result, is_relaid=is_relaid)
    elif boundaries.is_value(op.result):
        whole = contiguous(frame, source, op.result)
        frame.values[op.result] = replace(whole, sizes=sizes, strides=dense_strides(sizes))
    else:
        frame.values[op.result] = _reshape_at_run_time(frame, source, sizes, op.result)


def _reshape_at_run_time(
    frame: FunctionLowering, source: Stored, sizes: Indices, name: SSAValue
) -> Stored:
    is_view, if_view = _strides_at_run_time(frame, source, sizes)
    strides = []
    for viewed, dense in zip(if_view, dense_strides(sizes), strict=True):
        chosen = tir.select(is_view, viewed, frame.evaluate(dense))
        strides.append(Index.of(Known(chosen, usual=int(dense == 1))))
    whole = _view_or_copy(frame, source, is_view, name)
    return replace(whole, sizes=sizes, strides=tuple(strides), offset=ZERO)


def _contiguous(frame: FunctionLowering, op: ops.ContiguousOp) -> None:
    frame.values[op.result] = contiguous(frame, frame.stored(op.source), op.result)


RULES: dict[type, Rule] = {
    ops.ReshapeOp: _reshape,
    ops.ContiguousOp: _contiguous,
}
