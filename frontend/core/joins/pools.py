"""Objects that hold their own kind, to a depth known only at run time: trees and linked lists.

No spec can spread such a structure over leaves. So once a class proves to nest, an instance that
the program makes is only a row number, and each attribute of the class is one run-time list.
These *pools* last for the call, and a function of the graph takes them as hidden arguments.
"""

from collections.abc import Hashable
from typing import NoReturn

from tensorscript.frontend.core.joins.leaves import Flattener, leaf_types
from tensorscript.frontend.core.joins.value_specs import Describer, settled
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    UNBOUND,
    Instance,
    ListObject,
    Value,
    expect,
)
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import IntLike, is_int
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.builder import Builder
from tensorscript.ir.objects.linked import ROW, Linked
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef


def _origin(cls: type, name: str) -> Hashable:
    return "pool", cls, name


def names_of(cls: type) -> list[str]:
    """The attributes that some instance of a pooled class has."""
    return list(session().speculation.pooled[cls])


def _keys() -> list[tuple[type, str]]:
    """The pool of `ROW` holds nothing, and counts the instances."""
    return [(cls, name) for cls in session().speculation.pooled for name in (ROW, *names_of(cls))]


def _empty_pool(origin: Hashable) -> ListObject:
    """Every path may use it, so it comes first in the function."""
    spec = settled(specs.List(specs.NEVER, origin=origin))
    assert isinstance(spec, specs.List)
    *_, root = stage().node.chain()
    build = Builder(root.block, stage().builder.location)
    build.anchor = root.block.first_op
    columns = tuple(build.add(ops.ListOp, types=[part])[0] for part in leaf_types(spec))
    return ListObject(list, origin, {CONTENT: RunTimeList(spec, columns, born=0)}, born=0)


def current() -> tuple[ListObject, ...]:
    """All the pools, as the function being built sees them."""
    here = session()
    here.pooling.lists = here.pooling.lists or tuple(_empty_pool(_origin(*key)) for key in _keys())
    return here.pooling.lists


def column(cls: type, name: str) -> RunTimeList:
    return expect(RunTimeList, heap.read(current()[_keys().index((cls, name))], CONTENT))


def add_column(cls: type, name: str) -> NoReturn:
    speculation = session().speculation
    speculation.pooled[cls][name] = None
    # Each function now takes one pool more.
    speculation.recursions = dict.fromkeys(speculation.recursions, (specs.NEVER, specs.NEVER))
    raise Restart(None)


def new_row(cls: type, origin: Hashable, **fields: Value) -> Instance | None:
    """An instance with only these attributes set, if the objects of this origin are pooled."""
    if origin not in session().speculation.nesting:
        session().pooling.candidates[origin] = cls
        return None
    for name in fields.keys() - names_of(cls):
        add_column(cls, name)
    made = Instance(cls, _origin(cls, ""), {ROW: column(cls, ROW).length()})
    for name in (ROW, *names_of(cls)):
        items = column(cls, name)
        row = Flattener().row(items, fields.get(name, UNBOUND))
        for part, leaf in zip(items.columns, row, strict=True):
            stage().builder.add(ops.AppendOp, part, leaf)
    return made


def row_of(value: Value) -> IntLike | None:
    """The row of a pooled instance, and None for any other value."""
    row = value.initial.get(ROW) if isinstance(value, Instance) else None
    return row if is_int(row) else None


def classes_in(spec: specs.Spec) -> list[ClassRef]:
    """The class of each pooled instance that a value of this spec holds."""
    rows = (part for part in specs.walk(spec) if isinstance(part, specs.Record))
    return [row.cls for row in rows if row.keys == (ROW,)]


def with_pools(result: Value) -> Value:
    """The result as it leaves the graph: with the pools of its nodes, if it has any."""
    if not session().speculation.pooled:
        return result
    pools = [
        (ClassRef.of(cls), name, pool)
        for (cls, name), pool in zip(_keys(), current(), strict=True)
        if name != ROW
    ]

    def held_by(ref: ClassRef) -> list[ClassRef]:
        own = tuple(pool for cls, _, pool in pools if cls == ref)
        return classes_in(Describer().describe(own))

    needed = set(traverse(classes_in(Describer().describe(result)), held_by))
    kept = tuple((cls.path, name, pool) for cls, name, pool in pools if cls in needed)
    return Linked(result, kept, UNBOUND) if needed else result
