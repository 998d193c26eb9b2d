"""What the host program needs of the processor that holds its tensors and runs its kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from xdsl.ir import SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.descriptors import Boundaries
from tensorscript.backends.native.plan.expressions import Expr
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.passes.legalize.rules import Rules

if TYPE_CHECKING:
    from tensorscript.backends.native.host.frame import FunctionLowering

Rule = Callable[["FunctionLowering", Any], None]
# A run-time test of whether a version does all of a loop's writes, and a function that emits it.
Version = tuple[tir.Value, Callable[[], None]]


class Processor(ABC):
    """A CPU or a GPU, as lowering sees it. The host program itself always runs on a CPU."""

    # Whether the host can read tensors' memory. If so it keeps small ones on its stack or in
    # registers, and does the loads that no loop moves ahead of a kernel.
    shares_memory: bool
    # Whether a load under a condition is cheap.
    has_masks: bool
    # Its own rules, which come before those that all processors share.
    rules: Rules[Rule]

    @abstractmethod
    def evaluate(self, frame: "FunctionLowering", nodes: Sequence[Expr]) -> list[Any]:
        """Emit the host's code for expressions that have no axes."""

    @abstractmethod
    def compute_scalar(self, frame: "FunctionLowering", node: Expr) -> tir.Value:
        """Bring into a register an expression that has no axes, though it may have loops."""

    @abstractmethod
    def run_nest(self, frame: "FunctionLowering", nest: Nest) -> None:
        """Emit the kernels that compute a nest."""

    def run_product(self, frame: "FunctionLowering", nest: Nest) -> bool:
        """Emit a nest as a matrix product, or give False if it is not built around one."""
        return False

    @abstractmethod
    def allocate(self, context: tir.Pointer, size: tir.Index) -> tir.Value:
        """A block with one reference that owns `size` bytes. A failure ends the function."""

    @abstractmethod
    def storage_of(self, owner: tir.Value) -> tir.Value:
        """The address of the bytes that a block owns."""

    @abstractmethod
    def constant(self, array: NDArray[Any], dtype: str) -> Expr:
        """A pointer to the items of an array that the graph spells out."""

    @abstractmethod
    def spare_address(self, context: tir.Pointer) -> tir.Value:
        """An address from which a kernel may load one item, and which holds nothing of use."""

    @abstractmethod
    def export(self, run: Callable[[tir.Value, tir.Value], tir.Value]) -> None:
        """Export what its runner calls. `run` emits `abi.RUN`, and gives the call's status."""

    def layouts(self, graph: Graph, boundaries: Boundaries) -> dict[SSAValue, tuple[int, ...]]:
        """The order of tensors' axes in memory, outermost first, where it is not C's."""
        return {}

    def quicker_version(self, frame: "FunctionLowering", loop: ops.LoopOp) -> Version | None:
        """A version of a loop that does all its writes at once, if it has one."""
        return None

    def run_trips(
        self,
        frame: "FunctionLowering",
        loop: ops.LoopOp,
        carried: Sequence[tir.Variable],
        as_written: Callable[[tir.Index, tir.Value], None],
    ) -> None:
        """Emit a loop's trips in order. `as_written` emits so many, from a first one on."""
        as_written(0, frame.register(loop.trips))
