"""The table of rules, and what a rule is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.types import FLOAT, TensorType, innermost_type
from tensorscript.passes.autodiff.contributions import Contribution
from tensorscript.passes.autodiff.expressions import Expr


def holds_floats(found: Attribute) -> bool:
    inner = innermost_type(found)
    return inner == FLOAT or (isinstance(inner, TensorType) and "float" in inner.dtype)


def operands_of(op: Operation) -> Sequence[SSAValue]:
    """The operands that a rule gives contributions for."""
    return op.inputs() if isinstance(op, ops.CustomGradientOp) else op.operands


@dataclass(frozen=True)
class Step:
    """An operation whose gradient is wanted.

    Attributes:
        cotangents: one for each result, or None if no gradient has reached it.
        wanted: for each operand, whether it needs a contribution.
        read: gives a value as it was when the operation ran.
        is_certain: whether no element of a cotangent is a zero that stands for none.
        flags: for each result whose cotangent may stand for none, a bool that holds if it is real.
        defined: the rule adds a bool for each operand whose contribution may stand for none.
    """

    op: Operation
    cotangents: Sequence[Expr | None]
    wanted: Sequence[bool]
    read: Callable[[SSAValue], Expr]
    is_certain: bool
    flags: Mapping[int, Expr] = field(default_factory=dict)
    defined: dict[int, Expr] = field(default_factory=dict)

    @cached_property
    def operands(self) -> list[Expr]:
        return [self.read(value) for value in operands_of(self.op)]

    @cached_property
    def results(self) -> list[Expr]:
        return [self.read(value) for value in self.op.results]

    @property
    def g(self) -> Expr:
        """The cotangent of the first result, for an operation that has no other with one."""
        assert self.cotangents[0] is not None
        return self.cotangents[0]

    def setting(self, name: str) -> int | float:
        """A property that is a number, or a composite's setting, which must be a constant."""
        if isinstance(self.op, ops.CompositeOp):
            return self.op.settings()[name]
        found: int = getattr(self.op, name).data
        return found

    @property
    def axis(self) -> int:
        return int(self.setting("axis"))

    def each(self, *parts: Callable[[], Contribution]) -> "Contributions":
        """The contributions of the first operands, of which only the wanted ones are computed."""
        return [
            part() if wanted else None for part, wanted in zip(parts, self.wanted, strict=False)
        ]


# One for each of the first operands. It has that operand's shape.
Contributions: TypeAlias = Sequence[Contribution | None]
Rule: TypeAlias = Callable[[Step], Contributions]
# The class of an operation, or the name of a composite.
Key: TypeAlias = type[Operation] | str

RULES: dict[Key, Rule] = {}
# How many results a composite's rule knows, if not one. The front end may have added others.
RESULTS: dict[Key, int] = {}
CONDITIONS: dict[Key, Callable[[Operation], bool]] = {}


def key_of(op: Operation) -> Key:
    return ops.composite_name(op) or type(op)


def rule(
    *keys: Key, results: int = 1, applies: Callable[[Operation], bool] | None = None
) -> Callable[[Rule], Rule]:
    """Register the reverse rule of some operations, or of those of them that it `applies` to."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, function))
        RESULTS.update(dict.fromkeys(keys, results))
        CONDITIONS.update(dict.fromkeys(keys, applies) if applies else {})
        return function

    return register
