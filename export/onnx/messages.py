"""Removes printing and the values in error messages, which an ONNX model has no way to show."""

import warnings

from xdsl.ir import Operation

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import INT_MAX
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import source_place
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.rewriter import always_fails


def warn_at(op: Operation, message: str) -> None:
    if place := source_place(op):
        warnings.warn_explicit(message, UserWarning, place.file, place.line)
    else:
        warnings.warn(message, stacklevel=2)


def drop_messages(graph: Graph) -> None:
    for op in graph.find_all(ops.CheckOp.name):
        op.operands = op.operands[:1]
        if (
            isinstance(op, ops.CheckOp)
            and always_fails(op)
            and op.parent not in (None, graph.block)
        ):
            _keep_only(op)
    prints = graph.find_all(ops.PrintOp.name)
    for op in {source_place(op): op for op in prints}.values():
        warn_at(op, "an ONNX model cannot print, warn or log, so this line is left out")
    for op in prints:
        structure.erase(op)


def _keep_only(failure: ops.CheckOp) -> None:
    """What else its block does, such as making the message, cannot show."""
    block, build = failure.parent, Builder.before(failure)
    assert block is not None
    others = [op for op in structure.body_of(block) if op is not failure]
    failure.operands = [build.operand(False)]
    structure.terminator(block).operands = [*map(build.undefined, structure.expected_types(block))]
    for op in others:
        structure.erase(op)


def drop_unused_formatting(graph: Graph) -> None:
    """Formatting a float has checks and `while` loops, which alone would keep it in the graph.

    They come from the same expression. Where the text is used after all, the export is refused.
    """
    places = {source_place(op) for op in graph.find_all(ops.FormatFloatOp.name)} - {None}
    if not places:
        return
    for op in [op for op in graph.module.walk() if source_place(op) in places]:
        if isinstance(op, ops.CheckOp):
            structure.erase(op)
        elif isinstance(op, ops.LoopOp) and not op.is_counted():
            op.operands[0] = Builder.before(op).operand(INT_MAX - 1)
    remove_dead_code(graph)
