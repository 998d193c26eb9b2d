"""One walk in program order that gives each int and size a symbolic value."""

from collections import defaultdict
from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit.boundary import may_be_absent
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.types import BOOL, INT, TensorType, dims_of, dtype_of
from tensorscript.passes.rewriter import ends_in_failure, is_undefined
from tensorscript.passes.sizes import conditions, elements, integers
from tensorscript.passes.sizes.facts import Facts, Interval
from tensorscript.passes.sizes.lists import ListItems
from tensorscript.passes.sizes.loops import Guesses, LoopSolver
from tensorscript.passes.sizes.polynomials import Poly, poly
from tensorscript.passes.sizes.requirements import equal_sizes
from tensorscript.passes.sizes.state import State, is_manageable


def analyze_sizes(graph: Graph) -> "SizeAnalysis":
    analysis = SizeAnalysis(graph)
    analysis.run()
    return analysis


class SizeAnalysis:
    """The symbolic sizes and integer ranges of one graph.

    The answers are as of each value's definition, and hold wherever it can be used.

    A symbol that is defined in a loop stands for its value on the current trip.
    """

    def __init__(self, graph: Graph) -> None:
        self.state = State(graph)
        # For each check and branch, and each operation that gives a bool, its certain outcome.
        self.outcomes: dict[Operation, bool | None] = {}
        # For an expand, slice or reshape, whether it gives its operand back.
        self.is_identity: dict[Operation, bool] = {}
        # For an operation whose operands certainly do not fit, two sizes that ought to be equal.
        self.conflicts: dict[Operation, tuple[Poly, Poly]] = {}
        self._lists = ListItems(self.state)
        self._intervals: dict[SSAValue, Interval] = {}
        self._guesses: dict[ops.LoopOp, Guesses] = defaultdict(Guesses)

    def dims(self, tensor: SSAValue) -> tuple[Poly, ...]:
        return self.state.entries.get(tensor, ())

    def number(self, value: SSAValue) -> Poly:
        return self.state.entries[value][0]

    def interval(self, value: SSAValue) -> Interval:
        """The least and the greatest that an int can be."""
        return self._intervals.get(value) or Facts().interval(self.number(value))

    def run(self) -> None:
        for name, function in self.state.graph.functions.items():
            self.state.facts = Facts()
            self._define_arguments(function, is_entry=name == ENTRY)
            self.visit_block(function.body.block)

    def _define_arguments(self, function: FuncOp, *, is_entry: bool) -> None:
        state = self.state
        named: dict[str, Poly] = {}
        absent = may_be_absent(state.graph) if is_entry else set(function.body.block.args)
        for argument in function.body.block.args:
            entries: list[Poly | None] = [None] * max(len(dims_of(argument)), argument.type == INT)
            for axis, name in enumerate(dims_of(argument)):
                if isinstance(name, str) and argument not in absent:
                    if name not in named:
                        named[name] = state.symbol(argument, axis, name=name).poly
                    entries[axis] = named[name]
            self._define(argument, entries)

    def visit_block(self, block: Block) -> None:
        for op in block.ops:
            self.visit(op)

    def visit(self, op: Operation) -> None:
        state = self.state
        if isinstance(op, ops.ListOp | ops.SetOp | ops.AppendOp):
            self._lists.note(op)
        elif isinstance(op, ops.ValueOp):
            self._visit_value(op)
        elif isinstance(op, ops.CheckOp):
            self.outcomes[op] = conditions.decide(op.condition, state)
            if self.outcomes[op] is None:
                conditions.assume(op.condition, True, state)
        elif isinstance(op, ops.IfOp):
            self._visit_branch(op)
        elif isinstance(op, ops.LoopOp):
            self.visit_loop(op)
        elif isinstance(op, ops.CompositeOp):
            self.visit_block(op.body.block)
            for result, value in zip(op.results, ops.yielded(op.body), strict=True):
                self._define(result, state.dims(value))
        elif isinstance(op, ops.ForkOp):
            with state.within(state.facts.child()):
                self.visit_block(op.body.block)
            for result in op.results:
                state.entries[result] = state.unknown(result)
        else:
            self._assume_fitting(op)
            for result in op.results:
                state.entries[result] = state.unknown(result)

    def visit_loop(self, op: ops.LoopOp) -> None:
        LoopSolver(op, self.state, self._guesses[op]).solve(self.visit_block)

    def _visit_value(self, op: ops.ValueOp) -> None:
        state, result = self.state, op.result
        if isinstance(result.type, TensorType):
            self._visit_tensor(op)
        elif result.type == INT:
            found = integers.evaluate(op, state)
            state.entries[result] = (found,)
            self._intervals[result] = state.facts.interval(found)
        elif result.type == BOOL and not isinstance(op, ops.DeclaredOp):
            self.outcomes[op] = conditions.decide(result, state)

    def _visit_tensor(self, op: ops.ValueOp) -> None:
        state = self.state
        if isinstance(op, ops.GetOp | ops.ConcatListOp):
            self._visit_items(op)
            return
        self._assume_fitting(op)
        shape = op.shape(state)
        if isinstance(op, ops.ExpandOp | ops.ReshapeOp | ops.SliceOp):
            self.is_identity[op] = self._gives_operand(op, shape)
        self._define(op.result, shape)
        if isinstance(op, ops.NonzeroOp):
            state.facts.assume(state.dims(op.mask)[0] - state.dims(op.result)[0])
        if dtype_of(op.result) == "int64":
            state.bound_elements(op.result, elements.element_bounds(op, state))

    def _visit_items(self, op: ops.GetOp | ops.ConcatListOp) -> None:
        shape = self._lists.dims(op)
        if shape and isinstance(op, ops.ConcatListOp):
            shape[op.axis.data : op.axis.data + (not op.stack.data)] = [None]
        self._define(op.result, shape or [None] * len(dims_of(op.result)))
        self.state.bound_elements(op.result, self._lists.bounds(op))

    def _gives_operand(self, op: ops.ValueOp, shape: Sequence[Poly]) -> bool:
        state, before = self.state, self.state.dims(op.operands[0])
        if isinstance(op, ops.SliceOp) and state.number(op.step) != 1:
            return False
        return len(before) == len(shape) and all(map(state.facts.proves_equal, before, shape))

    def _assume_fitting(self, op: Operation) -> None:
        facts = self.state.facts
        self.conflicts.pop(op, None)
        for first, second in equal_sizes(op, self.state):
            if first == second:
                continue
            if facts.proves(first - second - 1) or facts.proves(second - first - 1):
                self.conflicts[op] = first, poly(second)
            else:
                facts.assume_equal(first, second)

    def _define(self, value: SSAValue, entries: Sequence[Poly | int | None]) -> None:
        """None, or an expression that is too big, becomes a symbol. A type's constants win."""
        state, found = self.state, []
        dims = dims_of(value) or (None,)
        for axis, entry in enumerate(entries):
            if isinstance(dim := dims[axis], int):
                if isinstance(entry, Poly) and entry.constant is None:
                    state.facts.assume_equal(entry, dim)
                found.append(poly(dim))
            elif entry is None or not is_manageable(poly(entry)):
                found.append(state.symbol(value, axis).poly)
            else:
                found.append(poly(entry))
        state.entries[value] = tuple(found)
        state.assume_valid(value)

    def _visit_branch(self, op: ops.IfOp) -> None:
        state, outer = self.state, self.state.facts
        outcome = self.outcomes[op] = conditions.decide(op.condition, state)
        paths: list[tuple[Facts, Sequence[SSAValue]]] = []
        for region, truth in (op.then, True), (op.otherwise, False):
            with state.within(outer.child()) as facts:
                if outcome is None:
                    conditions.assume(op.condition, truth, state)
                self.visit_block(region.block)
            if outcome in (None, truth) and not ends_in_failure(region.block):
                paths.append((facts, ops.yielded(region)))
        if len(paths) == 1:
            outer.absorb(paths[0][0])
        for result in op.results:
            self._join(result, [(facts, values[result.index]) for facts, values in paths], op)

    def _join(self, result: SSAValue, paths: list[tuple[Facts, SSAValue]], op: ops.IfOp) -> None:
        state = self.state
        defined = [(facts, value) for facts, value in paths if not is_undefined(value)]
        entries: list[Poly | None] = []
        for entry in range(1 if result.type == INT else len(dims_of(result))):
            cases = [(facts, facts.resolve(state.entries[v][entry])) for facts, v in defined]
            if len(defined) < len(paths) or not paths:
                # What is undefined may be taken for any constant size, but it equals no int.
                sizes = {value.constant for _, value in cases if result.type != INT}
                entries.append(cases[0][1] if len(sizes) == 1 and None not in sizes else None)
            elif len(cases) == 1:
                entries.append(cases[0][1])
            else:
                unknown, inside = state.symbol(result, entry), state.starts[op]
                entries.append(integers.join(cases, unknown, inside, state.facts))
        self._define(result, entries)
        bounds = [state.elements(value, facts) for facts, value in paths]
        if bounds and all(b and max(b[0].rank, b[1].rank) < state.starts[op] for b in bounds):
            state.bound_elements(result, elements.hull(bounds, state.facts))
