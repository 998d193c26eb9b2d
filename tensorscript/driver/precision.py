"""Reads the `precision` and `keep_float32` options, and applies them to a program's graphs."""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from tensorscript.ir.errors import ArgumentError

if TYPE_CHECKING:
    from tensorscript.ir.graph import Graph

PRECISIONS = ("float32", "bfloat16", "int8", "int4")


@dataclass(frozen=True)
class Precision:
    """How weights are to be stored, and the patterns of those that are to stay as they are."""

    name: str = "float32"
    kept: tuple[str, ...] = ()

    @classmethod
    def of(cls, precision: str | None, keep_float32: Iterable[str] = ()) -> "Precision":
        if precision is not None and precision not in PRECISIONS:
            choices = ", ".join(PRECISIONS)
            raise ArgumentError(f"unknown precision {precision!r:.60}: choose from {choices}")
        is_one = isinstance(keep_float32, str) or not isinstance(keep_float32, Iterable)
        kept = (keep_float32,) if is_one else tuple(keep_float32)
        if not all(isinstance(pattern, str) for pattern in kept):
            raise ArgumentError(f"keep_float32 takes names of layers, but got {keep_float32!r:.60}")
        return cls(precision or "float32", tuple(map(str, kept)))

    def apply(self, graphs: "Collection[Graph]") -> list[str]:
        """Round the weights of graphs that no pass has run on. Gives the names of those rounded."""
        if self.name == "float32":
            return []
        from tensorscript.backends.native.passes.derived_weights import fold_derived_weights
        from tensorscript.passes.weights.precision import BITS, Rounding

        names = [name for graph in graphs for name in graph.weights]
        for pattern in self.kept:
            _require_match(pattern, names)
        rounding = Rounding(BITS[self.name], lambda name: any(_names(it, name) for it in self.kept))
        for graph in graphs:
            fold_derived_weights(graph, is_early=True)
            rounding.run(graph)
        return list(rounding.rounded)


def _names(pattern: str, weight: str) -> bool:
    """Whether a pattern names the weight, or a layer that holds it.

    A weight that is computed from others has their names, joined by `+`.
    """
    return any(
        name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        for name in weight.split("+")
    )


def _require_match(pattern: str, weights: Collection[str]) -> None:
    if not any(_names(pattern, weight) for weight in weights):
        layers = {weight.rpartition(".")[0] or weight for weight in weights}
        near = difflib.get_close_matches(pattern, sorted(layers), cutoff=0)
        raise ArgumentError(
            f"keep_float32 has {pattern!r}, but the program uses no such layer or weight."
            + (f" The nearest are {', '.join(near)}." if near else "")
        )
