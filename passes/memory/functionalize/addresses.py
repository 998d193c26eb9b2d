"""Moves shared memory to heaps. Its names become plain values, which nothing writes."""

from collections.abc import Collection, Sequence

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.types import ListType, TensorType
from tensorscript.passes.memory.functionalize import building
from tensorscript.passes.memory.functionalize.families import Families, Layer, level_of
from tensorscript.passes.memory.functionalize.heaps import Form, Heaps, is_contiguous, is_strided
from tensorscript.passes.memory.functionalize.views import Views


def move_to_heaps(graph: Graph, families: Families, shared: Collection[Layer]) -> int:
    """Move the `shared` families to heaps.

    Gives the number of heaps, which each function but the entry now takes last.
    """
    if not shared:
        return 0

    def form_of(value: SSAValue, found: Attribute) -> Form:
        item = form_of(value, found.item) if isinstance(found, ListType) else None
        return Form(found, families.of((value, level_of(found))) in shared, item)

    values: list[SSAValue] = [result for op in graph.module.walk() for result in op.results]
    values += [argument for block in graph.module.walk_blocks() for argument in block.args]
    forms = {value: form_of(value, value.type) for value in values}
    heaps = {}
    for name, function in graph.functions.items():
        heaps[name] = Heaps(function.body.block, is_entry=name == ENTRY)
        _Rewrite(forms, heaps[name], is_entry=name == ENTRY).function(function.body.block)
    return _pass_heaps(graph, heaps)


def _pass_heaps(graph: Graph, heaps: dict[str, Heaps]) -> int:
    types = list(dict.fromkeys(held for found in heaps.values() for held in found.by_type))
    for found in heaps.values():
        for held in types:
            found.of(held)
    for name, function in graph.functions.items():
        for op in function.walk():
            if isinstance(op, ops.CallOp):
                structure.add_operands(op, list(map(heaps[name].of, heaps[op.callee.data].by_type)))
    return len(types)


