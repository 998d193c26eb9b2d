"""Reverse mode: walks a history backwards, and emits the gradient of each active operation."""

import functools
from collections.abc import Sequence

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import list_of
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import add_check, after
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import BOOL, FLOAT, INT, ListType, dtype_of
from tensorscript.passes.autodiff import rules
from tensorscript.passes.autodiff.activity import Activity, is_list
from tensorscript.passes.autodiff.backward.adjoints import Adjoints, Cotangent
from tensorscript.passes.autodiff.backward.presence import Presence, unless_zeros
from tensorscript.passes.autodiff.backward.saved_tensors import SavedCheckOp, check_saved
from tensorscript.passes.autodiff.backward.tape import Tape
from tensorscript.passes.autodiff.backward.views import Views
from tensorscript.passes.autodiff.backward.writes import undo_scatter, undo_write
from tensorscript.passes.autodiff.collecting import Parts
from tensorscript.passes.autodiff.doubts import (
    CERTAIN,
    Doubts,
    absent,
    cleared,
    of_operand,
    of_sum,
    unless,
)
from tensorscript.passes.autodiff.expressions import Expr, Size, new_list, only_if, without_symbols
from tensorscript.passes.autodiff.history import History, Overwrites
from tensorscript.passes.autodiff.shadows import (
    Shadows,
    add_parts,
    add_to_shadow,
    copied_list,
    emptied,
)

_NONE_OR_ZEROS = (
    "a `backward` method has returned None, which it does on only some paths, and compiled code "
    "cannot tell whether a gradient is then None or zeros. Have it return zeros"
)


class BackwardPass:
    """Builds one backward pass in `block`, and adds what it needs to the forward pass.

    The block is not yet in the graph. It uses the values of the history's own operations directly.

    Args:
        is_apart: whether it is to be a graph of its own, which takes the tape from its caller.
    """

    def __init__(
        self, graph: Graph, history: History, activity: Activity, *, is_apart: bool = False
    ) -> None:
        self.graph, self.history, self.activity = graph, history, activity
        # If it may run several times, it must leave its shadows empty.
        self.is_repeated = is_apart or history.is_repeated()
        self.block = Block()
        self.build = Builder(self.block, history.end.location)
        self.overwrites = Overwrites(graph, history.end)
        self.views = Views(graph, filter(activity.is_active, activity.positions), self.build)
        self.tape = Tape(self.overwrites, is_returned=is_apart)
        self.shadows = Shadows(history, activity, self.overwrites)
        self.presence = Presence(self.shadows)
        # The reverse of each recursive function, and the calls of both that share their tape.
        self.functions: dict[FuncOp, FuncOp] = {}
        self.calls: list[Operation] = []

    def run(
        self,
        outputs: Sequence[SSAValue],
        seeds: Sequence[SSAValue],
        inputs: Sequence[SSAValue],
        *,
        at_entry: bool,
        flags: Sequence[SSAValue] = (),
    ) -> list[Expr]:
        """The inputs' gradients: of their first contents if `at_entry`, or else their last.

        The `flags`, if any, say of each seed or of each of its items whether it is a real one.
        """
        self.shadows.run()
        self.presence.run()
        self._declare_functions()
        sweep = _Sweep(self, at_entry=at_entry)
        sweep.lend_items(self.history.operations)
        for at, (output, seed) in enumerate(zip(outputs, seeds, strict=True)):
            # There is no backward pass without a real one.
            is_optional = flags and (len(outputs) > 1 or is_list(output))
            doubts = Doubts((flags[at],)) if is_optional else CERTAIN
            sweep.seed(output, Expr(self.build, seed), doubts)
        sweep.operations(self.history.operations)
        self.build.location = self.history.end.location
        found = [sweep.gradient_of(value) for value in inputs]
        for value in self.shadows.earlier if self.is_repeated else ():
            emptied(Expr(self.build, self.shadows.twin(value)), value.type)
        if self.is_repeated:
            self.presence.reset_earlier(self.build)
        for function, backward in self.functions.items():
            with self.build.inside(backward.body.block):
                _Sweep(self, at_entry=at_entry).function(function, backward)
        functions = [*self.functions, *self.functions.values()]
        self.tape.thread_stacks(functions, self.calls, self.history.start)
        return found

    def is_summed(self, value: SSAValue) -> bool:
        """Whether it is active, and has no shadow."""
        return value in self.activity.active and not self.shadows.has_twin(value)

    def seeded_results(self, function: FuncOp) -> list[int]:
        calls = self.activity.calls[function]
        return sorted({it.index for call in calls for it in call.results if self.is_summed(it)})

    def _declare_functions(self) -> None:
        """A function's reverse takes a place on the tape, cotangents with flags, and tensors.

        It adds to those tensors, and returns for each whether it has.
        """
        for function in self.activity.functions():
            calls = self.activity.calls[function]
            seeds = [calls[0].results[at].type for at in self.seeded_results(function)]
            summed = filter(self.is_summed, function.body.block.args)
            totals = [self.shadows.twin_type(it.type) for it in summed]
            types = [INT, *map(without_symbols, seeds), *[BOOL] * len(seeds), *totals]
            name = f"{function.sym_name.data}.backward"
            self.functions[function] = FuncOp(
                name, (types, [BOOL] * len(totals)), Region(Block(arg_types=types))
            )
            self.graph.module.body.block.add_op(self.functions[function])
            for call in calls:
                structure.add_result(call, INT)
            self.calls += calls


