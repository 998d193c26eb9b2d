"""Refuses a write to an argument of a function that `torch.func` differentiates in forward mode.

The function has a copy of it, where PyTorch would write the caller's.
"""

from xdsl.ir import SSAValue

from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit.companions import Companions, add_check
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at

_REASON = "a function that is differentiated in forward mode cannot write its argument"
_HINT = "Write to a `clone()` of it."


class _WhetherPrimal(Companions):
    def start(self, value: SSAValue, build: Builder) -> Operand:
        if isinstance(value.owner, ops.ViewOp):
            return self.of(value.owner.source, build)
        return int(value in gradients().primals)


def refuse_writes_to_primals(graph: Graph, aliases: AliasDb) -> None:
    """If a branch, a loop or a list has given the target, only a call can tell."""
    primals, flags = gradients().primals, _WhetherPrimal(graph)
    writes = [op for op in graph.module.walk() if isinstance(op, ops.WriteOp | ops.ScatterOp)]
    for op in [op for op in writes if not primals.isdisjoint(aliases.roots(op.target))]:
        chain, build = viewed(op.target), Builder.before(op)
        if chain[-1] in primals and all(isinstance(it.owner, ops.ViewOp) for it in chain[:-1]):
            raise error_at(op, _REASON, _HINT)
        is_other = build.value(ops.EqOp, flags.of(op.target, build), 0)
        add_check(build, is_other, UnsupportedLimitError, f"{_REASON}. {_HINT}")
    flags.finish()
