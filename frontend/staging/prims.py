"""The dialect's tensor operations, with the checks that each needs before it.

They follow neither library's promotion rules: tensors that meet have one dtype. An axis is
static and may be negative. A result is a "torch" tensor if any operand is, and else an "array".
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block

from tensorscript.frontend.staging.arithmetic import slice_span, wrap_index
from tensorscript.frontend.staging.assumptions import as_view_of, of_no_complex_part
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.memory_notes import is_fresh, require_writable
from tensorscript.frontend.staging.numbers import (
    assume,
    exact_quotient,
    number_of,
    operand,
    same_int,
    size_product,
)
from tensorscript.frontend.staging.registry import call
from tensorscript.frontend.staging.stage import Node, check, stage, tick
from tensorscript.frontend.staging.tensors import (
    EMULATIONS,
    ComplexTensor,
    Tensor,
    broadcast_shapes,
    complex_refusal,
    elementwise,
    emit,
    from_parts,
    is_complex,
    scalar,
    stretch,
    value_of,
)
from tensorscript.frontend.staging.uniform import certain_truth
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.dtypes import COMPLEXES, INTEGERS, SIZE_MAX, Kind
from tensorscript.ir.errors import MemoryLimitError, OverflowLimitError
from tensorscript.ir.graph import leaf_spec
from tensorscript.ir.signature import specs

_OUT_OF_BOUNDS = "index {} is out of bounds for axis {} with size {}"


def axis_in(axis: Any, rank: int) -> int:
    """A possibly negative axis as a position."""
    if not isinstance(axis, int):
        raise NeedsStatic("the axis")
    if not -rank <= axis < rank:
        raise Raises(IndexError, "axis {} is out of bounds for {} dimensions", axis, rank)
    return axis % rank


def constant(array: NDArray[Any] | np.generic, kind: Kind = "array") -> Tensor:
    """A constant tensor, from a small array. It may be written, since it is a copy."""
    values = np.asarray(array)
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    inline = from_parts([Tensor(stage().builder.array(part, kind)) for part in parts])
    if kind != "scalar":
        return copy(inline)
    inline.known = values.flat[0]
    return inline


def checked_sizes(shape: Sequence[Any], error: type[Exception]) -> list[Any]:
    for size in shape:
        check(size >= 0, error, "the size {} is negative", size)
        check(size <= SIZE_MAX, MemoryLimitError, "the size {} is too large to allocate", size)
    return [assume(size, 0, SIZE_MAX) for size in shape]


def full(shape: Sequence[Any], number: Any, dtype: str, kind: Kind) -> Tensor:
    sizes = checked_sizes(shape, RuntimeError if kind == "torch" else ValueError)
    if is_complex(number) or (isinstance(number, int) and abs(number) >= 2**63):
        return copy(expand(scalar(number, dtype, kind), sizes))
    return emit(ops.FullOp, number, *sizes, dtype=dtype, kind=kind)


def empty(shape: Sequence[Any], dtype: str, kind: Kind) -> Tensor:
    """Zeros that a back end need not write, if they are floats."""
    made = full(shape, 0, dtype, kind)
    if dtype in ("float32", "float64") and isinstance(op := made.value.owner, ops.FullOp):
        op.attributes[ops.UNFILLED] = UnitAttr()
    return made


def iota(length: Any, kind: Kind = "array") -> Tensor:
    return emit(ops.IotaOp, *checked_sizes([length], ValueError), dtype="int64", kind=kind)


def cast(x: Tensor, dtype: str) -> Tensor:
    """`x` converted to a dtype, or `x` itself if it has that one."""
    if dtype == "uint64" and x.dtype in ("bfloat16", "float32", "float64"):
        # A float goes through int64, where the upper half of uint64 is negative.
        x = where(x >= 2.0**63, x - 2.0**64, x)
    return x if x.dtype == dtype else emit(ops.CastOp, x, dtype=dtype)


def coerce(x: Tensor, dtype: str) -> Tensor:
    """A cast that the program asks for, which may drop an imaginary part."""
    if isinstance(x, ComplexTensor) and dtype not in (*COMPLEXES, "bool"):
        return emit(ops.CastOp, x.real, dtype=dtype)
    return cast(x, dtype)


def widened(x: Tensor) -> Tensor:
    return cast(x, "float32") if x.dtype == "bfloat16" else x


def clone(x: Tensor) -> Tensor:
    """A copy that in Python keeps the order of the strides."""
    return emit(ops.CastOp, x, dtype=x.dtype)


def copy(x: Tensor) -> Tensor:
    """A copy in C order."""
    return emit(ops.CopyOp, x)


def contiguous(x: Tensor) -> Tensor:
    if not isinstance(x, ComplexTensor):
        chain = viewed(x.value)
        if not stage().complex_parts.isdisjoint(chain):
            return copy(x)
        result: Tensor = emit(ops.ContiguousOp, x)
        return result if is_fresh(chain[-1]) else of_no_complex_part(result)
    # Parts that lie interleaved, as an argument's do, are not contiguous even if the whole is.
    real, imag = (viewed(part.value)[-1] for part in x.parts())
    are_apart = real is not imag or isinstance(real.owner, ops.FftOp | ops.RealFftOp)
    if is_fresh(real) and is_fresh(imag) and are_apart:
        return emit(ops.ContiguousOp, x)
    return as_view_of(x, copy(x), "contiguous")


def where(condition: Tensor, chosen: Any, otherwise: Any) -> Tensor:
    return elementwise(ops.WhereOp, condition, chosen, otherwise)


def item(x: Tensor) -> Any:
    """The one element of `x`, as a Python number."""
    if x.known is not None:
        return x.known.item()
    check(x.numel() == 1, x.shape_error, "a tensor of {} elements is not one number", x.numel())
    while x.ndim:
        x = emit(ops.SelectOp, x, 0, axis=0)
    if isinstance(x, ComplexTensor):
        return call(complex, item(x.real), item(x.imag))
    value = stage().builder.value(ops.ItemOp, widened(x).value)
    if x.dtype == "bool" and (truth := certain_truth(x.value)) is not None:
        return truth
    if x.dtype not in INTEGERS:
        return number_of(value)
    if x.dtype == "uint64":
        check(number_of(value) >= 0, OverflowLimitError, "the integer does not fit in 64 bits")
    return number_of(value, int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max))


def select(x: Tensor, axis: int, index: Any) -> Tensor:
    """The view at a Python index."""
    axis = axis_in(axis, x.ndim)
    size = x.shape[axis]
    position = wrap_index(index, size, _OUT_OF_BOUNDS, index, axis, size)
    return emit(ops.SelectOp, x, position, axis=axis)


def slice_axis(x: Tensor, axis: int, span: slice) -> Tensor:
    """The view that a Python slice of ints and None gives."""
    axis = axis_in(axis, x.ndim)
    return narrow(x, axis, *slice_span(span, x.shape[axis]))


def narrow(x: Tensor, axis: int, start: Any, length: Any, step: Any = 1) -> Tensor:
    """The view of `length` positions, which the caller knows to be in range."""
    axis = axis_in(axis, x.ndim)
    if same_int(start, 0) and same_int(step, 1) and same_int(length, x.shape[axis]):
        return x
    return emit(ops.SliceOp, x, start, length, step, axis=axis)


def window(x: Tensor, axis: int, length: Any, step: Any) -> Tensor:
    axis = axis_in(axis, x.ndim)
    fits = (length >= 0) & (length <= x.shape[axis]) & (step > 0)
    check(fits, x.shape_error, "a window of {} with step {} does not fit", length, step)
    return emit(ops.WindowOp, x, assume(length, 0, SIZE_MAX), assume(step, 1), axis=axis)


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    return emit(ops.UnsqueezeOp, x, axis=axis_in(axis, x.ndim + 1))


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    axes = tuple(axis_in(axis, x.ndim) for axis in order)
    if sorted(axes) != list(range(x.ndim)):
        raise Raises(x.shape_error, "the order must name each of {} axes once", x.ndim)
    return x if axes == tuple(range(x.ndim)) else emit(ops.TransposeOp, x, order=axes)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != axis_in(source, x.ndim)]
    order.insert(axis_in(destination, x.ndim), source)
    return permute(x, order)


def diagonal(x: Tensor) -> Tensor:
    """The diagonal of the last two axes, which the caller has made equally long."""
    return emit(ops.DiagonalOp, x)


def _require_fit(x: Tensor, shape: Sequence[Any]) -> None:
    if x.ndim > len(shape):
        raise Raises(x.shape_error, "cannot broadcast {} dimensions to {}", x.ndim, len(shape))
    for size, wanted in zip(x.shape, shape[len(shape) - x.ndim :], strict=True):
        fits = (size == wanted) | (size == 1)
        check(fits, x.shape_error, "cannot broadcast the size {} to {}", size, wanted)


def expand(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """The broadcast view of exactly this shape."""
    shape = checked_sizes(shape, x.shape_error)
    _require_fit(x, shape)
    while x.ndim < len(shape):
        x = unsqueeze(x, 0)
    return x if all(map(same_int, x.shape, shape)) else emit(ops.ExpandOp, x, *shape)


def reshape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """A view or a copy. One size may be the constant -1."""
    sizes, count, error = list(shape), x.numel(), x.shape_error
    free = [axis for axis, size in enumerate(sizes) if same_int(size, -1)]
    if len(free) > 1:
        raise Raises(error, "only one dimension can be inferred")
    given = checked_sizes([size for axis, size in enumerate(sizes) if axis not in free], error)
    known: Any = 1
    for size in given:
        known = known * size
    if free:
        check(known != 0, error, "cannot infer a size beside one that is 0")
        missing = exact_quotient(count, known)
        if missing is None:
            check(count % known == 0, error, "cannot split {} elements by {}", count, known)
            missing = count // known
        given.insert(free[0], missing)
    else:
        check(known == count, error, "cannot reshape {} elements into {}", count, known)
    return regroup(x, given)


def regroup(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """`reshape` to sizes whose product the caller knows to be right."""
    if len(shape) == x.ndim and all(map(same_int, x.shape, shape)):
        return x
    return emit(ops.ReshapeOp, x, *shape)


def flatten(x: Tensor, first: int = 0, last: int = -1) -> Tensor:
    if not x.ndim:
        return unsqueeze(x, 0)
    shape, first, last = x.shape, axis_in(first, x.ndim), axis_in(last, x.ndim)
    return regroup(x, [*shape[:first], size_product(shape[first : last + 1]), *shape[last + 1 :]])


def write(target: Tensor, source: Any) -> None:
    """Store a number, or a tensor that is converted and broadcast."""
    require_writable(target)
    source = source if isinstance(source, Tensor) else scalar(source, target.dtype)
    source = _fitted(coerce(source, target.dtype), target.shape, target.kind)
    # The imaginary part goes first, so that a conjugate of the target is read before any write.
    for place, part in zip(target.parts()[::-1], source.parts()[::-1], strict=True):
        stage().builder.add(ops.WriteOp, place.value, part.value)


def _fitted(source: Tensor, shape: Sequence[Any], kind: Kind) -> Tensor:
    source = source.as_kind(kind)
    while source.ndim > len(shape):
        check(source.shape[0] == 1, source.shape_error, "the value has too many dimensions")
        source = emit(ops.SelectOp, source, 0, axis=0)
    _require_fit(source, shape)
    return stretch(source, shape)


def require_in_range(indices: Tensor, low: Any, high: Any, error: type[Exception]) -> None:
    """Raise unless low <= index < high for each int64 index."""
    inside = stage().builder.value(ops.InRangeOp, indices.value, operand(low), operand(high))
    check(number_of(inside), error, "an index is out of bounds for the size {}", high)


def _index_operands(x: Tensor, indices: Sequence[Tensor], axis: int, checked: bool) -> list[Tensor]:
    indices = [cast(index, "int64") for index in indices]
    shape = broadcast_shapes([index.shape for index in indices], IndexError)
    for index, size in zip(indices, x.shape[axis:], strict=False):
        if checked:
            require_in_range(index, -size, size, IndexError)
    return [stretch(index, shape) for index in indices]


def gather(x: Tensor, indices: Sequence[Tensor], axis: int = 0, *, checked: bool = True) -> Tensor:
    """`x[:, ..., i, j]`. Pass `checked=False` only for indices that are certainly in range."""
    axis = axis_in(axis, x.ndim)
    operands = _index_operands(x, indices, axis, checked)
    kind: Kind = "torch" if x.kind == "torch" else "array"
    return emit(ops.GatherOp, x, *operands, kind=kind, axis=axis)


def scatter(
    target: Tensor,
    indices: Sequence[Tensor],
    values: Any,
    axis: int = 0,
    combine: str = "set",
    *,
    checked: bool = True,
) -> None:
    """`target[:, ..., i, j] = values`, in place, or combined with what is there."""
    require_writable(target)
    if target.dtype == "bfloat16" and combine != "set":
        wide = widened(target)
        scatter(wide, indices, values, axis, combine, checked=checked)
        return write(target, wide)
    if is_complex(target) and combine not in ("set", "add"):
        raise complex_refusal()
    axis = axis_in(axis, target.ndim)
    operands = _index_operands(target, indices, axis, checked)
    middle = broadcast_shapes([index.shape for index in operands], IndexError)
    shape = [*target.shape[:axis], *middle, *target.shape[axis + len(indices) :]]
    values = values if isinstance(values, Tensor) else scalar(values, target.dtype)
    values = _fitted(coerce(values, target.dtype), shape, target.kind)
    for pair in zip(target.parts()[::-1], values.parts()[::-1], strict=True):
        stored = map(value_of, (*pair, *operands))
        stage().builder.add(ops.ScatterOp, *stored, axis=axis, combine=combine)


def nonzero(mask: Tensor) -> Tensor:
    """The positions at which a bool vector is true."""
    return emit(ops.NonzeroOp, mask)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join one or more tensors."""
    first = parts[0]
    axis = axis_in(axis, first.ndim)
    for part in parts[1:]:
        if part.ndim != first.ndim:
            raise Raises(first.shape_error, "the tensors have different numbers of dimensions")
        for position, (a, b) in enumerate(zip(first.shape, part.shape, strict=True)):
            if position != axis:
                check(a == b, first.shape_error, "cannot join the sizes {} and {}", a, b)
    return emit(ops.ConcatOp, *parts, axis=axis)


