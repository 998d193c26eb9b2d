"""Stages a loop as a `ts.loop`, finding what it carries by iterating to a fixed point."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.frontend.core.control import first_trips, paths, tree
from tensorscript.frontend.core.control.lessons import Lesson
from tensorscript.frontend.core.joins import identity, slots
from tensorscript.frontend.core.joins.leaves import Flattener, Leaves, defined, holds, leaf_types
from tensorscript.frontend.core.joins.slots import PAYLOAD, Layout, Slot
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.frontend.core.state.session import Label, require_shallow, session
from tensorscript.frontend.core.state.values import CONTENT, Unusable
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.numbers import (
    BoolLike,
    IntLike,
    bounds,
    counter_of,
    operand,
    same_int,
)
from tensorscript.frontend.staging.stage import Node, stage, tick
from tensorscript.ir import ops
from tensorscript.ir.builder import loop_body
from tensorscript.ir.dtypes import INT_MAX
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.types import BOOL, INT

UNBOUNDED = INT_MAX
_MOST_TRIPS = 2**62  # no loop runs this long, so counting its trips cannot overflow
_MOST_ROUNDS = 16
# A type that nests deeper in so many rounds does so for ever, and may double the cost of each.
_MOST_DEEPENINGS = 5
_MOST_PEELED_OPERATIONS, _MOST_PEELED_LEVELS = 400, 3
_UNSTABLE = Unusable(
    "this variable has a new type or structure on every trip of a loop",
    "Keep its type the same. For a linked structure, keep the nodes in a list and link by index.",
)

# From the trip's number to whether another may follow.
Body = Callable[[IntLike], BoolLike]


class _Again(Exception):
    """The layout has grown, so the body is evaluated anew."""


class Builds(Exception):
    """A signal that a loop builds settings, or an object's parts, and is better unrolled."""


class _Peel(Exception):
    """Only the first trip sees some type, and is better off outside the loop."""


@dataclass
class _Exit:
    """The paths that leave the loop for one label. They share the loop's slots where they fit."""

    label: Label
    paths: list[Node]
    own: Layout = field(default_factory=dict)


def _openings(spec: specs.Spec) -> int:
    """How many parts of it have a type or a length that comes only at run time."""
    return sum(isinstance(part, specs.Union | specs.List | specs.Dict) for part in specs.walk(spec))


def _depth(spec: specs.Spec) -> int:
    return 1 + max(map(_depth, specs.members(spec)), default=0)


