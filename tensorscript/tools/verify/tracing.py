"""Finds the first line on which Python computes a value that the interpreter does not."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir.errors import SourcePlace
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import source_place
from tensorscript.ir.objects.generator_loans import rewinding
from tensorscript.ir.signature import calling
from tensorscript.ir.signature.examples import Example
from tensorscript.ir.signature.streams import run_out
from tensorscript.tools.verify.differences import Difference, as_array

# A run with more values than this is not searched.
_MOST_BYTES, _BYTES_PER_VALUE = 2**29, 2**14
Kind = tuple[Any, ...]


def _kind(array: NDArray[Any]) -> Kind:
    return array.dtype, array.shape


class _InterpretedValues:
    """All that the interpreter computes, or is given, in one call."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._values: dict[Kind, list[NDArray[Any]]] = defaultdict(list)
        self._lines: set[tuple[str, int, Kind]] = set()
        self._last_found: dict[Kind, int] = defaultdict(int)
        self.room = _MOST_BYTES

    def observe(self, name: SSAValue, value: Any) -> None:
        array = as_array(value)
        if array is None or self.room < 0:
            return
        self.room -= array.nbytes + _BYTES_PER_VALUE
        self._values[_kind(array)].append(array.copy())
        if isinstance(name.owner, Operation) and (place := source_place(name.owner)):
            self._lines.add((place.file, place.line, _kind(array)))

    def is_computed_on(self, place: SourcePlace, array: NDArray[Any]) -> bool:
        """If not, compiling may have worked the value out, or done without it."""
        return (place.file, place.line, _kind(array)) in self._lines

    def has(self, array: NDArray[Any]) -> bool:
        values, start = self._values[_kind(array)], self._last_found[_kind(array)]
        # Both runs go in about the same order.
        for index in (*range(start, len(values)), *range(start)):
            if not Difference(self._tolerance).add(values[index], array, "").problem:
                self._last_found[_kind(array)] = index
                return True
        return False


class _Tracer:
    """Looks at the variables that each line of Python assigns, and at what it returns."""

    def __init__(self, files: set[str], values: _InterpretedValues) -> None:
        self._files, self._values = files, values
        self._frames: dict[FrameType, tuple[int, dict[str, Any]]] = {}
        self.first: SourcePlace | None = None
        self.last_return: SourcePlace | None = None

    def __call__(self, frame: FrameType, event: str, returned: Any) -> "_Tracer | None":
        code = frame.f_code
        if self.first is not None or code.co_filename not in self._files:
            return None
        line, before = self._frames.get(frame, (0, frame.f_locals))
        now = dict(frame.f_locals)
        assigned = [value for name, value in now.items() if before.get(name) is not value]
        place = SourcePlace(code.co_filename, line, function=code.co_name)
        self._frames[frame] = frame.f_lineno, now
        if event == "return":
            assigned += returned if isinstance(returned, tuple) else [returned]
            self.last_return = place
            del self._frames[frame]
        for array in map(as_array, assigned):
            if array is not None and self._values.is_computed_on(place, array):
                self.first = self.first or (None if self._values.has(array) else place)
        return self


def first_line_unlike_python(
    graph: Graph, arguments: Example, run_python: Callable[[], Any], tolerance: float
) -> SourcePlace | None:
    values = _InterpretedValues(tolerance)
    with suppress(Exception), rewinding():
        result = calling.call(
            graph.schema,
            Interpreter(graph, values.observe),
            arguments.args,
            arguments.kwargs,
            graph.state,
        )
        run_out(result)
    if values.room < 0:
        return None
    files = {place.file for op in graph.module.walk() if (place := source_place(op))}
    tracer, previous = _Tracer(files, values), sys.gettrace()
    sys.settrace(tracer)
    try:
        with suppress(Exception):
            run_python()
    finally:
        sys.settrace(previous)
    return tracer.first or tracer.last_return
