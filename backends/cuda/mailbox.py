"""What kernels tell the host: single elements, and the checks that have failed.

A kernel that finds a check false writes its status and details here, and sets a flag on the
device that stops every later kernel. The host looks whenever it has waited, and as the call ends.
"""

import enum

from tensorscript.backends.cuda import driver
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.expressions import ZERO, Known, Load
from tensorscript.backends.native.support import blocks, limits
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.runtime.abi import Context, Status


class Mail(enum.IntEnum):
    """The words of the mailbox."""

    STATUS = 0
    IS_UNSETTLED = 1  # whether a check has been sent off since the last wait
    ELEMENT = 2
    DETAIL_COUNT = 3
    DETAILS = 4


def mailbox(context: tir.Pointer) -> tir.Pointer:
    return blocks.words_at(driver.mailbox(context))


def element_place(context: tir.Pointer, dtype: str) -> Load:
    """Where a kernel leaves an element that the host is going to wait for."""
    return Load(Known((mailbox(context) + Mail.ELEMENT).cast(dtype)), ZERO)


def read_element(context: tir.Pointer, dtype: str) -> tir.Value:
    limits.fail_unless(_wait(context))
    return (mailbox(context) + Mail.ELEMENT).cast(dtype)[0]


def settle(context: tir.Pointer) -> None:
    """Leave the function if an earlier check fails. It comes before the host's own effects."""
    with tir.if_(mailbox(context)[Mail.IS_UNSETTLED] != 0):
        limits.fail_unless(_wait(context))


@tir.routine([WORDS], ["bool"])
def _wait(context: tir.Pointer) -> tir.Value:
    driver.wait(context)
    mailbox(context)[Mail.IS_UNSETTLED] = 0
    return mailbox(context)[Mail.STATUS] == Status.DONE


def start_call(context: tir.Pointer) -> None:
    mailbox(context)[Mail.STATUS] = Status.DONE
    mailbox(context)[Mail.IS_UNSETTLED] = 0


@tir.routine([WORDS], ["bool"])
def end_call(context: tir.Pointer) -> bool:
    """Wait for the open checks. One that fails came before any failure that the host has met."""
    mail = mailbox(context)
    with tir.if_(mail[Mail.IS_UNSETTLED] != 0):
        driver.wait(context)
    with tir.if_(mail[Mail.STATUS] != Status.DONE, likely=False):
        context[Context.STATUS] = mail[Mail.STATUS]
        with tir.loop(0, mail[Mail.DETAIL_COUNT]) as word:
            context[Context.VALUES + word] = mail[Mail.DETAILS + word]
    return True
