"""The preconditions of the Fourier transforms and of LAPACK's routines."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensorscript.ir import ops
from tensorscript.passes.hardening.numbers import equal

if TYPE_CHECKING:
    from tensorscript.passes.hardening.preconditions import Checker


def _transform(checker: "Checker", op: ops.FourierOp) -> None:
    shapes = [checker.dims(part) for part in ops.references(op.operands)]
    length = size = shapes[0][op.axis.data]
    if isinstance(op, ops.InverseRealFftOp):
        length = checker.number(op.length)
        checker.size(equal(length // 2 + 1, size))
    checker.size(length >= 1, *map(equal, shapes[0], shapes[-1]))


def _call(checker: "Checker", op: ops.LapackOp) -> None:
    checker.require(checker.value(ops.HasLapackOp), "ValueError", "there is no LAPACK to call")
    routine, extents = ops.ROUTINES[op.routine.data], op.extents(checker)
    rows, columns, steps, _ = extents
    for parts in op.matrices():
        shape = checker.dims(parts[0])
        checker.size(*map(equal, shape, checker.dims(parts[-1])))
        checker.size(*map(equal, shape[:-1], checker.dims(op.parts[0])))
    checker.size(steps >= 1, steps <= rows, steps <= columns)
    checker.size(equal(steps, rows) | equal(steps, columns))
    if routine.is_square:
        checker.size(equal(rows, columns))
    for section in routine.sections(extents).values():
        checker.volume([section.rows, section.columns])


RULES: dict[type, Callable[["Checker", Any], None]] = {
    ops.FourierOp: _transform,
    ops.LapackOp: _call,
}
