"""Computes a nest with a thread for each element. A thread runs any other loops by itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tensorscript.backends.cuda.launches import Launcher, count_of, is_small, work_of
from tensorscript.backends.cuda.printer import Printer, Share
from tensorscript.backends.native.plan.expressions import Axis
from tensorscript.backends.native.plan.nests import Nest

_EVERY_THREAD = Share("first_thread()", "thread_count()")


@contextmanager
def each_position(body: Printer, axes: Sequence[Axis]) -> Iterator[None]:
    """A loop that shares the positions among all threads of a stage."""
    with body.loop(axes, _EVERY_THREAD):
        yield


def run_pointwise(launcher: Launcher, nest: Nest) -> None:
    """Trips that combine do so atomically, in any order. Other sequential ones keep theirs."""
    frame, body = launcher.frame, Printer()
    in_order = [] if nest.combine else [axis for axis in nest.axes if axis in nest.sequential]
    free = [axis for axis in nest.axes if axis not in in_order]
    if nest.combine:
        launcher.source.include("atomics")
    with each_position(body, free), body.loop(in_order) if in_order else nullcontext():
        body.store(nest.place, nest.value, nest.combine)
    small = is_small(frame, work_of(nest.axes, [nest.place, nest.value]))
    launcher.each_thread("pointwise", body, frame.evaluate(count_of(free)), small)
