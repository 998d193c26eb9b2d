"""The symbolic value of each int and each size, and the facts at the place being analysed."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, SIZE_MAX
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import INT, dims_of
from tensorscript.passes.sizes.facts import Facts
from tensorscript.passes.sizes.polynomials import Poly, Symbol, poly

# The least and the greatest that an element of an integer tensor can be.
Bounds = tuple[Poly, Poly]

_MOST_TERMS, _MOST_DEPTH, _MOST_FACTORS = 8, 3, 6


class State:
    """The polynomial of each int and size that the analysis has met, and the current facts.

    A value's entry holds wherever the value can be used. Shape rules take it as their `Sizes`.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.facts = Facts()
        # An int has one entry, and a tensor has one for each axis.
        self.entries: dict[SSAValue, tuple[Poly, ...]] = {}
        # What comparisons have asked, and could not be shown not to be negative.
        self.unproved: dict[Poly, None] = {}
        self.ranks: dict[SSAValue, int] = {}
        # For an operation with regions, the rank of the first value inside.
        self.starts: dict[Operation, int] = {}
        self._symbols: dict[tuple[SSAValue, int], Symbol] = {}
        for function in graph.functions.values():
            self._rank(function.body.block)
        taken = {dim for value in graph.inputs for dim in dims_of(value)}
        self._names = (name for n in itertools.count() if (name := f"s{n}") not in taken)

    def _rank(self, block: Block) -> None:
        for argument in block.args:
            self.ranks[argument] = len(self.ranks)
        for op in block.ops:
            if op.regions:
                self.starts[op] = len(self.ranks)
            for region in op.regions:
                self._rank(region.block)
            for result in op.results:
                self.ranks[result] = len(self.ranks)

    @cached_property
    def aliases(self) -> AliasDb:
        return AliasDb(self.graph)

    @contextmanager
    def within(self, facts: Facts) -> Iterator[Facts]:
        outer, self.facts = self.facts, facts
        try:
            yield facts
        finally:
            self.facts = outer

    def symbol(
        self, value: SSAValue, entry: int, *, is_size: bool = False, name: str = ""
    ) -> Symbol:
        """The unknown for one entry of a value. It is the same on each visit to a loop."""
        if (value, entry) not in self._symbols:
            self._symbols[value, entry] = Symbol(
                name or next(self._names),
                self.ranks[value],
                is_size=is_size or (value.type != INT and entry >= 0),
                origin=(value, entry),
            )
        return self._symbols[value, entry]

    def unknown(self, value: SSAValue) -> tuple[Poly, ...]:
        """The entries of a value of which only the type is known."""
        dims = (None,) if value.type == INT else dims_of(value)
        return tuple(
            poly(dim) if isinstance(dim, int) else self.symbol(value, axis).poly
            for axis, dim in enumerate(dims)
        )

    def dims(self, tensor: SSAValue) -> list[Poly]:
        resolve, entries = self.facts.resolve, self.entries.get(tensor, ())
        return [resolve(it) if it.constant is None else it for it in entries]

    def number(self, value: SSAValue) -> Poly:
        return self.facts.resolve(self.entries[value][0])

    def from_data(self) -> None:
        return None

    def assume_valid(self, value: SSAValue) -> None:
        """Learn that the value's entries are sizes, or that its entry fits in 64 bits."""
        limits = (INT_MIN, INT_MAX) if value.type == INT else (0, SIZE_MAX)
        for entry in self.entries[value]:
            if entry.constant is None:
                low, high = self.facts.interval(entry)
                if low < limits[0] or high > limits[1]:
                    self.facts.assume_between(entry, *limits)

    def elements(self, tensor: SSAValue, facts: Facts | None = None) -> Bounds | None:
        found: Bounds | None = (facts or self.facts).recall(("elements", tensor))
        return found

    def bound_elements(self, tensor: SSAValue, bounds: Bounds | None) -> None:
        if bounds is not None and not self.aliases.has_writers(tensor):
            self.facts.note(("elements", tensor), bounds)


def is_manageable(value: Poly) -> bool:
    """Whether a polynomial is small enough to keep. A symbol stands for any other."""
    if len(value.terms) > _MOST_TERMS or value.depth > _MOST_DEPTH:
        return False
    return all(len(monomial) <= _MOST_FACTORS for monomial in value.terms)
