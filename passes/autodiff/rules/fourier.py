"""The rules of the Fourier transforms, whose adjoints are their inverses."""

from tensorscript.ir import ops
from tensorscript.passes.autodiff.expressions import Expr, Size, where
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


def _counts(half: Expr, axis: int, length: Size) -> Expr:
    """How often each term of half a spectrum is in the whole."""
    is_alone = (half.positions(axis) * 2 % length).equals(0)
    return where(is_alone, half.full(1), half.full(2))


@rule(ops.FftOp)
def _complex(step: Step) -> Contributions:
    swapped = step.g.select(0, 1).emit(ops.FftOp, step.g.select(0, 0), axis=step.axis)
    return [swapped.select(0, 1), swapped.select(0, 0)]


@rule(ops.RealFftOp)
def _real(step: Step) -> Contributions:
    length = step.operands[0].size(step.axis)
    real, imag = (step.g.select(0, part) for part in range(2))
    counts = _counts(real, step.axis, length)
    return [(real / counts).emit(ops.InverseRealFftOp, imag / counts, length, axis=step.axis)]


@rule(ops.InverseRealFftOp)
def _inverse_real(step: Step) -> Contributions:
    spectrum = step.g.emit(ops.RealFftOp, axis=step.axis)
    real, imag = (spectrum.select(0, part) for part in range(2))
    counts = _counts(real, step.axis, step.g.size(step.axis))
    return [real * counts, imag * counts]
