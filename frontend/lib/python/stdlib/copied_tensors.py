"""Checks that `deepcopy` may give each tensor memory of its own without changing the result.

Python copies an array that comes twice only once, and PyTorch's copies overlap as the originals
do. If the finished graph may write or hand out a copy whose original may share memory with another,
evaluation starts again, and then the originals' addresses are checked at run time.
"""

from collections.abc import Hashable

from xdsl.ir import SSAValue

from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import CONTENT, DictObject, ListObject
from tensorscript.frontend.staging.assumptions import AliasReview
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.memory_notes import is_fresh
from tensorscript.frontend.staging.numbers import number_of
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.errors import ValueLimitError
from tensorscript.ir.ops.base import references

_SHARED = (
    "`deepcopy` got tensors that share memory, and the program writes or returns a copy. In "
    "Python the copies may share it too: copy each tensor with `.clone()` or `.copy()`"
)


class CopiedTensors:
    """The tensors that one call of `deepcopy` has copied."""

    def __init__(self, memo: DictObject) -> None:
        self._lesson: Hashable = "copied", "tensors", session().site()
        self._is_checked = self._lesson in session().speculation.by_reference
        self._copies: list[tuple[Tensor, SSAValue]] = []
        self._spans = ListObject(list, self._lesson, {CONTENT: ()}, born=memo.born)

    def add(self, original: Tensor, made: Tensor) -> None:
        part = original.parts()[0]
        if not self._is_checked:
            if not self._copies:
                stage().assumptions.append(AliasReview(self._review))
            self._copies.append((part, made.parts()[0].value))
            return
        first, last = (
            number_of(stage().builder.value(ops.ElementAddressOp, part.value, last=last))
            for last in (False, True)
        )
        invoke(_add_span, self._spans, first, last, part.shape, original.kind == "torch")

    def require_apart(self) -> None:
        if containers.content(self._spans) != ():
            invoke(_require_apart, self._spans)

    def _review(self, aliases: AliasDb) -> None:
        # A loop's earlier evaluations have left values that are not in the graph.
        copies = [(original, copy) for original, copy in self._copies if aliases.knows(copy)]
        written = [original for original, copy in copies if _may_be_written(copy, aliases)]
        if any(_may_share(a, b, aliases) for a in written for b, _ in copies):
            session().speculation.by_reference[self._lesson] = None
            raise Restart(None)


def _may_be_written(copy: SSAValue, aliases: AliasDb) -> bool:
    """By the program, or by a caller who gets it."""
    outputs = references(aliases.graph.outputs)
    return aliases.has_writers(copy) or any(aliases.may_contain_alias(it, copy) for it in outputs)


def _may_share(first: Tensor, second: Tensor, aliases: AliasDb) -> bool:
    if first is second:
        # What is read from a list stands for each of its items.
        return isinstance(first.value.owner, ops.GetOp)
    values = first.value, second.value
    others = [value for value in values if not is_fresh(value) and len(viewed(value)) == 1]
    # A new array is a new object even if it is a view, and NumPy copies each object apart.
    are_two = len(others) < 2 and all(value.owner is aliases.graph.block for value in others)
    return (first.kind == "torch" or not are_two) and aliases.may_alias(*values)


@from_source
def _add_span(
    spans: list[tuple[int, int, bool]],
    first: int,
    last: int,
    shape: tuple[int, ...],
    is_torch: bool,
) -> None:
    if (first != 0) & (0 not in shape):
        spans.append((first, last, is_torch))


@from_source
def _require_apart(spans: list[tuple[int, int, bool]]) -> None:
    reached, before = 0, (0, 0)
    for first, last, is_torch in sorted(spans, key=lambda span: span[:2]):
        is_shared = ((first, last) == before) | (is_torch & (first <= reached))
        check(not is_shared, ValueLimitError, _SHARED)
        reached, before = max(reached, last * is_torch), (first, last)
