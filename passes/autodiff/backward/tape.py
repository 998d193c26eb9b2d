"""Brings the values of a forward block to the backward block that uses them.

The backward pass is first written as if it could see every forward value. Each one that it does
read is then computed again if that is cheap, and else saved. Nothing is ever taken off a tape, so
one forward pass serves any number of backward passes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import after
from tensorscript.ir.ops.derivatives import AGAIN, RECOMPUTED
from tensorscript.ir.types import TensorType, dims_of
from tensorscript.passes.autodiff.expressions import Expr, new_list, placeholder, without_symbols
from tensorscript.passes.autodiff.history import Overwrites
from tensorscript.passes.autodiff.marks import VARIABLES

# Saves a forward value, and gives it back where the builder is.
Load = Callable[[SSAValue, Builder], SSAValue]

_COSTLY = (ops.FloatUnaryOp, ops.PowOp, ops.Atan2Op, ops.HypotOp, ops.ModOp, ops.RemOp)
_CHEAP = (ops.ElementwiseOp, ops.FullOp, ops.IotaOp, ops.SizeOp, ops.ItemOp, ops.ViewOrCopyOp)
_AS_NUMBERS = ("float32", "float64", "int64", "bool")
# How many operations deep a value is computed again.
_DEPTH = 6


class Tape:
    """The saved values of one backward pass."""

    def __init__(self, overwrites: Overwrites, *, is_returned: bool) -> None:
        # What a call returns cannot be undefined.
        self._filler = placeholder if is_returned else Builder.undefined
        self._overwrites = overwrites
        # The values that stand for their contents at one time, and not for their memory.
        self.copies: set[SSAValue] = set()
        # What the caller gets, and may write. Only what is saved shows that it has.
        self.results: set[SSAValue] = set()
        # For each loop's list, the value that it holds.
        self.items: dict[SSAValue, SSAValue] = {}
        # The lists of the recursive functions, each with the placeholders that stand for it.
        self._stacks: list[list[SSAValue]] = []

    def restore(
        self,
        forward: Block,
        backward: Block,
        load: Load,
        given: dict[SSAValue, SSAValue],
        at_hand: Sequence[SSAValue] = (),
    ) -> None:
        """Make `backward` independent of `forward`.

        `given` has the values that need no tape, and those `at_hand` cost nothing to save.
        """
        _Restoring(self, forward, load, given).run(backward, at_hand)

    def restore_branch(self, forward: Block, backward: Block) -> None:
        """The saved values become results of the branch."""
        op = forward.parent_op()
        assert op is not None

        def load(value: SSAValue, build: Builder) -> SSAValue:
            found = without_symbols(value.type)
            for region in op.regions:
                end = structure.terminator(region.block)
                is_here = region.block is forward
                structure.add_operands(
                    end, [value if is_here else self._filler(Builder.before(end), found)]
                )
            return structure.add_result(op, found)

        self.restore(forward, backward, load, {})

    def restore_loop(
        self, op: ops.LoopOp, backward: Block, trip: SSAValue, outer: Operation
    ) -> None:
        """Each saved value gets a list, which is made before `outer` and serves all its trips."""
        body = op.body.block
        position: list[SSAValue] = []

        def load(value: SSAValue, build: Builder) -> SSAValue:
            items = new_list(Builder.before(outer), value.type).value
            Builder.before(structure.terminator(body)).add(ops.AppendOp, items, value)
            self.items[items] = value
            if outer is op:
                return build.value(ops.GetOp, items, trip)
            if not position:
                start = Builder.before(op).value(ops.LengthOp, items)
                position.append(build.value(ops.AddOp, start, trip))
            return build.value(ops.GetOp, items, position[0])

        self.restore(body, backward, load, {body.args[0]: trip})

    def restore_function(self, function: FuncOp, backward: Block) -> None:
        """Each call appends its values to lists, and returns where. That is `backward.args[0]`."""
        end = structure.terminator(function.body.block)
        position: list[SSAValue] = []

        def load(value: SSAValue, build: Builder) -> SSAValue:
            saving = Builder.before(end)
            written, read = (new_list(it, value.type).value for it in (saving, build))
            self._stacks.append([written, read])
            if not position:
                position.append(saving.value(ops.LengthOp, written))
            saving.add(ops.AppendOp, written, value)
            return build.value(ops.GetOp, read, backward.args[0])

        self.restore(function.body.block, backward, load, {})
        structure.add_operands(end, position or [Builder.before(end).operand(0)])

    def thread_stacks(
        self, functions: list[FuncOp], calls: list[Operation], start: Operation
    ) -> None:
        """Make the functions' lists before `start`, and pass them in each of these calls."""
        for written, read in self._stacks:
            made = Builder.before(start).add(ops.ListOp, types=[written.type])[0]
            passed: dict[Operation, SSAValue] = {}
            for function in functions:
                block = function.body.block
                passed[function] = block.insert_arg(written.type, len(block.args))

            def seen_from(op: Operation) -> SSAValue:
                return next((passed[it] for it in structure.ancestors(op) if it in passed), made)  # noqa: B023

            for call in calls:
                structure.add_operands(call, [seen_from(call)])
            for stand_in in written, read:
                assert isinstance(stand_in, OpResult)
                stand_in.replace_all_uses_with(seen_from(stand_in.op))
                structure.erase(stand_in.op)
        for function in functions:
            structure.update_function_type(function)

    def is_constant(self, value: SSAValue) -> bool:
        return value in self.copies or self._overwrites.is_constant(value)

    def is_dropped(self, value: SSAValue) -> bool:
        """Whether the program has asked to compute it again, and that would give the same."""
        op = maker = value.owner
        if isinstance(op, ops.CompositeOp) and len(op.results) == 1:
            maker = viewed(ops.yielded(op.body)[0])[-1].owner
            maker = op if not ops.is_transient(op) else maker
        if not isinstance(op, Operation) or RECOMPUTED not in getattr(maker, "attributes", ()):
            return False
        if value in self.results or len(op.results) > 1 or any(map(_is_ordered, op.walk())):
            return False
        return all(map(self.is_constant, [value, *op.operands, *structure.captured_by(op)]))

    def recompute_dropped(self, backward: Block) -> None:
        """Have a backward block that sees the forward values compute those again too."""
        made: dict[SSAValue, SSAValue] = {}

        def restored(value: SSAValue, build: Builder) -> SSAValue:
            op = value.owner
            is_new = value not in made and not backward.is_ancestor(op)
            if is_new and isinstance(op, Operation) and self.is_dropped(viewed(value)[-1]):
                made[value] = _again(op, partial(restored, build=build), build)
            return made.get(value, value)

        for outer in list(backward.ops):
            build = Builder.before(outer)
            for op in outer.walk():
                if not isinstance(op, ops.SizeOp):
                    op.operands = [restored(it, build) for it in op.operands]


