"""How a call's time divides among its source lines, in native code and in plain Python."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from tensorscript.backends.cpu.compiler import compile_graph
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.backends.runtime.sampling import sampled
from tensorscript.ir.errors import SourcePlace
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import source_place
from tensorscript.ir.signature import calling

Line = tuple[str, int]
# It calls the function that it is given for a while, on the arguments to profile.
Exercise = Callable[[Callable[..., Any]], object]

_NOTABLE_SHARE = 0.1  # of a line's time; a smaller part in a fused kernel is not mentioned


@dataclass
class _NativeCost:
    share: float = 0.0
    # The other lines of the kernels that this one is part of.
    fused_with: set[Line] = field(default_factory=set)


def line_costs(
    program: Callable[..., Any],
    graph: Graph,
    exercise: Exercise,
    python_ms: float,
    native_ms: float,
) -> list[dict[str, Any]]:
    """Each line's part of the two times, as JSON data. `graph` is the program's, optimised."""
    files = {place.file for op in graph.module.walk() if (place := source_place(op))}
    native, python = _native_costs(graph, exercise), _python_shares(program, files, exercise)
    rows = []
    for line in sorted(native.keys() | python.keys()):
        place, cost = SourcePlace(*line), native.get(line, _NativeCost())
        rows.append(
            {
                "file": place.file,
                "line": place.line,
                "source": place.text,
                "python_ms": python_ms * python.get(line, 0),
                "native_ms": native_ms * cost.share,
                "fused_with": [{"file": file, "line": n} for file, n in sorted(cost.fused_with)],
            }
        )
    return rows


def _native_costs(graph: Graph, exercise: Exercise) -> dict[Line, _NativeCost]:
    """From samples of a build that says where it is. A line that none fell in is left out."""
    runner = NativeRunner(compile_graph(graph.copy(), with_sites=True))
    with sampled(runner) as counts:
        exercise(lambda *args: calling.call(graph.schema, runner, args, {}, graph.state))
    costs: dict[Line, _NativeCost] = defaultdict(_NativeCost)
    parts = [
        ((file, line), portion * count / counts.total(), site)
        for site, count in counts.items()
        for file, line, portion in site
    ]
    for line, share, _ in parts:
        costs[line].share += share
    for line, share, site in parts:
        if share >= _NOTABLE_SHARE * costs[line].share:
            costs[line].fused_with |= {(file, number) for file, number, _ in site} - {line}
    return dict(costs)


def _python_shares(
    program: Callable[..., Any], files: Collection[str], exercise: Exercise
) -> dict[Line, float]:
    """Each line of these files, with the time of whatever it calls outside them."""
    timer = _LineTimer(files)

    def traced(*args: Any) -> None:
        previous = sys.gettrace()
        sys.settrace(timer.on_call)
        try:
            program(*args)
        finally:
            sys.settrace(previous)

    exercise(traced)
    total = sum(timer.seconds.values())
    return {line: seconds / total for line, seconds in timer.seconds.items() if seconds}


class _LineTimer:
    def __init__(self, files: Collection[str]) -> None:
        self.seconds: dict[Line, float] = defaultdict(float)
        self._files = files
        self._running: list[Line] = []
        self._since = 0.0

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename not in self._files:
            return None
        return self._on_event(frame, event, argument)

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        now, running = time.perf_counter(), self._running
        if running:
            self.seconds[running[-1]] += now - self._since
        if event != "call":
            running.pop()
        if event != "return":
            running.append((frame.f_code.co_filename, frame.f_lineno))
        self._since = time.perf_counter()  # leaves out the time in here
        return self._on_event
