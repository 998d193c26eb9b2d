"""`ts.verify`: runs the examples in Python and on each back end, and compares."""

import copy
import importlib.util
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tensorscript.driver.capture import graph_of
from tensorscript.driver.precision import Precision
from tensorscript.frontend.core.state.values import unwrap_script
from tensorscript.graphs.graph import Graph as PublicGraph
from tensorscript.ir import ops
from tensorscript.ir.errors import ArgumentError, Error, SourcePlace
from tensorscript.ir.graph import Graph
from tensorscript.ir.objects.generator_loans import rewinding
from tensorscript.ir.ops.random import gives_other_numbers
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.examples import Example, Examples, calls_of
from tensorscript.ir.signature.marshal import Mismatch
from tensorscript.ir.signature.streams import run_out
from tensorscript.tools.verify.differences import Difference
from tensorscript.tools.verify.draws import uses_other_engine, watching_strided_draws
from tensorscript.tools.verify.probing import first_line_unlike_interpreter
from tensorscript.tools.verify.report import Report, Row
from tensorscript.tools.verify.rounding import costly_layers, rounds_coarsely
from tensorscript.tools.verify.runners import RUNNERS, Runner, with_own_state
from tensorscript.tools.verify.sensitivity import Sensitivity
from tensorscript.tools.verify.tracing import first_line_unlike_python

_USUAL = ("interpreter", "native", "onnx")
_TOLERANCES = {"float32": 1e-4, "bfloat16": 0.02, "int8": 0.05, "int4": 0.25}


def verify(
    program: Any,
    examples: Examples,
    backends: Sequence[str] | None = None,
    *,
    tolerance: float | None = None,
    precision: str | None = None,
    keep_float32: Iterable[str] = (),
) -> Report:
    """Run the examples on each back end, and compare with Python.

    A graph is compared with the interpreter.

    The examples run in order on copies of the program, so state passes from one to the next.

    Args:
        backends: any of "interpreter", "native", "relax" and "onnx". By default, all but Relax.
        tolerance: a tensor's float may be off by this times its size, and by more only where
            terms cancel. A float that no tensor made must be exact. The default is 1e-4. With a
            `precision`, it bounds each result's overall error, and its default suits that.
        precision: round the weights as `ts.compile` would. The report then has the error of each
            result, and the layers that cause most of it.
        keep_float32: names of layers or weights that `precision` leaves alone.
    """
    names = _USUAL if backends is None else [backends] if isinstance(backends, str) else backends
    if not names or not set(names) <= RUNNERS.keys():
        raise ArgumentError(f"backends must be among {', '.join(RUNNERS)}, not {backends!r}")
    examples, lower = calls_of(examples), Precision.of(precision, keep_float32)
    graph = with_own_state(PublicGraph.of(graph_of(program, examples)))
    rounded = graph if lower.name == "float32" else with_own_state(graph)
    weights = lower.apply([rounded])
    is_coarse = not weights and rounds_coarsely(graph)
    if tolerance is None:
        tolerance = _TOLERANCES[lower.name if weights else "bfloat16" if is_coarse else "float32"]
    with watching_strided_draws(graph) as strided:
        trial = _Trial(
            program, graph, examples, tolerance, rounded if weights or is_coarse else None
        )
    is_unlike = bool(strided) or uses_other_engine(graph, examples)
    by_shape = [name for name in names if is_unlike or _draws_other_numbers(graph, name)]
    rows = []
    for name in names:
        if backends is None and name == "onnx" and not importlib.util.find_spec("onnxruntime"):
            rows.append(Row(name, None, "skipped", reason="ONNX Runtime is not installed"))
        else:
            rows += (trial.by_shape() if name in by_shape else trial).rows(name)
    note = (
        f"The program draws other random numbers than Python on {', '.join(by_shape)}, "
        "so only types and shapes are compared there."
    )
    notes = [note] if by_shape else []
    if is_coarse:
        notes.append("The program multiplies in 16 bits or fewer, so overall errors are compared.")
    if rounded is not graph and not weights:
        notes.append(f"The program has no weight that {lower.name} would round.")
    layers = costly_layers(graph, rounded, examples) if weights else []
    return Report(rows, " ".join(notes), layers)


def _draws_other_numbers(graph: Graph, backend: str) -> bool:
    draws = any(isinstance(op, ops.DrawingOp) for op in graph.module.walk())
    return gives_other_numbers(graph.module) or (draws and backend in ("relax", "onnx"))


@dataclass(frozen=True)
class _Call:
    """What the reference did with one example."""

    result: Any
    arguments: Example
    error: Exception | None = None


def _without_gradients() -> AbstractContextManager[Any]:
    torch = sys.modules.get("torch")
    return nullcontext() if torch is None else torch.no_grad()


@rewinding()
def _reference_call(reference: Callable[..., Any], example: Example) -> _Call:
    arguments = copy.deepcopy(example)
    try:
        with _without_gradients():
            result = run_out(arguments.passed_to(reference))
    except Exception as error:
        return _Call(None, arguments, error)
    # Later calls may write what this one returned.
    return _Call(*copy.deepcopy((result, arguments)))


