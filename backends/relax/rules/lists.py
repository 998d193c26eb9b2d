"""Lists, as a pair of an `ffi.List` and the length of the prefix of it that is meant.

No item is ever overwritten, so lists can share a store. The longest of them appends in place.
"""

from typing import Any

from tensorscript.backends.relax.emitter import ANY, INT, Emitter
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.lowering import Lowering, loose_type, lowers
from tensorscript.ir import ops


def own_store(emit: Emitter, items: Expr) -> Expr:
    """A new `ffi.List` of just the list's items."""
    store, length = emit.unpack(items, [ANY, INT])
    copy = copy_of(emit, store)
    emit.effect("ffi.ListEraseRange", copy, length, size_of(emit, copy))
    return copy


def copy_of(emit: Emitter, sequence: Expr) -> Expr:
    copy = emit.effect("ffi.List")
    emit.effect("ffi.ListReplaceSlice", copy, 0, 0, sequence)
    return copy


def size_of(emit: Emitter, store: Expr) -> Expr:
    return emit.effect("ffi.ListSize", store, result=INT)


def _append(emit: Emitter, items: Expr, item: Expr) -> Expr:
    def body(items: Expr, item: Expr) -> list[Expr]:
        store, length = emit.unpack(items, [ANY, INT])
        is_longest = emit.number(ops.EqOp, "bool", length, size_of(emit, store))
        target = emit.branch(is_longest, lambda: store, lambda: own_store(emit, items))
        emit.effect("ffi.ListAppend", target, item)
        return [target, emit.number(ops.AddOp, "int64", length, 1)]

    return emit.call(emit.helper("list_append", [ANY, ANY], body), items, item)


@lowers(ops.ListOp)
def _list(low: Lowering, op: ops.ListOp) -> Expr:
    items = low.emit.pack([low.emit.effect("ffi.List"), 0])
    for item in op.items:
        items = _append(low.emit, items, low.raw(item))
    return items


@lowers(ops.AppendedOp)
def _appended(low: Lowering, op: ops.AppendedOp) -> Expr:
    return _append(low.emit, low.raw(op.source), low.raw(op.item))


@lowers(ops.ReplacedOp)
def _replaced(low: Lowering, op: ops.ReplacedOp) -> Expr:
    emit = low.emit

    def body(items: Expr, index: Expr, item: Expr) -> list[Any]:
        store = own_store(emit, items)
        emit.effect("ffi.ListSetItem", store, index, item)
        return [store, emit.field(items, 1, INT)]

    return emit.call(emit.helper("list_replace", [ANY, INT, ANY], body), *map(low.raw, op.operands))


@lowers(ops.TruncatedOp)
def _truncated(low: Lowering, op: ops.TruncatedOp) -> Expr:
    return low.emit.pack([low.emit.field(low[op.source], 0, ANY), low[op.length]])


@lowers(ops.LengthOp)
def _length(low: Lowering, op: ops.LengthOp) -> Expr:
    return low.emit.field(low[op.source], 1, INT)


@lowers(ops.GetOp)
def _get(low: Lowering, op: ops.GetOp) -> Expr:
    store = low.emit.field(low[op.source], 0, ANY)
    return low.emit.query("ffi.ListGetItem", loose_type(op.result.type), store, low[op.index])
