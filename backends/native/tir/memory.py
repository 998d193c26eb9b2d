"""Pointers, mutable variables, and the memory that a function or a module owns.

Any two pointers may alias, and none needs to be aligned. A bool takes one byte.
"""

from dataclasses import dataclass

from tensorscript.backends.native.tir.nodes import (
    POINTER,
    Data,
    Effect,
    Node,
    current_definition,
    current_target,
    emit,
    item_size,
)
from tensorscript.backends.native.tir.snippets import llvm_type, snippet
from tensorscript.backends.native.tir.values import (
    Index,
    Operand,
    Value,
    as_value,
    broadcast,
    constant,
    known,
    select,
)

CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of items of one dtype. Offsets count items, and are int64."""

    node: Node
    dtype: str

    @property
    def type(self) -> str:
        return f"{self.dtype}*"

    @property
    def address(self) -> Value:
        return Value(emit("bitcast", "int64", 1, [self.node]))

    def cast(self, dtype: str) -> "Pointer":
        return Pointer(self.node, dtype)

    def __add__(self, offset: Index) -> "Pointer":
        if known(offset) == 0:
            return self
        node = emit("offset", POINTER, 1, [self.node, _offset(offset)], self._stored)
        return Pointer(node, self.dtype)

    def __getitem__(self, offset: Index) -> Value:
        return self.load(offset)

    def __setitem__(self, offset: Index, value: Operand) -> None:
        self.store(offset, value)

    def load(self, offset: Index = 0, lanes: int = 1, mask: Value | None = None) -> Value:
        """Read consecutive items. Lanes that the mask leaves out are not read, and hold zero."""
        if mask is None or known(mask):
            operands = [self.node, _offset(offset)]
            node = emit("load", self._stored, lanes, operands, None, Effect.READS)
            return Value(node).cast(self.dtype)
        if lanes == 1:
            return self._or_spare(offset, mask).load()
        text = "%r = call $r @llvm.masked.load($0, $1, $r zeroinitializer)"
        operands = [(self + offset).node, broadcast(mask, lanes).node]
        return Value(snippet(text, self._stored, lanes, operands, Effect.READS)).cast(self.dtype)

    def store(self, offset: Index, value: Operand, mask: Value | None = None) -> None:
        """Write the lanes of a value to consecutive items."""
        stored = self._storable(value, 1 if mask is None else mask.lanes)
        if mask is None or known(mask):
            emit("store", operands=[self.node, _offset(offset), stored], effect=Effect.WRITES)
        elif stored.lanes == 1:
            self._or_spare(offset, mask).store(0, value)
        else:
            operands = [stored, (self + offset).node, broadcast(mask, stored.lanes).node]
            text = "call void @llvm.masked.store($0, $1, $2)"
            snippet(text, operands=operands, effect=Effect.WRITES)

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        """The items at a vector of int32 or int64 offsets. Masked lanes hold zero."""
        lanes = offsets.lanes
        if lanes == 1:
            return self.load(offsets.cast("int64"), 1, mask)
        call = f"%r = call $r @llvm.masked.gather(<{lanes} x ptr> %p, $2, $r zeroinitializer)"
        operands = [self.node, offsets.node, _mask(mask, lanes)]
        node = snippet(self._addresses + call, self._stored, lanes, operands, Effect.READS)
        return Value(node).cast(self.dtype)

    def scatter(self, offsets: Value, value: Operand, mask: Value | None = None) -> None:
        """Write lanes at a vector of offsets. Where offsets repeat, the last lane wins."""
        lanes = offsets.lanes
        if lanes == 1:
            self.store(offsets.cast("int64"), value, mask)
            return
        call = f"call void @llvm.masked.scatter($3, <{lanes} x ptr> %p, $2)"
        operands = [self.node, offsets.node, _mask(mask, lanes), self._storable(value, lanes)]
        snippet(self._addresses + call, operands=operands, effect=Effect.WRITES)

    def compress_store(self, offset: Index, value: Operand, mask: Value) -> None:
        """Write only the lanes where the mask is true, one after another."""
        if mask.lanes == 1:
            self.store(offset, value, mask)
            return
        operands = [self._storable(value, mask.lanes), (self + offset).node, mask.node]
        text = "call void @llvm.masked.compressstore($0, $1, $2)"
        snippet(text, operands=operands, effect=Effect.WRITES)

    def prefetch(self, offset: Index = 0, level: int = 1) -> None:
        """Prefetch an item, which need not exist, into the cache of this level."""
        text = (
            f"%p = getelementptr {llvm_type(self._stored)}, $0, $1\n"
            f"call void @llvm.prefetch(ptr %p, i32 0, i32 {4 - level}, i32 1)"
        )
        snippet(text, operands=[self.node, _offset(offset)], effect=Effect.WRITES)

    @property
    def _stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype

    @property
    def _addresses(self) -> str:
        return f"%p = getelementptr {llvm_type(self._stored)}, $0, $1\n"

    def _storable(self, value: Operand, lanes: int) -> Node:
        item = as_value(value, self.dtype)
        return broadcast(item, max(lanes, item.lanes)).cast(self._stored).node

    def _or_spare(self, offset: Index, wanted: Value) -> "Pointer":
        """The item if it is wanted, and otherwise a zero on the stack."""
        spare = stack(self.dtype, 1)
        spare[0] = 0
        return pointer_at(select(wanted, (self + offset).address, spare.address), self.dtype)


def _offset(offset: Index) -> Node:
    value = as_value(offset, "int64")
    assert value.lanes == 1, "a vector of offsets needs gather or scatter"
    return value.node


def _mask(mask: Value | None, lanes: int) -> Node:
    return (constant(True, "bool", lanes) if mask is None else broadcast(mask, lanes)).node


def pointer_at(address: Index, dtype: str) -> Pointer:
    return Pointer(emit("bitcast", POINTER, 1, [_offset(address)]), dtype)


class Variable:
    """A mutable scalar or vector, which lives in a register. It has its first value's type."""

    def __init__(self, first: Operand, dtype: str | None = None) -> None:
        value = as_value(first, dtype)
        self.dtype, self.lanes = value.dtype, value.lanes
        self._cell = emit("variable", self.dtype, self.lanes, effect=Effect.WRITES)
        self.set(value)

    def get(self) -> Value:
        return Value(emit("read", self.dtype, self.lanes, [self._cell], None, Effect.READS))

    def set(self, value: Operand) -> None:
        fitted = broadcast(value, self.lanes, self.dtype)
        emit("assign", operands=[self._cell, fitted.node], effect=Effect.WRITES)


