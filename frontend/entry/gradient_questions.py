"""Checks the answers that the evaluator guessed about gradients against the finished graph."""

from collections.abc import Sequence
from itertools import count

from xdsl.ir import Block, Operation, OpResult, SSAValue

from tensorscript.frontend.core.state.gradients import Mode, Question, Requirement, gradients
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import PASSED, Reach, Setting, StaticWalk
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.analysis.origins import joins
from tensorscript.ir.analysis.points_to import Flow, reachable
from tensorscript.ir.edit.dependence_masks import computed_flags
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at

# The bit of all that requires gradients.
_TRACKED = 2


def origins_of(value: SSAValue) -> list[SSAValue]:
    """The values, or the list, that a loop, a branch or a look-up has taken this one from."""
    owner = value.owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    if isinstance(op, ops.GetOp):
        return [op.source]
    if not isinstance(op, ops.IfOp | ops.LoopOp):
        return []
    if isinstance(op, ops.LoopOp) and isinstance(value, OpResult):
        value = op.body.block.args[value.index + 1]
    found = (source for source, target in joins(op) if target is value)
    return [it for it in found if not isinstance(it.owner, ops.UndefinedOp)]


class _Bits:
    """Gives each source of the questions a bit."""

    def __init__(self, graph: Graph, found: Sequence[Operation]) -> None:
        self.setting = Setting(Flow(graph.functions))
        self._numbers = count(2)
        self._groups: dict[tuple[SSAValue, ...], int] = {}
        notes, weights = gradients(), session().outside.weight_values
        tracked = [it for it in weights if getattr(weights[it], "requires_grad", False)]
        keys = {it.owner.key for it in tracked if isinstance(it.owner, ops.WeightOp)}
        marked = (op for op in found if isinstance(notes.notes[op], Requirement))
        leaves = [op.results[0] for op in graph.block.ops if getattr(op, "key", None) in keys]
        self.setting.sources |= dict.fromkeys(leaves, _TRACKED)
        self.setting.sources |= {value: _TRACKED for op in marked for value in op.operands}
        self.inputs = {it: self._new([it]) for it in graph.inputs if holds_torch_tensors(it)}
        self.setting.tracking = _TRACKED | sum(self.inputs.values())
        self.tracked = sum(bit for it, bit in self.inputs.items() if it in notes.tracked_inputs)

    def of(self, values: Sequence[SSAValue]) -> int:
        if (key := tuple(values)) not in self._groups:
            self._groups[key] = self._new(values)
        return self._groups[key]

    def around(self, value: SSAValue) -> int:
        """A bit for what a joined value may be, which gets anywhere but through that value."""
        origins = [it for it in origins_of(value) if it is not value]
        if isinstance(value.owner, ops.GetOp):
            flow = self.setting.flow
            behind = reachable([flow.nodes[value]], flow.sources) - {value}
            origins += [it for it in behind if isinstance(it, SSAValue)]
        bit = self._new(origins) if origins else 0
        self.setting.absorbed[value] = self.setting.absorbed.get(value, 0) | bit
        return bit

    def _new(self, values: Sequence[SSAValue]) -> int:
        bit = 1 << next(self._numbers)
        for value in values:
            self.setting.sources[value] = self.setting.sources.get(value, 0) | bit
        return bit


def settle_questions(graph: Graph, found: Sequence[Operation]) -> None:
    """Start again if an answer was wrong, and compute those that differ from call to call."""
    notes = gradients()
    questions = {op: it for op in found if isinstance(it := notes.notes[op], Question)}
    if not questions:
        return
    bits, wanted, bypasses = _Bits(graph, found), {}, {}
    for op, question in questions.items():
        bits.setting.probes[op] = op.operands[: question.count]
        sources = op.operands[question.count :]
        wanted[op] = bits.of(sources) if sources else _TRACKED | bits.tracked
        bypasses[op] = sum(map(bits.around, sources))
    if any(mask & _TRACKED for mask in wanted.values()) and not notes.is_on_in_caller():
        callers = notes.emitted[Mode.CALLERS]
        bits.setting.is_recorded = lambda op: not any(it in callers for it in op.walk())
    known = StaticWalk(bits.setting, graph)
    answers = {op: _answer(op, known.probed[op], mask) for op, mask in wanted.items()}
    _require_answers(questions, answers)
    for op, mask in wanted.items():
        reach = known.probed[op]
        if reach.maybe & bypasses[op]:
            raise error_at(
                op,
                "this gradient is for a tensor that a loop, a branch or a list has given, and the "
                "result also depends on that tensor under another name",
                "Ask for the gradient of the whole list, or of a `clone()` of the tensor.",
            )
        if mask & _TRACKED and not reach.always & _TRACKED:
            notes.asked_inputs.update(it for it, bit in bits.inputs.items() if reach.maybe & bit)
    varying = [(op, wanted[op]) for op, it in questions.items() if it.answer is None]
    for (op, _), flag in zip(varying, computed_flags(graph, known, varying), strict=True):
        op.results[0].replace_all_uses_with(flag)


def _answer(op: Operation, reach: Reach, mask: int) -> bool | None:
    if reach.always & mask or not reach.maybe & mask:
        return bool(reach.always & mask)
    if reach.maybe & PASSED:
        raise error_at(
            op,
            "in a recursive function, whether this tensor has a gradient is not known",
            "Ask it before the recursion, and pass the answer in.",
        )
    return None


def _require_answers(
    questions: dict[Operation, Question], answers: dict[Operation, bool | None]
) -> None:
    learned = session().speculation.gradients.answers
    # An answer that comes at run time is never wrong, so this ends.
    wrong = [op for op, it in questions.items() if it.answer not in (None, answers[op])]
    for op in wrong:
        key = questions[op].key
        learned[key] = None if key in learned else answers[op]
    if wrong:
        raise Restart(None)
