"""Emits the host's code that queues a stage or launches a kernel."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cuda import driver
from tensorscript.backends.cuda.printer import Printer
from tensorscript.backends.cuda.source import MOST_THREADS, Source
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.costs import function_cost
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Apply,
    Axis,
    Expr,
    Index,
    Load,
    product,
    walk,
)
from tensorscript.backends.runtime.cuda.abi import QUEUE_WORDS
from tensorscript.ir.errors import CompileError

WARP = 32
BLOCK = 256
# In instructions of one thread. One block does so many in about the time that a launch takes.
_SMALL_WORK = 400_000
_LOAD_COST, _POSITION_COST = 4, 4
_MOST_BLOCKS = 1 << 16


def count_of(axes: Iterable[Axis]) -> Index:
    return product(axis.extent for axis in axes)


def work_of(axes: Sequence[Axis], roots: Sequence[Expr]) -> Index:
    """A rough count of the instructions that compute these expressions at every position."""
    costs = Counter({frozenset(axes): _POSITION_COST * (1 + len(axes))})
    for node in walk(roots, lambda node: bool(node.axes) or node.has_loops):
        if isinstance(node, Apply):
            costs[node.axes] += function_cost(node.function)
        elif isinstance(node, Load):
            costs[node.axes] += _LOAD_COST
    return sum((count_of(over) * cost for over, cost in costs.items()), ZERO)


def is_small(frame: FunctionLowering, work: Index) -> tir.Value:
    small: tir.Value = frame.evaluate(work) <= _SMALL_WORK
    return small


def power_from(number: tir.Index) -> tir.Value:
    """The least power of two that is not below the number."""
    if (known := tir.known(number)) is not None:
        return tir.as_value(1 << max(known - 1, 0).bit_length())
    return 1 << 64 - tir.leading_zeros(tir.maximum(number, 1) - 1)


def one_block(count: tir.Index) -> tir.Value:
    """The threads of a single block that has this many things to do."""
    return tir.minimum(tir.maximum(power_from(count), WARP), MOST_THREADS)


def branch(condition: tir.Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    """Emit an `if`, or only the side that runs where that is known, so that no kernel is spare."""
    if (truth := tir.known(condition)) is not None:
        (then if truth else otherwise)()
        return
    with tir.if_(condition):
        then()
    with tir.else_():
        otherwise()


class Launcher:
    """Adds functions to a program's source, and has the host start them."""

    def __init__(self, frame: FunctionLowering, source: Source) -> None:
        self.frame, self.source = frame, source

    def each_thread(
        self,
        name: str,
        body: Printer,
        count: tir.Index,
        small: tir.Value,
        *,
        may_fail: bool = False,
    ) -> None:
        """Run a stage whose threads share out `count` independent things."""
        threads = tir.select(small, one_block(count), BLOCK)
        self.stage(name, body, small, ceil_div(count, threads), threads, may_fail=may_fail)

    def stage(
        self,
        name: str,
        body: Printer,
        small: tir.Value,
        blocks: tir.Index,
        threads: tir.Index,
        *,
        may_fail: bool = False,
    ) -> None:
        """Queue a stage if it is small, and otherwise launch it. With no blocks, do nothing."""
        text, context = body.text, self.frame.context
        with tir.if_(tir.as_value(blocks) > 0):
            row, count = self._words(body)
            self.source.add(name, text, count, MOST_THREADS, may_fail=may_fail)
            branch(
                small,
                lambda: driver.enqueue(context, self.source.stage(text), threads, row, count),
                lambda: self._launch(text, blocks, threads, row, count),
            )

    def kernel(self, name: str, body: Printer, blocks: tir.Index) -> None:
        """Launch a kernel whose blocks have `BLOCK` threads."""
        with tir.if_(tir.as_value(blocks) > 0):
            row, count = self._words(body)
            self.source.add(name, body.text, count, BLOCK, may_fail=False)
            self._launch(body.text, blocks, BLOCK, row, count)

    def _launch(
        self, text: str, blocks: tir.Index, threads: tir.Index, row: tir.Pointer, count: int
    ) -> None:
        number, blocks = self.source.kernel(text), tir.minimum(blocks, _MOST_BLOCKS)
        driver.launch(self.frame.context, number, blocks, threads, row, count)

    def _words(self, body: Printer) -> tuple[tir.Pointer, int]:
        count = len(body.arguments) + 1
        if count > QUEUE_WORDS - 2:
            raise CompileError(
                f"one CUDA kernel would need {count} parameters",
                "Stack the many tensors that one expression reads, or compile for the CPU.",
            )
        row = tir.stack("int64", count)
        row[0] = driver.scratch(self.frame.context)
        for place, value in enumerate(self.frame.processor.evaluate(self.frame, body.arguments), 1):
            row[place] = _as_word(value)
        return row, count


def _as_word(value: tir.Value | tir.Pointer) -> tir.Value:
    if isinstance(value, tir.Pointer):
        return value.address
    bits = (
        value if value.dtype == "bool" else value.bitcast(f"uint{8 * tir.item_size(value.dtype)}")
    )
    return bits.cast("int64")
