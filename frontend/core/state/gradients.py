"""PyTorch's gradient mode while a program is evaluated, and where the program stops gradients.

No gradient is computed. This is what tells which results would have one, and what
`requires_grad` is.
"""

import enum
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Instance
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.errors import CompileError, SourcePlace

# The field of `Gradients.setting`.
LEFT = "mode"
REQUIRES_GRAD_IS_UNKNOWN = "whether this tensor requires gradients is not known when compiling"


class Mode(enum.Enum):
    """PyTorch's gradient mode at a point of the program."""

    CALLERS = enum.auto()
    ON = enum.auto()
    OFF = enum.auto()
    # Set from a run-time value, or by a call that no `with` undoes.
    UNKNOWN = enum.auto()


class Gradients:
    """Tracks the gradient mode during one evaluation, and the values at which gradients stop."""

    def __init__(self) -> None:
        self.mode = Mode.CALLERS
        # Whether to take it that the caller records. If None, that is asked and guarded.
        self.caller_records: bool | None = None
        self.depends_on_caller = False
        # The operations that were emitted in each of two modes.
        self.emitted: dict[Mode, set[Operation]] = {Mode.OFF: set(), Mode.UNKNOWN: set()}
        # The views that stand for `detach` until the graph is finished.
        self.detached: set[SSAValue] = set()
        # Those of them that stand for `.data`, which has a version counter of its own.
        self.unversioned: set[SSAValue] = set()
        # What loops and branches gave, that was taken not to be a parameter, and where.
        self.assumed_plain: dict[SSAValue, SourcePlace | None] = {}
        # What `set_grad_enabled` has left for the caller on each path. None is the caller's mode.
        self.setting = Instance(Gradients, Gradients, {LEFT: None}, born=0)
        # How many blocks are open that put the mode back.
        self.depth = 0
        # The entry's arguments that were taken not to require gradients.
        self.assumed_free: set[int] = set()
        # The program's own tensors that it has set to require gradients, or not to.
        self.required: dict[SSAValue, bool] = {}
        self._was_on = False
        # In the `forward` of an `autograd.Function`, whose `backward` passes what it likes.
        self.is_custom = False

    def switch(self, mode: Mode) -> None:
        self.mode = mode
        self._was_on |= mode in (Mode.ON, Mode.UNKNOWN)
        stage().builder.log = self.emitted.get(Mode.UNKNOWN if self.is_custom else mode)

    @contextmanager
    def switched(self, mode: Mode, *, is_custom: bool = False) -> Iterator[None]:
        before = self.mode, self.is_custom
        self.is_custom |= is_custom and self.mode is not Mode.OFF
        self.switch(mode)
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            self.is_custom = before[1]
            self.switch(before[0])

    def is_enabled(self) -> bool:
        if self.mode is Mode.UNKNOWN:
            raise CompileError(
                "the gradient mode is not known here when compiling",
                "Set it with `with torch.no_grad():` or `with torch.enable_grad():`.",
            )
        if self.mode is Mode.CALLERS:
            return self._caller_records()
        return self.mode is Mode.ON

    def may_record(self) -> bool:
        """Whether PyTorch may have recorded any of the program's operations so far."""
        return self._was_on or self._caller_records()

    def _caller_records(self) -> bool:
        self.depends_on_caller = True
        if self.caller_records is None:
            return bool(session().outside.ask(sys.modules["torch"].is_grad_enabled))
        return self.caller_records

    def is_callers(self, is_enabled: object) -> bool:
        """Whether the program has found the caller's mode to be this one."""
        return self.depends_on_caller and is_enabled is self._caller_records()

    def mode_left(self, chain: list[SourcePlace]) -> bool | None:
        """At the end of a call: the mode that the caller is to have, if another than before."""
        left = heap.read(self.setting, LEFT)
        if left is None or isinstance(left, bool):
            return left
        raise CompileError(
            "the gradient mode that the program leaves is not known when compiling",
            "Set it for a block, as in `with torch.set_grad_enabled(mode):`.",
            chain,
        )

    def settle_plain(
        self, aliases: Callable[[], AliasDb], tracked: Collection[SSAValue], entry: Block
    ) -> None:
        """Check `assumed_plain` against the finished graph."""
        for value, place in self.assumed_plain.items():
            roots = aliases().roots(value) if value in aliases().flow.nodes else frozenset()
            if not roots.isdisjoint(tracked):
                hint = "Ask it before the loop or the branch that the tensor comes from."
                raise CompileError(REQUIRES_GRAD_IS_UNKNOWN, hint, [place] if place else [])
            self.assumed_free.update(it.index for it in entry.args if it in roots)

    def set_required(self, x: Tensor, is_required: bool) -> None:
        """`x.requires_grad_()`, which compiled code cannot do to the caller's tensor."""
        value = x.parts()[0].value
        source, (*_, root) = session().outside.source_tensor(value), stage().node.chain()
        if source is None and value.owner is not root.block:
            self.required[value] = is_required
        elif source is None and not is_required and isinstance(value, BlockArgument):
            self.assumed_free.add(value.index)
        elif source is None or source.requires_grad != is_required:
            raise CompileError(
                "compiled code cannot change `requires_grad` of an argument or a weight",
                "Set it before the call, or on `x.detach()`.",
            )

    def is_own_leaf(self, x: object) -> bool:
        """Whether it is a tensor that the program has set to require gradients."""
        return isinstance(x, Tensor) and x.parts()[0].value in self.required

    def stops_at(self, value: SSAValue) -> bool:
        """Whether no gradient flows from it to its operands. A view of a tensor keeps that."""
        is_off = value.owner in self.emitted[Mode.OFF] and not isinstance(value.owner, _ALIASES)
        return is_off or value in self.detached


# Their result may be their operand, or is one only for the compiler.
_ALIASES = (ops.ViewOp, ops.ViewOrCopyOp, ops.RegionOp, ops.CallOp, ops.GetOp, ops.ListOp)


def gradients() -> Gradients:
    return session().outside.gradients


def detach(x: Tensor, *, shares_version: bool = True) -> Tensor:
    """The same memory, as a value of its own at which gradients stop."""
    if x.dtype[0] in "iu" or x.dtype == "bool" or gradients().is_custom:
        return x
    view = prims.select(prims.unsqueeze(x, 0), 0, 0)
    gradients().detached.update(part.value for part in view.parts())
    if not shares_version:
        gradients().unversioned.update(part.value for part in view.parts())
    return view
