"""Runs a graph on each back end, keeping its state from call to call."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from xdsl.ir import Operation

import tensorscript
from tensorscript.driver.onnx import default_opset, model_of, write_model
from tensorscript.export.onnx.inputs import as_fed
from tensorscript.export.onnx.options import Options
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops import c_math
from tensorscript.ir.signature.arguments import flatten_arguments
from tensorscript.ir.signature.examples import Example
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.streams import run_out
from tensorscript.ir.types import FLOAT
from tensorscript.tools.verify.onnx_runtime import Session

# What a call gave or changed, by a name for the report.
Outcome = dict[str, Any]


class Runner(Protocol):
    """Runs one graph's calls on one back end."""

    # Whether an exception keeps its class.
    keeps_exceptions: bool

    def call(self, arguments: Example) -> Outcome: ...

    def expected(self, result: Any, arguments: Example) -> Outcome:
        """The outcome of a call that gave this result, and left its arguments like this."""


class _InPython:
    """A back end with Python's calling convention."""

    keeps_exceptions = True

    def __init__(self, graph: Graph, function: Callable[..., Any]) -> None:
        self._schema, self._function = graph.schema, function

    def call(self, arguments: Example) -> Outcome:
        return self.expected(run_out(arguments.passed_to(self._function)), arguments)

    def expected(self, result: Any, arguments: Example) -> Outcome:
        names = (parameter.name for parameter in self._schema.parameters)
        changed = zip(names, self._schema.bind(arguments.args, arguments.kwargs), strict=True)
        return {"the result": result, **{f"the argument {name}": it for name, it in changed}}


class _OnOnnxRuntime:
    keeps_exceptions = False

    def __init__(self, graph: Graph, examples: Sequence[Example]) -> None:
        self._graph, self._model = graph, model_of(graph, examples, Options(default_opset(graph)))
        self._state = dict(self._model.extra_inputs)
        with TemporaryDirectory() as folder:
            write_model(self._model, Path(folder, "model.onnx"))
            self._session = Session(Path(folder, "model.onnx"))
        self._names = self._session.outputs
        # The runtime's elementary functions are its own, and not those of `math`.
        self._is_exact = not any(map(_is_elementary, graph.module.walk()))
        self._unread = {self._model.ports.declared[it].name for it in self._model.ports.unread}

    def _feeds(self, arguments: Example) -> dict[str, Any]:
        schema, ports = self._graph.schema, self._model.ports
        marshal = Marshal(arrays_for_tensors=True)
        leaves = flatten_arguments(
            schema, marshal, schema.bind(arguments.args, arguments.kwargs), self._graph.state
        )
        feeds = {ports.declared[port].name: it for port, it in ports.feeds(leaves).items()}
        return {name: value for name, value in feeds.items() if name not in self._state}

    def _outcome(self, results: Sequence[Any], last_values: dict[str, Any]) -> Outcome:
        pairs = zip(self._model.results, results, strict=True)
        exact = (it.item() if self._is_exact and out.is_number else it for out, it in pairs)
        named = zip(self._names, exact, strict=False)
        state = self._state.keys() | self._unread
        changed = {name: it for name, it in last_values.items() if name not in state}
        outcome = {f"the output {name}": value for name, value in named}
        return outcome | {f"the argument {name}": value for name, value in changed.items()}

    def _updated_names(self) -> list[str]:
        return [self._model.ports.declared[port].name for port in self._model.updated]

    def call(self, arguments: Example) -> Outcome:
        feeds, count = self._feeds(arguments), len(self._model.results)
        outputs = self._session.run(feeds | self._state)
        last_values = dict(zip(self._updated_names(), outputs[count:], strict=True))
        self._state |= {name: last_values[name] for name in last_values.keys() & self._state}
        return self._outcome(outputs[:count], feeds | last_values)

    def expected(self, result: Any, arguments: Example) -> Outcome:
        leaves = Marshal(arrays_for_tensors=True).flatten(self._graph.schema.result, result)
        results = [as_fed(it.expected(leaves), it.type) for it in self._model.results]
        return self._outcome(results, self._feeds(arguments))


def _is_elementary(op: Operation) -> bool:
    is_rounded = isinstance(op, ops.FloatUnaryOp | ops.PowOp | ops.Atan2Op | c_math.HypotOp)
    return is_rounded and not isinstance(op, ops.SqrtOp) and op.results[0].type == FLOAT


def with_own_state(graph: Graph) -> tensorscript.Graph:
    own = graph.copy()
    own.state = copy.deepcopy(own.state)
    return tensorscript.Graph.of(own)


def _interpreted(graph: Graph, examples: Sequence[Example]) -> Runner:
    return _InPython(graph, with_own_state(graph))


def _compiled(graph: Graph, examples: Sequence[Example], backend: str | None = None) -> Runner:
    return _InPython(graph, tensorscript.compile(graph, backend=backend))


RUNNERS: dict[str, Callable[[Graph, Sequence[Example]], Runner]] = {
    "interpreter": _interpreted,
    "native": _compiled,
    "relax": partial(_compiled, backend="relax"),
    "onnx": _OnOnnxRuntime,
}
