"""Represents values as the words of `abi`, in lists, calls and results, and across joins."""

from collections.abc import Sequence

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import fill
from tensorscript.backends.native.host.program import layout_of
from tensorscript.backends.native.plan.expressions import HostMemory, Index, Known
from tensorscript.backends.native.plan.tensors import Stored, dense_strides
from tensorscript.backends.runtime import abi
from tensorscript.ir.errors import CompileError
from tensorscript.ir.types import BOOL, FLOAT, ListType, NumberType, TensorType


def word_count(found: Attribute) -> int:
    return abi.word_count(layout_of(found))


def is_counted(found: Attribute) -> bool:
    """Whether values of this type are reference-counted. Their first word is then the owner."""
    return not isinstance(found, NumberType)


def _tensor_words(frame: FunctionLowering, tensor: Stored) -> list[tir.Value]:
    if isinstance(tensor.base, HostMemory) and not frame.processor.shares_memory:
        raise CompileError(
            "on a GPU, a library's global generator cannot be kept or chosen at run time",
            "Draw from it directly, or make a generator of your own.",
        )
    *shape, pointer = frame.processor.evaluate(
        frame, [*tensor.sizes, *tensor.strides, tensor.pointer]
    )
    return [tir.as_value(tensor.owner), pointer.address, *shape]


def words_of(frame: FunctionLowering, value: SSAValue) -> list[tir.Value]:
    """The words that represent a value. They are valid only while the value lives."""
    if isinstance(value.type, TensorType):
        return _tensor_words(frame, frame.stored(value))
    number = frame.register(value)
    return [number.bitcast("int64") if value.type == FLOAT else number.cast("int64")]


def owning_words(frame: FunctionLowering, value: SSAValue, op: Operation) -> list[tir.Value]:
    """The words of an operand, with a reference for `op` to keep."""
    if isinstance(value.type, TensorType):
        tensor = frame.stored(value)
        if tensor.is_relaid:
            copy = frame.allocate_counted(tensor.dtype, tensor.sizes)
            fill(frame, copy, tensor)
            return _tensor_words(frame, copy)
        frame.hand_over(tensor.origin, tensor.owner, op)
    elif isinstance(value.type, ListType):
        frame.hand_over(value, frame.register(value), op)
    return words_of(frame, value)


def tensor_from(
    words: Sequence[tir.Value],
    found: TensorType,
    dense: int = 0,
    origin: SSAValue | None = None,
    spacing: int = 1,
) -> Stored:
    """The tensor that these words describe.

    `dense` says how many of the last axes are known to have the strides of C order. Otherwise the
    last stride is usually `spacing`.
    """
    owner, address, *shape = words
    pairs = zip(found.dims, shape, strict=False)
    sizes = tuple(Index.of(dim if isinstance(dim, int) else Known(size)) for dim, size in pairs)
    strides = list(dense_strides(sizes))
    moving = [axis for axis, size in enumerate(sizes) if size != 1]
    for axis in moving:
        if axis < found.rank - dense:
            stride = Known(shape[found.rank + axis], usual=spacing * (axis == moving[-1]))
            strides[axis] = Index.of(stride)
    base = Known(tir.pointer_at(address, found.dtype))
    return Stored(found.dtype, sizes, tuple(strides), base, owner, origin=origin)


def receive(
    frame: FunctionLowering, name: SSAValue, words: Sequence[tir.Value], *, owning: bool
) -> None:
    """Define a value by its words. With `owning`, it takes over their reference."""
    found = name.type
    if isinstance(found, TensorType):
        boundaries = frame.program.boundaries
        dense, spacing = boundaries.dense_axes(name), 2 if name in boundaries.complex_parts else 1
        frame.values[name] = tensor_from(words, found, dense, name, spacing)
    elif found == FLOAT:
        frame.values[name] = words[0].bitcast("float64")
    else:
        frame.values[name] = words[0].cast("bool") if found == BOOL else words[0]
    if owning and is_counted(found):
        frame.own(name, words[0])


def load_words(place: tir.Pointer, types: Sequence[Attribute]) -> list[list[tir.Value]]:
    """Load the words of values that lie one after another, as a list for each value."""
    values, start = [], 0
    for count in map(word_count, types):
        values.append([place[start + number] for number in range(count)])
        start += count
    return values


def store_words(place: tir.Pointer, values: Sequence[Sequence[tir.Value]]) -> None:
    for number, word in enumerate(word for words in values for word in words):
        place[number] = word
