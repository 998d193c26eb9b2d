"""Makes a function of a loop whose trips are independent, which threads can share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from xdsl.ir import Operation

from tensorscript.backends.cpu.parallel_loops import runtime
from tensorscript.backends.cpu.parallel_loops.guards import Guard
from tensorscript.backends.cpu.parallel_loops.independence import Independence, outlives_errors
from tensorscript.backends.cpu.parallel_loops.runtime import Job
from tensorscript.backends.native import tir
from tensorscript.backends.native.host import words
from tensorscript.backends.native.host.forks import addresses_of
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.costs import function_cost, is_elementary
from tensorscript.backends.native.plan.expressions import product
from tensorscript.backends.native.plan.tensors import Stored
from tensorscript.backends.native.support import limits, threads
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.types import dims_of

# Emits so many trips, from a first one on.
Trips = Callable[[tir.Index, tir.Value], None]

_LEAST_CYCLES = 100_000  # of a loop whose sizes are all fixed
_UNKNOWN = _LEAST_CYCLES


class ParallelLoops:
    """Lowers the outermost loops of a program that have independent trips."""

    def __init__(self) -> None:
        self.left_out: set[Operation] = set()  # which have a better version
        self._is_inside = False
        # For a loop in another: how many more of its runs are taken to be too short to time.
        self._pauses: dict[Operation, tir.Pointer] = {}

    def run(self, frame: FunctionLowering, loop: ops.LoopOp, trips: Trips, unit: int) -> None:
        """Emit all the trips of any loop. Threads take them in multiples of `unit`."""
        if self._may_repay(frame, loop):
            found = Independence(frame.program.aliases, loop, frame.index)
            if found.outputs:
                self._share(frame, found, trips, unit)
                return
        if not self._is_inside and not frame.loop_depth:
            for inner in loop.body.walk():
                if isinstance(inner, ops.LoopOp) and not inner.results:
                    self._pauses[inner] = tir.stack("int64", 1)
                    self._pauses[inner][0] = 0
        trips(0, frame.register(loop.trips))

    def _may_repay(self, frame: FunctionLowering, loop: ops.LoopOp) -> bool:
        if self._is_inside or loop.results or loop in self.left_out or frame.program.claims.forks:
            return False
        if not (structure.runs_every_trip(loop) and frame.program.graph.entry.is_ancestor(loop)):
            return False
        checks = (op for op in loop.body.walk() if isinstance(op, ops.CheckOp))
        details = (sum(map(words.word_count, op.details.types)) for op in checks)
        return max(details, default=0) <= runtime.MOST_DETAILS and is_long(loop)

    def _share(self, frame: FunctionLowering, found: Independence, trips: Trips, unit: int) -> None:
        loop = found.loop

        def body(context: tir.Pointer, first: tir.Value, count: tir.Value) -> bool:
            with self._on_any_thread(frame, found, context):
                trips(first, count)
            return True

        ranged, captured = tir.closure("trips", [WORDS, "int64", "int64"], ["bool"], body, True)
        part, captures = threads.packed_call(ranged, captured)
        count, pause = frame.register(loop.trips), self._pauses.get(loop)

        def run_timed() -> tir.Value:
            job = _job(frame, found)
            job[Job.PART], job[Job.CAPTURES] = part.address, captures.address
            job[Job.TRIPS], job[Job.UNIT] = count, unit
            job[Job.LAST_TIME] = tir.global_data(f"time_{part.symbol}", "float64", 1).address
            limits.fail_unless(runtime.run(frame.context, job))
            return job[Job.PAUSE]

        if pause is None:
            run_timed()
            return
        with tir.if_(pause[0] > 0):
            pause[0] -= 1
            limits.fail_unless(part(captures, frame.context, 0, count))
        with tir.else_():
            pause[0] = run_timed()

    @contextmanager
    def _on_any_thread(
        self, frame: FunctionLowering, found: Independence, context: tir.Pointer
    ) -> Iterator[None]:
        """Lower for a context of its own, with no count of references to the given tensors."""
        used = (name for op in found.inside for name in op.operands if name not in found.own)
        outer, given = frame.context, {name: frame.values[name] for name in used}
        for name, tensor in given.items():
            if isinstance(tensor, Stored):
                owner = tir.as_value(tensor.owner)
                owner = tir.select(owner > 0, abi.UNCOUNTED_OWNER | owner & 1, owner)
                frame.values[name] = replace(tensor, owner=owner)
        frame.context, self._is_inside = context, True
        yield
        frame.context, self._is_inside = outer, False
        frame.values.update(given)


def _job(frame: FunctionLowering, found: Independence) -> tir.Pointer:
    """A job's test, and the bytes to put back if a check fails: those that a second run needs."""
    guard = Guard(frame, found)
    fits = guard.holds()
    can_fail = any(isinstance(op, ops.CheckOp) for op in found.inside)
    is_seen = partial(outlives_errors, found.aliases)
    saved = [it for it in found.outputs or () if can_fail and (it.is_read or is_seen(it.name))]
    job = tir.stack("int64", Job.SPANS + 2 * len(saved))
    for number, output in enumerate(saved):
        part = guard.written_part(output)
        start, end = addresses_of(frame, part)
        job[Job.SPANS + 2 * number], job[Job.SPANS + 2 * number + 1] = start, end - start
        if is_seen(output.name):
            # What lies between its elements may be another thread's.
            fits &= end - start == frame.evaluate(product(part.sizes)) * tir.item_size(part.dtype)
    job[Job.FITS], job[Job.SPAN_COUNT] = fits.cast("int64"), len(saved)
    job[Job.HAS_KERNELS] = int(any(map(_is_kernel, found.inside)))
    return job


def is_long(loop: ops.LoopOp) -> bool:
    """Whether each trip does real work, and all of them may take long enough for threads."""
    is_heavy = any(has_work_inside(op) or is_elementary(type(op)) for op in loop.body.walk())
    return is_heavy and _cycles(loop) >= _LEAST_CYCLES


def has_work_inside(op: Operation) -> bool:
    """Whether it is or holds a loop or a kernel."""
    return any(isinstance(inner, ops.LoopOp) or _is_kernel(inner) for inner in op.walk())


def _is_kernel(op: Operation) -> bool:
    is_free = isinstance(op, ops.ViewOp | ops.SizeOp | ops.MemoryQueryOp | ops.CheckOp)
    return not is_free and any(map(dims_of, (*op.operands, *op.results)))


def _cycles(op: Operation) -> int:
    """A rough bound on its time, which is large if a size is not fixed."""
    if isinstance(op, ops.LoopOp):
        trips = ops.constant_number(op.trips)
        return int(_UNKNOWN if trips is None else trips) * sum(map(_cycles, op.body.block.ops))
    if op.regions:
        return sum(_cycles(inner) for region in op.regions for inner in region.block.ops)
    values = (*op.operands, *op.results) if _is_kernel(op) else ()
    sizes = [math.prod(d if isinstance(d, int) else _UNKNOWN for d in dims_of(v)) for v in values]
    return function_cost(type(op)) * max(sizes, default=1)
