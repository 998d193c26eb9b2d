"""A flag beside each shadow, which tells a gradient of zeros from none at all."""

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.builder import Builder
from tensorscript.ir.types import ListType, tensor_type
from tensorscript.passes.autodiff.activity import is_list
from tensorscript.passes.autodiff.doubts import Doubts, unless
from tensorscript.passes.autodiff.expressions import Expr, each_trip
from tensorscript.passes.autodiff.shadows import Shadows


class Presence(Shadows):
    """Gives each storage that has a shadow a bool tensor of rank 0, which all its views share.

    Only PyTorch defines the difference. So a derivative that is not by its tensors keeps no flags,
    and takes a shadow of zeros for none.
    """

    def __init__(self, shadows: Shadows) -> None:
        super().__init__(shadows.history, shadows.activity, shadows.overwrites)
        self.collected = shadows.collected
        self._is_kept = any(map(holds_torch_tensors, self.activity.inputs))

    def run(self) -> None:
        if self._is_kept:
            super().run()

    def twin_type(self, found: Attribute) -> Attribute:
        is_nested = isinstance(found, ListType)
        return super().twin_type(found) if is_nested else tensor_type("array", "bool", ())

    def blank(self, like: Expr) -> Expr:
        if is_list(like.value):
            return super().blank(like)
        return Expr(like.build, like.build.value(ops.FullOp, False, 1, dtype="bool")).select(0, 0)

    def viewed(self, op: Operation, twin: Expr) -> Expr:
        return twin

    def note(self, value: SSAValue, flags: Expr) -> None:
        """The value's shadow gets a gradient if a bool holds. A list may have a list of those."""
        if self._is_kept:
            _raise(Expr(flags.build, self.twin(value)), flags)

    def note_joined(self, op: Operation, flag: Expr) -> None:
        """The same for all the items that an operation has read."""
        if self._is_kept:
            _raise(Expr(flag.build, self.snapshots[op]), flag)

    def of(self, value: SSAValue, held: Expr, *, resets: bool = False) -> Doubts:
        """The doubts about what the value's shadow holds."""
        return _read(self.twin(value), held.build, resets) if self._is_kept else unless_zeros(held)

    def of_box(self, op: Operation, position: int, held: Expr, *, resets: bool) -> Doubts:
        if not self._is_kept:
            return unless_zeros(held)
        return _read(self.boxes[op][position][1], held.build, resets)

    def reset_earlier(self, build: Builder) -> None:
        for value in self.earlier:
            _reset(Expr(build, self.twin(value)))


def unless_zeros(x: Expr) -> Doubts:
    return unless(x.differs(0) if x.is_number else x.differs(0).reduce("max", range(x.rank)).item())


def _raise(cells: Expr, flags: Expr) -> None:
    if not is_list(cells.value):
        cells.write(True if ops.constant_number(flags.value) else cells | flags)
        return
    with each_trip(cells.build, cells.length()) as at:
        _raise(cells.get(at), flags.get(at) if is_list(flags.value) else flags)


def _read(cell: SSAValue, build: Builder, resets: bool) -> Doubts:
    flag = Expr(build, cell).item()
    if resets:
        _reset(Expr(build, cell))
    return unless(flag)


def _reset(cells: Expr) -> None:
    if not is_list(cells.value):
        cells.write(False)
        return
    with each_trip(cells.build, cells.length()) as at:
        _reset(cells.get(at))
