"""The graph verifier. It also finds the uses before definitions that xDSL accepts."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import DiagnosticException

from tensorscript.ir import ops
from tensorscript.ir.errors import Error
from tensorscript.ir.locations import source_place
from tensorscript.ir.types import dtype_of


class GraphError(Error):
    """A graph that breaks the dialect's rules, or an edit that would make it so."""

    def __init__(self, reason: str, op: Operation | None = None) -> None:
        place = None if op is None else source_place(op)
        heading = reason if op is None else f"{op.name}: {reason}"
        super().__init__(f"{heading}\n{place}" if place else heading)
        self.reason = heading
        self.op = op


def _computes(op: Operation) -> bool:
    """Whether it combines elements, other than as an elementwise operation does."""
    combine = getattr(op.properties.get("combine"), "data", "set")
    return combine != "set" or isinstance(op, ops.MatmulOp | ops.ConvOp | ops.ArgSortOp)


def verify_operation(op: Operation) -> None:
    """Apply one operation's own rules, without going into its regions."""
    try:
        op.verify_()
        if _computes(op) and "bfloat16" in map(dtype_of, op.operands):
            raise GraphError("bfloat16 must be cast to float32 first", op)
    except (DiagnosticException, AssertionError, IndexError, ValueError) as error:
        # A rule may trip over an operand of the wrong kind before the rule that says so.
        raise GraphError(str(error) or "the operands do not fit", op) from None


def lint(module: ModuleOp) -> None:
    names = [op.sym_name.data if isinstance(op, FuncOp) else None for op in module.ops]
    if None in names or "main" not in names or len(set(names)) < len(names):
        raise GraphError("a graph holds functions of different names, one of them @main")
    for function in module.ops:
        _lint_regions(function, set())


def _lint_regions(op: Operation, visible: set[SSAValue]) -> None:
    for region in op.regions:
        if len(region.blocks) != 1:
            raise GraphError("a region must have one block", op)
        _lint_block(region.block, op, visible)
    verify_operation(op)


def _lint_block(block: Block, parent: Operation, visible: set[SSAValue]) -> None:
    ending = "func.return" if isinstance(parent, FuncOp) else ops.YieldOp.name
    if block.last_op is None or block.last_op.name != ending:
        raise GraphError(f"its block must end in {ending}", parent)
    defined: list[SSAValue] = list(block.args)
    visible.update(defined)
    for op in block.ops:
        if op is not block.last_op and op.has_trait(IsTerminator):
            raise GraphError("it must be the last operation of its block", op)
        if op is not block.last_op and not isinstance(op, ops.Op):
            raise GraphError("only operations of the ts dialect may be in a graph", op)
        for index, operand in enumerate(op.operands):
            if operand not in visible:
                raise GraphError(f"operand {index} is not defined before this use", op)
        _lint_regions(op, visible)
        defined += op.results
        visible.update(op.results)
    visible.difference_update(defined)
