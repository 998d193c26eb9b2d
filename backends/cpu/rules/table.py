"""The CPU's rule for each class of operations.

Importing every family of kernels takes longer than compiling a small program does, so a family
is imported by the first operation that needs it.
"""

from collections.abc import Mapping

from xdsl.ir import Operation

from tensorscript.backends.cpu.passes.sorts import PartitionOp
from tensorscript.backends.cpu.rules import packed, reductions, scans, segments, zeros
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.passes.narrow_operations import (
    NarrowConvOp,
    NarrowMatmulOp,
    NarrowOp,
)
from tensorscript.ir import ops
from tensorscript.passes.legalize.rules import Rules

RULES = Rules[Rule]()
RULES |= packed.RULES | reductions.RULES | scans.RULES | segments.RULES | zeros.RULES


@RULES.imported_for(AttendOp)
def _attention() -> Mapping[type[Operation], Rule]:
    from tensorscript.backends.cpu.rules import attention

    return attention.RULES


@RULES.imported_for(ops.ConvOp, ops.PoolOp)
def _windows() -> Mapping[type[Operation], Rule]:
    from tensorscript.backends.cpu.rules import windows

    return windows.RULES


@RULES.imported_for(ops.ArgSortOp, PartitionOp)
def _sorting() -> Mapping[type[Operation], Rule]:
    from tensorscript.backends.cpu.rules import sorting

    return sorting.RULES


@RULES.imported_for(ops.FourierOp, ops.HasLapackOp, ops.LapackOp)
def _routines() -> Mapping[type[Operation], Rule]:
    from tensorscript.backends.cpu.rules import fourier, lapack

    return fourier.RULES | lapack.RULES


@RULES.imported_for(NarrowOp, NarrowMatmulOp, NarrowConvOp, ops.DequantizeOp)
def _narrow() -> Mapping[type[Operation], Rule]:
    from tensorscript.backends.cpu.rules import narrow, narrow_weights

    return narrow.RULES | narrow_weights.RULES
