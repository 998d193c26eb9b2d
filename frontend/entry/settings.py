"""The process's settings that change what PyTorch and NumPy compute."""

import sys
from collections.abc import Iterator

from xdsl.ir import Operation

from tensorscript.frontend.core.state import readings
from tensorscript.frontend.core.state.live_objects import Outside
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import TensorType

_COMPUTING = (ops.ElementwiseOp, ops.ReduceOp, ops.ScanOp, ops.MatmulOp, ops.ConvOp, ops.FourierOp)


def _computations(graph: Graph) -> Iterator[tuple[Operation, TensorType]]:
    for op in graph.module.walk():
        if isinstance(op, _COMPUTING):
            types = (*op.operand_types, *op.result_types)
            yield from ((op, found) for found in types if isinstance(found, TensorType))


def _may_trap(op: Operation, found: TensorType) -> bool:
    """NumPy reports overflow of its integer scalars, but not of arrays."""
    if found.kind == "torch" or found.dtype == "bool":
        return False
    divides = isinstance(op, ops.FloorDivOp | ops.ModOp | ops.RemOp)
    return "float" in found.dtype or found.kind == "scalar" or divides


def require_settings(graph: Graph, outside: Outside) -> None:
    """Have the graph depend on each setting that bears on it, and refuse what it would ignore."""
    trapping = next((op for op, found in _computations(graph) if _may_trap(op, found)), None)
    if trapping is not None and outside.ask(readings.numpy_traps):
        raise error_at(
            trapping,
            'NumPy is set to "raise" or "call" on floating-point errors, which compiled code '
            "does not detect",
            'Compile and call the program under `np.errstate(all="ignore")`, and check its '
            "results with `np.isfinite`.",
        )
    if "torch" in sys.modules:
        outside.ask(sys.modules["torch"].get_default_dtype)