def concat_list(parts: RunTimeList, axis: int, *, stack: bool) -> Tensor:
    """Join a list of one kind of tensor. The caller has checked its length and its sizes."""
    part = specs.as_one_tensor(parts.item)
    assert part is not None
    kind: Kind = "torch" if part.kind == "torch" else "array"
    axis = axis_in(axis, len(part.dims) + stack)
    joined = [emit(ops.ConcatListOp, c, kind=kind, axis=axis, stack=stack) for c in parts.columns]
    if stack:
        joined[0].shape = (*joined[0].shape[:axis], parts.length(), *joined[0].shape[axis + 1 :])
    return from_parts(joined)


def from_list(numbers: RunTimeList, dtype: str, kind: Kind) -> Tensor:
    """A vector from a list whose item is a `specs.Number`, or `specs.NEVER`."""
    return emit(ops.FromListOp, numbers.columns[0], dtype=dtype, kind=kind)


def to_list(vector: Tensor) -> RunTimeList:
    column = stage().builder.value(ops.ToListOp, widened(vector).value)
    spec = leaf_spec(column.type)
    assert isinstance(spec, specs.List)
    return RunTimeList(spec, (column,))


def reduce(x: Tensor, combine: str, axes: Sequence[int], *, keep: bool = False) -> Tensor:
    """Reduce over `axes` by "add", "mul", "max" or "min". No elements give the identity."""
    ordered = tuple(sorted(axis_in(axis, x.ndim) for axis in axes))
    if len(set(ordered)) < len(ordered):
        raise Raises(x.shape_error, "an axis is repeated")
    result = emit(ops.ReduceOp, x, axes=ordered, combine=combine)
    for axis in ordered if keep else ():
        result = unsqueeze(result, axis)
    return result


