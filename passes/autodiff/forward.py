"""Forward mode: computes the tangent of each active value beside it."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.dependence_masks import whether_varied
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import ListType
from tensorscript.passes.autodiff import rules
from tensorscript.passes.autodiff.activity import Activity, is_list
from tensorscript.passes.autodiff.contributions import dense
from tensorscript.passes.autodiff.doubts import finite
from tensorscript.passes.autodiff.expressions import Expr
from tensorscript.passes.autodiff.history import History
from tensorscript.passes.autodiff.marks import SealedOp, variable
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
# After one of these, an active value may have no tangent.
_CHOOSING = (ops.IfOp, ops.LoopOp, ops.CallOp, ops.GetOp, ops.WriteOp, ops.ScatterOp)


def copied(value: Expr) -> Expr:
    """A copy of a number, a tensor, or a list with its items."""
    found = value.value.type
    return mapped(value, found.item, copied) if isinstance(found, ListType) else value.copy()


class Tangents(Mirror):
    """The tangents of a history's active values."""

    def __init__(self, graph: Graph, history: History, activity: Activity) -> None:
        super().__init__(history, activity)
        # Only PyTorch tells a tangent of zeros from none. Elsewhere no zero makes a NaN.
        self._is_torch = any(map(holds_torch_tensors, activity.inputs))
        self._flags = _flags_of_operands(graph, activity) if self._is_torch else {}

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
        assert op.next_op is not None
        build = Builder.before(op.next_op)
        build.location = op.location
        if _is_linear(op):
            floats = (it for it in operands if rules.holds_floats(it.type))
            found = self._cloned(op, {it: self.handed(it, op) for it in floats}, build)
        else:
            # A tangent that may stand for none has a term of its own.
            groups: dict[SSAValue | None, list[int]] = {}
            for at in (at for at, it in enumerate(operands) if self.has_twin(it)):
                groups.setdefault(self._flags.get((op, at)), []).append(at)
            terms = [self._term(op, positions, flag, build) for flag, positions in groups.items()]
            found = [_total(parts) for parts in zip(*terms, strict=True)]
        for result, tangent in zip(op.results, found, strict=False):
            if tangent is None or not self.has_twin(result):
                continue
            # An input's own tangent comes on top of what reaches it from other inputs.
            if result in self.twins:
                tangent += Expr(build, self.twins[result])
            self.twins[result] = tangent.typed(result.type).value

    def _term(
        self, op: Operation, positions: Sequence[int], flag: SSAValue | None, build: Builder
    ) -> Sequence[Expr | None]:
        """What the tangents of these operands add to those of the results."""
        found: Sequence[Expr | None]
        if isinstance(op, _BILINEAR):
            made = (build.insert(self._with_twin(op, at)).results[0] for at in positions)
            found = [_total([Expr(build, it) for it in made])]
        else:
            operands = enumerate(rules.operands_of(op))
            given = [Expr(build, self.twin(it)) if at in positions else None for at, it in operands]
            found = _by_rule(op, given, build, self._is_torch)
        if flag is None:
            return found
        return [None if it is None else finite(it, ~Expr(build, flag)) for it in found]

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


def _is_linear(op: Operation) -> bool:
    return isinstance(op, _LINEAR) or (isinstance(op, _SUMS) and op.combine.data == "add")


def _total(terms: Sequence[Expr | None]) -> Expr | None:
    found = [it for it in terms if it is not None]
    return sum(found[1:], found[0]) if found else None


def _flags_of_operands(graph: Graph, activity: Activity) -> dict[tuple[Operation, int], SSAValue]:
    """For each operand whose tangent may stand for none and make a NaN, whether it is real."""
    active = list(filter(activity.is_active, activity.positions))
    if not any(isinstance(op, _CHOOSING) for op in active):
        return {}
    probes: dict[Operation, tuple[Operation, int]] = {
        Builder.before(op).insert(SealedOp.of([value], count=0)): (op, at)
        for op in active
        if not _is_linear(op) and (rules.has_rule(op) or isinstance(op, _BILINEAR))
        for at, value in enumerate(rules.operands_of(op))
        if value in activity.active and not rules.is_bounded(op, at)
    }
    flags = whether_varied(graph, {it: it.operands for it in probes}, list(activity.inputs))
    for probe in probes:
        structure.erase(probe)
    return {probes[probe]: flag for probe, flag in flags.items()}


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
