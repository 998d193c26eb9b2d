"""Lowers the Fourier transforms to calls of one routine."""

from tensorscript.backends.cpu.kernels.fft.planning import transform
from tensorscript.backends.cpu.kernels.fft.steps import Kind
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import product
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support import limits
from tensorscript.ir import ops

_KINDS = {
    ops.FftOp: Kind.COMPLEX,
    ops.RealFftOp: Kind.REAL,
    ops.InverseRealFftOp: Kind.INVERSE_REAL,
}


def _transform(frame: FunctionLowering, op: ops.FourierOp) -> None:
    parts = [contiguous(frame, frame.stored(part)) for part in ops.references(op.operands)]
    dtype, axis, kind = parts[0].dtype, op.axis.data, _KINDS[type(op)]
    result = frame.values[op.result] = frame.allocate(dtype, frame.sizes_of(op), op.result)
    sizes = (result if kind is Kind.INVERSE_REAL else parts[0]).sizes
    extents = product(sizes[:axis]), sizes[axis], product(sizes[axis + 1 :])
    source = [frame.evaluate(part.pointer) for part in (parts[0], parts[-1])]
    real = frame.evaluate(result.pointer)
    imag = real if kind is Kind.INVERSE_REAL else real + frame.evaluate(result.strides[0])
    arguments = int(kind), *map(frame.evaluate, extents), *source, real, imag
    limits.fail_unless(transform(dtype)(frame.context, *arguments))


RULES: dict[type, Rule] = dict.fromkeys(_KINDS, _transform)
