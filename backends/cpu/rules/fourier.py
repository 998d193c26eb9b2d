"""Lowers the Fourier transforms to calls of one routine."""

from collections.abc import Sequence

from tensorscript.backends.cpu.kernels.fft.planning import transform
from tensorscript.backends.cpu.kernels.fft.steps import Kind
from tensorscript.backends.cpu.passes.complex_results import InterleavedFftOp
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import Index, product
from tensorscript.backends.native.plan.tensors import Stored, dense_strides
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support import limits
from tensorscript.ir import ops


def _kind_of(op: ops.FourierOp) -> Kind:
    if isinstance(op, ops.InverseRealFftOp):
        return Kind.INVERSE_REAL
    return Kind.COMPLEX if len(op.operands) == 2 else Kind.REAL


def _transform(frame: FunctionLowering, op: ops.FourierOp) -> None:
    parts, kind = [frame.stored(part) for part in ops.references(op.operands)], _kind_of(op)
    dtype, axis = parts[0].dtype, op.axis.data
    result = frame.values[op.result] = frame.allocate(dtype, frame.sizes_of(op), op.result)
    sizes = (result if kind is Kind.INVERSE_REAL else parts[0]).sizes
    extents = product(sizes[:axis]), sizes[axis], product(sizes[axis + 1 :])
    start = frame.evaluate(result.pointer)
    if isinstance(op, InterleavedFftOp):
        target = start + int(op.is_swapped.data), start + int(not op.is_swapped.data), 2
    else:
        target = start, start + frame.evaluate(product(result.sizes[1:])), 1

    def run(source: Sequence[Stored], spacing: int) -> None:
        ends = (frame.evaluate(part.pointer) for part in (source[0], source[-1]))
        arguments = int(kind), *map(frame.evaluate, extents), *ends, spacing, *target
        limits.fail_unless(transform(dtype)(frame.context, *arguments))

    are_pairs = _are_pairs(frame, parts)
    if tir.known(are_pairs) is None:
        with tir.if_(are_pairs):
            run(parts, 2)
    with tir.if_(~are_pairs), frame.temporaries():
        run([contiguous(frame, part) for part in parts], 1)


def _are_pairs(frame: FunctionLowering, parts: Sequence[Stored]) -> tir.Value:
    """Whether two parts lie as in a contiguous complex array, in either order."""
    spaced = [it for it in parts if it.has_strides(dense_strides((*it.sizes, Index.of(2)))[:-1])]
    if len(spaced) < 2:
        return tir.as_value(False)
    real, imag = (frame.evaluate(part.pointer).address for part in parts)
    are_neighbours: tir.Value = abs(real - imag) == tir.item_size(parts[0].dtype)
    return are_neighbours


RULES: dict[type, Rule] = {ops.FourierOp: _transform}
