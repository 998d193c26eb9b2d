"""A GPU, as the host program sees it."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray
from xdsl.ir import Operation

from tensorscript.backends.cuda import driver, mailbox, transfers
from tensorscript.backends.cuda.launches import Launcher, branch
from tensorscript.backends.cuda.rules import attention, checks, scans, scatters, sorting, windows
from tensorscript.backends.cuda.schedules import libraries
from tensorscript.backends.cuda.schedules.pointwise import run_pointwise
from tensorscript.backends.cuda.schedules.products import match_product, repays_tiles, run_in_tiles
from tensorscript.backends.cuda.schedules.rows import run_rows, without_buffers
from tensorscript.backends.cuda.source import Source
from tensorscript.backends.native import tir
from tensorscript.backends.native.host import control
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.host.processor import Processor, Rule
from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.passes.device_numbers import CheckEachOp
from tensorscript.backends.native.plan.expressions import Expr, Weight
from tensorscript.backends.native.plan.nests import Nest, with_merged_axes
from tensorscript.backends.native.support import blocks
from tensorscript.backends.runtime.abi import Context
from tensorscript.ir import ops
from tensorscript.passes.legalize.rules import Rules

_ON_THE_HOST = (
    *(ops.DrawingOp, ops.SeedGeneratorOp, ops.RandomOp, ops.SeedOp),
    *(ops.PrintOp, ops.FormatFloatOp, ops.ParseFloatOp),
)
_WITH_KERNELS: dict[type, Callable[[Launcher, Any], None]] = {
    AttendOp: attention.attend,
    CheckEachOp: checks.check_each,
    ops.ArgSortOp: sorting.arg_sort,
    ops.NonzeroOp: scans.nonzero,
    ops.ScanOp: scans.scan,
    ops.ScatterOp: scatters.scatter,
}


class Gpu(Processor):
    """The processor that holds every tensor in its own memory, and runs behind the host.

    Numbers and lists stay with the `host`, which waits only when it needs an element.
    """

    shares_memory = False
    has_masks = True

    def __init__(self, host: Processor) -> None:
        self.host, self.source = host, Source()
        self.rules = Rules[Rule]()
        self.rules |= windows.RULES
        self.rules |= dict.fromkeys(_ON_THE_HOST, partial(transfers.run_on_host, host))
        self.rules |= {kind: partial(self._with_kernels, it) for kind, it in _WITH_KERNELS.items()}
        self.rules[ops.ListWriteOp] = _write_list

    def _with_kernels(
        self, rule: Callable[[Launcher, Any], None], frame: FunctionLowering, op: Operation
    ) -> None:
        rule(Launcher(frame, self.source), op)

    def evaluate(self, frame: FunctionLowering, nodes: Sequence[Expr]) -> list[Any]:
        assert not any(node.has_loads for node in nodes), "the host cannot read a GPU's memory"
        return self.host.evaluate(frame, nodes)

    def compute_scalar(self, frame: FunctionLowering, node: Expr) -> tir.Value:
        if not (node.has_loads or node.has_loops):
            return self.host.compute_scalar(frame, node)
        run_nest(frame, Nest((), mailbox.element_place(frame.context, node.dtype), node))
        return mailbox.read_element(frame.context, node.dtype)

    def run_nest(self, frame: FunctionLowering, nest: Nest) -> None:
        with frame.temporaries():
            if not transfers.run_with_copies(frame, nest):
                self._schedule(
                    Launcher(frame, self.source), with_merged_axes(without_buffers(frame, nest))
                )

    def run_product(self, frame: FunctionLowering, nest: Nest) -> bool:
        return libraries.run_product(frame, nest)

    def _schedule(self, launcher: Launcher, nest: Nest) -> None:
        def in_rows() -> None:
            with launcher.frame.temporaries():
                run_rows(launcher, nest)

        if nest.sequential:
            run_pointwise(launcher, nest)
        elif (found := match_product(nest)) is None:
            in_rows()
        else:
            branch(
                repays_tiles(launcher.frame, found), partial(run_in_tiles, launcher, found), in_rows
            )

    def allocate(self, context: tir.Pointer, size: tir.Index) -> tir.Value:
        return driver.allocate(context, size)[0]

    def storage_of(self, owner: tir.Value) -> tir.Value:
        return driver.storage_of(owner)

    def constant(self, array: NDArray[Any], dtype: str) -> Expr:
        digest = hashlib.sha256(array.tobytes()).hexdigest()[:32]
        return Weight(f"<{dtype} {digest}>", array.reshape(-1), dtype)

    def spare_address(self, context: tir.Pointer) -> tir.Value:
        return driver.scratch(context)

    def export(self, run: Callable[[tir.Value, tir.Value], tir.Value]) -> None:
        def run_and_settle(address: tir.Value, depth_limit: tir.Value) -> tir.Value:
            context = blocks.words_at(address)
            mailbox.start_call(context)
            run(address, depth_limit)
            mailbox.end_call(context)
            return context[Context.STATUS]

        driver.export_entries(run_and_settle)


def _write_list(frame: FunctionLowering, op: ops.SetOp | ops.AppendOp | ops.TruncateOp) -> None:
    """The caller must not see a change that comes after a failed check."""
    if frame.program.aliases.is_from_outside(op.target):
        mailbox.settle(frame.context)
    control.RULES[type(op)](frame, op)
