"""Gives the owner of written memory a new value at each write, and replays its views."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of
from tensorscript.passes.memory.functionalize import building
from tensorscript.passes.memory.functionalize.families import is_write
from tensorscript.passes.memory.functionalize.views import Views
from tensorscript.passes.rewriter import conform

# These have no inverse, so a write through one goes by the positions of its elements.
_WITHOUT_INVERSE = (ops.ExpandOp, ops.WindowOp, ops.DiagonalOp)


def replace_writes(graph: Graph, heap_count: int) -> None:
    """Replace each write with a new value.

    Each function but the entry takes `heap_count` heaps last, and will also return them.
    """
    for function in graph.functions.values():
        block = function.body.block
        if block is not graph.block:
            structure.add_operands(structure.terminator(block), _last(block.args, heap_count))
        _Walk(function, heap_count).block(block)
        structure.update_function_type(function)


def _last(values: Sequence[SSAValue], count: int) -> Sequence[SSAValue]:
    return values[len(values) - count :]


class _Walk:
    def __init__(self, function: FuncOp, heap_count: int) -> None:
        self._heap_count = heap_count
        self._views = Views()
        # The owners from outside that each branch or loop writes.
        self._written_in: dict[Operation, dict[SSAValue, None]] = defaultdict(dict)
        self._current: ChainMap[SSAValue, SSAValue] = ChainMap()
        self._replays: ChainMap[tuple[SSAValue, SSAValue], SSAValue] = ChainMap()
        self._written: set[SSAValue] = set()
        for op in function.walk():
            for result in op.results:
                self._views.parent(result)
            for target in self._targets(op):
                self._note_write(op, self._views.owner(target))

    def _targets(self, op: Operation) -> Sequence[SSAValue]:
        if isinstance(op, ops.CallOp):
            return _last(op.arguments, self._heap_count)
        return [op.operands[0]] if is_write(op) else []

    def _note_write(self, op: Operation, owner: SSAValue) -> None:
        self._written.add(owner)
        while op.parent is not structure.home(owner):
            parent = op.parent_op()
            assert parent is not None
            self._written_in[parent][owner] = None
            op = parent

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = self._current, self._replays
        self._current, self._replays = outer[0].new_child(), outer[1].new_child()
        yield
        self._current, self._replays = outer

    def block(self, block: Block) -> None:
        for op in list(block.ops) if self._written else ():
            build = Builder.before(op)
            if is_write(op):
                self._write(op, build)
                structure.erase(op)
                continue
            targets = [*self._targets(op), *self._written_in.get(op, ())]
            if isinstance(op, ops.LoopOp):
                structure.add_operands(op, targets)
            # Sizes never change.
            for index, operand in enumerate(() if isinstance(op, ops.SizeOp) else op.operands):
                if (now := self._read(operand, build)) is not operand:
                    op.operands[index] = now
            for region in op.regions:
                self._region(op, region.block, targets)
            for owner in targets:
                self._current[owner] = structure.add_result(op, owner.type)

    def _region(self, op: Operation, block: Block, owners: Sequence[SSAValue]) -> None:
        with self._scope():
            for owner in owners if isinstance(op, ops.LoopOp) else ():
                self._current[owner] = block.insert_arg(owner.type, len(block.args))
                self._current[owner].name_hint = owner.name_hint
            structure.add_operands(structure.terminator(block), owners)
            self.block(block)

    def _read(self, value: SSAValue, build: Builder) -> SSAValue:
        """The value with all the writes so far."""
        *views, owner = self._views.path(value)
        if owner not in self._written:
            return value
        now = self._current.get(owner, owner)
        for view in reversed(views):
            if (view, now) not in self._replays:
                self._replays[view, now] = _replayed(view, now, build)
            now = self._replays[view, now]
        return now

    def _write(self, op: Operation, build: Builder) -> None:
        target = op.operands[0]
        given = [self._read(operand, build) for operand in op.operands[1:]]
        if isinstance(op, ops.WriteOp):
            new = _broadcast(build, given[0], target)
        elif isinstance(op, ops.ScatterOp):
            old = self._read(target, build)
            new = building.scattered(build, old, given[0], given[1:], op.axis.data, op.combine.data)
        else:
            assert isinstance(op, ops.ListWriteOp)
            new = build.value(building.LIST_CHANGES[type(op)], self._read(target, build), *given)
        path = self._views.path(target)
        if any(isinstance(view.owner, _WITHOUT_INVERSE) for view in path):
            new = self._store_by_position(op, path, new, build)
        else:
            while len(path) > 1:
                path, new = self._store_in_parent(path, new, build)
        self._current[path[-1]] = conform(build, new, path[-1].type)

    def _store_in_parent(
        self, path: list[SSAValue], new: SSAValue, build: Builder
    ) -> tuple[list[SSAValue], SSAValue]:
        """Put `new` in the place of the first view. Gives the rest of the path and its value."""
        view = path[0].owner
        if isinstance(view, ops.TransposeOp):
            order = view.order.data
            inverse = tuple(sorted(range(len(order)), key=order.__getitem__))
            return path[1:], build.value(ops.TransposeOp, new, order=inverse)
        if isinstance(view, ops.SliceOp):
            indices = [_slice_positions(build, view)]
        elif isinstance(view, ops.SelectOp):
            indices = [
                building.index_tensor(build, n) for n in _select_indices(path, view.axis.data)
            ]
        else:
            return path[1:], building.shaped_like(build, new, path[1])
        path = path[len(indices) :]
        return path, building.scattered(
            build, self._read(path[0], build), new, indices, view.axis.data
        )

    def _store_by_position(
        self, op: Operation, path: list[SSAValue], new: SSAValue, build: Builder
    ) -> SSAValue:
        *views, owner = path
        positions = building.positions_in(build, owner)
        for view in reversed(views):
            positions = _replayed(view, positions, build)
        flat = building.flattened(build, self._read(owner, build))
        if isinstance(op, ops.ScatterOp):
            # Elements that it leaves alone may share memory with those that it changes.
            values, *indices = (self._read(operand, build) for operand in op.operands[1:])
            chosen = build.value(ops.GatherOp, positions, *indices, axis=op.axis.data)
            flat = building.scattered(build, flat, values, [chosen], combine=op.combine.data)
        else:
            flat = building.scattered(build, flat, new, [positions])
        return building.shaped_like(build, flat, owner)


def _replayed(view: SSAValue, source: SSAValue, build: Builder) -> SSAValue:
    """The same view of another tensor."""
    op = view.owner
    assert isinstance(op, ops.ValueOp)
    if op.operands[0] is source:
        return view
    again = build.insert(op.clone({op.operands[0]: source}))
    structure.set_type(again.result, building.with_dtype_of(view, source))
    return again.result


def _broadcast(build: Builder, source: SSAValue, target: SSAValue) -> SSAValue:
    wanted = dims_of(target)
    while len(dims_of(source)) < len(wanted):
        source = build.value(ops.UnsqueezeOp, source, axis=0)
    if any(dim == 1 and goal != 1 for dim, goal in zip(dims_of(source), wanted, strict=True)):
        return build.value(ops.ExpandOp, source, *building.sizes_of(build, target))
    return source


def _slice_positions(build: Builder, view: ops.SliceOp) -> SSAValue:
    steps = build.value(ops.IotaOp, view.length)
    if ops.constant_number(view.step) != 1:
        steps = build.value(ops.MulOp, steps, building.index_tensor(build, view.step))
    return build.value(ops.AddOp, steps, building.index_tensor(build, view.start))


def _select_indices(path: Sequence[SSAValue], axis: int) -> list[SSAValue]:
    """The indices of the selections on one axis with which the path starts, outermost first."""
    indices = []
    for view in path:
        op = view.owner
        if not isinstance(op, ops.SelectOp) or op.axis.data != axis:
            break
        indices.append(op.index)
    return indices[::-1]
