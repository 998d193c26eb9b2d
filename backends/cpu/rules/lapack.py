"""Lowers `ts.lapack`: copies the operands into the result's sections, and calls the routine."""

from collections.abc import Sequence
from dataclasses import replace

from tensorscript.backends.cpu.kernels.lapack import batches, library
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import fill
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import ONE, Index, product
from tensorscript.backends.native.plan.tensors import Stored, selected
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support import limits
from tensorscript.ir import ops


def _has_lapack(frame: FunctionLowering, op: ops.HasLapackOp) -> None:
    frame.values[op.result] = library.is_present()


def _call(frame: FunctionLowering, op: ops.LapackOp) -> None:
    matrices = [[frame.stored(part) for part in parts] for parts in op.matrices()]
    dtype, sections = matrices[0][0].dtype, op.sections(frame)
    result = frame.values[op.result] = frame.allocate(dtype, frame.sizes_of(op), op.result)
    for name, parts in zip("ab", matrices, strict=False):
        if name in sections:
            _copy_in(frame, parts, result, sections[name])
    borrowed, squares = (None, result) if "a" in sections else _dense(frame, matrices[0])
    run = batches.run(dtype, len(matrices[0]), op.routine.data, borrowed)
    pointers = (frame.evaluate(it.pointer) for it in (result, squares))
    sizes = map(frame.evaluate, (product(result.sizes[:-1]), *op.extents(frame)))
    limits.fail_unless(run(frame.context, *pointers, frame.register(op.cutoff).cast(dtype), *sizes))


def _copy_in(
    frame: FunctionLowering, parts: Sequence[Stored], result: Stored, placed: ops.Placed
) -> None:
    steps = Index.of(placed.parts), Index.of(placed.section.pitch * placed.parts)
    strides = (*result.strides[:-1], *(steps[::-1] if placed.section.by_rows else steps))
    for number, part in enumerate(parts):
        offset = result.offset + placed.start + number
        fill(frame, replace(result, sizes=part.sizes, strides=strides, offset=offset), part)


def _dense(frame: FunctionLowering, parts: Sequence[Stored]) -> tuple[str, Stored]:
    """Square matrices with no gaps, which read by columns are "a" or else "transposed"."""
    first = parts[0]
    if len(parts) == 2:
        pairs = frame.allocate(first.dtype, (*first.sizes, Index.of(2)))
        for number, part in enumerate(parts):
            place = selected(pairs, len(first.sizes), Index.of(number))
            assert isinstance(place, Stored)
            fill(frame, place, part)
        return "transposed", pairs
    *batch, down, across = first.strides
    if down == ONE:
        return "a", contiguous(frame, replace(first, strides=(*batch, across, down)))
    return "transposed", contiguous(frame, first)


RULES: dict[type, Rule] = {ops.HasLapackOp: _has_lapack, ops.LapackOp: _call}
