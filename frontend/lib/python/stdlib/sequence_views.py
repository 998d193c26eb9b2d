"""Iteration over a class derived from `Sequence`, such as a model's view of its layers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.core.control import outcomes, tree
from tensorscript.frontend.core.objects import operators, sequences
from tensorscript.frontend.core.objects.sequences import Counted
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.staging.exceptions import PathEnded, Raises
from tensorscript.frontend.staging.numbers import IntLike, Staged, is_int
from tensorscript.frontend.staging.registry import from_source, method, raw
from tensorscript.frontend.staging.stage import tick
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.objects.futures import Raised
from tensorscript.ir.signature.specs import LITERALS

_MOST_UNROLLED_ITEMS = 1024


@dataclass(frozen=True, eq=False)
class _View(Counted):
    """A sequence of `count` objects. A loop over it is unrolled, and reads each in its turn."""

    sequence: Value
    count: int

    def container(self) -> Value:
        return (None,) * self.count

    def length(self) -> IntLike:
        count = invoke(len, self.sequence)
        assert is_int(count)
        return count

    def item_at(self, position: IntLike) -> Value:
        return invoke(_item, self.sequence, position)


@from_source
def _item(sequence: Any, position: int) -> Any:
    try:
        return sequence[position]
    except IndexError:
        raise UnsupportedLimitError("a sequence has fewer items than its `len` says") from None


@method(Sequence, "__iter__")
@raw
def iterate(sequence: Value) -> Value:
    """Python's own counts up to an IndexError, which would make the objects run-time values."""
    count = None
    with suppress(Raises, PathEnded, CompileError), tree.trial() as node:
        started, written = tick(), set[heap.Location]()
        heap.WRITES.append(written)
        try:
            found = _count_of_objects(sequence)
        finally:
            heap.WRITES.pop()
        # Python asks none of that, so asking must have no effect.
        is_idle = not node.block.first_op and not node.children
        if is_idle and all(owner.born > started for owner, _ in written):
            count = found
        raise PathEnded  # which discards the trial
    if count is None:
        return invoke(Sequence.__iter__, sequence)
    return sequences.new_iterator(_View(sequence, count))


def _count_of_objects(sequence: Value) -> int | None:
    """Its length, if that is known and short, and is where its items end, and they are objects."""
    count = invoke(len, sequence)
    if not isinstance(count, int) or not 0 < count <= _MOST_UNROLLED_ITEMS:
        return None
    if isinstance(operators.get_item(sequence, 0), (Staged, tuple, *LITERALS)):
        return None
    beyond = outcomes.outcome(lambda: operators.get_item(sequence, count), (IndexError,))
    return count if isinstance(beyond, Raised) else None
