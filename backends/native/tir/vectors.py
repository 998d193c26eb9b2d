"""Making vectors, moving their lanes, and reducing them to scalars."""

from collections.abc import Callable, Sequence

from tensorscript.backends.native.tir.nodes import emit
from tensorscript.backends.native.tir.snippets import snippet
from tensorscript.backends.native.tir.values import (
    Index,
    Operand,
    Value,
    as_value,
    constant,
    intrinsic,
    known,
    maximum,
    minimum,
    unify,
)


def ramp(start: Index, step: Index, lanes: int, dtype: str = "int64") -> Value:
    """The vector of `start`, `start + step` and so on."""
    if lanes == 1:
        return as_value(start, dtype)
    return Value(emit("iota", dtype, lanes)) * step + start


def first_lanes(count: Index, lanes: int) -> Value:
    """A mask of the lanes below `count`, which may be any int64."""
    bounded = maximum(minimum(count, lanes), 0)
    if known(bounded) in (0, lanes):
        return constant(known(bounded) == lanes, "bool", lanes)
    return ramp(0, 1, lanes, "int32") < bounded.cast("int32")


def pack(items: Sequence[Operand]) -> Value:
    """A vector of these scalars."""
    values = unify(*items)
    if len(values) == 1:
        return values[0]
    if all(value.node.op == "constant" for value in values):
        return Value(emit("constants", values[0].dtype, len(values), [v.node for v in values]))
    rows = [
        f"%v{i} = insertelement $r {f'%v{i - 1}' if i else 'poison'}, ${i}, i32 {i}"
        for i in range(len(values))
    ]
    rows.append(f"%r = bitcast $r %v{len(values) - 1} to $r")
    return Value(snippet("\n".join(rows), values[0].dtype, len(values), [v.node for v in values]))


def extract(vector: Value, lane: Index) -> Value:
    if vector.lanes == 1:
        return vector
    operands = [vector.node, as_value(lane).node]
    return Value(snippet("%r = extractelement $0, $1", vector.dtype, 1, operands))


def shuffle(vector: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
    """A vector of the chosen lanes.

    Those of `second`, of the same type, count after the first's.
    """
    if len(lanes) == 1 or vector.lanes == 1:
        sources = [vector, vector if second is None else second]
        return pack([extract(sources[i // vector.lanes], i % vector.lanes) for i in lanes])
    order = ", ".join(f"i32 {lane}" for lane in lanes)
    text = f"%r = shufflevector $0, $1, <{len(lanes)} x i32> <{order}>"
    operands = [vector.node, (vector if second is None else second).node]
    return Value(snippet(text, vector.dtype, len(lanes), operands))


def reduce_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine all lanes as a tree, with `operator.add` or `maximum` for example."""
    odd_ones = []
    while vector.lanes > 1:
        half = vector.lanes // 2
        if vector.lanes % 2:
            odd_ones.append(extract(vector, vector.lanes - 1))
        vector = combine(shuffle(vector, range(half)), shuffle(vector, range(half, 2 * half)))
    for lane in odd_ones:
        vector = combine(vector, lane)
    return vector


def mask_bits(mask: Value) -> Value:
    """An int64 with one bit for each of up to 64 lanes, the first lane lowest."""
    if mask.lanes == 1:
        return mask.cast("int64")
    widen = "bitcast" if mask.lanes == 64 else "zext"
    text = f"%x = bitcast $0 to i{mask.lanes}\n%r = {widen} i{mask.lanes} %x to i64"
    return Value(snippet(text, "int64", 1, [mask.node]))


def any_lane(mask: Value) -> Value:
    return mask if mask.lanes == 1 else intrinsic("llvm.vector.reduce.or", "bool", mask)


def all_lanes(mask: Value) -> Value:
    return mask if mask.lanes == 1 else intrinsic("llvm.vector.reduce.and", "bool", mask)


def count_lanes(mask: Value) -> Value:
    """How many lanes are true."""
    return intrinsic("llvm.ctpop", "int64", mask_bits(mask))


def leading_zeros(value: Value) -> Value:
    return intrinsic("llvm.ctlz", value.type, value, False)


def trailing_zeros(value: Value) -> Value:
    return intrinsic("llvm.cttz", value.type, value, False)