class _Restoring:
    def __init__(
        self, tape: Tape, forward: Block, load: Load, given: dict[SSAValue, SSAValue]
    ) -> None:
        self._tape, self._forward, self._load = tape, forward, load
        self._restored = dict(given)
        self._needed: set[SSAValue] = set(given)

    def run(self, backward: Block, at_hand: Sequence[SSAValue]) -> None:
        self._needed.update(at_hand)
        users = [(op, inner) for op in backward.ops for inner in op.walk() if self._reads(inner)]
        read = (it for _, op in users if not isinstance(op, ops.SizeOp) for it in op.operands)
        self._needed.update(traverse(filter(self._is_inside, read), self._viewed))
        sizes: dict[tuple[SSAValue, int], SSAValue] = {}
        for outer, op in users:
            build = Builder.before(outer)
            if isinstance(op, ops.SizeOp) and self._needs_only_size(op.source):
                key = _sized_like(op.source), op.axis.data
                if key not in sizes:
                    is_inside = self._is_inside(key[0])
                    size = (after(key[0]) if is_inside else build).size(*key)
                    sizes[key] = self._value(size, build)
                op.result.replace_all_uses_with(sizes[key])
                structure.erase(op)
            else:
                op.operands = [self._value(operand, build) for operand in op.operands]

    def _is_inside(self, value: SSAValue) -> bool:
        return structure.home(value) is self._forward

    def _reads(self, op: Operation) -> bool:
        return any(map(self._is_inside, op.operands))

    def _viewed(self, value: SSAValue) -> Iterator[SSAValue]:
        if isinstance(op := value.owner, Operation) and _is_renaming(op):
            yield from filter(self._is_inside, op.operands)

    def _needs_only_size(self, value: SSAValue) -> bool:
        return value not in self._needed and not _may_be_undefined(value)

    def _is_free(self, value: SSAValue, depth: int) -> bool:
        """Whether the backward pass can have it, with no more on the tape."""
        is_there = not self._is_inside(value) or value in self._needed
        return is_there or self._is_recomputed(value, depth) or self._tape.is_dropped(value)

    def _is_recomputed(self, value: SSAValue, depth: int) -> bool:
        op = value.owner
        if not isinstance(op, Operation) or not depth or value in self._tape.results:
            return False
        if not _is_renaming(op):
            if not isinstance(op, _CHEAP) or isinstance(op, _COSTLY):
                return False
            if not all(map(self._tape.is_constant, [value, *op.read_operands()])):
                return False
        return all(self._is_free(operand, depth - 1) for operand in op.operands)

    def _value(self, value: SSAValue, build: Builder) -> SSAValue:
        if value not in self._restored and self._is_inside(value):
            op = value.owner
            if isinstance(op, Operation) and (
                _is_renaming(op)
                or self._tape.is_dropped(value)
                or self._is_recomputed(value, _DEPTH)
            ):
                self._restored[value] = _again(op, partial(self._value, build=build), build)
            else:
                self._restored[value] = self._saved(value, build)
        return self._restored.get(value, value)

    def _saved(self, value: SSAValue, build: Builder) -> SSAValue:
        found = value.type
        is_scalar = isinstance(found, TensorType) and not found.rank and found.dtype in _AS_NUMBERS
        if not is_scalar or not self._tape.is_constant(value) or _may_be_undefined(value):
            return self._load(value, build)
        # A number takes no memory of its own.
        assert isinstance(found, TensorType)
        number = Expr(Builder.before(structure.terminator(self._forward)), value).item()
        return build.add(ops.FullOp, self._load(number.value, build), types=[found])[0]