class _Sweep:
    """The walk over one function."""

    def __init__(self, backward: BackwardPass, *, at_entry: bool) -> None:
        self._pass, self._activity, self._shadows = backward, backward.activity, backward.shadows
        self._build, self._tape = backward.build, backward.tape
        self._presence = backward.presence
        self._adjoints = Adjoints(
            backward.shadows, backward.presence, backward.views, backward.build
        )
        self._at_entry = at_entry
        self._found: dict[SSAValue, Expr | None] = {}
        # The outermost loop that is being reversed.
        self._outer: Operation | None = None
        # A list that gets an item when a `backward` method chooses at run time to return None.
        self._nones: Expr | None = None
        self._is_in_function = False
        self._input_doubts: dict[SSAValue, Doubts] = {}
        # The sums that only their write's own rule deals with.
        self._absorbed: set[Operation] = set()
        self._parts: dict[SSAValue, tuple[Parts, Doubts]] = {}
        self._last_writes: dict[Operation, list[SSAValue]] = {}
        # For an input whose last write is known only at run time: a list that gets its gradient.
        self._caught: dict[SSAValue, Expr] = {}
        for value, writes in () if at_entry else self._activity.writes.items():
            if writes and value in self._activity.inputs and value in self._activity.active:
                if writes[-1].parent_op() in self._activity.positions:
                    self._caught[value] = new_list(self._build, value.type)
                for write in writes if value in self._caught else writes[-1:]:
                    self._last_writes.setdefault(write, []).append(value)

    def _expr(self, value: SSAValue) -> Expr:
        return Expr(self._build, value)

    def seed(self, output: SSAValue, cotangent: Expr, doubts: Doubts) -> None:
        if not is_list(output):
            self._adjoints.add(output, cotangent.typed(output.type), doubts)
        elif output in self._activity.active:
            add_to_shadow(self._expr(self._shadows.twin(output)), cotangent)
            self._presence.note(output, doubts.is_present(self._build))

    def gradient_of(self, value: SSAValue) -> Expr:
        if value not in self._found:
            if is_list(value):
                self._found[value] = emptied(self._expr(self._input_shadow(value)), value.type)
            else:
                total = self._take(value)
                self._found[value] = total.value if total else None
        found = self._found[value]
        if self._nones is not None and found is not None:
            # The forward pass has promised the caller a tensor, so something must have come.
            doubts = self._input_doubts.get(value, absent(self._build))
            is_sound = doubts.is_present(self._build) | (self._nones.length() < 1)
            add_check(self._build, is_sound.value, RuntimeError, _NONE_OR_ZEROS)
        found = self._expr(value).zeros() if found is None else found
        if value not in self._caught:
            return found
        self._caught[value].append(found)
        return self._caught[value].get(0).typed(value.type)

    def _catch(self, value: SSAValue) -> None:
        """The gradient of an input is that of what its last write has left."""
        total = self._adjoints.current(value)
        if value not in self._caught:
            self._found[value] = total.value.copy() if total else None
            return
        with only_if(self._caught[value].length() < 1):
            self._caught[value].append(total.value.copy() if total else self._expr(value).zeros())

    def _input_shadow(self, items: SSAValue) -> SSAValue:
        twin = self._shadows.twin(items)
        if not self._at_entry or self._pass.overwrites.is_constant(items):
            return twin
        # The program changes the list, after the loop that fills its shadow.
        filling = after(twin).anchor
        while not isinstance(filling, ops.LoopOp):
            assert filling is not None
            filling = filling.next_op
        assert filling.next_op is not None
        return copied_list(Expr(Builder.before(filling.next_op), twin)).value

    def lend_items(self, operations: Sequence[Operation]) -> None:
        """The gradient of an item that is read from a list goes straight to that item's shadow."""
        for op in operations:
            if isinstance(op, ops.GetOp) and self._is_lent(op):
                self._adjoints.lend(op.result, self._shadows.twins[op.result])

    def _is_lent(self, op: ops.GetOp) -> bool:
        return self._pass.is_summed(op.result) and op.result not in self._activity.inputs

    def operations(self, operations: Sequence[Operation]) -> None:
        for op in reversed(operations):
            self._build.location = op.location
            for value in self._last_writes.get(op, ()):
                self._catch(value)
            if isinstance(op, SavedCheckOp):
                check_saved(op, self._pass.history.end, self._adjoints.reached, self._build)
            elif self._activity.is_active(op) and op not in self._absorbed:
                self._operation(op)
            self._unbox(op)

    def _block(self, block: Block, seeds: Sequence[tuple[SSAValue, Cotangent | None]]) -> None:
        body = structure.body_of(block)
        self.lend_items(body)
        for value, cotangent in seeds:
            if cotangent:
                self._adjoints.add(value, *cotangent)
        self._unbox(structure.terminator(block))
        self.operations(body)

    def _unbox(self, op: Operation) -> None:
        for at, (value, box) in enumerate(self._shadows.boxes.get(op, ())):
            held = self._contents(box, value)
            doubts = self._presence.of_box(op, at, held, resets=self._pass.is_repeated)
            self._adjoints.add(value, held, doubts)

    def _contents(self, shadow: SSAValue, value: SSAValue) -> Expr:
        """What a shadow holds when the backward pass has come to where it was made."""
        if self._pass.is_repeated or value.type == FLOAT:
            return emptied(self._expr(shadow), value.type)
        return self._expr(shadow)

    def _take(self, value: SSAValue) -> Cotangent | None:
        """The gradient of a value whose definition has been reached."""
        if value not in self._activity.active or is_list(value):
            return None
        if value in self._activity.shared:
            held = self._contents(self._shadows.twin(value), value)
            doubts = self._presence.of(value, held, resets=self._pass.is_repeated)
            return self._noted(value, Cotangent(held, doubts))
        return self._noted(value, self._adjoints.take(value))

    def _noted(self, value: SSAValue, total: Cotangent | None) -> Cotangent | None:
        if value in self._activity.inputs:
            if total and value not in self._found:
                self._input_doubts[value] = total.doubts
            self._found.setdefault(value, total.value if total else None)
        return total

    def _summed(self, value: SSAValue) -> Cotangent | None:
        return self._take(value) if self._pass.is_summed(value) else None

    def _summed_or_zeros(self, value: SSAValue) -> Cotangent:
        return self._summed(value) or Cotangent(self._expr(value).zeros(), absent(self._build))

    def _operation(self, op: Operation) -> None:
        if isinstance(op, ops.IfOp):
            self._branch(op)
        elif isinstance(op, ops.LoopOp):
            self._loop(op)
        elif isinstance(op, ops.CallOp):
            self._call(op)
        elif isinstance(op, ops.WriteOp):
            self._absorbed.update(undo_write(op, self._adjoints))
        elif isinstance(op, ops.ScatterOp):
            undo_scatter(op, [self._as_it_was(it, op) for it in op.indices], self._adjoints)
        elif isinstance(op, ops.ViewOp | ops.ViewOrCopyOp):
            self._view(op)
        elif isinstance(op, ops.GetOp):
            self._item(op)
        elif isinstance(op, ops.ConcatListOp | ops.FromListOp | ops.ToListOp):
            self._whole_list(op)
        elif isinstance(op, ops.ListOp | ops.ListWriteOp):
            self._collection(op)
        else:
            self._computation(op)

    def _collection(self, op: ops.ListOp | ops.ListWriteOp) -> None:
        if list_of(op) not in self._parts:
            return
        parts, doubts = self._parts[list_of(op)]
        placed: list[tuple[Size, SSAValue]] = list(enumerate(op.operands))
        if isinstance(op, ops.AppendOp):
            placed = [(self._expr(Builder.before(op).value(ops.LengthOp, op.target)), op.item)]
        for position, item in placed:
            self._adjoints.add(item, parts.part(position, self._expr(item)), doubts)

    def _computation(self, op: Operation) -> None:
        totals = [self._take(result) for result in op.results]
        wanted = self._activity.active_operands(op)
        if not any(totals) or not any(wanted):
            return
        doubts = functools.reduce(of_sum, (total.doubts for total in totals if total))
        cotangents = [total.value if total else None for total in totals]
        is_absent = ~doubts.is_present(self._build) if doubts.flags else None
        read = functools.cache(lambda value: self._as_it_was(value, op))
        doubtful = ((at, it.doubts) for at, it in enumerate(totals) if it and it.doubts.flags)
        flags = {at: it.is_present(self._build) for at, it in doubtful}
        step = rules.Step(op, cotangents, wanted, read, not doubts.sides, flags)
        for position, part in enumerate(rules.pull_back(step)):
            if part is None:
                continue
            if is_absent is not None and not rules.is_bounded(op, position):
                part = cleared(part, is_absent)
            own = of_operand(op, position, doubts, is_elementwise=rules.is_elementwise(op))
            if position in step.defined and wanted[position]:
                own = self._unless_none(step.defined[position], own)
            self._adjoints.add(rules.operands_of(op)[position], part, own)

    def _unless_none(self, is_defined: Expr, doubts: Doubts) -> Doubts:
        """Those of a contribution for which a `backward` method may have returned None."""
        is_present = doubts.is_present(self._build)
        if self._is_in_function:
            add_check(self._build, (is_defined | ~is_present).value, RuntimeError, _NONE_OR_ZEROS)
            return doubts
        if self._nones is None:
            first = Builder(self._pass.block, self._build.location)
            first.anchor = self._pass.block.first_op
            self._nones = self._expr(new_list(first, BOOL).value)
        with only_if(is_present & ~is_defined):
            self._nones.append(is_present)
        return Doubts(((is_present & is_defined).value,), doubts.sides)

    def _as_it_was(self, value: SSAValue, op: Operation) -> Expr:
        """An operand or a result of the operation, or a copy if its memory is written later."""
        if is_list(value) or not self._pass.overwrites.is_overwritten(value, op):
            return self._expr(value)
        build = after(value) if value.owner is op else Builder.before(op)
        self._tape.copies.add(copy := build.value(ops.CopyOp, value))
        return self._expr(copy)

    def _view(self, op: ops.ViewOp | ops.ViewOrCopyOp) -> None:
        if self._activity.is_view(op.result):
            self._adjoints.undo_view(op.result)
        elif isinstance(op, ops.ViewOrCopyOp) and self._shadows.aliases_source(op):
            # If the shadow is a view, this takes out and puts back the same numbers.
            held = emptied(self._expr(self._shadows.twin(op.result)), op.result.type)
            self._adjoints.pass_on(op.result, held, self._presence.of(op.result, held))
        elif (total := self._take(op.result)) and op.source in self._activity.active:
            self._adjoints.pass_on(op.result, *total)

    def _item(self, op: ops.GetOp) -> None:
        if self._is_lent(op):
            self._presence.note(op.result, self._adjoints.settle(op.result))
        elif (total := self._summed(op.result)) and op.source in self._activity.active:
            add_to_shadow(self._expr(self._shadows.twins[op.result]), total.value)
            self._presence.note(op.result, total.doubts.is_present(self._build))

    def _whole_list(self, op: ops.ConcatListOp | ops.FromListOp | ops.ToListOp) -> None:
        if op.source not in self._activity.active:
            return
        if isinstance(op, ops.ConcatListOp) and op.source in self._shadows.collected:
            if total := self._take(op.result):
                self._parts[op.source] = Parts(op, total.value), total.doubts
            return
        shadows = self._expr(self._shadows.snapshots[op])
        if isinstance(op, ops.ToListOp):
            g = emptied(shadows, ListType(FLOAT)).emit(ops.FromListOp, dtype="float64")
            self._adjoints.add(op.source, g.cast(dtype_of(op.source)), unless_zeros(g))
            return
        if (total := self._take(op.result)) is None:
            return
        self._presence.note_joined(op, total.doubts.is_present(self._build))
        if isinstance(op, ops.FromListOp):
            add_to_shadow(shadows, total.value.widened().emit(ops.ToListOp))
        else:
            add_parts(shadows, total.value, op)

    def _branch(self, op: ops.IfOp) -> None:
        totals = [self._summed(result) for result in op.results]
        blocks = []
        for region in op.regions:
            with self._adjoints.inside(region.block, block := Block()):
                self._block(region.block, list(zip(ops.yielded(region), totals, strict=False)))
                self._build.add(ops.YieldOp)
            self._tape.restore_branch(region.block, block)
            blocks.append(block)
        self._build.location = op.location
        self._build.add(ops.IfOp, op.condition, blocks=blocks)

    def _loop(self, op: ops.LoopOp) -> None:
        """It carries the cotangents, and then a flag for each."""
        build, body, is_summed = self._build, op.body.block, self._pass.is_summed
        slots = [it.index - 1 for it in body.args[1:] if is_summed(it)]
        last, count = [self._summed_or_zeros(op.results[at]) for at in slots], len(slots)
        types = [*(without_symbols(op.results[at].type) for at in slots), *[BOOL] * count]
        trips, outer = self._expr(_trips_made(op)), self._outer
        self._outer = outer or op
        with self._adjoints.inside(body, block := loop_body(types)) as waiting:
            trip, flags = trips - 1 - self._expr(block.args[0]), block.args[1 + count :]
            carried = [
                Cotangent(self._expr(value), Doubts((flag,), total.doubts.sides))
                for value, flag, total in zip(block.args[1:], flags, last, strict=False)
            ]
            ends = [ops.yielded(op.body)[at + 1] for at in slots]
            self._block(body, list(zip(ends, carried, strict=True)))
            build.location = op.location
            first = [self._summed_or_zeros(body.args[at + 1]) for at in slots]
            build.add(ops.YieldOp, True, *self._with_flags(first))
        self._tape.restore_loop(op, block, trip.value, self._outer)
        self._outer, certain = outer, _certain_flags(flags, last, first)
        for flag in certain:
            flag.replace_all_uses_with(build.operand(True))
        initial = self._with_flags(last)
        results = build.add(ops.LoopOp, trips.value, True, *initial, types=types, blocks=[block])
        self._adjoints.finish(waiting)
        for at, (slot, total) in enumerate(zip(slots, first, strict=True)):
            doubts = Doubts(
                () if flags[at] in certain else (results[count + at],), total.doubts.sides
            )
            self._adjoints.add(op.initial[slot], self._expr(results[at]), doubts)

    def _with_flags(self, totals: Sequence[Cotangent]) -> list[SSAValue]:
        flags = [it.doubts.is_present(self._build).value for it in totals]
        return [*(it.value.value for it in totals), *flags]

    def _call(self, op: ops.CallOp) -> None:
        function, activity = op.function(), self._activity
        if function not in self._pass.functions:
            return
        seeds = [
            self._summed_or_zeros(op.results[at]) for at in self._pass.seeded_results(function)
        ]
        summed = [
            op.arguments[it.index] for it in function.body.block.args if self._pass.is_summed(it)
        ]
        # The callee adds straight to an argument's gradient, where no write can come between.
        apart = [it for it in summed if it not in activity.active or activity.is_mutable(it)]
        own = {value: self._shadows.blank(self._expr(value)) for value in apart}
        totals = [own[it] if it in own else self._adjoints.accumulator(it) for it in summed]
        operands = [op.results[-1], *self._with_flags(seeds), *(it.value for it in totals)]
        callee = self._pass.functions[function].sym_name.data
        call = self._build.insert(ops.CallOp.of(operands, [BOOL] * len(totals), callee=callee))
        self._pass.calls.append(call)
        found: dict[SSAValue, Doubts] = {}
        for value, flag in zip(summed, map(self._expr, call.results), strict=True):
            found[value] = of_sum(found.get(value, unless(flag)), unless(flag))
        for value, doubts in found.items():
            if (total := own.get(value)) is None:
                self._adjoints.note_accumulated(value, doubts)
            else:
                self._adjoints.add(value, total.item() if value.type == FLOAT else total, doubts)

    def function(self, forward: FuncOp, backward: FuncOp) -> None:
        block, given = forward.body.block, iter(backward.body.block.args[1:])
        returned, self._is_in_function = structure.terminator(block).operands, True
        ends = [(returned[at], next(given)) for at in self._pass.seeded_results(forward)]
        seeds = [(end, Cotangent(self._expr(it), Doubts((next(given),)))) for end, it in ends]
        summed = list(filter(self._pass.is_summed, block.args))
        for argument in summed:
            self._adjoints.lend(argument, next(given))
        self._block(block, seeds)
        self._build.insert(ReturnOp(*[self._adjoints.settle(it).value for it in summed]))
        self._tape.restore_function(forward, backward.body.block)


def _certain_flags(
    flags: Sequence[SSAValue], last: Sequence[Cotangent], first: Sequence[Cotangent]
) -> list[SSAValue]:
    """Those of a backward loop's flags that hold at the start, and that each trip keeps."""
    kept = {
        flag: end.doubts.flags
        for flag, start, end in zip(flags, last, first, strict=True)
        if not start.doubts.flags
    }
    while lost := [it for it, needs in kept.items() if needs and kept.keys().isdisjoint(needs)]:
        del kept[lost[0]]
    return list(kept)


def _trips_made(op: ops.LoopOp) -> SSAValue:
    if structure.runs_every_trip(op):
        return op.trips
    body = op.body.block
    end = structure.terminator(body)
    structure.add_operands(op, [Builder.before(op).operand(0)])
    body.insert_arg(INT, len(body.args))
    structure.add_operands(end, [Builder.before(end).value(ops.AddOp, body.args[0], 1)])
    return structure.add_result(op, INT)
