"""Lowers running totals, and the search for the true places of a mask, which is one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cuda import driver, elementwise, mailbox
from tensorscript.backends.cuda.launches import (
    BLOCK,
    WARP,
    Launcher,
    count_of,
    is_small,
    one_block,
    work_of,
)
from tensorscript.backends.cuda.printer import Printer
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import typed_sizes
from tensorscript.backends.native.plan.expressions import Axis, Expr, Index, Known, cast
from tensorscript.backends.native.plan.reductions import accumulated, identity
from tensorscript.backends.native.plan.tensors import new_axes
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS

_LEAST_PART = 4096  # elements
_MANY_ROWS = 1024

# Writes what is done with an element and its running total.
Use = Callable[[Printer, Expr, Expr], None]


def _run_scan(
    launcher: Launcher,
    rows: Sequence[Axis],
    axis: Axis,
    item: Expr,
    combine: str,
    use: Use,
    *,
    is_last: bool,
) -> None:
    """`is_last` says that the axis is the one along which memory is contiguous."""
    frame, dtype = launcher.frame, item.dtype
    count, length = frame.evaluate(count_of(rows)), frame.evaluate(axis.extent)
    small = is_small(frame, work_of([*rows, axis], [item]) * 2)
    wanted = tir.minimum(2 * driver.processor_count(frame.context) // count, length // _LEAST_PART)
    parts = tir.select(small, 1, tir.maximum(wanted, 1))
    is_serial = (length <= WARP) | (count >= tir.select(small, WARP, _MANY_ROWS)) & (
        small | (not is_last)
    )
    parts = tir.select(is_serial, 0, parts)
    things = tir.select(is_serial, count, length)
    threads = tir.select(small | ~is_serial, one_block(things), BLOCK)
    blocks = tir.select(is_serial, ceil_div(count, threads), count * parts)
    totals = frame.allocate(dtype, (Index.of(Known(tir.select(parts > 1, blocks, 0))),))
    # Adding 0.0 would lose the sign of -0.0.
    none = -0.0 if combine == "add" and dtype in FLOATS else identity(combine, dtype)
    launcher.source.include("scans")
    with tir.loop(tir.select(parts > 1, 0, 1), 2) as run:
        body, element, total = Printer(), Expr(dtype, [axis]), Expr(dtype, [axis])
        arguments = [
            body.count(rows),
            body.count([axis]),
            body.number(parts),
            body.value(totals.pointer),
            body.value(Known(run == 0)),
            elementwise.constant(none, dtype),
            f"combine_{combine}()",
            body.function([rows, [axis]], lambda: body.value(item)),
            body.function([rows, [axis]], lambda: use(body, element, total), [element, total]),
        ]
        body.line(f"scan({', '.join(arguments)});")
        launcher.stage("scan", body, small, blocks, threads)


def scan(launcher: Launcher, op: ops.ScanOp) -> None:
    frame, at = launcher.frame, op.axis.data
    source, sizes = frame.tensor(op.source), frame.sizes_of(op)
    result = frame.values[op.result] = frame.allocate(source.dtype, sizes, op.result)
    axis, (rows, others) = Axis(sizes[at]), new_axes((*sizes[:at], *sizes[at + 1 :]))
    index = (*others[:at], Index.of(axis), *others[at:])

    def store(body: Printer, element: Expr, total: Expr) -> None:
        body.store(result.at(index), cast(total, result.dtype))

    item = cast(source.at(index), accumulated(source.dtype))
    _run_scan(launcher, rows, axis, item, op.combine.data, store, is_last=result.strides[at] == 1)


def nonzero(launcher: Launcher, op: ops.NonzeroOp) -> None:
    frame = launcher.frame
    mask = frame.tensor(op.mask)
    room, axis = frame.allocate("int64", mask.sizes, op.result), Axis(mask.sizes[0])
    found = mailbox.element_place(frame.context, "int64")

    def keep(body: Printer, element: Expr, total: Expr) -> None:
        with body.block(f"if ({body.value(element)})"):
            body.store(room.at((Index.of(total) - 1,)), axis)
        with body.block(f"if ({body.value(axis)} == {body.value(axis.extent - 1)})"):
            body.store(found, total)

    count = tir.Variable(0)
    with tir.if_(frame.evaluate(axis.extent) > 0), frame.temporaries():
        item = cast(mask.at((Index.of(axis),)), "int64")
        _run_scan(launcher, [], axis, item, "add", keep, is_last=True)
        count.set(mailbox.read_element(frame.context, "int64"))
    sizes = typed_sizes(op.result, [Index.of(Known(count.get()))])
    frame.values[op.result] = replace(room, sizes=sizes)