def _is_ordered(op: Operation) -> bool:
    return getattr(op, "ORDERED", False) and not isinstance(op, ops.CheckOp)


def _again(op: Operation, restored: Callable[[SSAValue], SSAValue], build: Builder) -> SSAValue:
    used = *op.operands, *structure.captured_by(op)
    clone = build.insert(op.clone({value: restored(value) for value in used}))
    for inner in clone.walk():
        if inner.attributes.pop(RECOMPUTED, None) is not None:
            inner.attributes[AGAIN] = UnitAttr()
    return clone.results[0]


def _is_renaming(op: Operation) -> bool:
    """Whether it only gives a name to a constant, or to memory that its operand has."""
    is_view = isinstance(op, (ops.ViewOp, ops.DeclaredOp, *VARIABLES))
    return is_view or ops.composite_name(op) == "stop_gradient"


def _sized_like(value: SSAValue) -> SSAValue:
    """The earliest value that plainly has the same shape."""
    while isinstance(op := value.owner, ops.UnaryOp | ops.CopyOp):
        if dims_of(op.source) != dims_of(value):
            break
        value = op.source
    return value


def _may_be_undefined(value: SSAValue) -> bool:
    def sources(value: SSAValue) -> list[SSAValue]:
        assert isinstance(value, BlockArgument | OpResult)
        is_argument = isinstance(value, BlockArgument)
        op = value.owner.parent_op() if is_argument else value.owner
        if isinstance(op, ops.LoopOp):
            slot = value.index - is_argument
            return [op.initial[slot], ops.yielded(op.body)[slot + 1]]
        if isinstance(op, ops.RegionOp):
            return [ops.yielded(region)[value.index] for region in op.regions]
        return []

    return any(
        isinstance(it.owner, ops.UndefinedOp | ops.GetOp | ops.CallOp)
        or (isinstance(it.owner, Block) and isinstance(it.owner.parent_op(), FuncOp))
        for it in traverse([value], sources)
    )
