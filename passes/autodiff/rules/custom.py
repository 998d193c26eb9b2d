"""The rule of `ts.custom_gradient`: a copy of the program's own backward pass."""

from functools import reduce
from operator import or_

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, OpResult, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import NO_GRADIENT
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.types import BOOL
from tensorscript.passes.autodiff.expressions import Expr, without_symbols
from tensorscript.passes.autodiff.rules.table import RULES, Contributions, Step, operands_of


def _custom(step: Step) -> Contributions:
    """It runs only if a gradient is there, since it may do anything with zeros."""
    op, build = step.op, step.results[0].build
    assert isinstance(op, ops.CustomGradientOp)
    ends = ops.yielded(op.backward)
    optional = [at for at, it in enumerate(ends) if _may_be_none(it) and not _is_none(it)]
    if len(step.flags) < sum(g is not None for g in step.cotangents):
        found = _inlined(op, step, optional)
    else:
        types = [without_symbols(it.type) for it in operands_of(op)] + [BOOL] * len(optional)
        with build.inside(Block()) as then:
            made = zip(_inlined(op, step, optional), types, strict=True)
            build.add(ops.YieldOp, *(it.typed(wanted).value for it, wanted in made))
        with build.inside(Block()) as otherwise:
            zeros = [Expr(build, it).zeros().value for it in operands_of(op)]
            build.add(ops.YieldOp, *zeros, *[False] * len(optional))
        flag = reduce(or_, step.flags.values()).value
        results = build.add(ops.IfOp, flag, types=types, blocks=[then, otherwise])
        found = [Expr(build, it) for it in results]
    step.defined.update(zip(optional, found[len(ends) :], strict=True))
    return [None if _is_none(it) else g for g, it in zip(found, ends, strict=False)]


def _is_none(gradient: SSAValue) -> bool:
    return NO_GRADIENT in getattr(gradient.owner, "attributes", ())


def _choices(value: SSAValue) -> list[tuple[Block, SSAValue]]:
    """If a branch gives the value: each side, with what that yields."""
    if not (isinstance(value, OpResult) and isinstance(value.op, ops.IfOp)):
        return []
    return [(side.block, ops.yielded(side)[value.index]) for side in value.op.regions]


def _may_be_none(gradient: SSAValue) -> bool:
    return _is_none(gradient) or any(_may_be_none(it) for _, it in _choices(gradient))


def _is_defined(gradient: SSAValue, build: Builder) -> SSAValue:
    """A bool: whether the method has returned a tensor for this gradient, and not None."""
    if _is_none(gradient) or not _may_be_none(gradient):
        return build.operand(not _is_none(gradient))
    for side, value in _choices(gradient):
        end = structure.terminator(side)
        structure.add_operands(end, [_is_defined(value, Builder.before(end))])
    assert isinstance(gradient, OpResult)
    return structure.add_result(gradient.op, BOOL)


def _inlined(op: ops.CustomGradientOp, step: Step, optional: list[int]) -> list[Expr]:
    """The gradients, and then whether each of the `optional` ones is defined."""
    block, build = op.backward.block, step.results[0].build
    # The region may write its cotangents, and what it gives may be written later.
    seeds = [
        result.zeros() if g is None else g.copy()
        for result, g in zip(step.results, step.cotangents, strict=True)
    ]
    given = zip(block.args, [*step.results, *seeds], strict=False)
    values = {value: step.read(value).value for value in structure.captured_by(op)}
    values |= {argument: it.typed(argument.type).value for argument, it in given}
    for at, flag in enumerate(block.args[2 * len(seeds) :]):
        is_given = step.cotangents[at] is not None
        values[flag] = step.flags[at].value if at in step.flags else build.operand(is_given)
    for inner in structure.body_of(block):
        build.insert(inner.clone(values)).location = inner.location
    ends = [values.get(value, value) for value in ops.yielded(op.backward)]
    flags = [Expr(build, _is_defined(ends[at], build)) for at in optional]
    return [*(Expr(build, it).copy() for it in ends), *flags]


RULES[ops.CustomGradientOp] = _custom
# Its result has a gradient once something that has one is written into it.
RULES["stop_gradient"] = lambda step: []


def refusing(x: Expr, reason: str, hint: str) -> Expr:
    """The same tensor, with a `CompileError` for any derivative that reaches it."""
    build = x.build
    with build.inside(Block()) as body:
        build.add(ops.YieldOp, x.value)
    made = ops.CompositeOp.of([x.value], [x.value.type], [Region(body)], function="custom_gradient")
    made.attributes.update(reason=StringAttr(reason), hint=StringAttr(hint))
    return Expr(build, build.insert(made).results[0])
