"""Adds ints to a graph that go wherever its values go, and lists that every function can reach."""

from collections.abc import Callable, Iterator
from functools import partial

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import place_at
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import INT, ListType


def add_check(build: Builder, condition: Operand, error: type[Exception], message: str) -> None:
    """Add a check whose message ends with the builder's source line."""
    if place := place_at(build.location):
        message += f" ({place.file.rpartition('/')[2]}, line {place.line})"
    text = message.replace("{", "{{").replace("}", "}}")
    build.add(ops.CheckOp, condition, error=error.__name__, message=text)


def after(value: SSAValue) -> Builder:
    """A builder that inserts just after the value's definition."""
    if isinstance(value.owner, Block):
        return Builder.before(structure.first_op(value.owner))
    return _after_op(value.owner)


def _after_op(op: Operation) -> Builder:
    build = Builder.before(op)
    build.anchor = op.next_op
    return build


def _function_of(block: Block) -> FuncOp:
    op = block.parent_op()
    assert op is not None
    return next(it for it in (op, *structure.ancestors(op)) if isinstance(it, FuncOp))


def _calls_of(graph: Graph, function: FuncOp) -> list[ops.CallOp]:
    calls = (op for op in graph.module.walk() if isinstance(op, ops.CallOp))
    return [op for op in calls if op.callee == function.sym_name]


class Registers:
    """One list of ints for each call of the graph. It is in the graph only after `finish`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._placeholders: list[SSAValue] = []
        self._lists: dict[FuncOp, SSAValue] = {}

    def at(self, build: Builder) -> SSAValue:
        self._placeholders.append(build.undefined(ListType(INT)))
        return self._placeholders[-1]

    def new(self, build: Builder, content: Operand = 0) -> SSAValue:
        """Add a register, and give its number."""
        number = build.value(ops.LengthOp, registers := self.at(build))
        build.add(ops.AppendOp, registers, content)
        return number

    def get(self, build: Builder, number: Operand) -> SSAValue:
        return build.value(ops.GetOp, self.at(build), number)

    def set(self, build: Builder, number: Operand, content: Operand) -> None:
        build.add(ops.SetOp, self.at(build), number, content)

    def finish(self) -> None:
        for placeholder in self._placeholders:
            _replace(placeholder, self._list_in(structure.home(placeholder)))
        self._placeholders = []

    def _list_in(self, block: Block | None) -> SSAValue:
        assert block is not None
        if (function := _function_of(block)) in self._lists:
            return self._lists[function]
        body = function.body.block
        if function is self._graph.entry:
            build = Builder.before(structure.first_op(body))
            # Register 0 stands for nothing.
            (self._lists[function],) = build.add(ops.ListOp, 0, types=[ListType(INT)])
            return self._lists[function]
        self._lists[function] = body.insert_arg(ListType(INT), len(body.args))
        structure.update_function_type(function)
        for call in _calls_of(self._graph, function):
            structure.add_operands(call, [self._list_in(call.parent)])
        return self._lists[function]


def _replace(placeholder: SSAValue, value: SSAValue) -> None:
    assert isinstance(placeholder, OpResult)
    placeholder.replace_all_uses_with(value)
    structure.erase(placeholder.op)


def _is_list(value: SSAValue) -> bool:
    return isinstance(value.type, ListType)


def _type_beside(found: Attribute) -> Attribute:
    return ListType(_type_beside(found.item)) if isinstance(found, ListType) else INT


class Companions:
    """An int for each value that is asked about, and for each list a list of the same shape.

    They pass through branches, loops, lists and calls beside their values. The graph's structure
    changes only in `finish`. A subclass says what the int of a new value is.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._made: dict[SSAValue, SSAValue] = {}
        self._pending: list[Callable[[], object]] = []

    def start(self, value: SSAValue, build: Builder) -> Operand:
        """The int of a value that is not just handed on, or of each item that a list comes with."""
        raise NotImplementedError

    def stored(self, op: Operation, position: int) -> Operand:
        """The int for an operand that goes into a list, and is no list itself."""
        return self.made(op.operands[position])

    def of(self, value: SSAValue, build: Builder) -> SSAValue:
        """The companion, for use where the builder is."""
        placeholder = build.undefined(_type_beside(value.type))
        self._pending.append(lambda: _replace(placeholder, self.made(value)))
        return placeholder

    def finish(self) -> None:
        while self._pending:
            self._pending.pop()()
        for function in self.graph.functions.values():
            structure.update_function_type(function)

    def made(self, value: SSAValue) -> SSAValue:
        """The companion, for use during `finish`."""
        if value not in self._made:
            self._note(value, self._make(value))
        return self._made[value]

    def _note(self, value: SSAValue, companion: SSAValue) -> SSAValue:
        if value not in self._made:
            self._made[value] = companion
            for use in list(value.uses) if _is_list(value) else ():
                self._pending.append(partial(self._follow, use.operation, use.index))
        return companion

    def _make(self, value: SSAValue) -> SSAValue:
        assert isinstance(value, BlockArgument | OpResult)
        found, is_argument = _type_beside(value.type), isinstance(value, BlockArgument)
        op = value.owner.parent_op() if is_argument else value.owner
        if isinstance(op, ops.LoopOp):
            body, slot = op.body.block, value.index - is_argument
            self._pass(op, slot + 2)
            self._pass(structure.terminator(body), slot + 1)
            self._note(body.args[slot + 1], body.insert_arg(found, len(body.args)))
            self._note(op.results[slot], structure.add_result(op, found))
            return self._made[value]
        if isinstance(op, ops.IfOp | ops.ForkOp):
            for region in op.regions:
                self._pass(structure.terminator(region.block), value.index)
            return structure.add_result(op, found)
        if isinstance(op, FuncOp) and op is not self.graph.entry:
            for call in _calls_of(self.graph, op):
                self._pass(call, value.index)
            return op.body.block.insert_arg(found, len(op.body.block.args))
        if isinstance(op, ops.CallOp) and op.function() is not self.graph.entry:
            return self._make_result(op, value.index, found)
        if isinstance(op, ops.GetOp):
            return self._beside(op, _after_op(op)).results[0]
        if isinstance(op, ops.ListOp):
            build = after(value)
            made = build.insert(ops.ListOp.of([build.operand(0) for _ in op.operands], [found]))
            for position in range(len(op.operands)):
                self._pending.append(partial(self._store, op, made, position))
            return made.result
        if isinstance(op, ops.UndefinedOp) and _is_list(value):
            return after(value).undefined(found)
        return self._started(value, value, after(value))

    def _make_result(self, op: ops.CallOp, position: int, found: Attribute) -> SSAValue:
        self._pass(structure.terminator(op.function().body.block), position)
        for call in _calls_of(self.graph, op.function()):
            self._note(call.results[position], structure.add_result(call, found))
        return self._made[op.results[position]]

    def _started(self, origin: SSAValue, value: SSAValue, build: Builder) -> SSAValue:
        if not _is_list(value):
            return build.operand(self.start(origin, build))
        (made,) = build.add(ops.ListOp, types=[_type_beside(value.type)])
        with build.each_item(value) as (_, item):
            build.add(ops.AppendOp, made, self._started(origin, item, build))
        return made

    def _pass(self, op: Operation, position: int) -> None:
        """Have an operation hand on the companion of an operand too."""
        structure.add_operands(op, [self.of(op.operands[position], Builder.before(op))])

    def _store(self, op: Operation, twin: Operation, position: int) -> None:
        item = op.operands[position]
        found = self.made(item) if _is_list(item) else self.stored(op, position)
        twin.operands[position] = Builder.before(twin).operand(found)

    def _beside(self, op: ops.GetOp | ops.ListWriteOp, build: Builder) -> Operation:
        """The same operation on the list's companion, which as yet stores 0."""
        items, operands = op.operands[0], [self.made(op.operands[0]), *op.operands[1:]]
        if isinstance(op, ops.GetOp | ops.SetOp):
            lengths = (build.value(ops.LengthOp, it) for it in (items, operands[0]))
            message = "gradients cannot follow a list that is changed under two arguments' names"
            add_check(build, build.value(ops.EqOp, *lengths), UnsupportedLimitError, message)
        if isinstance(op, ops.SetOp | ops.AppendOp):
            operands[-1] = build.operand(0)
        types = [item_type(operands[0])] * len(op.results)
        return build.insert(type(op).of(operands, types))

    def _follow(self, op: Operation, position: int) -> None:
        """Keep a list's companion in step with one use of that list."""
        if isinstance(op, ops.ListWriteOp) and not position:
            twin = self._beside(op, _after_op(op))
            if not isinstance(op, ops.TruncateOp):
                self._store(op, twin, len(op.operands) - 1)
        else:
            for name in filter(_is_list, self._receivers(op, position)):
                self.made(name)

    def _receivers(self, op: Operation, position: int) -> Iterator[SSAValue]:
        """The values through which a list that the operation takes, or one in it, may change."""
        parent = op.parent_op()
        if isinstance(op, ops.ListWriteOp):
            yield op.target
        elif isinstance(op, ops.ListOp | ops.GetOp):
            yield op.result
        elif isinstance(op, ops.LoopOp):
            yield op.results[position - 2]
        elif isinstance(op, ops.CallOp) and op.function() is not self.graph.entry:
            yield op.function().body.block.args[position]
        elif isinstance(op, ops.YieldOp) and isinstance(parent, ops.LoopOp | ops.IfOp | ops.ForkOp):
            yield parent.results[position - isinstance(parent, ops.LoopOp)]
        elif isinstance(op, ReturnOp) and isinstance(parent, FuncOp):
            yield from (call.results[position] for call in _calls_of(self.graph, parent))


