"""What the caller can see of the tensors that leave a program: their flags, and their identity."""

from collections import defaultdict
from dataclasses import replace

from xdsl.ir import Attribute, SSAValue

from tensorscript.frontend.memory.access import Access
from tensorscript.frontend.memory.joins import Joins
from tensorscript.frontend.memory.terms import Term, negated, require
from tensorscript.frontend.staging.memory_notes import Notes
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import ListType, TensorType, innermost_type

_SOMETIMES_READ_ONLY = (
    "the program returns a read-only view in the place where other calls return a writable array",
    "Return a `.copy()` of the view.",
)
_STORED_BESIDE_WRITABLE = (
    "this keeps a read-only view beyond the call, where the program also keeps writable arrays",
    "Store a `.copy()` of the view.",
)


def mark_leaving(joins: Joins, notes: Notes, access: Access) -> None:
    """Record in the signature the flags and the identity that the library gives each result."""
    graph = joins.graph
    views = tuple(
        position
        for position, value in enumerate(graph.outputs)
        if position in notes.whole_views or _may_view_whole_input(value, joins)
    )
    graph.schema = replace(graph.schema, views=views)
    if notes.read_only:
        graph.schema = replace(
            graph.schema,
            read_only=_read_only_results(joins, access),
            read_only_stores=_read_only_stores(joins, access),
        )


def _may_view_whole_input(value: SSAValue, joins: Joins) -> bool:
    """A pass or a back end may put the input in the place of such a view."""
    root = viewed(value)[-1]
    if not isinstance(value.owner, ops.ViewOp | ops.ReshapeOp) or not joins.is_given(root):
        return False
    assert isinstance(root.type, TensorType) and isinstance(value.type, TensorType)
    return value.type.rank == root.type.rank > 0


def _holds_arrays(found: Attribute) -> bool:
    found = innermost_type(found)
    return isinstance(found, TensorType) and found.kind != "torch"


def _flag(value: SSAValue, access: Access) -> Term | None:
    if isinstance(value.type, ListType):
        return access.are_read_only(value)
    return access.is_read_only(value, if_given_so=False)


def _read_only_results(joins: Joins, access: Access) -> tuple[int, ...]:
    end, locked = structure.terminator(joins.graph.block), []
    for position, value in enumerate(end.operands):
        if not _holds_arrays(value.type):
            continue
        if (flag := _flag(value, access)) is None:
            raise error_at(end, *_SOMETIMES_READ_ONLY)
        if flag is True:
            locked.append(position)
        else:
            require(negated(flag), Builder.before(end), _SOMETIMES_READ_ONLY)
    return tuple(locked)


def _read_only_stores(joins: Joins, access: Access) -> tuple[int, ...]:
    graph, locked = joins.graph, []
    stores: dict[SSAValue, list[ops.SetOp | ops.AppendOp]] = defaultdict(list)
    for op in graph.module.walk():
        if isinstance(op, ops.SetOp | ops.AppendOp) and _holds_arrays(op.item.type):
            for root in joins.aliases.roots(op.target).intersection(graph.inputs):
                stores[root].append(op)
    for position, given in enumerate(graph.inputs):
        flags = {op: _flag(op.item, access) for op in stores.get(given, ())}
        if flags and all(
            flag is True and op.target.type == given.type for op, flag in flags.items()
        ):
            locked.append(position)
            continue
        for op, flag in flags.items():
            require(flag is not None and negated(flag), Builder.before(op), _STORED_BESIDE_WRITABLE)
    return tuple(locked)
