"""The state of one function while it is lowered: what stands for each value, and who owns it.

A value that makes or receives a tensor or a list holds one reference until its last use.
Views and formulas hold none, and neither do a function's arguments.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.processor import Processor
from tensorscript.backends.native.host.program import Program
from tensorscript.backends.native.plan.costs import product_cycles
from tensorscript.backends.native.plan.expressions import Const, Expr, Index, Known, Weight, product
from tensorscript.backends.native.plan.lifetimes import Lifetimes
from tensorscript.backends.native.plan.tensors import (
    Formula,
    Indices,
    Stored,
    Tensor,
    dense_strides,
)
from tensorscript.backends.native.support import blocks
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of, dtype_of

_LARGEST_ON_STACK = 16 << 10
_STACK_BYTES = 128 << 10
_RECURSIVE_STACK_BYTES = 512
INDEX_ARITHMETIC: dict[type, Callable[[Index, Index], Index]] = {
    ops.AddOp: operator.add,
    ops.SubOp: operator.sub,
    ops.MulOp: operator.mul,
}
_MOST_TERMS = 4


class FunctionLowering:
    """Lowers one function, and tracks what stands for each value and the references it holds."""

    def __init__(
        self, program: Program, function: FuncOp, context: tir.Pointer, depth: tir.Value
    ) -> None:
        self.program, self.context, self.depth = program, context, depth
        self.processor = program.processor
        self.lifetimes = Lifetimes(function, program.placements)
        self.loop_depth = 0  # inside the innermost heavy loop
        self.product_cycles = product_cycles(function.body.block)  # of the block being lowered
        # A register for a number or a list, and a `Tensor` for a tensor.
        self.values: dict[SSAValue, Any] = {}
        # Writes that a quicker version of their loop has done already.
        self.finished: set[Operation] = set()
        # The wrapped indices that a check has computed ahead of their operations.
        self.wrapped: dict[Operation, tir.Value] = {}
        # In a stream: each argument that may have been packed, and that copy.
        self.packed: list[tuple[Stored, Stored]] = []
        self._indices: dict[SSAValue, Index] = {}
        self._references: dict[SSAValue, tir.Value] = {}
        self._temporaries: list[tir.Value] = []
        is_recursive = function.sym_name.data in program.called
        self._stack_left = _RECURSIVE_STACK_BYTES if is_recursive else _STACK_BYTES

    def register(self, value: SSAValue) -> tir.Value:
        """The register that holds a number, or the address of a list."""
        found: tir.Value = self.values[value]
        return found

    def tensor(self, value: SSAValue) -> Tensor:
        found: Tensor = self.values[value]
        return found

    def stored(self, value: SSAValue) -> Stored:
        found = self.values[value]
        assert isinstance(found, Stored), "the placement has not given this operand memory"
        return found

    def expr(self, number: SSAValue) -> Expr:
        known = ops.constant_number(number)
        return Known(self.register(number)) if known is None else Const(known, dtype_of(number))

    def index(self, number: SSAValue, depth: int = _MOST_TERMS) -> Index:
        """An int as a polynomial, so that equal sizes and positions are seen to be equal."""
        if number not in self._indices:
            op, found = number.owner, None
            if isinstance(op, ops.SizeOp):
                found = self.tensor(op.source).sizes[op.axis.data]
            elif depth and isinstance(op, Operation) and type(op) in INDEX_ARITHMETIC:
                found = INDEX_ARITHMETIC[type(op)](*(self.index(v, depth - 1) for v in op.operands))
                found = found if sum(map(len, found.terms)) <= _MOST_TERMS else None
            self._indices[number] = found or Index.of(self.expr(number))
        return self._indices[number]

    # These three answer the dialect's shape rules.

    def dims(self, tensor: SSAValue) -> Indices:
        return self.tensor(tensor).sizes

    def number(self, value: SSAValue) -> Index:
        return self.index(value)

    def from_data(self) -> Index:
        raise AssertionError("the operation's own rule must find this size")

    def sizes_of(self, op: ops.ValueOp) -> Indices:
        return typed_sizes(op.result, op.shape(self))

    def evaluate(self, node: Expr) -> Any:
        """Emit an expression that has no axes."""
        return node.value if isinstance(node, Known) else self.processor.evaluate(self, [node])[0]

    def weight_pointer(self, weight: Weight) -> tir.Pointer:
        table = blocks.words_at(self.context[abi.Context.CONSTANTS])
        number = self.program.constant_number(weight.name, weight.array)
        return tir.pointer_at(table[number], weight.dtype)

    def allocate(
        self,
        dtype: str,
        sizes: Indices,
        name: SSAValue | None = None,
    ) -> Stored:
        """Memory for the value `name`, or else a temporary that lasts while its scope does."""
        count = product(sizes).constant
        size = None if count is None else count * tir.item_size(dtype)
        fits = size is not None and size <= min(self._stack_left, _LARGEST_ON_STACK)
        if fits and self.processor.shares_memory and name not in self.lifetimes.kept:
            self._stack_left -= size or 0
            base = Known(tir.stack(dtype, count or 0))
            tensor = Stored(dtype, sizes, dense_strides(sizes), base, abi.UNCOUNTED_OWNER)
        else:
            tensor = self.allocate_counted(dtype, sizes)
            self.own(name, tensor.owner)
        strides = dense_strides(sizes, self.program.layouts.get(name) if name else None)
        is_relaid = not tensor.has_strides(strides)
        return replace(tensor, strides=strides, origin=name, is_relaid=is_relaid)

    def scratch(self, size: tir.Index) -> tir.Pointer:
        """Temporary memory of `size` bytes, for a kernel to use as it likes."""
        known = tir.known(size)
        count = Index.of(Known(size) if known is None else known)
        pointer: tir.Pointer = self.evaluate(self.allocate("uint8", (count,)).pointer)
        return pointer

    def allocate_counted(self, dtype: str, sizes: Indices) -> Stored:
        """Allocate a tensor on the heap, with one reference that the caller must pass on."""
        owner = self.processor.allocate(self.context, self._bytes(dtype, sizes))
        base = Known(tir.pointer_at(self.processor.storage_of(owner), dtype))
        return Stored(dtype, sizes, dense_strides(sizes), base, owner)

    def _bytes(self, dtype: str, sizes: Indices) -> tir.Index:
        """A size that would overflow becomes one that no allocation meets."""
        fixed = product(size for size in sizes if size.constant is not None).constant or 0
        fixed = min(fixed * tir.item_size(dtype), blocks.LARGEST_BYTES)
        varying = [self.evaluate(size) for size in sizes if size.constant is None]
        if not varying or not fixed:
            return fixed
        count, most = varying[0], blocks.LARGEST_BYTES // fixed + 1
        for size in varying[1:]:
            count = tir.select(
                tir.overflows("mul", count, size), most, tir.wrapping("mul", count, size)
            )
        return tir.minimum(count, most) * fixed

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """A block at whose end the temporaries that were allocated in it are released."""
        start = len(self._temporaries)
        yield
        for owner in self._temporaries[start:]:
            blocks.release(self.context, owner)
        del self._temporaries[start:]

    @contextmanager
    def without_writes(self, loop: Operation) -> Iterator[None]:
        """Lower a loop without its writes, which are done already. Another version may follow."""
        indices = dict(self._indices)
        self.finished = {op for op in loop.walk() if isinstance(op, ops.WriteOp)}
        yield
        self.finished, self._indices = set(), indices

    @contextmanager
    def repeating(self, *, is_heavy: bool = False) -> Iterator[None]:
        """Mark code that runs many times. A heavy trip gains nothing by inlining its kernels."""
        outer, self.loop_depth = self.loop_depth, 0 if is_heavy else self.loop_depth + 1
        yield
        self.loop_depth = outer

    @contextmanager
    def on(self, processor: Processor) -> Iterator[None]:
        """Lower for another processor. What is allocated for a value becomes a temporary."""
        outer, self.processor, held = self.processor, processor, set(self._references)
        yield
        self.processor = outer
        self._temporaries += [
            self._references.pop(name) for name in list(self._references) if name not in held
        ]

    def own(self, name: SSAValue | None, owner: tir.Value) -> None:
        """Give a reference to a value, or to the scope of temporaries."""
        if name is None:
            self._temporaries.append(owner)
        else:
            self._references[name] = owner

    def holds_last_reference(self, holder: SSAValue, op: Operation) -> bool:
        """Whether the value has a reference, which it needs only until `op` takes its operands."""
        return holder in self._references and self.lifetimes.is_last_operand_use(holder, op)

    def hand_over(self, holder: SSAValue | None, owner: tir.Index, op: Operation) -> None:
        """Make a reference for `op` to keep.

        It takes over the holder's, if that is about to die.
        """
        if holder is not None and self.holds_last_reference(holder, op):
            del self._references[holder]
        else:
            blocks.retain(owner)

    def release_dying(self, point: Operation | Block) -> None:
        for value in self.lifetimes.dying.get(point, ()):
            if value in self._references:
                blocks.release(self.context, self._references.pop(value))


def typed_sizes(value: SSAValue, sizes: Sequence[Index | int]) -> Indices:
    """The sizes, with each that the value's type fixes made constant.

    Only dead code has a negative one.
    """
    pairs = zip(dims_of(value), map(Index.of, sizes), strict=True)
    found = (Index.of(dim) if isinstance(dim, int) else size for dim, size in pairs)
    return tuple(Index.of(0) if (size.constant or 0) < 0 else size for size in found)


def element(value: Expr) -> Formula:
    """The one element of a tensor of rank 0."""
    return Formula(value.dtype, (), lambda index: value)
