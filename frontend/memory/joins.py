"""Follows a fact about tensors through branches, loops, calls and lists.

Where all that meets at a join agrees, the fact costs nothing. Otherwise the graph carries it
beside the tensor, as one more result or argument, or in a list that mirrors the tensor's.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from tensorscript.frontend.memory.terms import Term, emitted, leaves_of
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import BOOL, INT, ListType, TensorType, innermost_type

# An operand of an operation: where a join's value comes from.
Source = tuple[Operation, int]


@dataclass(frozen=True)
class Fact:
    """A property of tensors. `rule(value, *details)` gives it for a tensor that is no join."""

    rule: Callable[..., Term]
    details: tuple[Hashable, ...] = ()
    # What it is of most tensors, and what to take it for where it cannot be followed.
    usual: bool | int = False
    unknown: bool | int = False


def _innermost(found: Attribute) -> Any:
    found = innermost_type(found)
    return (found.dtype, found.rank) if isinstance(found, TensorType) else None


def _mirrored(found: Attribute, fact: Fact) -> Attribute:
    if isinstance(found, ListType):
        return ListType(_mirrored(found.item, fact))
    return BOOL if isinstance(fact.usual, bool) else INT


class Joins:
    """Finds where the tensors at a graph's branches, loops, calls and lists come from."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def aliases(self) -> AliasDb:
        return AliasDb(self.graph)

    @cached_property
    def _calls(self) -> list[ops.CallOp]:
        return [op for op in self.graph.module.walk() if isinstance(op, ops.CallOp)]

    @cached_property
    def _types_in_outside_lists(self) -> set[Any]:
        calls = [op for op in self.graph.module.walk() if isinstance(op, ops.CallOutOp)]
        crossing = [*self.graph.inputs, *(v for op in calls for v in (*op.operands, *op.results))]
        return {_innermost(value.type) for value in crossing if isinstance(value.type, ListType)}

    def can_mirror(self, items: SSAValue) -> bool:
        """Whether the graph can keep a list of facts beside this list.

        It cannot for one from outside, and any list of that type may turn out to be that one.
        """
        return _innermost(items.type) not in self._types_in_outside_lists

    def is_given(self, value: SSAValue) -> bool:
        """Whether it is, as it stands, a tensor from the caller or from a Python callback."""
        op = value.owner
        if isinstance(op, ops.GetOp):
            return self.is_given(op.source) and not self._may_follow_a_store(op)
        return op is self.graph.block or isinstance(op, ops.CallOutOp)

    def _may_follow_a_store(self, read: ops.GetOp) -> bool:
        loops = [it for it in structure.ancestors(read) if isinstance(it, ops.LoopOp)]
        entry, spans = self.graph.entry, self.aliases.spans
        return any(
            not (entry.is_ancestor(store) and entry.is_ancestor(read))
            or read not in spans
            or spans[store] < spans[read]
            or any(loop.is_ancestor(store) for loop in loops)
            for store in self.changes(read.source)
            if isinstance(store, ops.SetOp | ops.AppendOp)
        )

    def is_join(self, value: SSAValue) -> bool:
        op = value.owner
        is_forwarded = isinstance(op, ops.RegionOp | ops.CallOp | ops.GetOp)
        is_named = isinstance(value, BlockArgument) or is_forwarded
        return is_named and not isinstance(op, ops.CompositeOp) and not self.is_given(value)

    def edges(self, join: SSAValue) -> list[Source]:
        """The operands, as (operation, position), that flow to a join.

        That is the result of a region or a call, or the argument of a block that is no entry.
        """
        assert isinstance(join, OpResult | BlockArgument)
        at, op = join.index, join.owner
        if isinstance(join, BlockArgument):
            holder = join.block.parent_op()
            if isinstance(holder, FuncOp):
                return [(call, at) for call in self.callers(holder)]
            assert holder is not None
            return [(holder, at + 1), (structure.terminator(join.block), at)]
        if isinstance(op, ops.CallOp):
            return [(structure.terminator(op.function().body.block), at)]
        assert isinstance(op, Operation)
        return [(structure.terminator(region.block), at) for region in op.regions]

    def callers(self, function: FuncOp) -> list[ops.CallOp]:
        return [call for call in self._calls if call.callee == function.sym_name]

    def changes(self, items: SSAValue) -> list[ops.ListWriteOp]:
        return [op for op in self.aliases.writers(items) if isinstance(op, ops.ListWriteOp)]

    def _stored(self, items: SSAValue) -> list[SSAValue]:
        return [op.item for op in self.changes(items) if isinstance(op, ops.SetOp | ops.AppendOp)]

    def just_stored(self, op: ops.GetOp) -> SSAValue | None:
        """The item that it reads, if its block has put that there and nothing else has since."""
        index = ops.constant_number(op.index)
        for change in self.changes(op.source):
            if (
                isinstance(change, ops.SetOp)
                and change.target is op.source
                and change.parent is op.parent
                and index is not None
                and ops.constant_number(change.index) == index
                and self.aliases.spans[change] < self.aliases.spans[op]
                and not self.aliases.is_written_between(op.source, change, op)
            ):
                return change.item
        return None

    def tensors_in(self, items: SSAValue) -> Iterator[SSAValue | None]:
        """The tensors that the list may hold, at any depth. None stands for any from outside."""
        if self.aliases.is_from_outside(items):
            yield None
        makers = [root.owner for root in self.aliases.roots(items)]
        lists = [op for op in makers if isinstance(op, ops.ListOp)]
        first = [v for op in sorted(lists, key=self.aliases.spans.__getitem__) for v in op.items]
        for item in dict.fromkeys([*first, *self._stored(items)]):
            yield from self.tensors_in(item) if isinstance(item.type, ListType) else [item]

    def sources(self, join: SSAValue) -> list[SSAValue | None]:
        """The tensors that it may be, or that it may hold if it is a list."""
        op = join.owner
        if isinstance(join.type, ListType) or isinstance(op, ops.GetOp):
            found = [*self.tensors_in(op.source if isinstance(op, ops.GetOp) else join)]
        elif isinstance(op, ops.LoopOp):
            found = [_carried(join)]
        else:
            found = [user.operands[at] for user, at in self.edges(join)]
        return [v for v in found if v is None or not isinstance(v.owner, ops.UndefinedOp)]


