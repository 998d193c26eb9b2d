"""PyTorch's gradient mode while a program is evaluated, and what the program says of gradients.

Only the finished graph shows what depends on what. So the evaluator leaves *notes* in the graph,
which `frontend/entry/gradient_marks.py` acts on and removes.
"""

import enum
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Instance
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.numbers import BoolLike, number_of
from tensorscript.frontend.staging.stage import MISSING, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError, SourcePlace
from tensorscript.ir.types import BOOL

if TYPE_CHECKING:
    from tensorscript.frontend.core.objects.deferred import Deferred

# The field of `Gradients.setting`.
LEFT = "mode"


class Mode(enum.Enum):
    """PyTorch's gradient mode at a point of the program."""

    CALLERS = enum.auto()
    ON = enum.auto()
    OFF = enum.auto()
    # Set from a run-time value, or on only some paths by a call that no `with` undoes.
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Question:
    """A note that asks whether its first `count` operands depend on the others.

    With no others, it asks whether they require gradients. Evaluation has gone on with `answer`,
    or else with the note's result.
    """

    key: Hashable
    count: int
    answer: bool | None


@dataclass(frozen=True)
class Requirement:
    """A note that its operands are set to require gradients from here on, or not to."""

    is_required: bool
    was_required: bool


@dataclass(frozen=True)
class JoinedLeaf:
    """A note that its operand, which a loop or a branch gave, is taken as a leaf with no `grad`."""


@dataclass(frozen=True)
class GradRead:
    """A note that the program reads the `grad` of its operand."""


@dataclass(frozen=True)
class Backward:
    """A note of a call of `backward`. Its operands are the outputs, and then their cotangents."""

    time: int


@dataclass(frozen=True)
class IsLeaf:
    """A note that asks whether its operand, which a loop or a branch gave, is one of these."""

    leaves: frozenset[SSAValue]


@dataclass(frozen=True)
class IsTracked:
    """A note that asks whether its first operand depends on a leaf that the program has made.

    The answer, or one for each item, is to be added to its second operand if that is a list.
    """

    position: int


Note = IsLeaf | IsTracked | Question | Requirement | JoinedLeaf | GradRead | Backward


@dataclass(frozen=True, eq=False)
class Leaf:
    """A tensor that has a `grad` and a `requires_grad` of its own, among its `fields`."""

    tensor: Tensor
    fields: "Deferred"
    # The same from one attempt to the next.
    key: Hashable


