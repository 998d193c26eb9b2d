"""Lists, as sequences or as the *rows* of one tensor.

Either form may stand for a list. Each change to a sequence costs time for every item, so
numbers and small tensors of one shape pass through branches and loops as rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Attribute

from tensorscript.export.onnx.lowering import Inexpressible, Lowering, Rules, tensor_type_for
from tensorscript.export.onnx.nodes import Nodes, Type, Value
from tensorscript.export.onnx.rules.creation import converted, zeros
from tensorscript.export.onnx.rules.views import sliced
from tensorscript.ir import ops
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import ListType, dtype_of

RULES = Rules()
_MOST_IN_ROW = 1024
# The dtypes for which ONNX Runtime has `SplitToSequence`.
_SPLITTABLE = ("float16", "float32", "float64", "int32", "int64", "bool")


def type_for(found: Attribute) -> Type:
    """The form in which a value of this type enters and leaves a branch or a loop."""
    if not isinstance(found, ListType):
        return tensor_type_for(found)
    item = type_for(found.item)
    if item.sequence:
        raise Inexpressible("ONNX has no sequences of sequences", "Stack the inner lists.")
    sizes = [dim for dim in item.dims or () if isinstance(dim, int)]
    if tuple(sizes) == item.dims and math.prod(sizes) <= _MOST_IN_ROW:
        return Type(item.dtype, (None, *sizes))
    return replace(item, sequence=True)


def as_sequence(items: Value) -> Value:
    if items.type.sequence:
        return items
    if items.dtype in _SPLITTABLE:
        return items.apply("SplitToSequence", sequence=True, keepdims=0)
    build, found = items.build, Type(items.dtype, sequence=True)
    go = build.constant(True)

    def insert(trip: Value, sequence: Value) -> list[Value]:
        return [go, sequence.apply("SequenceInsert", items.apply("Gather", trip), sequence=True)]

    return build.loop(items.size(0), go, [(zeros(build, found), found)], insert)[0]


def in_form(value: Value, wanted: Type) -> Value:
    if wanted.sequence:
        return as_sequence(value)
    if not value.type.sequence:
        return value
    # An empty sequence cannot be joined.
    extra = zeros(value.build, Type(value.dtype, (wanted.dims or ())[1:]))
    padded = value.apply("SequenceInsert", extra, sequence=True)
    return sliced(padded.apply("ConcatFromSequence", axis=0, new_axis=1), 0, 0, -1)


def list_of(build: Nodes, items: Sequence[Value], form: Type) -> Value:
    if form.sequence:
        return build.op("SequenceConstruct", *items, sequence=True) if items else zeros(build, form)
    if not items:
        return zeros(build, Type(form.dtype, (0, *(form.dims or ())[1:])))
    if all(item.array is not None for item in items):
        return build.constant([item.array for item in items], form.dtype)
    return build.concat([item.unsqueeze(0) for item in items], 0)


def joined_rows(first: Value, second: Value) -> Value:
    is_empty = first.array is not None and not len(first.array)
    return second if is_empty else first.build.concat([first, second], 0)


def length_of(items: Value) -> Value:
    if items.type.sequence:
        return items.build.op("SequenceLength", items, dtype="int64")
    return items.size(0)


def item_of(items: Value, index: Value) -> Value:
    return items.apply("SequenceAt" if items.type.sequence else "Gather", index)


@RULES.of(ops.UndefinedOp)
def _undefined(low: Lowering, op: ops.UndefinedOp) -> Value:
    return zeros(low.build, type_for(op.result.type))


@RULES.of(ops.ListOp)
def _list(low: Lowering, op: ops.ListOp, *items: Value) -> Value:
    inner = type_for(item_type(op.result))
    return list_of(low.build, [in_form(item, inner) for item in items], type_for(op.result.type))


@RULES.of(ops.LengthOp)
def _length(low: Lowering, op: ops.LengthOp, items: Value) -> Value:
    return length_of(items)


@RULES.of(ops.GetOp)
def _get(low: Lowering, op: ops.GetOp, items: Value, index: Value) -> Value:
    return item_of(items, low.index(op))


def _in_own_forms(op: ops.AppendedOp | ops.ReplacedOp, items: Value, item: Value) -> list[Value]:
    return [in_form(items, type_for(op.source.type)), in_form(item, type_for(item_type(op.source)))]


@RULES.of(ops.AppendedOp)
def _appended(low: Lowering, op: ops.AppendedOp, items: Value, item: Value) -> Value:
    items, item = _in_own_forms(op, items, item)
    if items.type.sequence:
        return items.apply("SequenceInsert", item, sequence=True)
    return joined_rows(items, item.unsqueeze(0))


@RULES.of(ops.ReplacedOp)
def _replaced(low: Lowering, op: ops.ReplacedOp, items: Value, index: Value, item: Value) -> Value:
    items, item = _in_own_forms(op, items, item)
    if not items.type.sequence:
        return items.apply("ScatterND", low.build.vector(index), item)
    longer = items.apply("SequenceInsert", item, index, sequence=True)
    return longer.apply("SequenceErase", index + 1, sequence=True)


@RULES.of(ops.TruncatedOp)
def _truncated(low: Lowering, op: ops.TruncatedOp, items: Value, length: Value) -> Value:
    if not items.type.sequence:
        return sliced(items, 0, 0, length)
    go = low.build.constant(True)

    def erase(trip: Value, sequence: Value) -> list[Value]:
        return [go, sequence.apply("SequenceErase", sequence=True)]

    return low.build.loop(length_of(items) - length, go, [(items, items.type)], erase)[0]


@RULES.of(ops.FromListOp)
def _from_list(low: Lowering, op: ops.FromListOp, numbers: Value) -> Value:
    return converted(numbers, dtype_of(op.result))


@RULES.of(ops.ToListOp)
def _to_list(low: Lowering, op: ops.ToListOp, vector: Value) -> Value:
    return vector.cast(type_for(op.result.type).dtype)


@RULES.of(ops.ConcatListOp)
def _concat_list(low: Lowering, op: ops.ConcatListOp, parts: Value) -> Value:
    axis, stack = op.axis.data, op.stack.data
    if parts.type.sequence:
        return parts.apply("ConcatFromSequence", axis=axis, new_axis=int(stack))
    rank = op.part_type().rank + 1
    stacked = parts.transpose([*range(1, axis + 1), 0, *range(axis + 1, rank)])
    if stack:
        return stacked
    merged = low.build.vector(stacked.size(axis) * stacked.size(axis + 1))
    shape = [stacked.shape(end=axis), merged, stacked.shape(start=axis + 2)]
    return stacked.reshape(low.build.concat(shape, 0))
