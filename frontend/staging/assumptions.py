"""Assumptions that stand-ins make about memory, for the finished graph or the caller to confirm."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.analysis.aliases import AliasDb


@dataclass(frozen=True)
class CopiedView:
    """A result that is a view in Python, and a copy in the graph."""

    copy: SSAValue
    source: SSAValue
    function: str


@dataclass(frozen=True)
class ArgumentLayout:
    """The assumption that an argument is contiguous and, with `at_start`, starts its storage."""

    position: int
    at_start: bool


@dataclass(frozen=True)
class NoComplexPart:
    """The assumption that a value is not the real or imaginary part of a complex tensor.

    Such a part may be contiguous in the graph, but in Python it never is.
    """

    made_contiguous: SSAValue


@dataclass(frozen=True)
class AliasReview:
    """A check that a stand-in runs on the finished graph's alias database."""

    run: Callable[[AliasDb], None]


def of_no_complex_part(made_contiguous: Tensor) -> Tensor:
    stage().assumptions.append(NoComplexPart(made_contiguous.value))
    return made_contiguous


def as_view_of(source: Tensor, copy: Tensor, function: str) -> Tensor:
    """Return the fresh tensor `copy`, and note that Python's `function` gives a view instead."""
    pairs = ((new.value, old.value) for new in copy.parts() for old in source.parts())
    stage().assumptions += [CopiedView(new, old, function) for new, old in pairs]
    return copy
