"""Branches, loops, forks and calls. Each region is one block that ends in a yield."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    EffectInstance,
    IsTerminator,
    MemoryEffectKind,
    NoMemoryEffect,
    RecursiveMemoryEffect,
    SymbolTable,
)

from tensorscript.ir.dtypes import INT_MAX
from tensorscript.ir.ops.base import Aliasing, EffectOp, Op, require, require_compatible
from tensorscript.ir.ops.creation import constant_number
from tensorscript.ir.types import BOOL, INT, BoolType, IntType


@irdl_op_definition
class YieldOp(Op):
    """The terminator of a region, which hands its values to the operation around it."""

    name = "ts.yield"
    READS: ClassVar[bool] = False
    values = var_operand_def()
    traits = traits_def(IsTerminator(), NoMemoryEffect())


def yielded(region: Region) -> Sequence[SSAValue]:
    last = region.block.last_op
    require(isinstance(last, YieldOp), "the region must end in ts.yield")
    assert last is not None
    return last.operands


class RegionOp(Op):
    """An operation whose regions may use any value that is defined before it."""

    ALIASING: ClassVar[Aliasing] = Aliasing.FORWARDED
    READS: ClassVar[bool] = False
    outputs = var_result_def()


@irdl_op_definition
class IfOp(RegionOp):
    """Run `then` or `otherwise`, by a bool. The results are what that region yields."""

    name = "ts.if"
    condition = operand_def(BoolType)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        for region in self.regions:
            require(not region.block.args, "a branch takes no arguments")
            require_compatible(yielded(region), self.result_types, "yield")


class _LoopEffects(RecursiveMemoryEffect):
    """A loop that may never end has to stay, even if nothing uses it."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        inner = RecursiveMemoryEffect.get_effects(op)
        assert isinstance(op, LoopOp)
        if inner is None or op.is_counted():
            return inner if inner is None else set(inner)
        return {*inner, EffectInstance(MemoryEffectKind.WRITE)}


@irdl_op_definition
class LoopOp(RegionOp):
    """A loop: `for i in range(trips): if not go: break; go, *carried = body(i, *carried)`.

    A `while` loop has the constant 2**63 - 1 as its trips.
    """

    name = "ts.loop"
    trips = operand_def(IntType)
    go = operand_def(BoolType)
    initial = var_operand_def()
    body = region_def("single_block")
    traits = traits_def(_LoopEffects())

    def is_counted(self) -> bool:
        return constant_number(self.trips) != INT_MAX

    def verify_(self) -> None:
        require_compatible(self.initial, self.result_types, "initial value")
        require_compatible(self.body.block.args, [INT, *self.result_types], "body argument")
        require_compatible(yielded(self.body), [BOOL, *self.result_types], "yield")


@irdl_op_definition
class ForkOp(RegionOp):
    """Run the body here and now. A back end may run it beside what follows, if nothing can tell.

    The body yields lists of one item, so that its results can be passed on before they exist.
    To read such a list is to wait.
    """

    name = "ts.fork"
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        require(not self.body.block.args, "the body takes no arguments")
        require_compatible(yielded(self.body), self.result_types, "yield")


@irdl_op_definition
class CallOp(EffectOp):
    """Call a function of the module. Only recursion needs it: other calls are inlined."""

    name = "ts.call"
    ALIASING: ClassVar[Aliasing] = Aliasing.FORWARDED
    ORDERED: ClassVar[bool] = True
    arguments = var_operand_def()
    outputs = var_result_def()
    callee = prop_def(StringAttr)

    def function(self) -> FuncOp:
        found = SymbolTable.lookup_symbol(self, self.callee.data)
        require(isinstance(found, FuncOp), f"there is no function {self.callee.data}")
        assert isinstance(found, FuncOp)
        return found

    def verify_(self) -> None:
        signature = self.function().function_type
        require_compatible(self.arguments, signature.inputs.data, "argument")
        require_compatible(self.outputs, signature.outputs.data, "result")
