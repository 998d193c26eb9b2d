"""When a set's order is kept, and the content of a virtual set.

A virtual set always has its layout (see `ir/objects/set_layout.py`). Run-time sets keep theirs only
if the program proves to show the order of one, so that testing membership costs nothing more.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeGuard

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.ir.objects import python_sets, set_layout
from tensorscript.ir.signature import specs


class SetEntries(dict[Hashable, Value]):
    """The content of a virtual set. A plain dict stands for one with an empty layout."""

    def __init__(self, keys: Iterable[Hashable], layout: Sequence[int] = ()) -> None:
        super().__init__(dict.fromkeys(keys))
        self.layout = layout

    @cached_property
    def is_ordered(self) -> bool:
        return all(map(python_sets.has_fixed_hash, self))

    @cached_property
    def whole_layout(self) -> list[int]:
        layout = list(self.layout)
        set_layout.catch_up(layout, list(self))
        return layout

    @cached_property
    def positions(self) -> Sequence[int]:
        """The keys' positions in the set's order, and a range if that is their own."""
        if self.is_ordered and len(self) > 1:
            python_sets.require_known_layout()
        found = set_layout.positions(self.whole_layout) if self.is_ordered else []
        return range(len(self)) if found == sorted(found) else found

    @cached_property
    def is_plain(self) -> bool:
        """Whether adding its keys one by one gives the same set, so that they describe it."""
        if not self.layout or not self.is_ordered:
            return True
        end = set_layout.HEADER + self.whole_layout[set_layout.SIZE]
        return self.whole_layout[:end] == SetEntries(self).whole_layout[:end]

    def in_order(self) -> list[Hashable]:
        keys = list(self)
        return [keys[position] for position in self.positions]


def as_entries(content: Mapping[Hashable, Value]) -> SetEntries:
    return content if isinstance(content, SetEntries) else SetEntries(content)


def entries_of(items: set[Hashable] | frozenset[Hashable]) -> SetEntries:
    """The content that stands for one of Python's sets."""
    is_ordered = all(map(python_sets.has_fixed_hash, items))
    return SetEntries(items, python_sets.layout_of(items) if is_ordered else ())


def python_set(cls: type, content: Mapping[Hashable, Value]) -> Value:
    """The set of Python's that a virtual one stands for."""
    return python_sets.make_set(cls, list(content), as_entries(content).layout)


def has_history(content: Value) -> TypeGuard[SetEntries]:
    """Whether it is a virtual set that its keys alone do not describe."""
    return isinstance(content, SetEntries) and not content.is_plain


def run_time_layout(content: Value) -> list[int]:
    """The layout with which a virtual table becomes a run-time one."""
    return list(content.layout) if has_history(content) and is_kept() else []


def is_kept() -> bool:
    """Whether run-time sets keep their order. If not, note that evaluation has relied on that."""
    speculation = session().speculation
    speculation.ignored_set_order |= not speculation.shows_set_order
    return speculation.shows_set_order


def note_shown() -> None:
    """Note that the program can tell the order of a run-time set."""
    python_sets.require_known_layout()
    speculation = session().speculation
    speculation.shows_set_order = True
    if speculation.ignored_set_order:
        speculation.ignored_set_order = False
        raise Restart(None)


def note_leaving(result: specs.Spec, given: Iterable[specs.Spec]) -> None:
    """Note that the caller sees the order of the result's sets, and of its own that changed."""
    families = session().identities.families
    origins = (
        part.origin
        for spec in given
        for part in specs.walk(spec)
        if isinstance(part, specs.Dict) and python_sets.is_ordered_set(part)
    )
    is_changed = any(origin in families and families[origin].changed for origin in origins)
    if is_changed or any(map(python_sets.is_ordered_set, specs.walk(result))):
        note_shown()
