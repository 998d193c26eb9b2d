"""Forward mode: computes the tangent of each active value beside it."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.builder import Builder
from tensorscript.ir.types import ListType
from tensorscript.passes.autodiff import rules
from tensorscript.passes.autodiff.activity import Activity, is_list
from tensorscript.passes.autodiff.contributions import dense
from tensorscript.passes.autodiff.expressions import Expr
from tensorscript.passes.autodiff.history import History
from tensorscript.passes.autodiff.marks import variable
from tensorscript.passes.autodiff.mirror import Mirror
from tensorscript.passes.autodiff.shadows import mapped

# The tangent of their result is the same operation on their operands' tangents.
_LINEAR = (
    ops.ViewOp,
    ops.ViewOrCopyOp,
    ops.CopyOp,
    ops.FullOp,
    ops.ItemOp,
    ops.ConcatOp,
    ops.GatherOp,
    ops.FourierOp,
    ops.ConcatListOp,
    ops.FromListOp,
    ops.ToListOp,
    ops.WriteOp,
    ops.ScatterOp,
)
_SUMS = (ops.ReduceOp, ops.ScanOp, ops.PoolOp)
_BILINEAR = (ops.MatmulOp, ops.ConvOp)


def copied(value: Expr) -> Expr:
    """A copy of a number, a tensor, or a list with its items."""
    found = value.value.type
    return mapped(value, found.item, copied) if isinstance(found, ListType) else value.copy()


class Tangents(Mirror):
    """The tangents of a history's active values."""

    def __init__(self, history: History, activity: Activity) -> None:
        super().__init__(history, activity)
        # The tensors that have a tangent in PyTorch on every path, whose zeros may make NaN.
        self._certain = {it for it in activity.inputs if holds_torch_tensors(it)}

    def seed(self, value: SSAValue, tangent: SSAValue, build: Builder) -> None:
        """Give an input its tangent. `build` is where both exist, before the input is used."""
        given = Expr(build, tangent)
        is_changed = is_list(value) or self.activity.is_mutable(value)
        self.twins[value] = (copied(given) if is_changed else given).value

    def has_twin(self, value: SSAValue) -> bool:
        return value in self.activity.active

    def handed(self, value: SSAValue, user: Operation) -> SSAValue:
        if self.has_twin(value):
            return self.twin(value)
        return self.blank(Expr(Builder.before(user), value)).value

    def compute(self, op: Operation) -> None:
        operands = rules.operands_of(op)
        if not any(self.activity.active_operands(op)):
            return
        are_certain = [
            self.activity.root(it) in self._certain for it in operands if self.has_twin(it)
        ]
        self._certain.update(op.results if any(are_certain) else ())
        assert op.next_op is not None
        build = Builder.before(op.next_op)
        build.location = op.location
        if isinstance(op, _LINEAR) or (isinstance(op, _SUMS) and op.combine.data == "add"):
            floats = (it for it in operands if rules.holds_floats(it.type))
            found = self._cloned(op, {it: self.handed(it, op) for it in floats}, build)
        elif isinstance(op, _BILINEAR):
            first, *others = (
                Expr(build, build.insert(self._with_twin(op, at)).results[0])
                for at, operand in enumerate(operands)
                if self.has_twin(operand)
            )
            found = [sum(others, first)]
        else:
            tangents = [
                Expr(build, self.twin(it)) if self.has_twin(it) else None for it in operands
            ]
            found = _by_rule(op, tangents, build, all(are_certain))
        for result, tangent in zip(op.results, found, strict=False):
            if tangent is None or not self.has_twin(result):
                continue
            # An input's own tangent comes on top of what reaches it from other inputs.
            if result in self.twins:
                tangent += Expr(build, self.twins[result])
            self.twins[result] = tangent.typed(result.type).value

    def _with_twin(self, op: Operation, position: int) -> Operation:
        clone = op.clone()
        clone.operands[position] = self.twin(op.operands[position])
        return clone

    def _cloned(
        self, op: Operation, twins: dict[SSAValue, SSAValue], build: Builder
    ) -> Sequence[Expr | None]:
        if isinstance(op, ops.WriteOp | ops.ScatterOp):
            # The write may change its own indices.
            build = Builder.before(op)
        return [Expr(build, result) for result in build.insert(op.clone(twins)).results]


def _by_rule(
    op: Operation, tangents: Sequence[Expr | None], build: Builder, is_certain: bool
) -> Sequence[Expr | None]:
    """New tensors that hold the tangents of the results."""
    wanted = [tangent is not None for tangent in tangents]
    results = [Expr(build, it) if rules.holds_floats(it.type) else None for it in op.results]
    if rules.is_elementwise(op):
        step = rules.Step(op, results, wanted, lambda value: Expr(build, value), is_certain)
        return [rules.push_forward(step, tangents)]
    # The gradient is linear in the cotangents, and its own gradient by them is the tangent.
    probes = [
        None if it is None else Expr(build, variable(build, it.zeros().value)) for it in results
    ]
    step = rules.Step(op, probes, wanted, lambda value: Expr(build, value), is_certain=True)
    pairs = [
        (dense(part, Expr(build, operand)).value, tangent.value)
        for operand, part, tangent in zip(
            rules.operands_of(op), rules.pull_back(step), tangents, strict=False
        )
        if part is not None and tangent is not None
    ]
    inputs = [probe.value for probe in probes if probe is not None]
    operands = [*(pair[0] for pair in pairs), *inputs, *(pair[1] for pair in pairs)]
    types = [value.type for value in inputs]
    found = iter(build.add(ops.GradientOp, *operands, types=types, count=len(pairs)))
    return [None if probe is None else Expr(build, next(found)) for probe in probes]