def _carried(result: SSAValue) -> SSAValue:
    """The body's argument for a loop's result."""
    assert isinstance(result, OpResult)
    return result.op.regions[0].block.args[result.index + 1]


class _MustCarry(Exception):
    """The graph is not changed on the strength of a guess."""


class Facts:
    """Computes and caches facts about tensors, through joins.

    Unless it `may_carry`, the graph is left alone and a join that disagrees is unknown.
    """

    def __init__(self, joins: Joins, *, may_carry: bool) -> None:
        self._joins, self._may_carry = joins, may_carry
        self._known: dict[Hashable, Any] = {}
        # How each join came out last, which keeps a chain of them from being tried over and over.
        self._guesses: dict[Hashable, Term | None] = {}
        self._is_guessing = False

    def remembered(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Cache `compute()`, until a guess about a join that it was computed under is dropped."""
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def of(self, value: SSAValue, fact: Fact) -> Term:
        if (value, fact) not in self._known:
            if isinstance(value.owner, ops.UndefinedOp):
                return fact.usual
            self._known[value, fact] = fact.rule(value, *fact.details)
        return self._known[value, fact]

    def agreed(self, join: SSAValue, fact: Fact) -> Term | None:
        """The one term that holds for all of a join's sources, if there is one."""
        guess = self._guesses.get((join, fact), fact.usual)
        for _ in range(2):
            if guess is None or not self._is_visible(guess, join):
                break
            others = self._other_terms(join, fact, guess)
            if not others:
                self._guesses[join, fact] = guess
                return guess
            guess = others.pop() if len(others) == 1 else None
        self._guesses[join, fact] = None
        return None

    def _other_terms(self, join: SSAValue, fact: Fact, guess: Term) -> set[Term | None]:
        """Those of the sources, if the join has the guess. A wrong guess leaves no trace."""
        count, was_guessing, self._is_guessing = len(self._known), self._is_guessing, True
        self._known[join, fact] = guess
        try:
            sources = self._joins.sources(join)
            others = {fact.unknown if v is None else self.of(v, fact) for v in sources} - {guess}
        except _MustCarry:
            others = {None}
        self._is_guessing = was_guessing
        while others and len(self._known) > count:
            self._known.popitem()
        return others

    def at_join(self, join: SSAValue, fact: Fact) -> Term:
        op = join.owner
        if isinstance(op, ops.LoopOp):
            inside = self.of(_carried(join), fact)
            if not (isinstance(inside, BlockArgument) and inside.block is op.body.block):
                return inside
            return op.results[inside.index - 1]
        if (found := self.agreed(join, fact)) is not None:
            return found
        if not self._may_carry or (
            isinstance(op, ops.GetOp) and not self._joins.can_mirror(op.source)
        ):
            return fact.unknown
        if self._is_guessing:
            raise _MustCarry
        return self._carry(join, fact)

    def _is_visible(self, term: Term, join: SSAValue) -> bool:
        """Whether the term's leaves are defined before the join, and stay what they are."""
        graph, op = self._joins.graph, join.owner
        holder = op if isinstance(op, Operation) else op.parent_op()
        if isinstance(holder, ops.RegionOp) and not isinstance(join.type, ListType):
            return not any(holder.is_ancestor(leaf.owner) for leaf in leaves_of(term))
        in_entry = graph.entry.is_ancestor(op)
        return all(in_entry and leaf.owner is graph.block for leaf in leaves_of(term))

    def _operand(self, value: SSAValue, fact: Fact, user: Operation) -> SSAValue:
        if isinstance(value.type, ListType):
            return self._mirror(value, fact)
        return emitted(self.of(value, fact), Builder.before(user))

    def _mirror(self, items: SSAValue, fact: Fact) -> SSAValue:
        if (items, fact, "mirror") not in self._known:
            self._carry(items, fact)
        for op in self._joins.changes(items):
            if (op, fact) not in self._known:
                self._known[op, fact] = None
                operands = self._operands(op, fact)
                Builder.before(op).add(type(op), *operands)
        found: SSAValue = self._known[items, fact, "mirror"]
        return found

    def _operands(self, op: Operation, fact: Fact) -> list[SSAValue]:
        return [v if v.type == INT else self._operand(v, fact, op) for v in op.operands]

    def _carry(self, value: SSAValue, fact: Fact) -> SSAValue:
        """The new value is known before its operands are, since they may depend on it."""
        op, found = value.owner, _mirrored(value.type, fact)
        key = (value, fact, "mirror") if isinstance(value.type, ListType) else (value, fact)
        if isinstance(op, ops.ValueOp):
            twin = Builder.before(op).insert(type(op).of([], [found]))
            self._known[key] = twin.result
            twin.operands = self._operands(op, fact)
            structure.move_before([twin], op)
            return twin.result
        if isinstance(op, ops.LoopOp):
            inside = self._mirror(_carried(value), fact)
            assert isinstance(inside, BlockArgument)
            return self._remember(key, op.results[inside.index - 1])
        edges = self._joins.edges(value)
        made = self._remember(key, self._widen(value, found))
        # Each place is taken first, since working out one operand may add others.
        places = [len(user.operands) for user, _ in edges]
        for user, _ in edges:
            structure.add_operands(user, [made])
        for (user, at), place in zip(edges, places, strict=True):
            operand = self._operand(user.operands[at], fact, user)
            user.operands[place] = operand
        return made

    def _remember(self, key: Hashable, value: SSAValue) -> SSAValue:
        self._known[key] = value
        return value

    def _widen(self, join: SSAValue, found: Attribute) -> SSAValue:
        """One more result or argument beside the join."""
        op = join.owner
        if isinstance(op, Operation):
            peers: Sequence[Operation] = [op]
            if isinstance(op, ops.CallOp):
                peers = self._joins.callers(self._joins.graph.functions[op.callee.data])
            return {peer: structure.add_result(peer, found) for peer in peers}[op]
        if isinstance(loop := op.parent_op(), ops.LoopOp):
            structure.add_result(loop, found)
        return op.insert_arg(found, len(op.args))
