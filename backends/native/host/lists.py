"""Lowers the operations on lists."""

from xdsl.ir import SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host import words
from tensorscript.backends.native.host.frame import FunctionLowering, typed_sizes
from tensorscript.backends.native.host.nests import fill
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.host.program import layout_of
from tensorscript.backends.native.plan.expressions import ONE, Address, HostMemory, Index, Known
from tensorscript.backends.native.plan.tensors import Stored, converted
from tensorscript.backends.native.support import blocks, limits, lists
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.abi import Block
from tensorscript.ir import ops
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import FLOAT, dtype_of


def header(frame: FunctionLowering, items: SSAValue) -> tir.Pointer:
    return blocks.words_at(frame.register(items))


def _slot(frame: FunctionLowering, items: SSAValue, position: tir.Index) -> tir.Pointer:
    first = blocks.words_at(header(frame, items)[Block.ITEMS])
    return first + position * words.word_count(item_type(items))


def item_words(frame: FunctionLowering, items: SSAValue, position: tir.Index) -> list[tir.Value]:
    return words.load_words(_slot(frame, items, position), [item_type(items)])[0]


def _make(frame: FunctionLowering, name: SSAValue, length: tir.Index) -> None:
    step = abi.item_words(layout_of(item_type(name)))
    address = frame.values[name] = lists.new_list(frame.context, step, length)
    limits.fail_unless(address != 0)
    frame.own(name, address)


def _list(frame: FunctionLowering, op: ops.ListOp) -> None:
    _make(frame, op.result, len(op.items))
    items = [words.owning_words(frame, item, op) for item in op.items]
    words.store_words(_slot(frame, op.result, 0), items)


def _length(frame: FunctionLowering, op: ops.LengthOp) -> None:
    frame.values[op.result] = header(frame, op.source)[Block.LENGTH]


def _get(frame: FunctionLowering, op: ops.GetOp) -> None:
    item = item_words(frame, op.source, frame.register(op.index))
    is_owned = words.is_counted(op.result.type) and op.result not in frame.lifetimes.borrowed
    if is_owned:
        blocks.retain(item[0])
    words.receive(frame, op.result, item, owning=is_owned)


def _same_list(frame: FunctionLowering, op: ops.SameListOp) -> None:
    frame.values[op.result] = frame.register(op.lhs) == frame.register(op.rhs)


def _list_address(frame: FunctionLowering, op: ops.ListAddressOp) -> None:
    frame.values[op.result] = frame.register(op.source)


def _element_address(frame: FunctionLowering, op: ops.ElementAddressOp) -> None:
    x = frame.stored(op.source)
    axes = zip(x.sizes, x.strides, strict=True) if op.last.data else ()
    offset = sum(((size - ONE) * stride for size, stride in axes), x.offset)
    frame.values[op.result] = frame.evaluate(Address(x.base, offset)).address


def _set(frame: FunctionLowering, op: ops.SetOp) -> None:
    item = words.owning_words(frame, op.item, op)
    slot = _slot(frame, op.target, frame.register(op.index))
    old = slot[0]
    words.store_words(slot, [item])
    if words.is_counted(op.item.type):
        blocks.release(frame.context, old)


def _append(frame: FunctionLowering, op: ops.AppendOp) -> None:
    item, block = words.owning_words(frame, op.item, op), header(frame, op.target)
    length = block[Block.LENGTH]
    with tir.if_(length == block[Block.CAPACITY], likely=False):
        limits.fail_unless(lists.grow(frame.context, block, len(item)))
    words.store_words(_slot(frame, op.target, length), [item])
    block[Block.LENGTH] = length + 1


def _truncate(frame: FunctionLowering, op: ops.TruncateOp) -> None:
    block, length = header(frame, op.target), frame.register(op.length)
    if words.is_counted(item_type(op.target)):
        blocks.release_items(frame.context, block, length)
    block[Block.LENGTH] = length


def _as_vector(frame: FunctionLowering, numbers: SSAValue, length: Index) -> Stored:
    """The words of a list of numbers."""
    dtype = "float64" if item_type(numbers) == FLOAT else "int64"
    base = HostMemory(_slot(frame, numbers, 0).cast(dtype), length)
    return Stored(dtype, (length,), (ONE,), base, abi.UNCOUNTED_OWNER)


def _from_list(frame: FunctionLowering, op: ops.FromListOp) -> None:
    dtype, sizes = dtype_of(op.result), [Index.of(Known(header(frame, op.source)[Block.LENGTH]))]
    result = frame.values[op.result] = frame.allocate(
        dtype, typed_sizes(op.result, sizes), op.result
    )
    source = _as_vector(frame, op.source, result.sizes[0])
    fill(frame, result, converted(source, dtype))


def _to_list(frame: FunctionLowering, op: ops.ToListOp) -> None:
    source = frame.tensor(op.source)
    _make(frame, op.result, frame.evaluate(source.sizes[0]))
    target = _as_vector(frame, op.result, source.sizes[0])
    fill(frame, target, converted(source, target.dtype))


RULES: dict[type, Rule] = {
    ops.ListOp: _list,
    ops.LengthOp: _length,
    ops.GetOp: _get,
    ops.SameListOp: _same_list,
    ops.ListAddressOp: _list_address,
    ops.ElementAddressOp: _element_address,
    ops.SetOp: _set,
    ops.AppendOp: _append,
    ops.TruncateOp: _truncate,
    ops.FromListOp: _from_list,
    ops.ToListOp: _to_list,
}
