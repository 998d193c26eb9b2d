"""Gives values twins that follow them through views, branches, loops, lists and calls."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import list_of
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import after
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import ListType
from tensorscript.passes.autodiff.activity import Activity, is_list, source_of
from tensorscript.passes.autodiff.contributions import replayed
from tensorscript.passes.autodiff.expressions import Expr, each_trip, new_list, without_symbols
from tensorscript.passes.autodiff.history import History


class Mirror(ABC):
    """Adds the twins to a history. Twins share memory exactly where their values do.

    A subclass says which values have one, and what the twin of a computed value is.
    """

    def __init__(self, history: History, activity: Activity) -> None:
        self.history, self.activity = history, activity
        self.twins: dict[SSAValue, SSAValue] = {}
        # The values with a twin whose definition is not in the history.
        self.earlier: list[SSAValue] = []
        # For each function, the positions of the parameters and the results that have twins.
        self._slots: dict[FuncOp, tuple[list[int], list[int]]] = {}

    @abstractmethod
    def has_twin(self, value: SSAValue) -> bool: ...

    @abstractmethod
    def compute(self, op: Operation) -> None:
        """Deal with an active operation that does more than pass values on."""

    @abstractmethod
    def handed(self, value: SSAValue, user: Operation) -> SSAValue:
        """What goes beside a value that `user` passes to one with a twin."""

    def twin_type(self, found: Attribute) -> Attribute:
        return without_symbols(found)

    def viewed(self, op: Operation, twin: Expr) -> Expr:
        """The twin of a view, given that of its operand."""
        return replayed(op, twin)

    def blank(self, like: Expr) -> Expr:
        """A new twin that holds zeros."""
        if not is_list(like.value):
            return like.zeros()
        items = new_list(like.build, self.twin_type(item_type(like.value)))
        with each_trip(like.build, like.length()) as at:
            items.append(self.blank(like.get(at)))
        return items

    def twin(self, value: SSAValue) -> SSAValue:
        """The twin, which is made if the value has none yet."""
        if value not in self.twins:
            source = self.twin(source_of(value)) if self.activity.is_view(value) else None
            build = self.history.after(value)
            if source is None:
                self.twins[value] = self.blank(Expr(build, value)).value
                if value.owner not in self.activity.positions:
                    self.earlier.append(value)
            else:
                assert isinstance(value.owner, Operation)
                self.twins[value] = self.viewed(value.owner, Expr(build, source)).value
        return self.twins[value]

    def run(self) -> None:
        functions = self.activity.functions()
        self._slots = {function: self._signature(function) for function in functions}
        self._operations(self.history.operations)
        for function in functions:
            block = function.body.block
            self._operations(structure.body_of(block))
            self._pass(structure.terminator(block), self._slots[function][1])
            structure.update_function_type(function)

    def _signature(self, function: FuncOp) -> tuple[list[int], list[int]]:
        """Add the parameters' twins, and give the function's slots."""
        block, calls = function.body.block, self.activity.calls[function]
        taken = [it.index for it in block.args if self.has_twin(it)]
        for at in taken:
            found = self.twin_type(block.args[at].type)
            self.twins[block.args[at]] = block.insert_arg(found, len(block.args))
        given = {it.index for call in calls for it in call.results if self.has_twin(it)}
        return taken, sorted(given)

    def _operations(self, operations: Sequence[Operation]) -> None:
        for op in operations:
            if isinstance(op, ops.CallOp):
                if slots := self._slots.get(op.function()):
                    self._pass(op, slots[0])
                    self._receive(op, slots[1])
            elif not self.activity.is_active(op):
                for region in op.regions if self._holds_calls(op) else ():
                    self._operations(structure.body_of(region.block))
            elif isinstance(op, ops.IfOp | ops.LoopOp):
                self._regions(op)
            elif isinstance(op, ops.ListOp | ops.ListWriteOp) and self.has_twin(list_of(op)):
                self._change_list(op)
            elif isinstance(op, ops.GetOp):
                items = Expr(after(op.result), self.twin(op.source))
                self.twins[op.result] = items.emit(ops.GetOp, Expr(items.build, op.index)).value
            elif not (op.results and self.activity.is_view(op.results[0])):
                self.compute(op)

    def _holds_calls(self, op: Operation) -> bool:
        return bool(self._slots) and isinstance(op, ops.IfOp | ops.LoopOp)

    def _pass(self, op: Operation, positions: Iterable[int]) -> None:
        structure.add_operands(op, [self.handed(op.operands[at], op) for at in positions])

    def _receive(self, op: Operation, positions: Iterable[int]) -> None:
        for at in positions:
            result = op.results[at]
            self.twins[result] = structure.add_result(op, self.twin_type(result.type))

    def _regions(self, op: ops.IfOp | ops.LoopOp) -> None:
        slots = [result.index for result in op.results if self.has_twin(result)]
        skipped = isinstance(op, ops.LoopOp)
        if isinstance(op, ops.LoopOp):
            body = op.body.block
            slots = sorted({*slots, *(it.index - 1 for it in body.args[1:] if self.has_twin(it))})
            self._pass(op, [at + 2 for at in slots])
            for at in slots:
                carried = body.args[at + 1]
                self.twins[carried] = body.insert_arg(self.twin_type(carried.type), len(body.args))
        for region in op.regions:
            self._operations(structure.body_of(region.block))
            self._pass(structure.terminator(region.block), [at + skipped for at in slots])
        self._receive(op, slots)

    def _change_list(self, op: ops.ListOp | ops.ListWriteOp) -> None:
        if isinstance(op, ops.ListOp):
            items = [self.handed(item, op) for item in op.items]
            found = ListType(self.twin_type(item_type(op.result)))
            self.twins[op.result] = Builder.before(op).add(ops.ListOp, *items, types=[found])[0]
            return
        operands = [self.twin(op.target), *op.operands[1:]]
        if isinstance(op, ops.SetOp | ops.AppendOp):
            operands[-1] = self.handed(op.item, op)
        Builder.before(op).add(type(op), *operands)
