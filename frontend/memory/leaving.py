"""What the caller can see of the tensors that leave a program: their flags, and their identity."""

from collections import defaultdict
from dataclasses import replace

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.frontend.memory.access import Access
from tensorscript.frontend.memory.joins import Joins
from tensorscript.frontend.memory.terms import Term, negated, require
from tensorscript.frontend.staging.memory_notes import Notes
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.analysis.suspensions import suspensions
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature import specs
from tensorscript.ir.types import ListType, TensorType, innermost_type

_SOMETIMES_READ_ONLY = (
    "the program returns a read-only view in the place where other calls return a writable array",
    "Return a `.copy()` of the view.",
)
_VIEW_BESIDE_INPUT = (
    "the program returns a view of all of an argument, such as `x[:]`, in the place where it may "
    "also return an argument itself",
    "Return the argument itself in both places, or a view in both.",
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
        if position in notes.whole_views or _is_view_if_input(value, joins, notes)
    )
    graph.schema = replace(graph.schema, views=views)
    if notes.read_only:
        graph.schema = replace(
            graph.schema,
            read_only=_read_only_among(structure.terminator(graph.block), access),
            read_only_stores=_read_only_stores(joins, access),
        )
    if notes.read_only and isinstance(stream := graph.schema.result, specs.Stream):
        graph.schema = replace(
            graph.schema, result=replace(stream, read_only=_read_only_items(joins, access))
        )


def _is_view_if_input(result: SSAValue, joins: Joins, notes: Notes) -> bool:
    """Whether it, or each item of it, is a view wherever it shows all of an input."""
    is_list = isinstance(result.type, ListType)
    if not isinstance(innermost_type(result.type), TensorType):
        return False
    if not (is_list or joins.is_join(result)):
        return _may_view_whole_input(result, joins)

    def sources(value: SSAValue) -> list[SSAValue]:
        is_open = value is result or joins.is_join(value)
        return [it for it in joins.sources(value) if it is not None] if is_open else []

    if is_list and joins.aliases.is_from_outside(result):
        return False
    found = [*traverse([result], sources)]
    whole = [it.owner for it in found if it in notes.passed_views]
    if not any(map(joins.is_given, found)):
        return bool(whole) or any(_may_view_whole_input(it, joins) for it in found)
    for op in whole:
        assert isinstance(op, Operation)
        require(False, Builder.before(op), _VIEW_BESIDE_INPUT)
    return False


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


def _read_only_items(joins: Joins, access: Access) -> tuple[int, ...]:
    yields = [op for op in suspensions(joins.graph) if len(op.operands) > 1]
    found = [_read_only_among(op, access) for op in yields]
    for op, locked in zip(yields, found, strict=True):
        if locked != found[0]:
            raise error_at(op, *_SOMETIMES_READ_ONLY)
    return tuple(at - 1 for at in next(iter(found), ()))


def _read_only_among(end: Operation, access: Access) -> tuple[int, ...]:
    """The positions of the read-only arrays that this operation hands to the caller."""
    locked = []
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
