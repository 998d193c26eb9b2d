"""Computes, when compiling, the operands of products and convolutions that depend only on weights.

A normalised, merged or rearranged weight then costs nothing in a call, and can be packed.
"""

import math
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tensorscript.backends.interpreter.elementwise import elementwise_function
from tensorscript.backends.interpreter.primitives import PRIMITIVES
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import ListType, dims_of, type_of_tensor
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.canonical.folding import add_constant

_USERS = ops.MatmulOp | ops.ConvOp
_GROWTH = 4  # no value may be larger than so many times the largest weight


def fold_derived_weights(graph: Graph) -> None:
    users = [op for op in graph.module.walk() if isinstance(op, _USERS)]
    if not users:
        return
    constants, folded = _Constants(graph), {}
    for user in users:
        for operand in user.operands:
            if operand not in folded and _is_worth_folding(constants, user, operand):
                folded[operand] = constants.evaluate(operand)
    for value, array in folded.items():
        if array is not None:
            assert isinstance(value.owner, Operation)
            kind = type_of_tensor(value).kind
            weight = add_constant(Builder.before(value.owner), graph, array, kind)
            value.replace_uses_with_if(weight, lambda use: isinstance(use.operation, _USERS))
    if folded:
        remove_dead_code(graph)


def _is_worth_folding(constants: "_Constants", user: Operation, operand: SSAValue) -> bool:
    if not constants.weight_items.get(operand) or constants.is_constant(user.results[0]):
        return False
    # A product packs any view of a weight by itself.
    while isinstance(user, ops.MatmulOp) and isinstance(operand.owner, ops.ViewOp | ops.ReshapeOp):
        operand = operand.owner.source
    return not isinstance(operand.owner, ops.WeightOp)


class _Constants:
    def __init__(self, graph: Graph) -> None:
        self._weights, self._aliases = graph.weights, AliasDb(graph)
        self._most_items = _GROWTH * max((w.size for w in self._weights.values()), default=0)
        # For each constant value, in the order of definition, the size of the weights behind it.
        self.weight_items: dict[SSAValue, int] = {}
        for op in graph.module.walk():
            if isinstance(op, ops.ValueOp) and (items := self._items_behind(op)) is not None:
                self.weight_items[op.result] = items
        self._order = {value: number for number, value in enumerate(self.weight_items)}

    def is_constant(self, value: SSAValue) -> bool:
        return value in self.weight_items

    def _items_behind(self, op: ops.ValueOp) -> int | None:
        dims = [dim for dim in dims_of(op.result) if isinstance(dim, int)]
        if isinstance(op, ops.WeightOp):
            return math.prod(dims) if op.key.data in self._weights else None
        is_computable = isinstance(op, ops.ElementwiseOp) or type(op) in PRIMITIVES
        if not is_computable or isinstance(op, ops.UndefinedOp) or op.ORDERED:
            return None
        if isinstance(op.result.type, ListType) or len(dims) < len(dims_of(op.result)):
            return None
        if not all(map(self.is_constant, op.operands)) or self._aliases.has_writers(op.result):
            return None
        items = sum(self.weight_items[operand] for operand in set(op.operands))
        return items if math.prod(dims) <= self._most_items else None

    def evaluate(self, value: SSAValue) -> Any:
        """None if an operation fails, as one may that a check guards."""
        needed, pending = {value}, [value]
        while pending:
            owner = pending.pop().owner
            assert isinstance(owner, Operation)
            pending += set(owner.operands) - needed
            needed.update(owner.operands)
        results: dict[SSAValue, Any] = {}
        try:
            with np.errstate(all="ignore"):
                for each in sorted(needed, key=self._order.__getitem__):
                    results[each] = self._run(each.owner, results)
        except (IndexError, ValueError, ZeroDivisionError):
            return None
        return results[value] if results[value].shape == dims_of(value) else None

    def _run(self, op: Any, results: dict[SSAValue, Any]) -> Any:
        if isinstance(op, ops.WeightOp):
            return self._weights[op.key.data]
        operands = [results[operand] for operand in op.operands]
        if isinstance(op, ops.ElementwiseOp):
            return elementwise_function(op)(*operands)
        return PRIMITIVES[type(op)](op, *operands)
