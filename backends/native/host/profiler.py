"""Instruments code to say which source lines it is running, in a build for profiling.

Before each kernel and each line of scalars, the code stores the number of its *site* in one
word, which another thread samples. A fused kernel is one site, and its time is divided among
its lines by an estimate of each one's work.
"""

import math
from collections import Counter
from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.costs import USUAL_EXTENT, function_cost
from tensorscript.backends.native.plan.placement import Placement, Placements
from tensorscript.backends.native.support import platform
from tensorscript.backends.runtime.sampling import OUTSIDE, SAMPLE, STOP, Site
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.locations import source_place
from tensorscript.ir.types import dims_of

_PAUSE_MICROSECONDS = 100
_FREE = ops.DeclaredOp | ops.ViewOp | ops.SizeOp | ops.YieldOp


class Sites:
    """Numbers the profiler's sites, and emits the stores that say which one is running."""

    def __init__(self, placements: Placements) -> None:
        self._placements = placements
        self._numbers: dict[Site, int] = {(): OUTSIDE}
        # The last site that was stored, while nothing else can have stored another.
        self._last: tuple[Block | None, int] | None = None

    def table(self) -> list[Site]:
        return list(self._numbers)

    def enter(self, op: Operation) -> None:
        """Attribute the code that is emitted from here on to this operation."""
        if op.prev_op is None:
            self._last = None
        if isinstance(op, _FREE) or self._is_fused(op) or not (site := self._site_of(op)):
            return
        number = self._numbers.setdefault(site, len(self._numbers))
        if self._last != (op.parent, number):
            tir.announce(_current_site(), number)
        self._last = None if op.regions or isinstance(op, ops.CallOp) else (op.parent, number)

    def leave(self) -> None:
        tir.announce(_current_site(), OUTSIDE)

    def _is_fused(self, op: Operation) -> bool:
        fused = Placement.FUSED, Placement.ROW
        return isinstance(op, ops.ValueOp) and self._placements[op.result] in fused

    def _site_of(self, op: Operation) -> Site:
        # A loop may become one kernel. If it does not, the sites in its body take over.
        is_loop = isinstance(op, ops.LoopOp)
        work: Counter[tuple[str, int]] = Counter()
        for part, times in _parts_of_loop(op, 1) if is_loop else self._parts_of_kernel(op):
            if not isinstance(part, _FREE) and (place := source_place(part)):
                work[place.file, place.line] += times * _estimated_work(part)
        total = work.total()
        return tuple((*line, amount / total) for line, amount in sorted(work.items()))

    def _parts_of_kernel(self, op: Operation) -> Iterator[tuple[Operation, int]]:
        def fused_into(part: Operation) -> list[Operation]:
            owners = (it.owner for it in part.operands if isinstance(it.owner, Operation))
            return [it for it in owners if isinstance(it, ops.ViewOp) or self._is_fused(it)]

        return ((part, 1) for part in traverse([op], fused_into))


def _parts_of_loop(op: Operation, times: int) -> Iterator[tuple[Operation, int]]:
    yield op, times
    times *= USUAL_EXTENT if isinstance(op, ops.LoopOp) else 1
    for region in op.regions:
        for inner in region.ops:
            yield from _parts_of_loop(inner, times)


def _items(value: SSAValue, first_axis: int = 0) -> int:
    dims = dims_of(value)[first_axis:]
    return math.prod(max(dim, 1) if isinstance(dim, int) else USUAL_EXTENT for dim in dims)


def _estimated_work(op: Operation) -> int:
    if isinstance(op, ops.MatmulOp):
        return _items(op.result) * _items(op.lhs, -1)
    if isinstance(op, ops.ConvOp):
        return _items(op.result) * _items(op.weight, 1)
    if isinstance(op, ops.ElementwiseOp | ops.GatherOp):
        return _items(op.result) * function_cost(type(op))
    return max(map(_items, (*op.operands, *op.results)), default=1)


def _current_site() -> tir.Pointer:
    return tir.global_data("site", "int64", 1)


def export_sampler() -> None:
    """Add the function that the sampling thread runs.

    It counts the sites that it sees, in a row of words, until the word before them is set.
    """

    def sample(address: tir.Value) -> int:
        counts = tir.pointer_at(address, "int64")
        with tir.forever():
            tir.break_if(tir.atomic_load(counts + STOP) != 0)
            platform.sleep(_PAUSE_MICROSECONDS)
            counts[tir.atomic_load(_current_site())] += 1
        return 0

    tir.export(SAMPLE, 1, sample)
