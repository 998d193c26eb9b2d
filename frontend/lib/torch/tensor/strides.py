"""Strides and storage offsets, which a graph does not keep.

They are worked out from the views that lead to a tensor, back to one that PyTorch is known to
make contiguous. If that is an argument, the signature asks for it to be so.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
from xdsl.ir import BlockArgument, SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach, gradients
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.algorithms.basics import at, full_like, known_as
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import replaced, require, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import define_only
from tensorscript.frontend.lib.torch.binding.parameters import Integer, IntegerList
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.assumptions import ArgumentLayout
from tensorscript.frontend.staging.memory_notes import Order, is_fresh, made_notes
from tensorscript.frontend.staging.numbers import (
    assume,
    logical_not,
    max_int,
    number_of,
    operand,
    same_int,
    select,
    size_product,
)
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.tensors import Tensor, emit, is_complex
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.errors import CompileError, ValueLimitError
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.types import TensorType, dims_of

FAMILY = StandInFamily(order=None, may_be_probed=False)


@dataclass(frozen=True)
class _Layout:
    """Where a tensor's elements are in a contiguous `base`."""

    base: SSAValue
    offset: Any
    strides: Sequence[Any]


def _unknown() -> CompileError:
    return CompileError(
        "the strides that PyTorch would give this tensor are not known when compiling",
        "Call `.contiguous()` on it first, after any branch or loop that it has passed through.",
    )


def _dense_strides(shape: Sequence[Any]) -> list[Any]:
    return [size_product(max_int(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape))]


def _is_dense(shape: Sequence[Any], strides: Sequence[Any]) -> Any:
    dense: Any = True
    for size, stride, wanted in zip(shape, strides, _dense_strides(shape), strict=True):
        dense = dense & ((size == 1) | (stride == wanted))
    return dense | (size_product(shape) == 0)


def _viewed(op: ops.ViewOp, old: _Layout) -> _Layout:
    strides, shape = list(old.strides), Tensor(op.source).shape
    if isinstance(op, ops.TransposeOp):
        return replace(old, strides=[strides[axis] for axis in op.order.data])
    if isinstance(op, ops.DiagonalOp):
        return replace(old, strides=[*strides[:-2], strides[-2] + strides[-1]])
    if isinstance(op, ops.ExpandOp):
        sizes = zip(shape, map(number_of, op.sizes), strides, strict=True)
        return replace(old, strides=[select(a == b, stride, 0) for a, b, stride in sizes])
    assert isinstance(op, ops.UnsqueezeOp | ops.SelectOp | ops.SliceOp | ops.WindowOp)
    axis = op.axis.data
    if isinstance(op, ops.UnsqueezeOp):
        strides.insert(axis, shape[axis] * strides[axis] if axis < len(shape) else 1)
        return replace(old, strides=strides)
    stride = strides[axis]
    if isinstance(op, ops.SelectOp):
        return _Layout(old.base, old.offset + number_of(op.index) * stride, replaced(strides, axis))
    strides[axis] = stride * number_of(op.step)
    if isinstance(op, ops.WindowOp):
        return replace(old, strides=[*strides, stride])
    return _Layout(old.base, old.offset + number_of(op.start) * stride, strides)


