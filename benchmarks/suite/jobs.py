"""Runs each runner in a process of its own, since idle thread pools would slow each other."""

import contextlib
import multiprocessing
import os
import signal
import sys

from suite import measuring, overheads

OVERHEADS = "overheads"
OVERHEAD_NAMES = list(overheads.MEASURES)


def run(runner, names, seconds, limit):
    """Each name with its result. After a crash or a hang, a new process does the rest."""
    context, waiting = multiprocessing.get_context("spawn"), list(names)
    while waiting:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(sender, runner, waiting, seconds))
        process.start()
        sender.close()
        try:
            is_alive = True
            while waiting and is_alive:
                result, is_alive = _receive(receiver, limit)
                yield waiting.pop(0), result
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()


def _receive(receiver, limit):
    """A result, and whether more will come."""
    try:
        if receiver.poll(limit):
            return receiver.recv(), True
    except EOFError:
        return {"failure": "crashes"}, False
    return {"failure": f"over {limit:g} s"}, False


def _serve(sender, runner, names, seconds):
    os.setpgrp()  # so that the compilers that a peer starts end with it
    # A peer that fails may print its whole graph. The result keeps the reason.
    for stream in sys.stdout, sys.stderr:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    for name in names:
        sender.send(_result(runner, name, seconds))


def _result(runner, name, seconds):
    try:
        if runner == OVERHEADS:
            return overheads.MEASURES[name]()
        return measuring.measure(runner, name, seconds)
    except measuring.WrongResult:
        return {"failure": "wrong"}
    except Exception as error:
        failure = "not installed" if isinstance(error, ModuleNotFoundError) else "fails"
        reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
        return {"failure": failure, "reason": reason[:200]}
