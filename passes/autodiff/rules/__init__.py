"""The derivative of each operation that computes, in one file for each family.

A rule gives the gradients of an operation's operands, in operations that have rules themselves.
"""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError
from tensorscript.ir.locations import error_at
from tensorscript.passes.autodiff.rules import (  # noqa: F401
    assembling,
    custom,
    fourier,
    layers,
    linalg,
    linear,
    reductions,
    windows,
)
from tensorscript.passes.autodiff.rules.elementwise import is_bounded, is_elementwise, push_forward
from tensorscript.passes.autodiff.rules.table import (
    CONDITIONS,
    RESULTS,
    RULES,
    Contributions,
    Step,
    holds_floats,
    key_of,
    operands_of,
)

__all__ = [
    "Step",
    "extra_results",
    "has_rule",
    "holds_floats",
    "is_bounded",
    "is_elementwise",
    "operands_of",
    "pull_back",
    "push_forward",
]


def has_rule(op: Operation) -> bool:
    key = key_of(op)
    return key in RULES and (key not in CONDITIONS or CONDITIONS[key](op))


def extra_results(op: Operation) -> Sequence[SSAValue]:
    """The results of a composite that its rule does not know."""
    return op.results[RESULTS.get(key_of(op), len(op.results)) :]


def pull_back(step: Step) -> Contributions:
    if not has_rule(step.op):
        raise _missing(step.op)
    return RULES[key_of(step.op)](step)


def _missing(op: Operation) -> CompileError:
    if isinstance(op, ops.PythonCallOp):
        return error_at(
            op,
            "a call into Python cannot be differentiated",
            "Compile the function too, or give it a backward pass as a torch.autograd.Function.",
        )
    if ops.composite_name(op) == "custom_gradient":
        reason, hint = (getattr(op.attributes.get(it), "data", "") for it in ("reason", "hint"))
        return error_at(op, reason or "the backward pass of this function is not known", hint)
    name = op.function.data if isinstance(op, ops.CompositeOp) else op.name
    return error_at(
        op,
        f"{name}, which this line uses, has no derivative",
        "Detach its operand to take its result as a constant, or write the line in another way.",
    )
