"""The rule of `ts.custom_gradient`: a copy of the program's own backward pass."""

from functools import reduce
from operator import or_

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Region

from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import NO_GRADIENT
from tensorscript.ir.edit import structure
from tensorscript.passes.autodiff.expressions import Expr, without_symbols
from tensorscript.passes.autodiff.rules.table import RULES, Contributions, Step, operands_of


def _custom(step: Step) -> Contributions:
    """It runs only if a gradient is there, since it may do anything with zeros."""
    op, build = step.op, step.results[0].build
    assert isinstance(op, ops.CustomGradientOp)
    if len(step.flags) < sum(g is not None for g in step.cotangents):
        found = _inlined(op, step)
    else:
        types = [without_symbols(it.type) for it in operands_of(op)]
        with build.inside(Block()) as then:
            made = zip(_inlined(op, step), types, strict=True)
            build.add(ops.YieldOp, *(it.typed(wanted).value for it, wanted in made))
        with build.inside(Block()) as otherwise:
            build.add(ops.YieldOp, *(Expr(build, it).zeros().value for it in operands_of(op)))
        flag = reduce(or_, step.flags.values()).value
        results = build.add(ops.IfOp, flag, types=types, blocks=[then, otherwise])
        found = [Expr(build, it) for it in results]
    pairs = zip(found, ops.yielded(op.backward), strict=True)
    return [None if NO_GRADIENT in getattr(it.owner, "attributes", ()) else g for g, it in pairs]


def _inlined(op: ops.CustomGradientOp, step: Step) -> list[Expr]:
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
    return [Expr(build, values.get(value, value)).copy() for value in ops.yielded(op.backward)]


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
