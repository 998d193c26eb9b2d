"""Refuses to return on a GPU what Python, on the path that a call has taken, makes on the CPU.

A tensor that is made with no `device` is on the CPU, and what is computed from it and a tensor on
the GPU is there. Where a result goes is fixed when compiling, so only a call can tell if that fits.
"""

from xdsl.ir import Block, SSAValue

from tensorscript.frontend.core.calls import devices
from tensorscript.frontend.core.state.session import session
from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import is_list
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import Companions, add_check
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import references
from tensorscript.ir.signature.placement import Place
from tensorscript.ir.types import TensorType

_REFUSAL = (
    "on this call the program returns a tensor that it has made on the CPU, where other calls "
    "return one on the GPU. Make it with `device=x.device`"
)


class _WhetherPlaced(Companions):
    """0 for a tensor that is computed only from ones that were made with no `device`."""

    def made(self, value: SSAValue) -> SSAValue:
        chosen = session().outside.places.get(value)
        return self.made(chosen) if isinstance(chosen, SSAValue) else super().made(value)

    def start(self, value: SSAValue, build: Builder) -> Operand:
        places, op = session().outside.places, value.owner
        if value in places:
            return int(places[value] is not None)
        if isinstance(op, Block | ops.WeightOp | ops.UndefinedOp) or is_list(value):
            return 1
        if isinstance(op, ops.ConcatListOp):
            return build.value(ops.GetOp, self.of(op.source, build), 0)
        # A stand-in fills such a tensor with its result.
        found: Operand = int(isinstance(op, ops.FullOp) and len(op.operands) > 1)
        for operand in (it for it in references(op.operands) if not is_list(it)):
            found = build.value(ops.OrOp, found, self.of(operand, build))
        return found


def check_result_devices(graph: Graph) -> None:
    if not devices.are_arguments_on_gpu() or None not in session().outside.places.values():
        return
    flags, end = _WhetherPlaced(graph), structure.terminator(graph.block)
    for value in graph.outputs:
        is_torch = isinstance(value.type, TensorType) and value.type.kind == "torch"
        if is_torch and devices.place_of(value) is not Place.HOST and devices.has_unplaced(value):
            build = Builder.before(end)
            is_placed = build.value(ops.NeOp, flags.of(value, build), 0)
            add_check(build, is_placed, UnsupportedLimitError, _REFUSAL)
    flags.finish()
