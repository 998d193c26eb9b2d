"""The CPU, as the host program sees it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray
from xdsl.ir import SSAValue

from tensorscript.backends.cpu.launches import host_scope
from tensorscript.backends.cpu.layouts import choose_layouts
from tensorscript.backends.cpu.nests import emit_nest
from tensorscript.backends.cpu.parallel_loops.lowering import ParallelLoops
from tensorscript.backends.cpu.rules.table import RULES
from tensorscript.backends.cpu.scalar_loops import versions
from tensorscript.backends.cpu.scalar_loops.lane_plans import plan_lanes
from tensorscript.backends.cpu.scalar_loops.lanes import run_in_lanes
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.host.processor import Processor, Version
from tensorscript.backends.native.plan.descriptors import Boundaries
from tensorscript.backends.native.plan.expressions import Expr, Known
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.support import blocks, limits
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph


class Cpu(Processor):
    """The processor that also runs the host program, so that its kernels are plain functions."""

    shares_memory = True
    rules = RULES

    def __init__(self, target: tir.Target) -> None:
        self.has_masks = target.has_masks
        self._parallel_loops = ParallelLoops()

    def evaluate(self, frame: FunctionLowering, nodes: Sequence[Expr]) -> list[Any]:
        return list(map(host_scope(frame).value, nodes))

    def compute_scalar(self, frame: FunctionLowering, node: Expr) -> tir.Value:
        if node.has_loops:
            slot = frame.allocate(node.dtype, ()).at(())
            run_nest(frame, Nest((), slot, node))
            node = slot
        value: tir.Value = frame.evaluate(node)
        return value

    def run_nest(self, frame: FunctionLowering, nest: Nest) -> None:
        emit_nest(frame, nest)

    def run_product(self, frame: FunctionLowering, nest: Nest) -> bool:
        from tensorscript.backends.cpu.rules.matmuls import run_as_matmul

        return run_as_matmul(frame, nest)

    def allocate(self, context: tir.Pointer, size: tir.Index) -> tir.Value:
        owner: tir.Value = blocks.allocate(context, size)
        limits.fail_unless(owner != 0)
        return owner

    def storage_of(self, owner: tir.Value) -> tir.Value:
        return owner + abi.HEADER_BYTES

    def constant(self, array: NDArray[Any], dtype: str) -> Expr:
        return Known(tir.constant_data(array.tobytes(), dtype))

    def spare_address(self, context: tir.Pointer) -> tir.Value:
        return context.address

    def export(self, run: Callable[[tir.Value, tir.Value], tir.Value]) -> None:
        tir.export(abi.RUN, 2, run)
        _export(abi.FINISH, blocks.finish)
        _export(abi.TRIM, blocks.trim)

    def layouts(self, graph: Graph, boundaries: Boundaries) -> dict[SSAValue, tuple[int, ...]]:
        return choose_layouts(graph, boundaries)

    def quicker_version(self, frame: FunctionLowering, loop: ops.LoopOp) -> Version | None:
        if version := versions.quicker_version(frame, loop):
            self._parallel_loops.left_out.add(loop)
        return version

    def run_trips(
        self,
        frame: FunctionLowering,
        loop: ops.LoopOp,
        carried: Sequence[tir.Variable],
        as_written: Callable[[tir.Index, tir.Value], None],
    ) -> None:
        plan = plan_lanes(frame, loop)
        trips = partial(run_in_lanes, plan, carried, as_written) if plan else as_written
        self._parallel_loops.run(frame, loop, trips, plan.lanes if plan else 1)


def _export(name: str, action: Callable[[tir.Pointer], None]) -> None:
    def body(address: tir.Value) -> int:
        action(blocks.words_at(address))
        return 0

    tir.export(name, 1, body)
