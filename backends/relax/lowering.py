"""Walks a graph in functional form, and offers each rule what it needs to lower an operation."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from functools import cache
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import ir, relax
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.backends.relax.emitter import (
    ANY,
    Emitter,
    as_expr,
    shape_of,
    symbols_for,
    tensor_type,
)
from tensorscript.backends.relax.formulas import Expr
from tensorscript.ir import ops
from tensorscript.ir.edit.structure import body_of, terminator
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at, source_place
from tensorscript.ir.types import ListType, NumberType, TensorType, dims_of, dtype_of
from tensorscript.passes.legalize.rules import Rules

# Given the lowering and the operation, a rule gives the result, or a list of the results.
RULES: Rules[Callable[[Any, Any], Any]] = Rules()
lowers = RULES.of


def refusal(op: Operation, what: str) -> Exception:
    hint = 'Move it out of the program, or compile for the CPU with backend="tir".'
    return error_at(op, f"Relax cannot express {what}", hint)


def loose_type(found: Attribute) -> Any:
    """The type under which a value crosses into another function or out of a branch."""
    if isinstance(found, NumberType):
        return ir.PrimType(found.DTYPE)
    if isinstance(found, TensorType):
        return relax.TensorType(None, found.dtype, ndim=found.rank)
    return ANY


def layout_of(found: Attribute) -> Any:
    """How the runner knows a value: a number's dtype, a tensor's library, or a list of a layout."""
    if isinstance(found, ListType):
        return [layout_of(found.item)]
    if isinstance(found, TensorType):
        dims = [dim if isinstance(dim, int) else 0 for dim in found.dims]
        return {"kind": found.kind, "dtype": found.dtype, "least": dims}
    assert isinstance(found, NumberType)
    return found.DTYPE


class Lowering:
    """Lowers one graph to Relax, and holds the expression that stands for each of its values.

    It implements `Sizes`, so that an operation's shape rule gives sizes in Relax's terms.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.emit = Emitter()
        self.values: ChainMap[SSAValue, Expr] = ChainMap()
        self.functions: dict[str, Any] = {}
        # The list that takes what the program prints and raises, if the caller gives one.
        self.log: Expr | None = None
        self.events: list[dict[str, Any]] = []
        # How many of the VM's frames are in use.
        self.depth: Expr = as_expr(0)
        self.weight_positions: dict[str, int] = {}
        self._tensors = cache(lambda key: _tensor_constant(graph.weights[key]))

    def raw(self, value: SSAValue) -> Expr:
        """The expression of a value that is only handed on, so that its sizes need no names."""
        if value not in self.values:
            self.values[value] = self._constant(value.owner)
        return self.values[value]

    def __getitem__(self, value: SSAValue) -> Expr:
        found = self.raw(value)
        if isinstance(value.type, TensorType) and found.ty.shape is None:
            found = self.values[value] = self.emit.with_shape(found, symbols_for(dims_of(value)))
        return found

    def operands(self, op: Operation) -> list[Expr]:
        return [self[operand] for operand in op.operands]

    def dims(self, tensor: SSAValue) -> list[Any]:
        return shape_of(self[tensor])

    def number(self, value: SSAValue) -> Any:
        """An int, as a size."""
        size = self.emit.as_size(self[value])
        self.values[value] = as_expr(size)
        return size

    def from_data(self) -> Any:
        raise AssertionError("an operation with such a size is expanded before lowering")

    def shape(self, op: ops.ValueOp) -> list[Any]:
        """The result's sizes, with every constant that its type promises."""
        pairs = zip(dims_of(op.result), op.shape(self), strict=True)
        return [promised if isinstance(promised, int) else size for promised, size in pairs]

    def _constant(self, op: Any) -> Expr:
        """Each function makes its own, so that none has to be passed along."""
        if isinstance(op, ops.WeightOp):
            return self.weight(op)
        if isinstance(op, ops.ConstantOp):
            number = op.known_number()
            return (
                self.emit.bind(_tensor_constant(op.array())) if number is None else as_expr(number)
            )
        found = op.result.type
        if isinstance(found, NumberType):
            return as_expr(np.zeros((), found.DTYPE).item())
        if isinstance(found, TensorType):
            sizes = [dim if isinstance(dim, int) else 0 for dim in found.dims]
            return self.emit.bind(_tensor_constant(np.zeros(sizes, found.dtype)))
        return self.emit.pack([self.emit.effect("ffi.List"), 0])

    def weight(self, op: ops.WeightOp) -> Expr:
        """A weight's tensor. With a log, the weights are the caller's: they are its first entry."""
        key = op.key.data
        if self.log is None:
            return self.emit.bind(self._tensors(key))
        position = self.weight_positions.setdefault(key, len(self.weight_positions))
        weights = self.emit.query("ffi.ListGetItem", ANY, self.log, 0)
        return self.emit.field(
            weights, position, tensor_type(dims_of(op.result), dtype_of(op.result))
        )

    def is_zero(self, tensor: SSAValue) -> bool:
        """Whether it is a constant of one element, which is 0."""
        op = tensor.owner
        if not isinstance(op, ops.ConstantOp | ops.WeightOp):
            return False
        values = op.array() if isinstance(op, ops.ConstantOp) else self.graph.weights[op.key.data]
        return values.size == 1 and not values.any()

    def block(self, block: Block) -> list[Expr]:
        """Lower the operations, and give the values that the block hands on."""
        for op in body_of(block):
            if is_remade(op):
                continue
            rule = RULES.find(op)
            if rule is None:
                raise refusal(op, op.name)
            results = self._empty(op) or rule(self, op)
            listed = results if isinstance(results, list) else [results]
            for value, result in zip(op.results, listed, strict=True):
                self.values[value] = self._as_promised(value, result)
        return [*map(self.raw, terminator(block).operands)]

    def _empty(self, op: Operation) -> list[Expr]:
        """A view that never has elements. Relax's passes would make it a `reshape`, to which a
        size of 0 means the old size."""
        if not isinstance(op, ops.ViewOp | ops.ViewOrCopyOp) or 0 not in dims_of(op.result):
            return []
        return [self.emit.bind(relax.op.zeros(self.shape(op), dtype_of(op.result)))]

    def _as_promised(self, value: SSAValue, result: Expr) -> Expr:
        """Broadcasting goes by the graph's types, so each constant size must be Relax's too."""
        if not isinstance(value.type, TensorType) or result.ty.shape is None:
            return result
        pairs = zip(value.type.dims, shape_of(result), strict=True)
        dims = [promised if isinstance(promised, int) else size for promised, size in pairs]
        return self.emit.with_shape(result, dims)

    @contextmanager
    def scope(self, values: ChainMap[SSAValue, Expr], log: Any, depth: Expr) -> Iterator[None]:
        saved = self.values, self.log, self.depth
        self.values, self.log, self.depth = values, log, depth
        try:
            yield
        finally:
            self.values, self.log, self.depth = saved

    def record(self, op: Operation, details: Sequence[SSAValue], **event: Any) -> None:
        """Add an entry to the log: the event's number, and then these values."""
        place = source_place(op)
        layouts = [layout_of(value.type) for value in details]
        entry = self.emit.pack([len(self.events), *map(self.raw, details)])
        self.events.append({**event, "details": layouts, "place": place and astuple(place)})
        self.emit.effect("ffi.ListAppend", self.log, entry)


def _tensor_constant(values: NDArray[Any]) -> Expr:
    if not values.size and len(values):
        # TVM cannot load an empty constant unless its first size is 0.
        return relax.op.zeros(values.shape, values.dtype.name)
    # Given NumPy's array, Relax would narrow 64 bits to 32.
    return relax.const(tvm.runtime.tensor(np.require(values, requirements="C")), values.dtype.name)


def is_remade(op: object) -> bool:
    return isinstance(op, ops.ConstantOp | ops.WeightOp | ops.UndefinedOp)