def arg_reduce(x: Tensor, combine: str, axis: int) -> Tensor:
    axis = axis_in(axis, x.ndim)
    error = IndexError if x.kind == "torch" else ValueError
    check(x.shape[axis] > 0, error, f"an empty axis has no arg{combine}")
    return emit(ops.ArgReduceOp, x, axis=axis, combine=combine)


def scan(x: Tensor, combine: str, axis: int) -> Tensor:
    return emit(ops.ScanOp, x, axis=axis_in(axis, x.ndim), combine=combine)


def arg_sort(x: Tensor, axis: int, *, descending: bool = False, count: Any = None) -> Tensor:
    """The positions of a stable sort, or only the first `count` of them."""
    last = move_axis(x, axis, -1)
    size = last.shape[-1]
    if count is not None:
        check((count >= 0) & (count <= size), x.shape_error, "cannot take {} of {}", count, size)
    order = emit(ops.ArgSortOp, last, size if count is None else count, descending=descending)
    return order if last is x else copy(move_axis(order, -1, axis))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for tensors of rank 1 or more."""
    if b.ndim == 1:
        return emit(ops.SelectOp, matmul(a, unsqueeze(b, 1)), 0, axis=a.ndim - 1)
    if a.ndim == 1:
        return emit(ops.SelectOp, matmul(unsqueeze(a, 0), b), 0, axis=b.ndim - 2)
    inner = a.shape[-1], b.shape[-2]
    check(
        inner[0] == inner[1], a.shape_error, "the inner sizes {} and {} of a product differ", *inner
    )
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]], a.shape_error)
    return emit(ops.MatmulOp, *(stretch(x, [*batch, *x.shape[-2:]]) for x in (a, b)))


def _sliding(x: Tensor, widths: Sequence[Any], settings: dict[str, Any]) -> dict[str, Any]:
    fixed = {name: tuple(map(int, values)) for name, values in settings.items()}
    pads = zip(fixed["before"], fixed["after"], strict=True)
    for size, width, gap, pad in zip(x.shape[2:], widths, fixed["dilations"], pads, strict=True):
        reach = (width - 1) * gap + 1
        fits = (size + sum(pad) >= reach) & (width > 0)
        check(fits, x.shape_error, "a window of {} does not fit in a size of {}", reach, size)
    return fixed


def conv(x: Tensor, weight: Tensor, groups: int, **settings: Sequence[int]) -> Tensor:
    """A convolution. Its settings are static: `strides`, `dilations`, `before` and `after`."""
    channels, wanted = x.shape[1], weight.shape[1] * groups
    fits = (channels == wanted) & (weight.shape[0] % groups == 0)
    check(
        fits, x.shape_error, "the input has {} channels, but the weight takes {}", channels, wanted
    )
    fixed = _sliding(x, weight.shape[2:], settings)
    return emit(ops.ConvOp, x, weight, groups=int(groups), **fixed)


def pool(x: Tensor, combine: str, **settings: Sequence[int]) -> Tensor:
    """The "max" or "add" of each window. The settings are those of `conv`, and `window`."""
    return emit(ops.PoolOp, x, combine=combine, **_sliding(x, settings["window"], settings))


def composite(function: str, inputs: Sequence[Any], body: Callable[[], Tensor]) -> Tensor:
    """Emit a composite that is not transient. Check the operands first: the body cannot raise."""
    if any(isinstance(found, Tensor) and found.dtype in EMULATIONS for found in inputs):
        return body()
    here, outer = stage(), stage().node
    values = [value_of(found) for found in inputs]
    started = tick()
    inner = here.node = Node(outer, Block())
    result = body()
    assert here.node is inner, f"the decomposition of {function} must not fork"
    here.builder.add(ops.YieldOp, result.value)
    here.node = outer
    (value,) = here.builder.add(
        ops.CompositeOp, *values, types=[result.value.type], blocks=[inner.block], function=function
    )
    visible = [size if getattr(size, "born", 0) < started else None for size in result.shape]
    return Tensor(value, visible, result.kind)