class Gradients:
    """Tracks the gradient mode during one evaluation, and the values at which gradients stop."""

    def __init__(self) -> None:
        self.mode = Mode.CALLERS
        # Whether to take it that the caller records. If None, that is asked and guarded.
        self.caller_records: bool | None = None
        self.depends_on_caller = False
        self.emitted: dict[Mode, set[Operation]] = {mode: set() for mode in Mode}
        # The views that stand for `detach` until the graph is finished.
        self.detached: set[SSAValue] = set()
        # Those of them that stand for `.data`, which has a version counter of its own.
        self.unversioned: set[SSAValue] = set()
        # What `set_grad_enabled` has left for the caller on each path. None is the caller's mode.
        self.setting = Instance(Gradients, Gradients, {LEFT: None}, born=0)
        # How many blocks are open that put the mode back.
        self.depth = 0
        # The entry's arguments that require gradients, and those of which the program has asked.
        self.tracked_inputs: set[SSAValue] = set()
        self.asked_inputs: set[SSAValue] = set()
        self.notes: dict[Operation, Note] = {}
        # By the value of the first part.
        self.leaves: dict[SSAValue, Leaf] = {}
        # By the position of an argument whose `grad` the program uses: where it comes and goes.
        self.argument_cells: dict[int, tuple[Place, Place]] = {}
        # The arguments of the `torch.func` transforms that are under way.
        self.transformed: list[SSAValue] = []
        # The copies of their arguments that functions in forward mode have got.
        self.primals: set[SSAValue] = set()
        self.deferred: dict[Hashable, Deferred] = {}
        self.requests: dict[Operation, None] = {}
        # The requests that `backward` has made.
        self.accumulating: set[Operation] = set()
        # The requests of `torch.autograd`, and whether each retains what PyTorch has saved.
        self.keeps_graph: dict[Operation, bool] = {}
        # Those of them with `create_graph`.
        self.creating: set[Operation] = set()
        # Whether it is a snapshot that has taken it that its caller records.
        self.needs_recording = False
        # Stores the gradients so far, on a path that raises to the caller.
        self.before_raising: Callable[[], None] | None = None
        # Makes state of them, before an operation that may fail. It is needed if any is unstored.
        # It tells whether some are lost all the same.
        self.before_failing: Callable[[], bool] = bool
        self.unstored = 0
        self._was_on = False
        self._entry: Hashable = None

    def switch(self, mode: Mode) -> None:
        self.mode = mode
        self._was_on |= mode in (Mode.ON, Mode.UNKNOWN)
        stage().builder.log = self.emitted[mode]

    @contextmanager
    def switched(self, mode: Mode) -> Iterator[None]:
        before = self.mode
        self.switch(mode)
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            self.switch(before)

    def is_enabled(self) -> bool:
        if self.mode is Mode.UNKNOWN:
            raise CompileError(
                "the gradient mode is not known here when compiling",
                "Set it with `with torch.no_grad():` or `with torch.enable_grad():`.",
            )
        if self.mode is Mode.CALLERS:
            return self.is_on_in_caller()
        return self.mode is Mode.ON

    def may_record(self) -> bool:
        """Whether PyTorch may have recorded any of the program's operations so far."""
        return self._was_on or self.is_on_in_caller()

    def is_on_in_caller(self) -> bool:
        if self._entry_point() in session().speculation.gradients.recording:
            return True
        self.depends_on_caller = True
        if self.caller_records is None:
            return bool(session().outside.ask(sys.modules["torch"].is_grad_enabled))
        return self.caller_records

    def _entry_point(self) -> Hashable:
        if session().frames:
            self._entry = session().frames[0].definition
        return self._entry

    def need_recording(self) -> None:
        """Have a snapshot take it that its caller records, which a C program has no way to ask."""
        recording = session().speculation.gradients.recording
        self.needs_recording = self.caller_records is not None
        if self.caller_records is False and self._entry_point() not in recording:
            recording.add(self._entry_point())
            if self.depends_on_caller:
                raise Restart(None)

    def is_callers(self, is_enabled: object) -> bool:
        """Whether the program has found the caller's mode to be this one."""
        return self.depends_on_caller and is_enabled is self.is_on_in_caller()

    def mode_left(self, chain: list[SourcePlace]) -> bool | None:
        """At the end of a call: the mode that the caller is to have, if another than before."""
        left = heap.read(self.setting, LEFT)
        if left is None or isinstance(left, bool):
            return left
        raise CompileError(
            "the gradient mode that the program leaves is not known when compiling",
            "Set it for a block, as in `with torch.set_grad_enabled(mode):`.",
            chain,
        )

    def is_own_leaf(self, x: object) -> bool:
        """Whether it is a tensor that has a `grad` here."""
        return isinstance(x, Tensor) and x.parts()[0].value in self.leaves

    def stops_at(self, value: SSAValue) -> bool:
        """Whether no gradient flows from it to its operands."""
        is_off = value.owner in self.emitted[Mode.OFF] and not isinstance(value.owner, _FORWARDING)
        return is_off or value in self.detached

    def note(self, note: Note, values: Sequence[SSAValue]) -> Operation:
        """Leave a note here. It is an operation, so that it follows changes to the graph."""
        unknown = ops.UndefinedOp.of([], [BOOL])
        body = Region(Block([unknown, ops.YieldOp.of(unknown.results)]))
        op = ops.CompositeOp.of(values, [BOOL], [body], function="note")
        with self.unlogged():
            self.notes[stage().builder.insert(op)] = note
        return op

    @contextmanager
    def unlogged(self) -> Iterator[None]:
        """A context whose operations are recorded in any mode."""
        stage().builder.log = None
        try:
            yield
        finally:
            stage().builder.log = self.emitted[self.mode]

    def ask(
        self,
        subject: Hashable,
        targets: Sequence[SSAValue],
        sources: Sequence[SSAValue],
        guess: Callable[[], bool],
    ) -> BoolLike:
        """Whether the targets depend on the sources or, if there are none, require gradients.

        If the finished graph shows the answer to be wrong, evaluation starts again.
        """
        place = session().site(), subject, self.caller_records
        earlier = stage().recall(("asked", place))
        count = stage().node.known["asked", place] = 0 if earlier is MISSING else earlier + 1
        answers = session().speculation.gradients.answers
        answer = answers[place, count] if (place, count) in answers else guess()
        op = self.note(Question((place, count), len(targets), answer), [*targets, *sources])
        found: BoolLike = number_of(op.results[0]) if answer is None else answer
        return found


# Their result is one of the values that they were given.
_FORWARDING = (ops.IfOp, ops.LoopOp, ops.ForkOp, ops.CallOp, ops.GetOp, ops.ListOp)


def gradients() -> Gradients:
    return session().outside.gradients


def values_of(tensors: Iterable[Tensor]) -> list[SSAValue]:
    return [part.value for x in tensors for part in x.parts()]


def alias(x: Tensor) -> Tensor:
    """The same memory, as a value of its own."""
    return prims.select(prims.unsqueeze(x, 0), 0, 0)


def detach(x: Tensor, *, shares_version: bool = True) -> Tensor:
    """The same memory, as a value of its own at which gradients stop."""
    if x.dtype[0] in "iu" or x.dtype == "bool":
        return x
    view = alias(x)
    gradients().detached.update(values_of([view]))
    if not shares_version:
        gradients().unversioned.update(values_of([view]))
    return view
