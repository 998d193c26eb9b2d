"""Gives a tensor object another shape or other memory, as `unsqueeze_` and assigning `.data` do.

A value of the graph cannot change, so each variable and container that holds the object gets a new
one. The finished graph then shows whether any reference was missed, which is refused.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    BoundMethod,
    Closure,
    HeapObject,
    Union,
    Value,
    tuple_like,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.assumptions import AliasReview
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import joins, traverse
from tensorscript.ir.edit.structure import ancestors
from tensorscript.ir.errors import CompileError
from tensorscript.ir.types import ListType, TensorType


def own_view(x: Tensor) -> Tensor:
    """The same memory, as a value of its own."""
    return prims.select(prims.unsqueeze(x, 0), 0, 0)


def value_of(x: Tensor) -> SSAValue:
    return x.parts()[0].value


def replace_references(change: Callable[[Tensor], Tensor]) -> None:
    """Put `change(x)` in the place of each tensor that the program's variables lead to."""
    seen: set[HeapObject] = set()
    # By id. The entry keeps the old tensor alive.
    changed: dict[int, tuple[Tensor, Tensor]] = {}

    def each(values: Iterable[Value]) -> tuple[Value, ...] | None:
        pairs = [(it, visit(it)) for it in values]
        return None if all(old is new for old, new in pairs) else tuple(new for _, new in pairs)

    def visit(value: Value) -> Value:
        match value:
            case Tensor():
                if id(value) not in changed:
                    changed[id(value)] = value, change(value)
                return changed[id(value)][1]
            case tuple() if items := each(value):
                return tuple_like(type(value), items)
            case dict() if items := each(value.values()):
                return dict(zip(value, items, strict=True))
            case Union() if (option := heap.resolve(value)) is not value:
                return value if visit(option) is option else visit(option)
            case BoundMethod() if items := each([value.receiver]):
                return BoundMethod(value.function, *items)
            case Closure():
                each(value.cells)
            case HeapObject() if value not in seen:
                seen.add(value)
                for key in list(value.initial):
                    if items := each([heap.read(value, key)]):
                        heap.write(value, key, *items)
        return value

    for frame in session().frames:
        each([frame.variables, *frame.cells.values()])


def rebind(old: Tensor, new: Tensor, action: str, *, overwrites: bool = False) -> Tensor:
    """Make the object `old` be `new` from here on, and give it back.

    If Python `overwrites` the old memory, no view of that may be used again either.
    """
    before = value_of(old)
    # Other objects that have the same value in the graph must not pass for missed references.
    replace_references(lambda x: own_view(x) if x is not old and value_of(x) is before else x)
    made = own_view(new)
    replace_references(lambda x: made if x is old else x)
    chain, is_own = session().chain(), old.is_another

    def review(aliases: AliasDb) -> None:
        if not aliases.knows(value_of(made)):
            return  # An evaluation that was discarded has left it.
        flow = References(aliases, with_views=overwrites)
        origins = {before} if is_own else flow.origins(before)
        if not is_own and any(map(flow.is_from_outside, origins)):
            raise CompileError(
                f"compiled code cannot {action}, since it may be an argument or an attribute",
                "Use the form that gives a new tensor, and assign that to a variable.",
                chain,
            )
        if flow.is_used_after(flow.holders(origins), value_of(made)):
            raise CompileError(
                f"compiled code cannot {action}, since it is also in use elsewhere",
                "Use the form that gives a new tensor, and assign that to a variable.",
                chain,
            )

    stage().assumptions.append(AliasReview(review))
    return made


class References:
    """Which values of a finished graph may be one Python object, or a list that holds it."""

    def __init__(self, aliases: AliasDb, *, with_views: bool = False) -> None:
        self._aliases, self._with_views = aliases, with_views
        self._sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        self._targets: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        for op in aliases.graph.module.walk():
            for source, target in self._edges(op):
                self._add(source, target)
                if isinstance(source.type, ListType) and source.type == target.type:
                    # What is stored through one name of a list shows through the other.
                    self._add(target, source)

    def _add(self, source: SSAValue, target: SSAValue) -> None:
        self._sources[target].append(source)
        self._targets[source].append(target)

    def _edges(self, op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
        yield from joins(op)
        is_view = self._with_views and isinstance(op, ops.ViewOp | ops.ViewOrCopyOp)
        if is_view or isinstance(op, ops.ContiguousOp | ops.GetOp):
            yield op.operands[0], op.results[0]
        elif isinstance(op, ops.AppendOp | ops.SetOp):
            yield op.item, op.target
        elif isinstance(op, ops.ListOp | ops.CallOp | ops.CallOutOp):
            held = [it for it in op.operands if isinstance(it.type, TensorType | ListType)]
            yield from ((operand, result) for operand in held for result in op.results)

    def origins(self, value: SSAValue) -> set[SSAValue]:
        return set(traverse([value], self._sources.__getitem__))

    def holders(self, values: Iterable[SSAValue]) -> set[SSAValue]:
        return set(traverse(values, self._targets.__getitem__))

    def is_from_outside(self, value: SSAValue) -> bool:
        """Whether it is a weight, a function's argument, or the result of a call."""
        functions = self._aliases.graph.functions.values()
        is_argument = any(value.owner is function.body.block for function in functions)
        return is_argument or isinstance(value.owner, ops.WeightOp | ops.CallOp | ops.CallOutOp)

    def is_used_after(self, values: Iterable[SSAValue], mark: SSAValue) -> bool:
        """Whether any that exists before `mark` is made outlasts the call, or is used after it."""
        assert isinstance(mark.owner, Operation)
        spans, around = self._aliases.spans, [mark.owner, *ancestors(mark.owner)]
        steps = {op.parent: spans[op] for op in around if op in spans}

        def runs_later(use: Operation, value: SSAValue) -> bool:
            outer = [use, *ancestors(use)]
            is_repeated = any(
                isinstance(loop, ops.LoopOp) and loop in around and not _is_inside(value, loop)
                for loop in outer[1:]
            )
            step = next((op for op in outer if op.parent in steps), None)
            return is_repeated or (step is not None and spans[step][0] > steps[step.parent][1])

        def exists_before(value: SSAValue) -> bool:
            if not isinstance(maker := value.owner, Operation):
                return maker in steps
            return maker.parent in steps and spans[maker][1] < steps[maker.parent][0]

        return any(
            (isinstance(value.type, ListType) and self.is_from_outside(value))
            or any(
                use.operation in spans and runs_later(use.operation, value) for use in value.uses
            )
            for value in filter(exists_before, values)
        )


def _is_inside(value: SSAValue, loop: Operation) -> bool:
    return value.owner is not loop and loop.is_ancestor(value.owner)
