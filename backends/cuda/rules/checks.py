"""Lowers the checks that kernels make, for which the host does not wait."""

from xdsl.ir import SSAValue

from tensorscript.backends.cuda.launches import Launcher, count_of, is_small, work_of
from tensorscript.backends.cuda.mailbox import Mail, mailbox
from tensorscript.backends.cuda.printer import SCRATCH, Printer
from tensorscript.backends.cuda.schedules.pointwise import each_position
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.passes.device_numbers import CheckEachOp
from tensorscript.backends.native.plan.expressions import Expr, Known
from tensorscript.backends.native.plan.nests import merge_axes
from tensorscript.backends.native.plan.tensors import new_axes
from tensorscript.ir.types import NumberType, number_type_for


def check_each(launcher: Launcher, op: CheckEachOp) -> None:
    frame, body = launcher.frame, Printer()
    details = [_number(frame, detail) for detail in op.details]
    types = [number_type_for(detail.dtype) for detail in details]
    status = frame.program.add_check(op, op.error.data, op.message.data, types)
    condition = frame.tensor(op.condition)
    axes, index = new_axes(condition.sizes)
    axes, (holds,) = merge_axes(axes, [condition.at(index)])
    mail = mailbox(frame.context)
    with each_position(body, axes), body.block(f"if (!{body.value(holds)})"):
        words = body.value(Known(mail))
        for place, detail in enumerate(details, Mail.DETAILS):
            body.line(f"{words}[{place}] = bitcast<int64>({body.value(detail)});")
        body.line(f"{words}[{Mail.DETAIL_COUNT}] = {len(details)};")
        # As a parameter, so that checks in different places can share their code.
        number = body.value(Known(tir.Variable(status).get()))
        body.line(f"*{SCRATCH} = {words}[{Mail.STATUS}] = {number};")
    mail[Mail.IS_UNSETTLED] = 1
    small = is_small(frame, work_of(axes, [holds]))
    launcher.each_thread("check", body, frame.evaluate(count_of(axes)), small, may_fail=True)


def _number(frame: FunctionLowering, detail: SSAValue) -> Expr:
    return (
        frame.expr(detail) if isinstance(detail.type, NumberType) else frame.tensor(detail).at(())
    )