class _Trial:
    def __init__(
        self,
        program: Any,
        graph: Graph,
        examples: Sequence[Example],
        tolerance: float,
        rounded: Graph | None,
    ) -> None:
        """With `rounded`, the back ends run that graph, and are judged by their overall errors."""
        self._program, self._graph, self._rounded = unwrap_script(program), graph, rounded
        if isinstance(program, find_imported("torch.export:ExportedProgram") or ()):
            self._program = program.module()
        self._examples, self._tolerance = examples, tolerance
        self._sensitivity = Sensitivity(graph, examples)
        self._calls = list(map(partial(_reference_call, self._reference()), examples))

    def by_shape(self) -> "_Trial":
        """The same trial, in which any values agree."""
        loose = copy.copy(self)
        loose._tolerance = math.inf
        return loose

    def _reference(self) -> Any:
        if isinstance(self._program, Graph):
            return with_own_state(self._graph)
        return copy.deepcopy(self._program) if self._graph.state else self._program

    def rows(self, backend: str) -> list[Row]:
        try:
            runner = RUNNERS[backend](self._rounded or self._graph, self._examples)
        except Error as refusal:
            return [Row(backend, None, "refused", reason=str(refusal))]
        if self._rounded is not None:
            return list(self._compared_overall(backend, runner))
        rows = list(self._compared(backend, runner))
        first = next((index for index, row in enumerate(rows) if row.status != "ok"), None)
        if first is not None:
            rows[first] = replace(rows[first], place=self._first_line(backend, first))
        return rows

    def _compared(self, backend: str, runner: Runner) -> Iterator[Row]:
        for index, (example, call) in enumerate(zip(self._examples, self._calls, strict=True)):
            found = Difference(self._tolerance, samples=partial(self._samples, runner, index))
            found.problem = _compare(runner, copy.deepcopy(example), call, found)
            status: Any = "MISMATCH" if found.problem else "ok"
            yield Row(backend, index, status, found.absolute, found.relative, found.problem)

    def _compared_overall(self, backend: str, runner: Runner) -> Iterator[Row]:
        for index, (example, call) in enumerate(zip(self._examples, self._calls, strict=True)):
            found = Difference(math.inf)
            problem = _compare(runner, copy.deepcopy(example), call, found)
            overall = found.overall.items()
            errors = {name: it for name, it in overall if it or not name.startswith("the argument")}
            for name in (name for name, error in overall if not error <= self._tolerance):
                problem = problem or f"{name} is off by {errors[name]:.2g}, over {self._tolerance}"
            status: Any = "MISMATCH" if problem else "ok"
            yield Row(backend, index, status, found.absolute, found.relative, problem, None, errors)

    def _samples(self, runner: Runner, index: int, path: str) -> Iterator[NDArray[Any] | None]:
        """One part of an example's outcome, without noise and then with some."""
        call = self._calls[index]
        wanted = runner.expected(call.result, call.arguments)
        for sample in self._sensitivity.samples(index):
            found = Difference(math.inf)
            with suppress(Mismatch):
                for name, value in runner.expected(*sample).items() if sample else ():
                    found.add(value, wanted[name], name)
            yield found.arrays.get(path)

    def _first_line(self, backend: str, index: int) -> SourcePlace | None:
        calls, tolerance = self._examples[: index + 1], self._tolerance
        interpreted = self._compared("interpreter", RUNNERS["interpreter"](self._graph, calls))
        if list(interpreted)[index].status == "ok":
            # The search runs the back end again, and that may be what fails.
            with suppress(Exception):
                return first_line_unlike_interpreter(
                    self._graph, calls, RUNNERS[backend], tolerance
                )
            return None
        graph, reference = with_own_state(self._graph), self._reference()
        for example in calls[:-1]:
            _reference_call(graph, example)
            _reference_call(reference, example)
        run_python = partial(_reference_call, reference, calls[-1])
        return first_line_unlike_python(graph, copy.deepcopy(calls[-1]), run_python, tolerance)


@rewinding()
def _compare(runner: Runner, arguments: Example, call: _Call, found: Difference) -> str:
    """Adds the errors to `found`, and gives the first problem."""
    try:
        got = runner.call(arguments)
    except Exception as error:
        if call.error is None:
            return f"it raises {error!r}, but Python does not"
        is_alike = isinstance(error, type(call.error)) or not runner.keeps_exceptions
        return "" if is_alike else f"it raises {error!r}, but Python raises {call.error!r}"
    if call.error is not None:
        return f"it returns, but Python raises {call.error!r}"
    try:
        wanted = runner.expected(call.result, call.arguments)
    except Mismatch as mismatch:
        return f"the result{mismatch.path} is {mismatch.expected}, not {mismatch.value!r:.60}"
    for name, value in wanted.items():
        found.add(got[name], value, name)
    return found.problem