class StagedLoop:
    """Compiles one loop to a `ts.loop`, by evaluating its body until the carried types settle.

    `seeds` are slots that the body assigns, which saves the round that would find them. `review`
    sees the number of operations in the final body, and may raise to discard it. A loop that
    `may_unroll` may raise `Builds`.
    """

    def __init__(
        self,
        body: Body,
        seeds: Sequence[Slot] = (),
        review: Callable[[int], None] = lambda size: None,
        *,
        may_unroll: bool = False,
    ) -> None:
        self._may_unroll = may_unroll
        self._body, self._seeds, self._review = body, seeds, review
        self._layout: Layout = {}
        self._deepenings: Counter[Slot] = Counter()
        self._since = 0
        self._may_peel = True
        self._only_ends = False
        around = session().loops.lessons
        self._lesson = around[-1].inner(session().site()) if around else Lesson()

    def run(self, trips: IntLike, go: BoolLike) -> None:
        go = paths.decided(go)
        if go is False or bounds(trips)[1] <= 0:
            return
        try:
            self._fixed_point(trips, go)
        except _Peel:
            self._may_peel = self._may_unroll = False
            self._lesson.clear()
            self._lesson = Lesson()
            paths.branch(go & (trips > 0), lambda: self._peeled(trips), lambda: None)

    def _peeled(self, trips: IntLike) -> None:
        body = self._body
        go = body(0)
        self._body = lambda trip: body(trip + 1)
        self.run(trips if same_int(trips, UNBOUNDED) else trips - 1, go)

    def _fixed_point(self, trips: IntLike, go: BoolLike) -> None:
        self._since, entry, self._ended = tick(), stage().node, Label()
        self._deepenings.clear()
        known = *self._seeds, *self._lesson.fields
        self._layout = {slot: self._seeded(slot, entry) for slot in known}
        for round_number in range(4 * _MOST_ROUNDS):
            try:
                with tree.trial(), self._round():
                    self._attempt(trips, go, give_up=round_number >= _MOST_ROUNDS)
                break
            except _Again:
                if self._may_wait():
                    self._leave_gap()
                    return
            except Restart as lesson:
                # A list that this loop made on entry can be remade here, without starting over.
                if not any(self._makes(slot, lesson.origin) for slot in self._layout):
                    raise
                self._layout = {s: slots.join_slot(s, [], 0, t) for s, t in self._layout.items()}
        else:
            raise CompileError(_UNSTABLE.reason, _UNSTABLE.hint)
        self._lesson.learn(self._layout, self._seeds)
        paths.resume(self._ended)

    def _may_wait(self) -> bool:
        """Whether the next round can wait for the next round of the loop around this one.

        In a deep nest whose types all grow, each level would else evaluate all below it again.
        """
        around = session().loops.lessons
        is_first = bool(around) and around[-1].rounds == self._lesson.rounds == 1
        is_deep = self._lesson.height > _MOST_PEELED_LEVELS
        return is_first and is_deep and self._only_ends and session().outside.in_entry_function

    def _leave_gap(self) -> None:
        """Give the slots their types so far and no values. The outer round is thrown away."""
        self._lesson.learn(self._layout, self._seeds)
        session().loops.lessons[-1].has_gap = True
        stage().spoil_records()
        types = leaf_types(slots.layout_spec(self._layout))
        slots.restore_slots(self._layout, iter(defined([None] * len(types), types)))

    @contextmanager
    def _round(self) -> Iterator[None]:
        around, budget = session().loops.lessons, session().speculation.budget
        granted = budget.granted
        self._lesson.start_round(self._since)
        around.append(self._lesson)
        for height, lesson in enumerate(reversed(around), 1):
            lesson.height = max(lesson.height, height)
        try:
            yield
        except Exception:
            self._lesson.drop_objects(self._since)
            budget.granted = granted
            raise
        finally:
            around.pop()

    def _makes(self, slot: Slot, origin: Hashable) -> bool:
        is_fixed = slot[1] is CONTENT and isinstance(heap.read(*slot), tuple)
        return is_fixed and getattr(self._layout[slot], "origin", False) == origin

    def _seeded(self, slot: Slot, entry: Node) -> specs.Spec:
        spec = slots.join_slot(slot, [entry], self._since)
        # A leaf that the body updates in place must stay itself, since it has the `grad`.
        if isinstance(spec, specs.Constant) and gradients().is_own_leaf(spec.value):
            return spec
        learned = self._lesson.spec_of(slot, is_variable=slot in self._seeds)
        if learned is not None and holds(learned, spec):
            return slots.join_slot(slot, [entry], self._since, learned)
        wider = specs.widened(spec)
        options = (
            [*map(specs.widened, wider.options)] if isinstance(wider, specs.Union) else [wider]
        )
        is_plain = all(isinstance(it, specs.Number) or specs.as_one_tensor(it) for it in options)
        return specs.join_all(options) if is_plain else spec

    def _attempt(self, trips: IntLike, go: BoolLike, *, give_up: bool) -> None:
        entry, location = stage().node, stage().builder.location
        types = leaf_types(slots.layout_spec(self._layout))
        initial = list(chain(*self._flatten(self._layout, once=True).values()))

        head = stage().node = Node(entry, loop_body(types))
        try:
            counter, *carried = head.block.args
            slots.restore_slots(self._layout, iter(carried))
            trip = counter_of(counter, trips, min(bounds(trips)[1], _MOST_TRIPS) - 1)
            again = Label()
            paths.arrive(again, lambda: self._body(trip))
            groups = paths.by_label(tree.live_paths(head))
            continuing = groups.pop(again, [])
            self._only_ends = not groups
            self._grow(entry, continuing, again, give_up=give_up)
            if self._lesson.has_gap:
                raise _Again
            body = [op for node in tree.nodes_below(head) for op in node.block.walk()]
            self._review(size := len(body))
            if self._may_unroll and self._needs_no_data(initial, head, body):
                raise Builds
            is_small = (
                size <= _MOST_PEELED_OPERATIONS and self._lesson.height <= _MOST_PEELED_LEVELS
            )
            if self._may_peel and is_small and self._settles(continuing):
                raise _Peel
            exits = [self._plan_exit(entry, label, found) for label, found in groups.items()]
            stage().builder.location = location
            extra = self._close_body(entry, head, continuing, exits, types)
        except BaseException:
            tree.discard(head)
            raise

        stage().node = entry
        start = defined([*initial, operand(0), *[None] * (len(extra) - 1)], [*types, *extra])
        operands = operand(trips), operand(go), *start
        results = stage().builder.add(
            ops.LoopOp, *operands, types=[*types, *extra], blocks=[head.block]
        )
        slots.restore_slots(self._layout, iter(results))
        endless = (
            same_int(trips, UNBOUNDED) and go is True and all(p.payload is True for p in continuing)
        )
        self._leave(results[len(types) :], exits, ends=not endless)

    def _grow(self, entry: Node, continuing: list[Node], again: Label, *, give_up: bool) -> None:
        written = slots.written_slots(continuing, entry, self._since, again)
        if self._may_unroll and any(self._builds(slot, entry, continuing) for slot in written):
            raise Builds
        if self._may_peel and any(self._is_set_up(slot, entry, continuing) for slot in written):
            raise _Peel
        grown = dict(self._layout)
        for slot in written:
            known = self._layout.get(slot, specs.NEVER)
            starts = [] if slot in self._layout else [entry]
            grown[slot] = slots.join_slot(slot, [*starts, *continuing], self._since, known)
            require_shallow(grown[slot])
            if grown[slot] is not known and _depth(grown[slot]) > _depth(known):
                self._deepenings[slot] += 1
            is_endless = give_up or self._deepenings[slot] > _MOST_DEEPENINGS
            if is_endless and grown[slot] != known and slot[1] is not CONTENT:
                grown[slot] = specs.Constant(_UNSTABLE)
        # A slot that holds one constant throughout changes nothing that the body has seen.
        stable = all(
            self._layout.get(slot, spec if isinstance(spec, specs.Constant | specs.Never) else None)
            == spec
            and (slot in self._layout or self._unchanged(slot, entry, spec))
            for slot, spec in grown.items()
        )
        self._layout = grown
        if not stable:
            raise _Again

    def _needs_no_data(self, initial: Leaves, head: Node, body: list[Operation]) -> bool:
        # The branches are still open, so their conditions are no operands yet.
        held = [node.condition for node in tree.nodes_below(head)]
        return first_trips.needs_no_data([*initial, *held], head.block, body)

    def _builds(self, slot: Slot, entry: Node, continuing: list[Node]) -> bool:
        """Whether the loop adds objects to a list that is virtual so far."""
        if slot[1] is not CONTENT or not isinstance(heap.held_at(entry, slot), tuple):
            return False
        both = slots.join_slot(slot, [entry, *continuing], self._since)
        return first_trips.collects_objects(slot, both)

    def _is_set_up(self, slot: Slot, entry: Node, continuing: list[Node]) -> bool:
        """Whether the first trip makes or fills an object that holds tensors, such as a cache."""
        after = slots.join_slot(slot, continuing, self._since)
        both = slots.join_slot(slot, [entry], self._since, after)
        opens = _openings(both) > _openings(after)
        return opens and first_trips.holds_tensors_of_an_object(slot, after)

    def _unchanged(self, slot: Slot, entry: Node, spec: specs.Spec) -> bool:
        return slots.join_slot(slot, [entry], self._since) == spec

    def _settles(self, continuing: list[Node]) -> bool:
        """Whether some slot is a union only because of its value on entry."""
        return any(
            isinstance(spec, specs.Union)
            and not isinstance(slots.join_slot(slot, continuing, self._since), specs.Union)
            for slot, spec in self._layout.items()
            if continuing
        )

    def _plan_exit(self, entry: Node, label: Label, found: list[Node]) -> _Exit:
        planned = _Exit(label, found)
        for slot in [*slots.written_slots(found, entry, self._since, label), PAYLOAD]:
            spec = slots.join_slot(slot, found, self._since)
            if slot not in self._layout or not holds(self._layout[slot], spec):
                planned.own[slot] = spec
        flattener = Flattener(self._since)
        for path in found:
            stage().node = path
            slots.flatten_slots(planned.own, flattener)
        return self._plan_exit(entry, label, found) if flattener.converted else planned

    def _close_body(
        self,
        entry: Node,
        head: Node,
        continuing: list[Node],
        exits: list[_Exit],
        types: list[Attribute],
    ) -> list[Attribute]:
        """Yield from every path, and give the types of the status and the exits' own slots."""
        own_types = [leaf_types(slots.layout_spec(planned.own)) for planned in exits]
        extra = [INT, *chain(*own_types)]
        arguments = iter(head.block.args[1:])
        unchanged = {
            slot: [next(arguments) for _ in spec.leaves] for slot, spec in self._layout.items()
        }
        results: dict[Node, Leaves] = {}
        for path in continuing:
            stage().node = path
            row = [operand(path.payload), *chain(*self._flatten(self._layout).values()), operand(0)]
            results[path] = [*row, *[None] * (len(extra) - 1)]
        for number, planned in enumerate(exits):
            for path in planned.paths:
                stage().node = path
                shared = {s: t for s, t in self._layout.items() if self._shares(s, planned)}
                leaves = self._flatten({**shared, **planned.own}, once=True)
                row = [operand(False)]
                row += chain(*(leaves[s] if s in shared else unchanged[s] for s in self._layout))
                row += [operand(number + 1), *[None] * sum(map(len, own_types[:number]))]
                row += chain(*(leaves[slot] for slot in planned.own))
                results[path] = [*row, *[None] * (1 + len(types) + len(extra) - len(row))]
        for target in slots.moves_below(results, entry, self._since):
            entry.known["moved", target] = target
        yielded = [BOOL, *types, *extra]
        closed = tree.close(head, results, yielded) or [None] * len(yielded)
        stage().builder.add(ops.YieldOp, *defined(closed, yielded))
        for added in extra:
            head.block.insert_arg(added, len(head.block.args))
        return extra

    def _shares(self, slot: Slot, planned: _Exit) -> bool:
        if slot in planned.own:
            return False
        spec = slots.join_slot(slot, [stage().node], self._since)
        return spec != specs.NEVER and holds(self._layout[slot], spec)

    def _flatten(self, layout: Layout, *, once: bool = False) -> dict[Slot, Leaves]:
        """The leaves on the current path, which runs only `once` if it enters or leaves."""
        flattener = Flattener(self._since)
        leaves = slots.flatten_slots(layout, flattener)
        if flattener.converted:
            self._carry_conversions(flattener.converted)
            return self._flatten(layout, once=once)
        slots.commit_moves(flattener)
        for target in flattener.moved:
            if target.born < self._since and not once:
                identity.mark_shared(target.origin)
        return leaves

    def _carry_conversions(self, converted: Sequence[Slot]) -> None:
        """What has just taken its run-time form must have that form on every trip."""
        path, grown = stage().node, dict(self._layout)
        for slot in [*self._layout, *(slot for slot in converted if slot[0].born < self._since)]:
            grown[slot] = slots.join_slot(slot, [path], self._since, grown.get(slot, specs.NEVER))
        if grown != self._layout:
            self._layout = grown
            raise _Again

    def _leave(self, results: Sequence[SSAValue], exits: list[_Exit], *, ends: bool) -> None:
        status, *leaves = results
        layouts = {planned.label: planned.own for planned in exits}
        if ends or not exits:
            paths.dispatch(status, {self._ended: {}, **layouts}, iter(leaves))
        else:
            paths.dispatch(stage().pure(ops.SubOp, status, 1), layouts, iter(leaves))