def _reshaped(old: _Layout, shape: Sequence[Any], new: Sequence[Any]) -> tuple[Any, _Layout]:
    """Whether a reshape is a view, and its layout if so."""
    # How many elements apart, in the order of the indices, the neighbours along each axis are.
    old_steps, new_steps = _dense_strides(shape), _dense_strides(new)
    is_view: Any = True
    onward = None
    for size, stride, step in reversed([*zip(shape, old.strides, old_steps, strict=True)]):
        if onward is not None:
            is_kept = reduce(operator.or_, (step == it for it in new_steps), False)
            is_view &= (size == 1) | (step == 1) | (stride == onward) | is_kept
        onward = select(size == 1, 0 if onward is None else onward, size * stride)
    strides: list[Any] = []
    onward = old.strides[-1] if shape else 1
    for size, step in zip(reversed(new), reversed(new_steps), strict=True):
        parts = zip(shape, old.strides, old_steps, strict=True)
        moved = sum(step // it % max_int(n, 1) * stride for n, stride, it in parts)
        strides.insert(0, select(size == 1, onward, moved))
        onward = strides[0] * size
    return is_view, replace(old, strides=strides)


def _with_layout(value: SSAValue, use: Callable[[_Layout], Any]) -> Any:
    """`use` of the tensor's layout. A reshape that may be a view or a copy gives two branches."""
    op, shape = value.owner, Tensor(value).shape
    own = _Layout(value, 0, _dense_strides(shape))
    if value in made_notes() or not isinstance(op, ops.ViewOp | ops.ReshapeOp):
        _require_in_order(value)
        return use(own)
    if isinstance(op, ops.ViewOp):
        return _with_layout(op.source, lambda old: use(_viewed(op, old)))
    old_shape = Tensor(op.source).shape

    def view_or_copy(old: _Layout) -> Any:
        if _is_dense(old_shape, old.strides) is True:
            return use(replace(old, strides=own.strides))
        is_view, view = _reshaped(old, old_shape, shape)
        return either(is_view & (size_product(shape) > 0), lambda: use(view), lambda: use(own))

    return _with_layout(op.source, view_or_copy)


def _require_in_order(value: SSAValue) -> None:
    """Its axes, and those of all that it took their order from, are in their order in memory."""
    pending, seen = [value], {value}
    while pending:
        sources = set(_order_sources(pending.pop())) - seen
        seen |= sources
        pending += [source for source in sources if sum(n != 1 for n in dims_of(source)) > 1]


def _order_sources(value: SSAValue) -> Sequence[SSAValue]:
    op = value.owner
    weight: Any = session().outside.weight_values.get(value)
    if value in stage().complex_parts:
        raise _unknown()
    if (made := made_notes().get(value)) is not None:
        if made.order in (Order.UNKNOWN, Order.COLUMNS, Order.CHANNELS_LAST):
            raise _unknown()
        return () if made.order is Order.C else made.operands
    if isinstance(op, ops.CopyOp | ops.ContiguousOp):
        return []
    if isinstance(op, ops.CastOp | ops.ReshapeOp | ops.ViewOp):
        if not isinstance(op, ops.TransposeOp | ops.WindowOp):
            return [op.source]
    elif _is_argument(value):
        assert isinstance(value, BlockArgument)
        stage().assumptions.append(ArgumentLayout(value.index, at_start=False))
        return []
    elif is_torch_tensor(weight) and weight.is_contiguous() and not weight.is_complex():
        return []
    raise _unknown()


def _is_argument(value: SSAValue) -> bool:
    *_, root = stage().node.chain()
    return value.owner is root.block and session().outside.in_entry_function


def _with_layout_of(x: Tensor, use: Callable[[_Layout], Any]) -> Any:
    if is_complex(x):
        raise CompileError(
            "the strides of a complex tensor are not supported", "Use slices, unfold or expand."
        )
    return _with_layout(x.value, use)


def _start_of(base: SSAValue) -> int:
    """The storage offset of a `_Layout.base`."""
    if isinstance(base.owner, ops.ContiguousOp):
        raise CompileError(
            "the storage offset of what `.contiguous()` gives is not known when compiling",
            "Use `.clone(memory_format=torch.contiguous_format)` in its place.",
        )
    if isinstance(base, BlockArgument):
        stage().assumptions.append(ArgumentLayout(base.index, at_start=True))
    weight = session().outside.weight_values.get(base)
    return int(weight.storage_offset()) if is_torch_tensor(weight) else 0


def _storage(x: Tensor, layout: _Layout) -> Tensor:
    """The base of `x`, through which a gradient passes only if it does through `x`."""
    base = Tensor(layout.base, kind="torch")
    return detach(base) if any(map(gradients().stops_at, viewed(x.value))) else base


def _offset_in(layout: _Layout, storage_offset: Any) -> Any:
    return layout.offset if storage_offset is None else storage_offset - _start_of(layout.base)


def _inherited_strides(base: SSAValue) -> Iterator[tuple[SSAValue, Sequence[Any]]]:
    """Each argument, weight and view that a `_Layout.base` may take unusual strides from."""
    pending, seen = [base], {base}
    while pending:
        value = pending.pop()
        op, made = value.owner, made_notes().get(value)
        sources: Sequence[SSAValue] = ()
        if not isinstance(value.type, TensorType) or not value.type.rank:
            continue
        if _is_argument(value):
            axes = enumerate(map(operand, _dense_strides(Tensor(value).shape)))
            asked = (
                stage().pure(ops.StrideOp, value, n, axis=i, decides_values=False) for i, n in axes
            )
            yield value, [*map(number_of, asked)]
        elif (weight := session().outside.weight_values.get(value)) is not None:
            yield from [(value, weight.stride())] if is_torch_tensor(weight) else ()
        elif made is not None:
            followed = {Order.LIKE: 1, Order.ELEMENTWISE: len(made.operands)}.get(made.order, 0)
            sources = made.operands[:followed]
        elif isinstance(op, ops.ViewOp):
            strides, root = _through_views(value)
            yield value, strides
            sources = [root]
        elif isinstance(op, ops.ContiguousOp | ops.CastOp | ops.ReshapeOp):
            sources = [op.source]
        pending += [source for source in dict.fromkeys(sources) if source not in seen]
        seen.update(sources)


def _through_views(value: SSAValue) -> tuple[Sequence[Any], SSAValue]:
    """The strides, if the tensor that it is a view of has the usual ones, and that tensor."""
    op = value.owner
    if value in made_notes() or not isinstance(op, ops.ViewOp):
        return _dense_strides(Tensor(value).shape), value
    strides, root = _through_views(op.source)
    return _viewed(op, _Layout(root, 0, strides)).strides, root


def _require_usual_strides(base: SSAValue) -> None:
    """In a contiguous tensor, an axis of size 1 may have any stride, and copies may keep it."""
    if all((size == 1) is False for size in Tensor(base).shape):
        return
    for source, strides in _inherited_strides(base):
        shape = Tensor(source).shape
        is_usual: Any = True
        for found, usual in zip(strides, _dense_strides(shape), strict=True):
            is_usual = is_usual & (found == usual)
        check(
            is_usual | logical_not(_is_dense(shape, strides)) | (size_product(shape) == 0),
            ValueLimitError,
            "the stride of this axis of size 1 is not known. Copy the tensor first, with "
            "`.clone(memory_format=torch.contiguous_format)`.",
        )


@define_only("stride", "sym_stride")
def stride(input: Tensor, dim: int | None = None) -> Any:
    axes = range(input.ndim) if dim is None else [prims.axis_in(dim, input.ndim)]

    def read(layout: _Layout) -> Any:
        if any((input.shape[axis] == 1) is not False for axis in axes):
            _require_usual_strides(layout.base)
        return tuple(layout.strides) if dim is None else layout.strides[axes[0]]

    return _with_layout_of(input, read)


@define_only("is_contiguous")
def is_contiguous(input: Tensor, memory_format: Any = torch.contiguous_format) -> Any:
    rank = {torch.channels_last: 4, torch.channels_last_3d: 5}.get(memory_format)
    if rank not in (None, input.ndim):
        return False
    x = input if rank is None else prims.move_axis(input, 1, -1)
    return _with_layout_of(x, lambda layout: _is_dense(x.shape, layout.strides))


@define_only("storage_offset", "sym_storage_offset")
def storage_offset(input: Tensor) -> Any:
    return _with_layout_of(input, lambda layout: layout.offset + _start_of(layout.base))


def _strided(flat: Tensor, offset: Any, sizes: Sequence[Any], strides: Sequence[Any]) -> Tensor:
    """Each axis in turn slides a window over what the later ones reach."""
    reaches = [assume((size - 1) * step, 0) for size, step in zip(sizes, strides, strict=True)]
    is_inside = (offset >= 0) & (offset + sum(reaches) < flat.shape[0])
    # The storage of any but a new tensor may go on beyond it.
    error = RuntimeError if is_fresh(viewed(flat.value)[-1]) else ValueLimitError
    message = "as_strided reaches outside the {} elements of the tensor. Use a view that has them."
    check(is_inside, error, message, flat.shape[0])
    view = prims.narrow(flat, 0, offset, sum(reaches) + 1)
    for axis, step in enumerate(strides):
        view = emit(ops.WindowOp, view, sum(reaches[axis + 1 :]) + 1, max_int(step, 1), axis=axis)
    view = at(view, -1, 0)
    is_repeated = any(not same_int(max_int(step, 1), step) for step in strides)
    return emit(ops.ExpandOp, view, *sizes) if is_repeated else known_as(view, sizes)


@define_only("as_strided")
def as_strided(
    input: Tensor, size: IntegerList, stride: IntegerList, storage_offset: Integer | None = None
) -> Tensor:
    require(len(size) == len(stride), "mismatch in length of strides and shape")
    sizes, steps = (prims.checked_sizes(given, RuntimeError) for given in (size, stride))

    def strided(layout: _Layout) -> Tensor:
        flat = prims.flatten(_storage(input, layout))
        return _strided(flat, _offset_in(layout, storage_offset), sizes, steps)

    view = either(
        size_product(sizes) == 0,
        lambda: full_like(input, 0, sizes),
        lambda: _with_layout_of(input, strided),
    )
    return known_as(view, sizes)


@define_only("as_strided_copy")
def as_strided_copy(
    input: Tensor, size: IntegerList, stride: IntegerList, storage_offset: Integer | None = None
) -> Tensor:
    return prims.copy(as_strided(input, size, stride, storage_offset))


@define_only("as_strided_scatter")
def as_strided_scatter(
    input: Tensor,
    src: Tensor,
    size: IntegerList,
    stride: IntegerList,
    storage_offset: Integer | None = None,
) -> Tensor:
    def scattered(layout: _Layout) -> Tensor:
        reason = "PyTorch's gradient of as_strided_scatter by its input is not the derivative"
        hint = "Write into a view of a clone, with `as_strided` and `copy_`."
        base = prims.copy(kinks.without_derivative(_storage(input, layout), reason, hint))
        target = as_strided(base, size, stride, _offset_in(layout, storage_offset))
        prims.write(target, with_sizes(src, size))
        return as_strided(base, input.shape, layout.strides, layout.offset)

    return known_as(_with_layout_of(input, scattered), input.shape)
