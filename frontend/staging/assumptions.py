"""What a stand-in assumed of memory, which only the finished graph or the caller can confirm."""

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
    """The entry's argument at this position is contiguous, and perhaps starts its storage."""

    position: int
    at_start: bool


@dataclass(frozen=True)
class NoComplexPart:
    """A part of a complex tensor may be contiguous in the graph, but in Python it never is."""

    made_contiguous: SSAValue


@dataclass(frozen=True)
class AliasReview:
    """A stand-in's own look at what the graph shares and writes."""

    run: Callable[[AliasDb], None]


def of_no_complex_part(made_contiguous: Tensor) -> Tensor:
    stage().assumptions.append(NoComplexPart(made_contiguous.value))
    return made_contiguous


def as_view_of(source: Tensor, copy: Tensor, function: str) -> Tensor:
    """`copy`, a fresh tensor, with a note that Python's `function` gives a view of `source`."""
    pairs = ((new.value, old.value) for new in copy.parts() for old in source.parts())
    stage().assumptions += [CopiedView(new, old, function) for new, old in pairs]
    return copy
