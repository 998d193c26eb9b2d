"""What an inner loop has found that it carries, for when an outer loop's body is evaluated again.

Without this, each level of a nest would double the rounds of those inside it.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tensorscript.frontend.core.joins.slots import Layout, Slot
from tensorscript.ir.signature import specs


@dataclass
class Lesson:
    """The layout on which a loop last settled, and the lessons of the loops in its body."""

    # Variables go by name, since each round may make their frame anew.
    variables: dict[str, specs.Spec] = field(default_factory=dict)
    fields: Layout = field(default_factory=dict)
    # How many loops deep it is, counting itself.
    height: int = 0
    # When the loop began, in the round that is under way.
    since: int = 0
    # The rounds that have begun, and whether the latest has left an inner loop out.
    rounds: int = 0
    has_gap: bool = False
    _inner: dict[Hashable, "Lesson"] = field(default_factory=dict)
    _visits: Counter[Hashable] = field(default_factory=Counter)

    def inner(self, site: Hashable) -> "Lesson":
        """The lesson of the loop that this round meets next, at this site."""
        self._visits[site] += 1
        return self._inner.setdefault((site, self._visits[site]), Lesson())

    def start_round(self, since: int) -> None:
        self.since, self.has_gap = since, False
        self.rounds += 1
        self._visits.clear()

    def learn(self, layout: Layout, seeds: Sequence[Slot]) -> None:
        self.variables = {slot[1]: layout[slot] for slot in seeds}
        self.fields = {slot: spec for slot, spec in layout.items() if slot not in seeds}

    def drop_objects(self, since: int) -> None:
        """Have the inner loops forget the objects that a discarded round has made."""
        for inner in self._inner.values():
            inner.fields = {slot: it for slot, it in inner.fields.items() if slot[0].born < since}
            inner.drop_objects(since)

    def clear(self) -> None:
        self.variables, self.fields, self._inner = {}, {}, {}

    def spec_of(self, slot: Slot, *, is_variable: bool) -> specs.Spec | None:
        """The slot's spec, unless that names a value or a size of the round that found it."""
        spec = self.variables.get(slot[1]) if is_variable else self.fields.get(slot)
        return spec if spec is not None and all(map(_outlasts_round, specs.walk(spec))) else None


def _outlasts_round(part: specs.Spec) -> bool:
    if isinstance(part, specs.Tensor):
        return not any(isinstance(dim, str) for dim in part.dims)
    if isinstance(part, specs.Constant):
        return type(part.value) in specs.LITERALS
    return True
