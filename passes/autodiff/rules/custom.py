"""The rule of `ts.custom_gradient`: a copy of the program's own backward pass."""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Region

from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import add_check
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.passes.autodiff.doubts import has_any
from tensorscript.passes.autodiff.expressions import Expr
from tensorscript.passes.autodiff.rules.table import RULES, Contributions, Step

_ZEROS_OR_NONE = (
    "a `backward` method has got zeros, and compiled code cannot tell whether PyTorch would pass "
    "None for them. Leave out `set_materialize_grads(False)`"
)


def _custom(step: Step) -> Contributions:
    op = step.op
    assert isinstance(op, ops.CustomGradientOp)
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
        values[flag] = build.operand(step.cotangents[at] is not None)
        if flag.uses and at in step.doubtful:
            is_given = has_any(seeds[at]).item()
            add_check(build, is_given.value, UnsupportedLimitError, _ZEROS_OR_NONE)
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
