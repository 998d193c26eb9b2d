"""The primitive operations on lists and dicts, in their virtual and their run-time form."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn, TypeVar, overload

import numpy as np
from xdsl.ir import Attribute, SSAValue

from tensorscript.frontend.core.joins import identity, pools
from tensorscript.frontend.core.joins.leaves import Flattener, defined, leaf_types, rebuild
from tensorscript.frontend.core.joins.value_specs import Describer, instance_fields, settled
from tensorscript.frontend.core.objects import constant_tables
from tensorscript.frontend.core.objects.set_order import SetEntries
from tensorscript.frontend.core.state import heap, id_keys
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    UNBOUND,
    Boxed,
    DictObject,
    HeapObject,
    Instance,
    ListObject,
    RunTimeDict,
    Union,
    Value,
)
from tensorscript.frontend.staging.exceptions import PathEnded
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Atom, Int, IntLike, bounds, operand
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.types import ListType, NumberType

Key = TypeVar("Key", bound=Hashable)

# A longer virtual list becomes a run-time one when it is read at a staged index.
_MOST_PICKED = 16


class Unroll(Exception):
    """A signal to unroll a loop, since its counter indexes something static."""

    def __init__(self, counter: Atom | None) -> None:
        self.counter = counter


def new_list(items: Iterable[Value] = (), cls: type = list, origin: Hashable = None) -> ListObject:
    return ListObject(cls, origin or session().site(), {CONTENT: tuple(items)})


def new_dict(entries: Mapping[Key, Value], cls: type = dict, origin: Hashable = None) -> DictObject:
    """A dict with static keys. A set is one whose values are None."""
    kept = entries if isinstance(entries, SetEntries) else dict(entries)
    return DictObject(cls, origin or session().site(), {CONTENT: kept})


def list_of(items: RunTimeList) -> ListObject:
    """The program's list object for a run-time list that a stand-in made."""
    spec = replace(items.spec, origin=items.spec.origin or session().site())
    made = ListObject(spec.cls.resolve() or list, spec.origin, {CONTENT: replace(items, spec=spec)})
    made.is_copy = True
    return made


@overload
def content(container: ListObject) -> tuple[Value, ...] | RunTimeList: ...
@overload
def content(container: DictObject) -> dict[Hashable, Value] | RunTimeDict: ...
@overload
def content(container: HeapObject) -> Value: ...
def content(container: HeapObject) -> Value:
    """What a container holds on this path, in its virtual or its run-time form."""
    identity.note_use(container)
    id_keys.note_use(found := heap.read(container, CONTENT))
    return found


def set_content(container: HeapObject, new: tuple[Value, ...] | dict[Hashable, Value]) -> None:
    """Replace the content of a container that is virtual."""
    identity.note_write(container, CONTENT, by_value=True)
    heap.write(container, CONTENT, new)


def run_time_items(target: ListObject, *coming: Value) -> RunTimeList:
    """The list in run-time form, made so as to hold the `coming` values too."""
    found = content(target)
    if isinstance(found, RunTimeList):
        return found
    item = specs.join_all(map(Describer().describe, (*found, *coming)))
    spec = settled(specs.List(item, ClassRef.of(target.cls), origin=target.origin))
    assert isinstance(spec, specs.List)
    return Flattener().materialise_list(target, spec)


def run_time_table(target: DictObject, *coming: tuple[Value, Value]) -> RunTimeDict:
    """The dict in run-time form, made so as to hold the `coming` keys and values too."""
    found = content(target)
    if isinstance(found, RunTimeDict):
        return found
    pairs, describe = [*found.items(), *coming], Describer().describe
    key, value = (specs.join_all(describe(pair[side]) for pair in pairs) for side in (0, 1))
    spec = settled(specs.Dict(key, value, ClassRef.of(target.cls), origin=target.origin))
    assert isinstance(spec, specs.Dict)
    return Flattener().materialise_dict(target, spec)


def length(target: ListObject) -> IntLike:
    items = content(target)
    return len(items) if isinstance(items, tuple) else items.length()


def _unreachable() -> NoReturn:
    """There is no such item, so the test that came before has sent control elsewhere."""
    stage().node.dead = True
    raise PathEnded


def load(items: RunTimeList, position: IntLike) -> Value:
    if (scout := session().scout) and items.spec.origin in scout.found:
        wider = session().speculation.items[items.spec.origin]
        stage().spoil_records()
        return rebuild(wider, iter(defined([None] * len(wider.leaves), leaf_types(wider))))
    if items.item == specs.NEVER:
        _unreachable()
    builder, index = stage().builder, operand(position)
    leaves = (builder.value(ops.GetOp, column, index) for column in items.columns)
    return rebuild(items.item, leaves, shared=True)


def store(items: RunTimeList, position: IntLike, value: Value) -> None:
    for column, leaf in zip(items.columns, Flattener().row(items, value), strict=True):
        stage().builder.add(ops.SetOp, column, operand(position), leaf)


