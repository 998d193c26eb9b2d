"""Computes, when compiling, the operands of products and convolutions that depend only on weights.

A normalised, merged or rearranged weight then costs nothing in a call, and can be packed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from tensorscript.backends.interpreter.elementwise import elementwise_function
from tensorscript.backends.interpreter.primitives import PRIMITIVES
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import ListType, dims_of, dtype_of, type_of_tensor
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.canonical.folding import add_constant, widens_bytes

_USERS = ops.MatmulOp | ops.ConvOp
_VIEWS = (ops.ViewOp, ops.ReshapeOp)
_GROWTH = 4  # no value may be larger than so many times the largest weight


def fold_derived_weights(graph: Graph, *, is_early: bool = False) -> None:
    """If it `is_early`, ahead of the passes, a cast of a weight stays, and so does dead code."""
    users = [op for op in graph.module.walk() if isinstance(op, _USERS)]
    if not users:
        return
    constants, folded = _Constants(graph), {}
    for user in users:
        for operand in user.operands:
            if operand not in folded and _is_worth_folding(constants, user, operand, is_early):
                folded[operand] = constants.evaluate(operand)
    for value, array in folded.items():
        if array is not None:
            assert isinstance(value.owner, Operation)
            kind = type_of_tensor(value).kind
            sources = "".join(f"{name}+" for name in constants.weights_behind(value) * is_early)
            weight = add_constant(Builder.before(value.owner), graph, array, kind, sources)
            value.replace_uses_with_if(weight, lambda use: isinstance(use.operation, _USERS))
    if folded and not is_early:
        remove_dead_code(graph)


def _is_worth_folding(
    constants: "_Constants", user: Operation, operand: SSAValue, is_early: bool
) -> bool:
    if not constants.weight_items.get(operand) or constants.is_constant(user.results[0]):
        return False
    # A product packs any view of a weight by itself.
    skipped = _VIEWS if isinstance(user, ops.MatmulOp) else ()
    while isinstance(op := operand.owner, (*_VIEWS, ops.CastOp) if is_early else skipped):
        operand = op.source
    return not isinstance(operand.owner, ops.WeightOp)


class _Constants:
    def __init__(self, graph: Graph) -> None:
        self._weights, self._aliases = graph.weights, AliasDb(graph)
        self._most_items = _GROWTH * max((w.size for w in self._weights.values()), default=0)
        # For each constant value, in the order of definition, the size of the weights behind it.
        self.weight_items: dict[SSAValue, int] = {}
        for op in graph.module.walk(region_first=True):
            if isinstance(op, ops.ValueOp) and (items := self._items_behind(op)) is not None:
                self.weight_items[op.result] = items
            elif isinstance(op, ops.CompositeOp):
                for result, inner in zip(op.results, ops.yielded(op.body), strict=True):
                    if self.is_constant(inner) and not self._aliases.has_writers(result):
                        self.weight_items[result] = self.weight_items[inner]
        self._order = {value: number for number, value in enumerate(self.weight_items)}

    def is_constant(self, value: SSAValue) -> bool:
        return value in self.weight_items

    def _items_behind(self, op: ops.ValueOp) -> int | None:
        dims = [dim for dim in dims_of(op.result) if isinstance(dim, int)]
        if isinstance(op, ops.WeightOp):
            return math.prod(dims) if op.key.data in self._weights else None
        is_computable = isinstance(op, ops.ElementwiseOp) or type(op) in PRIMITIVES
        if not is_computable or isinstance(op, ops.UndefinedOp | ops.DequantizeOp) or op.ORDERED:
            return None
        if widens_bytes(op) and dtype_of(op.result) == "int32":
            return None
        if isinstance(op.result.type, ListType) or len(dims) < len(dims_of(op.result)):
            return None
        if not all(map(self.is_constant, op.operands)) or self._aliases.has_writers(op.result):
            return None
        items = sum(self.weight_items[operand] for operand in set(op.operands))
        return items if math.prod(dims) <= self._most_items else None

    def _needed(self, value: SSAValue) -> list[SSAValue]:
        needed, pending = {value}, [value]
        while pending:
            sources = _sources(pending.pop())
            pending += set(sources) - needed
            needed.update(sources)
        return sorted(needed, key=self._order.__getitem__)

    def weights_behind(self, value: SSAValue) -> list[str]:
        return [
            it.owner.key.data for it in self._needed(value) if isinstance(it.owner, ops.WeightOp)
        ]

    def evaluate(self, value: SSAValue) -> Any:
        """None if an operation fails, as one may that a check guards."""
        results: dict[SSAValue, Any] = {}
        try:
            with np.errstate(all="ignore"):
                for each in self._needed(value):
                    results[each] = self._run(each.owner, [results[it] for it in _sources(each)])
        except (IndexError, ValueError, ZeroDivisionError):
            return None
        return results[value] if results[value].shape == dims_of(value) else None

    def _run(self, op: Any, operands: list[Any]) -> Any:
        if isinstance(op, ops.WeightOp):
            return self._weights[op.key.data]
        if isinstance(op, ops.CompositeOp):
            return operands[0]
        if isinstance(op, ops.ElementwiseOp):
            return elementwise_function(op)(*operands)
        return PRIMITIVES[type(op)](op, *operands)


def _sources(value: SSAValue) -> Sequence[SSAValue]:
    assert isinstance(value, OpResult)
    if isinstance(value.op, ops.CompositeOp):
        return [ops.yielded(value.op.body)[value.index]]
    return value.op.operands
