"""Finds the values that have a derivative, and how the writes to their memory can be followed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import is_allocated, traverse
from tensorscript.ir.edit import structure
from tensorscript.ir.types import FLOAT, ListType, dims_of
from tensorscript.passes.autodiff import rules
from tensorscript.passes.autodiff.history import loops_around, loops_around_value
from tensorscript.passes.autodiff.marks import VariableOp
from tensorscript.passes.autodiff.rules import holds_floats

Edges = Mapping[SSAValue, list[SSAValue]]
_STEPS = (ops.FloorOp, ops.CeilOp, ops.TruncOp, ops.RoundOp, ops.FloorDivOp)


def is_list(value: SSAValue) -> bool:
    return isinstance(value.type, ListType)


def is_group(op: Operation) -> bool:
    """Whether its derivative is that of its body, which is inlined for that."""
    if isinstance(op, ops.CompositeOp):
        return not rules.has_rule(op) and op.function.data not in _OPAQUE
    return isinstance(op, ops.ForkOp)


_OPAQUE = ("stop_gradient", "custom_gradient")


def _reached(start: Iterable[SSAValue], edges: Edges) -> set[SSAValue]:
    return set(traverse(start, lambda value: edges.get(value, ())))


class Handover(NamedTuple):
    """Memory that gets another name through a branch, a loop, a list or a call."""

    source: SSAValue
    receiver: SSAValue
    op: Operation


class Activity:
    """The flow of derivatives through some operations, and the functions that they call.

    A tensor is a fixed chain of views of its `root`. A list stands for its items too. A
    `stop_gradient` counts as new memory, so a write through one changes no derivative.

    Attributes:
        varied: the values that depend on the inputs.
        useful: those that the outputs depend on. The active values are both.
        written: those through which memory is written, or whose memory is written later.
        shared: the tensors and lists whose memory may be written under one name and read under
            another, which is no view of the same root.
    """

    def __init__(
        self,
        operations: Sequence[Operation],
        inputs: Collection[SSAValue],
        outputs: Collection[SSAValue],
    ) -> None:
        self.inputs = set(inputs)
        self.positions: dict[Operation, int] = {}
        self.calls: dict[FuncOp, list[ops.CallOp]] = {}
        self.writes: dict[SSAValue, list[Operation]] = defaultdict(list)
        self.sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        # For each value, those whose memory it may be.
        self.origins: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        self._targets: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        self.handovers: list[Handover] = []
        self._views: set[SSAValue] = set()
        # The floats whose bits each integer holds.
        self._bits: dict[SSAValue, list[SSAValue]] = {}
        self._visit_all(operations)
        for value in outputs:
            self._note_views(value)
        targets = [op.operands[0] for found in self.writes.values() for op in found]
        self._written_views = {view for target in targets for view in self.views_of(target)}
        self.written = _reached(targets, self.origins)
        for value in self.written:
            for origin in self.origins.get(value, ()):
                self._flow(value, origin)
        self.varied = _reached(inputs, self._targets)
        self.useful = _reached(outputs, self.sources)
        self.active = self.varied & self.useful
        self.shared = self._find_shared()

    def is_view(self, value: SSAValue) -> bool:
        """Whether it is certainly a view of its operation's first operand, and no input."""
        op = value.owner
        if value in self.inputs:
            return False
        return isinstance(op, ops.ViewOp) or (
            isinstance(op, ops.ViewOrCopyOp) and self._is_contiguous(op.source)
        )

    def root(self, value: SSAValue) -> SSAValue:
        while self.is_view(value):
            value = source_of(value)
        return value

    def overlaps(self, view: SSAValue) -> bool:
        """Whether a view may show one element of its operand in several places.

        One that is written does not. That a branch, a loop or a list may hand it to a write says
        nothing, since that write may never get it.
        """
        is_repeating = isinstance(view.owner, ops.ExpandOp | ops.WindowOp)
        return is_repeating and view not in self._written_views

    def is_mutable(self, value: SSAValue) -> bool:
        root = self.root(value)
        return root in self.written or root in self.shared

    def is_active(self, op: Operation) -> bool:
        """Whether a derivative passes through the operation, or through any inside it."""
        if op not in self.positions:
            return False
        if isinstance(op, ops.WriteOp | ops.ScatterOp | ops.ListWriteOp):
            return op.operands[0] in self.active
        if not self.active.isdisjoint(op.results):
            return True
        if isinstance(op, ops.CallOp):
            return not self.active.isdisjoint(op.arguments)
        return any(self.is_active(inner) for region in op.regions for inner in region.ops)

    def functions(self) -> list[FuncOp]:
        """The functions to differentiate. They may call each other, so that is all or none."""
        calls = (op for found in self.calls.values() for op in found)
        return list(self.calls) if any(map(self.is_active, calls)) else []

    def active_operands(self, op: Operation) -> list[bool]:
        """For each operand of an active operation that computes, whether it has a derivative."""
        if isinstance(op, ops.BitcastOp):
            return [True]  # the bits of a float
        return [operand in self.active for operand in rules.operands_of(op)]

    def _is_contiguous(self, value: SSAValue) -> bool:
        op = value.owner
        if value in self.inputs or is_allocated(value):
            return True
        if isinstance(op, ops.SelectOp | ops.SliceOp):
            is_dense = isinstance(op, ops.SelectOp) or ops.constant_number(op.step) == 1
            is_first = all(dim == 1 for dim in dims_of(op.source)[: op.axis.data])
            return is_dense and is_first and self._is_contiguous(op.source)
        is_kept = isinstance(op, ops.ViewOrCopyOp | ops.UnsqueezeOp | VariableOp)
        return is_kept and self._is_contiguous(source_of(value))

    def _flow(self, source: SSAValue, target: SSAValue) -> None:
        self._targets[source].append(target)
        self.sources[target].append(source)

    def _hand(self, source: SSAValue, receiver: SSAValue, op: Operation) -> None:
        if not holds_floats(source.type):
            self._pass_bits([source], receiver)
            return
        self._flow(source, receiver)
        if FLOAT in (source.type, receiver.type):
            return
        self.origins[receiver].append(source)
        self.handovers.append(Handover(source, receiver, op))
        if is_list(source) and is_list(receiver):
            self._flow(receiver, source)
            self.origins[source].append(receiver)
            self.handovers.append(Handover(receiver, source, op))

    def _hand_all(self, op: Operation, skipped: int, receivers: Iterable[SSAValue]) -> None:
        for source, receiver in zip(op.operands[skipped:], receivers, strict=True):
            self._hand(source, receiver, op)

    def _note_views(self, value: SSAValue) -> None:
        while value not in self._views and self.is_view(value) and holds_floats(value.type):
            self._views.add(value)
            self._flow(source := source_of(value), value)
            self.origins[value].append(source)
            value = source

    def _visit_all(self, operations: Iterable[Operation]) -> None:
        for op in operations:
            self.positions[op] = len(self.positions)
            for value in *op.operands, *op.results:
                self._note_views(value)
            self._visit(op)

    def _visit(self, op: Operation) -> None:
        if isinstance(op, ops.LoopOp):
            body = op.body.block
            self._visit_all(body.ops)
            for receivers in body.args[1:], op.results:
                self._hand_all(op, 2, receivers)
                self._hand_all(structure.terminator(body), 1, receivers)
            for carried, result in zip(body.args[1:], op.results, strict=True):
                if holds_floats(result.type):
                    self._hand(carried, result, op)
        elif isinstance(op, ops.IfOp) or is_group(op):
            for region in op.regions:
                self._visit_all(region.ops)
                self._hand_all(structure.terminator(region.block), 0, op.results)
        elif isinstance(op, ops.CallOp):
            self._visit_call(op)
        elif isinstance(op, ops.WriteOp | ops.ScatterOp):
            if holds_floats(op.target.type):
                self.writes[self.root(op.target)].append(op)
                self._flow(op.operands[1], op.target)
            else:
                self._pass_bits([op.operands[1]], self.root(op.target))
        elif isinstance(op, ops.SetOp | ops.AppendOp):
            self._hand(op.item, op.target, op)
        elif isinstance(op, ops.ListOp):
            self._hand_all(op, 0, [op.result] * len(op.items))
        elif isinstance(op, ops.GetOp | ops.ViewOrCopyOp) and op.result not in self.inputs:
            if op.result not in self._views:
                self._hand(op.source, op.result, op)
        elif op.results and op.results[0] not in self._views:
            self._visit_computation(op)

    def _visit_call(self, op: ops.CallOp) -> None:
        function = op.function()
        block = function.body.block
        is_new = function not in self.calls
        self.calls.setdefault(function, []).append(op)
        if is_new:
            self._visit_all(block.ops)
        self._hand_all(op, 0, block.args)
        self._hand_all(structure.terminator(block), 0, op.results)

    def _visit_computation(self, op: Operation) -> None:
        if isinstance(op, _STEPS) or ops.composite_name(op) == "stop_gradient":
            return
        operands = op.inputs() if isinstance(op, ops.CustomGradientOp) else op.operands
        sources = [value for value in operands if holds_floats(value.type)]
        if isinstance(op, ops.BitcastOp):
            sources = sources or self._bits.get(op.source, [])
            self._bits[op.result] = [] if holds_floats(op.result.type) else sources
        for result in op.results:
            if holds_floats(result.type):
                for source in sources:
                    self._flow(source, result)
            elif not isinstance(op, ops.CompareOp | ops.SizeOp):
                self._pass_bits(operands, result)

    def _pass_bits(self, sources: Iterable[SSAValue], target: SSAValue) -> None:
        if self._bits:
            found = (it for value in (target, *sources) for it in self._bits.get(value, ()))
            self._bits[target] = list(dict.fromkeys(found))

    def _find_shared(self) -> set[SSAValue]:
        following: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        start: list[SSAValue] = []
        for source, receiver, op in self.handovers:
            root = self.root(source)
            if any(map(self.overlaps, self.views_of(source))):
                continue
            following[root].append(receiver)
            if receiver in self.written:
                start += [root, receiver]
            elif any(self._may_follow(write, op, root) for write in self.writes.get(root, ())):
                start.append(root)
        return _reached(start, following)

    def views_of(self, value: SSAValue) -> Iterator[SSAValue]:
        """The value, and each view between it and its root."""
        while self.is_view(value):
            yield value
            value = source_of(value)

    def is_read_after(self, root: SSAValue, handover: Operation) -> bool:
        """Whether a root's memory may be used, other than by this handover of a view, after it."""
        names = traverse([root], lambda it: filter(self.is_view, self._targets.get(it, ())))
        users = (use.operation for it in names for use in it.uses if use.operation is not handover)
        used = (
            op for op in users if not isinstance(op, ops.SizeOp | ops.ViewOp | ops.DerivativeOp)
        )
        return any(op not in self.positions or self._may_follow(op, handover, root) for op in used)

    def _may_follow(self, write: Operation, op: Operation, root: SSAValue) -> bool:
        if self.positions[write] > self.positions[op]:
            return True
        loops = (loops_around(write) & loops_around(op)) - loops_around_value(root)
        return any(loop in self.positions for loop in loops)


def source_of(view: SSAValue) -> SSAValue:
    assert isinstance(view.owner, Operation)
    return view.owner.operands[0]