def get_item(target: ListObject, position: IntLike) -> Value:
    """The item at a position that is in range."""
    items = content(target)
    if isinstance(items, RunTimeList):
        return load(items, position)
    stays = target.is_copy or target.cls is tuple or session().outside.owns(target)
    if isinstance(position, Int) and len(items) > _MOST_PICKED and not stays:
        return load(run_time_items(target), position)
    return pick(items, position)


def set_item(target: ListObject, position: IntLike, value: Value) -> None:
    items = content(target)
    if isinstance(items, tuple) and isinstance(position, int):
        set_content(target, (*items[:position], value, *items[position + 1 :]))
        return
    if isinstance(items, tuple):
        _prefer_unrolling(items, position)
    identity.note_write(target, CONTENT, by_value=False)
    store(run_time_items(target, value), position, value)


def _resizing(target: ListObject) -> None:
    identity.note_write(target, CONTENT, by_value=False)
    session().loops.resized.append(target)


def append(target: ListObject, value: Value) -> None:
    items = content(target)
    _resizing(target)
    if isinstance(items, tuple):
        set_content(target, (*items, value))
        return
    for column, leaf in zip(items.columns, Flattener().row(items, value), strict=True):
        stage().builder.add(ops.AppendOp, column, leaf)


def truncate(target: ListObject, kept: IntLike) -> None:
    """Keep the first items, of which the list has at least this many."""
    items = content(target)
    _resizing(target)
    if isinstance(items, tuple) and isinstance(kept, int):
        set_content(target, items[:kept])
        return
    for column in run_time_items(target).columns:
        stage().builder.add(ops.TruncateOp, column, operand(kept))


def _prefer_unrolling(values: Sequence[Value], position: IntLike) -> None:
    atoms = dict(position.terms) if isinstance(position, Int) else {}
    for counter in reversed(session().loops.unrollable):
        if counter in atoms and not all(isinstance(value, int | float) for value in values):
            raise Unroll(counter)


def pick(values: Sequence[Value], position: IntLike) -> Value:
    """`values[position]`, for a position that is in range and may be staged."""
    if bounds(position)[0] >= len(values) or not values:
        _unreachable()
    if isinstance(position, int):
        return values[position]
    _prefer_unrolling(values, position)
    if constant_tables.is_table(values):
        return constant_tables.read(values, position)
    describer = Describer()
    spec = settled(specs.join_all(map(describer.describe, values)))
    if isinstance(spec, specs.Union) and len(spec.options) == len(values):
        return Union(position, tuple(values))
    flattener, types = Flattener(), leaf_types(spec)
    rows = [defined(flattener.flatten(value, spec), types) for value in values]
    if flattener.converted:
        return pick(values, position)
    flattener.share_moved()
    columns = zip(zip(*rows, strict=True), types, strict=True)
    return rebuild(spec, (_pick_leaf(*column, position) for column in columns), shared=True)


def _pick_leaf(leaves: Sequence[SSAValue], leaf_type: Attribute, position: Int) -> SSAValue:
    builder = stage().builder
    if len(set(leaves)) == 1:
        return leaves[0]
    numbers = [ops.constant_number(leaf) for leaf in leaves]
    if isinstance(leaf_type, NumberType) and None not in numbers:
        return constant_tables.element(np.array(numbers, leaf_type.DTYPE), position)
    (column,) = builder.add(ops.ListOp, *leaves, types=[ListType(leaf_type)])
    return builder.value(ops.GetOp, column, position.value)


def field_names(target: Instance) -> list[str]:
    """The attributes that the object may have."""
    is_pooled = pools.row_of(target) is not None
    return pools.names_of(target.cls) if is_pooled else list(instance_fields(target))


def get_field(target: Instance, name: str) -> Value:
    if (row := pools.row_of(target)) is not None:
        is_known = name in pools.names_of(target.cls)
        return load(pools.column(target.cls, name), row) if is_known else UNBOUND
    identity.note_use(target)
    value = heap.read(target, name)
    return load(value.box, 0) if isinstance(value, Boxed) else heap.resolve(value)


def set_field(target: Instance, name: str, value: Value) -> None:
    if (row := pools.row_of(target)) is not None:
        if name not in pools.names_of(target.cls):
            pools.add_column(target.cls, name)
        store(pools.column(target.cls, name), row, value)
        return
    current = heap.read(target, name)
    is_reference = (target.origin, name) in session().speculation.by_reference
    if is_reference and target.is_copy and not isinstance(current, Boxed):
        raise CompileError(
            f"cannot add the attribute {name!r} to an object that comes from outside",
            "Give it a first value in `__init__`.",
        )
    identity.note_write(target, name, by_value=not isinstance(current, Boxed))
    if isinstance(current, Boxed):
        store(current.box, 0, value)
    else:
        heap.write(target, name, value)