def stack(dtype: str, count: int) -> Pointer:
    """Uninitialised items that last until the function returns, one set for all loop trips."""
    size = max(count, 1) * item_size(dtype)
    current_definition().stack_bytes += size
    if size < 8 * CACHE_LINE:
        return Pointer(emit("stack", POINTER, detail=size), dtype)
    # The stack is aligned to 16 bytes, and a vector that spans two cache lines costs double.
    start = Pointer(emit("stack", POINTER, detail=size + CACHE_LINE), "uint8")
    return (start + (-start.address & CACHE_LINE - 1)).cast(dtype)


def _address_of(data: Data, dtype: str) -> Pointer:
    return Pointer(emit("address", POINTER, detail=data), dtype)


def constant_data(content: bytes, dtype: str = "uint8") -> Pointer:
    """Read-only bytes in the object file."""
    return _address_of(Data(len(content), content), dtype)


def global_data(name: str, dtype: str, count: int) -> Pointer:
    """Items that start as zeros and are shared by all calls of the loaded module."""
    return _address_of(Data(count * item_size(dtype), symbol=f"global_{name}"), dtype)


def linked_data(name: str, dtype: str, count: int) -> Pointer:
    """Global data that all the modules which are linked into one library share."""
    size = count * item_size(dtype)
    return _address_of(Data(size, symbol=f"linked_{name}", is_linked=True), dtype)


def copy_bytes(target: Pointer, source: Pointer, size: Index, overlap: bool = False) -> None:
    text = f"call void @llvm.{'memmove' if overlap else 'memcpy'}($0, $1, $2, i1 false)"
    snippet(text, operands=[target.node, source.node, _offset(size)], effect=Effect.WRITES)


def zero_bytes(target: Pointer, size: Index) -> None:
    text = "call void @llvm.memset($0, i8 0, $1, i1 false)"
    snippet(text, operands=[target.node, _offset(size)], effect=Effect.WRITES)


def _atomic(text: str, result: str, place: Pointer, *values: Index) -> Value:
    operands = [place.node, *(as_value(value, "int64").node for value in values)]
    return Value(snippet(text, result, 1, operands, Effect.WRITES))


def atomic_load(place: Pointer) -> Value:
    """Read an item atomically. All atomics are on aligned int64s, and sequentially consistent."""
    return _atomic("%r = load atomic i64, $0 seq_cst, align 8", "int64", place)


def atomic_update(op: str, place: Pointer, value: Index) -> Value:
    """Atomically apply "add", "sub", "xchg", "or", "max" or the like, and give the old value."""
    return _atomic(f"%r = atomicrmw {op} $0, $1 seq_cst", "int64", place, value)


def compare_and_swap(place: Pointer, expected: Index, value: Index) -> Value:
    """Atomically replace the item if it is `expected`, and tell whether it was."""
    text = "%x = cmpxchg $0, $1, $2 seq_cst seq_cst\n%r = extractvalue {i64, i1} %x, 1"
    return _atomic(text, "bool", place, expected, value)


def announce(place: Pointer, number: int) -> None:
    """Store an int64 for another thread to sample. It is never dropped, and orders nothing."""
    operands = [place.node, as_value(number, "int64").node]
    snippet(
        "store atomic volatile $1, $0 monotonic, align 8", operands=operands, effect=Effect.WRITES
    )


def spin_hint() -> None:
    """Tell the processor that this loop waits for another thread."""
    call = "x86.sse2.pause()" if current_target().is_x86 else "aarch64.hint(i32 1)"
    snippet(f"call void @llvm.{call}", effect=Effect.WRITES)


def barrier() -> None:
    """Keep LLVM from moving loads and stores past this point, or holding memory in registers."""
    snippet('call void asm sideeffect "", "~{memory}"()', effect=Effect.WRITES)
