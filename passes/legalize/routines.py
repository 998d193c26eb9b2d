"""Removes the calls of large routines, for a back end that has none."""

from xdsl.ir import Operation

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph


def remove_routines(graph: Graph) -> bool:
    """Decompose the transforms, and say that there is no LAPACK. Tells whether there were any."""
    found = [op for op in graph.module.walk() if isinstance(op, ops.FourierOp | ops.HasLapackOp)]
    for op in found:
        if isinstance(op, ops.FourierOp):
            # Few programs need it, and it takes a while to import.
            from tensorscript.passes.legalize.fourier import decomposed

            op.result.replace_all_uses_with(decomposed(op))
        else:
            op.result.replace_all_uses_with(Builder.before(op).operand(False))
        structure.erase(op)
    return bool(found)


def calls_lapack(op: Operation) -> bool:
    """Whether it is a branch between a call of LAPACK and the same work written out."""
    return isinstance(op, ops.IfOp) and any(isinstance(it, ops.LapackOp) for it in op.then.ops)
