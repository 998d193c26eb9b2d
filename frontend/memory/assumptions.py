"""Checks what stand-ins assumed of memory against the finished graph."""

from dataclasses import replace

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.memory.answers import settle_memory
from tensorscript.frontend.memory.joins import Joins
from tensorscript.frontend.staging.assumptions import (
    AliasReview,
    ArgumentLayout,
    CopiedView,
    NoComplexPart,
)
from tensorscript.frontend.staging.memory_notes import notes
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at


def settle_assumptions(graph: Graph) -> None:
    """Refuse a program that could notice a copied view, and settle what was asked of memory."""
    layouts = [found for found in stage().assumptions if isinstance(found, ArgumentLayout)]
    graph.schema = replace(
        graph.schema,
        contiguous=tuple(sorted({layout.position for layout in layouts})),
        at_start=tuple(sorted({layout.position for layout in layouts if layout.at_start})),
    )
    views = [found for found in stage().assumptions if isinstance(found, CopiedView)]
    joins = Joins(graph)
    for found in stage().assumptions:
        if isinstance(found, AliasReview):
            found.run(joins.aliases)
    for view in views:
        _require_unnoticed(joins.aliases, view)
    if stage().complex_parts:
        _require_no_written_parts(joins.aliases)
    settle_memory(joins, notes())


def _require_no_written_parts(aliases: AliasDb) -> None:
    parts = set(filter(aliases.knows, stage().complex_parts))
    for found in stage().assumptions:
        if isinstance(found, NoComplexPart):
            _require_no_written_part(aliases, found.made_contiguous, parts)


def _require_no_written_part(aliases: AliasDb, value: SSAValue, parts: set[SSAValue]) -> None:
    maker = value.owner
    if not isinstance(maker, Operation) or maker not in aliases.spans:
        return
    is_written = aliases.has_writers(value)
    if is_written and any(aliases.may_alias(maker.operands[0], part) for part in parts):
        raise error_at(
            maker,
            "this may be the real or imaginary part of a complex tensor, which Python would copy "
            "here, and the program writes to one of them",
            "Copy it with `.clone()` or `.copy()`.",
        )


def _require_unnoticed(aliases: AliasDb, view: CopiedView) -> None:
    maker = view.copy.owner
    if (
        isinstance(maker, Operation)
        and maker in aliases.spans
        and _is_noticed(aliases, view, maker)
    ):
        raise error_at(
            maker,
            f"`{view.function}` shares memory with its operand in Python, but not in compiled "
            "code, and the program writes to one of them while the other is in use",
            "Copy the result where it is made, with `.clone()` or `.copy()`.",
        )


def _readers(aliases: AliasDb, value: SSAValue) -> list[Operation]:
    return [
        op
        for op in aliases.spans
        if not isinstance(op, ops.ViewOp | ops.SizeOp)
        and any(aliases.may_contain_alias(operand, value) for operand in op.operands)
    ]


def _is_noticed(aliases: AliasDb, view: CopiedView, maker: Operation) -> bool:
    def is_later(op: Operation) -> bool:
        return aliases.spans[op][0] > aliases.spans[maker][0]

    if aliases.has_writers(view.copy):
        roots = [root.owner for root in aliases.roots(view.source)]
        is_private = all(
            isinstance(op, Operation)
            and op.parent is maker.parent
            and not isinstance(op, ops.WeightOp)
            for op in roots
        )
        if not is_private or any(map(is_later, _readers(aliases, view.source))):
            return True
    return aliases.is_written_after(view.source, maker) and any(
        not is_later(reader) or aliases.is_written_between(view.source, maker, reader)
        for reader in _readers(aliases, view.copy)
    )