class _Rewrite:
    def __init__(self, forms: dict[SSAValue, Form], heaps: Heaps, *, is_entry: bool) -> None:
        self._forms = forms
        self._heaps = heaps
        self._is_entry = is_entry
        self._views = Views()
        self._names: dict[SSAValue, SSAValue] = {}

    def function(self, block: Block) -> None:
        operations = [op for first in block.ops for op in first.walk()]
        for op in operations:
            for result in op.results:
                self._views.parent(result)
        if self._is_entry:
            self._allocate(block.args, operations[0])
        else:
            self._retype(block.args)
        for op in operations:
            if not all(self._forms[value].is_plain for value in (*op.operands, *op.results)):
                self._rewrite(op, Builder.before(op))

    def _name(self, value: SSAValue) -> SSAValue:
        return self._names.get(value, value)

    def _load(self, value: SSAValue, build: Builder) -> SSAValue:
        return self._heaps.load(build, self._forms[value], self._name(value))

    def _allocate(self, values: Sequence[SSAValue], before: Operation) -> None:
        build = Builder.before(before)
        for value in values:
            self._names[value] = self._heaps.allocate(build, self._forms[value], value)

    def _retype(self, values: Sequence[SSAValue]) -> None:
        for value in values:
            structure.set_type(value, self._forms[value].name_type)

    def _only_forwards(self, op: Operation) -> bool:
        if isinstance(op, ops.YieldOp):
            return not isinstance(op.parent_op(), ops.CompositeOp)
        if isinstance(op, ops.ViewOrCopyOp):
            return self._views.parent(op.result) is not None
        if isinstance(op, ReturnOp):
            return not self._is_entry
        return isinstance(op, ops.IfOp | ops.LoopOp | ops.CallOp | ops.ViewOp | ops.SizeOp)

    def _rewrite(self, op: Operation, build: Builder) -> None:
        if self._only_forwards(op):
            op.operands = [self._name(operand) for operand in op.operands]
            self._retype([*op.results, *(v for region in op.regions for v in region.block.args)])
        elif isinstance(op, ops.ListWriteOp):
            self._change_list(op, build)
            structure.erase(op)
        elif isinstance(op, ops.WriteOp | ops.ScatterOp) and self._forms[op.target].on_heap:
            self._store(op, build)
            structure.erase(op)
        elif isinstance(op, ops.ValueOp) and (name := self._name_result(op, build)) is not None:
            self._names[op.result] = name
            if self._forms[op.result].is_plain:
                self._forms[name] = self._forms[op.result]
                op.result.replace_all_uses_with(name)
            structure.erase(op)
        else:
            op.operands = [self._load(operand, build) for operand in op.operands]
            if op.next_op is not None:
                self._allocate(op.results, op.next_op)

    def _name_result(self, op: ops.ValueOp, build: Builder) -> SSAValue | None:
        """None for an operation that needs the values behind its operands' names."""
        heaps, form = self._heaps, self._forms[op.result]
        names = [self._name(operand) for operand in op.operands]
        if isinstance(op, ops.UndefinedOp):
            return _null(build, form)
        if isinstance(op, ops.ViewOrCopyOp):
            return self._view_or_copy(op, build)
        if isinstance(op, ops.SameListOp):
            return build.value(ops.EqOp, *names)
        if isinstance(op, ops.ListOp):
            items = [heaps.stored_item(build, form, name) for name in names]
            (stored,) = build.add(ops.ListOp, *items, types=[form.storage_type])
            return heaps.name_list(build, form, stored)
        if not isinstance(op, ops.LengthOp | ops.GetOp):
            return None
        source = self._forms[op.source]
        found = build.value(type(op), heaps.stored_list(build, source, names[0]), *names[1:])
        if isinstance(op, ops.LengthOp):
            return found
        return heaps.item_name(build, Form(source.type, source.on_heap, form), found)

    def _view_or_copy(self, op: ops.ViewOrCopyOp, build: Builder) -> SSAValue:
        form, addresses = self._forms[op.result], self._name(op.source)
        if isinstance(op, ops.ReshapeOp):
            addresses = build.value(ops.ReshapeOp, addresses, *op.sizes)
            is_view = is_strided(build, addresses)
        else:
            is_view = is_contiguous(build, addresses)
        with build.inside(Block()) as view:
            build.add(ops.YieldOp, addresses)
        with build.inside(Block()) as copy:
            elements = self._heaps.load(build, form, addresses)
            build.add(ops.YieldOp, self._heaps.allocate(build, form, elements))
        return build.add(ops.IfOp, is_view, types=[form.name_type], blocks=[view, copy])[0]

    def _store(self, op: ops.WriteOp | ops.ScatterOp, build: Builder) -> None:
        addresses, combine = self._name(op.target), "set"
        values, *indices = (self._load(operand, build) for operand in op.operands[1:])
        if isinstance(op, ops.ScatterOp):
            addresses = build.value(ops.GatherOp, addresses, *indices, axis=op.axis.data)
            combine = op.combine.data
        self._heaps.store(build, self._forms[op.target], addresses, values, combine)

    def _change_list(self, op: ops.ListWriteOp, build: Builder) -> None:
        heaps, form = self._heaps, self._forms[op.target]
        target, *given = (self._name(operand) for operand in op.operands)
        if not isinstance(op, ops.TruncateOp):
            given[-1] = heaps.stored_item(build, form, given[-1])
        if not form.on_heap:
            build.add(type(op), target, *given)
            return
        stored = heaps.stored_list(build, form, target)
        changed = build.value(building.LIST_CHANGES[type(op)], stored, *given)
        build.add(ops.SetOp, heaps.of(form.storage_type), target, changed)


def _null(build: Builder, form: Form) -> SSAValue:
    """A name that is safe to load, for a value that is undefined."""
    found = form.name_type
    if isinstance(found, TensorType):
        sizes = [dim if isinstance(dim, int) else 1 for dim in found.dims]
        return build.value(ops.FullOp, 0, *sizes, dtype="int64")
    return build.operand(0) if form.on_heap else build.add(ops.ListOp, types=[found])[0]