class StorageNumbers(Companions):
    """Gives each storage a register, whose number every view of that storage knows.

    Args:
        is_own: whether a value that has the memory of its first operand counts as a new storage.
    """

    def __init__(self, graph: Graph, is_own: Callable[[SSAValue], bool] = lambda _: False) -> None:
        super().__init__(graph)
        self.registers, self._is_own = Registers(graph), is_own

    def of(self, value: SSAValue, build: Builder) -> SSAValue:
        return super().of(self._first_name(value), build)

    def made(self, value: SSAValue) -> SSAValue:
        return super().made(self._first_name(value))

    def start(self, value: SSAValue, build: Builder) -> Operand:
        return self.registers.new(build)

    def finish(self) -> None:
        super().finish()
        self.registers.finish()

    def _first_name(self, value: SSAValue) -> SSAValue:
        while isinstance(value, OpResult) and not self._is_own(value):
            op = value.op
            if isinstance(op, ops.ViewOp | ops.ViewOrCopyOp):
                value = op.source
            elif isinstance(op, ops.CustomGradientOp):
                value = op.outputs()[value.index]
            elif isinstance(op, ops.CompositeOp) and op.function.data in _RENAMING:
                value = ops.yielded(op.body)[value.index]
            else:
                break
        return value


_RENAMING = ("stop_gradient", "custom_gradient")
