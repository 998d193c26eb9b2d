"""Records one call's evaluation, and repeats it for another call."""

from collections.abc import Callable, Hashable, Reversible, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.core.control import tree
from tensorscript.frontend.core.memo import surroundings
from tensorscript.frontend.core.memo.copying import Copier
from tensorscript.frontend.core.memo.forms import Forms, Unusual
from tensorscript.frontend.core.memo.questions import Question, Recorder, outside
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import limits
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import HeapObject, Instance, Value
from tensorscript.frontend.staging import memory_notes
from tensorscript.frontend.staging.assumptions import CopiedView, NoComplexPart
from tensorscript.frontend.staging.memory_notes import Made, notes
from tensorscript.frontend.staging.stage import MISSING, Call, Span, skip_ticks, stage, tick
from tensorscript.ir import ops
from tensorscript.ir.signature.inference import is_module
from tensorscript.ir.xdsl_shortcuts import splice

T = TypeVar("T")


@dataclass(frozen=True)
class _Notes:
    """What stand-ins have noted of a call's operations, for when the graph is finished."""

    made: list[tuple[SSAValue, Made]]
    reshapes: list[ops.ViewOrCopyOp]
    questions: list[memory_notes.Question]
    spans: list[Span]
    calls: list[Call]
    assumptions: list[CopiedView | NoComplexPart]

    @staticmethod
    def _tables() -> list[Sized]:
        found, here = notes(), stage()
        return [
            found.made,
            found.reshapes,
            found.questions,
            here.spans,
            here.calls,
            here.assumptions,
        ]

    @classmethod
    def counts(cls) -> list[int]:
        return [len(table) for table in cls._tables()]

    @classmethod
    def since(cls, before: list[int]) -> "_Notes":
        """Those that came after these `counts`, unless their operations have been discarded."""
        added = (now - then for now, then in zip(cls.counts(), before, strict=True))

        def newest(table: Reversible[T], subject: Callable[[T], Operation | Block]) -> list[T]:
            found = list(islice(reversed(table), next(added)))[::-1]
            return [note for note in found if subject(note).parent is not None]

        return cls(
            newest(notes().made.items(), lambda note: note[0].owner),
            newest(notes().reshapes, lambda op: op),
            newest(notes().questions, lambda note: note.placeholder.op),
            newest(stage().spans, lambda span: span.first),
            newest(stage().calls, lambda call: call.last),
            newest(stage().assumptions, _assumed_of),
        )

    def add(self) -> None:
        notes().made.update(self.made)
        notes().reshapes.update(dict.fromkeys(self.reshapes))
        notes().questions += self.questions
        stage().spans += self.spans
        stage().calls += self.calls
        stage().assumptions += self.assumptions


def _assumed_of(assumption: object) -> Operation | Block:
    if isinstance(assumption, CopiedView):
        return assumption.copy.owner
    if isinstance(assumption, NoComplexPart):
        return assumption.made_contiguous.owner
    raise Unusual


@dataclass(frozen=True)
class _Effects:
    """What a call has changed in the objects that were there before it."""

    writes: list[tuple[HeapObject, str, Value]]
    resized: list[HeapObject]

    def apply(self) -> None:
        session().loops.resized += self.resized
        for owner, key, value in self.writes:
            if isinstance(owner, Instance):
                containers.set_field(owner, key, value)
            else:
                assert isinstance(value, tuple | dict)
                containers.set_content(owner, value)


@dataclass(frozen=True, eq=False)
class Record:
    """One evaluation of a call: what it depended on, and what it made."""

    forms: Forms
    questions: list[Question]
    birth_order: Hashable
    # The caller's module, and the ticks that the call took.
    path: str
    ticks: range
    operations: list[Operation]
    known: dict[Hashable, Value]
    notes: _Notes
    effects: _Effects
    result: Value

    def repeat(self, forms: Forms) -> Value:
        """Evaluate a call whose arguments had the recorded `forms`, or give MISSING if it differs.

        It is unusual if no call can repeat this one.
        """
        copier, builder = Copier(self.ticks.start), stage().builder
        location = builder.location
        try:
            if not self._has_same_answers(forms, copier):
                return MISSING
        finally:
            builder.location = location
        block = Block()
        copier.start_at(skip_ticks(len(self.ticks)))
        try:
            copier.add_operations(self.operations, block)
            result, noted, effects = copier.copy((self.result, self.notes, self.effects))
        except Unusual:
            block.drop_all_references()
            raise
        splice(block, builder.block)
        noted.add()
        effects.apply()
        for log in session().outside.gradients.emitted.values():
            log.update([new for old, new in copier.operations if old in log])
        for fact in self.known.items():
            # The others are about objects that did not outlast the call.
            with suppress(Unusual):
                stage().node.known.update([copier.copy(fact)])
        limits.count_copy(skipped=len(self.ticks), operations=len(copier.operations))
        return result

    def _has_same_answers(self, forms: Forms, copier: Copier) -> bool:
        """Ask the questions in their order, which leaves the guards that evaluating would."""
        copier.paths[self.path] = _callers_path()
        self._pair(forms, copier, 0)
        for question in self.questions:
            count = len(forms.parts)
            if question.location is not None:
                stage().builder.location = copier.location(question.location)
            try:
                answer = question.ask(*map(copier.copy, question.about))
                if forms.of(answer, question.is_live) != question.answer:
                    return False
            except Unusual:
                return False
            if len(forms.parts) > count:
                self._pair(forms, copier, count)
        return forms.birth_order() == self.birth_order

    def _pair(self, forms: Forms, copier: Copier, start: int) -> None:
        copier.pair(self.forms.parts, forms.parts)
        name = session().outside.name
        for old, new in zip(
            self.forms.parts[start : len(forms.parts)], forms.parts[start:], strict=True
        ):
            if is_module(old):
                copier.paths[name(old, self.path)] = name(new, _callers_path())


def _callers_path() -> str:
    frames = session().frames
    return frames[-1].module_path if frames else ""


def record(forms: Forms, evaluate: Callable[[], Value]) -> tuple[Value, Record | None]:
    """The value of a call with arguments of these `forms`, and its record unless it is unusual."""
    recorder, counts = Recorder(forms), _Notes.counts()
    before = surroundings.settings(), surroundings.context(), surroundings.sizes()
    resized = len(session().loops.resized)
    with tree.apart() as node, outside().recording(recorder):
        result = evaluate()
        is_straight = stage().node is node and not node.children
        operations = list(node.block.ops)
    ticks = range(recorder.started, tick())
    has_moved = any(part.was_moved for part in forms.parts if isinstance(part, HeapObject))
    if recorder.is_spoiled or not is_straight or has_moved:
        return result, None
    if (surroundings.settings(), surroundings.context(), surroundings.sizes()) != before:
        return result, None
    try:
        noted = _Notes.since(counts)
    except Unusual:
        return result, None
    effects = _Effects(
        [(*place, value) for place, value in node.writes.items() if place[0].born < ticks.start],
        [it for it in session().loops.resized[resized:] if it.born < ticks.start],
    )
    asked = forms, recorder.questions, forms.birth_order(), _callers_path(), ticks
    return result, Record(*asked, operations, node.known, noted, effects, result)
