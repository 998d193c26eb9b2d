"""Measures how much of a result is rounding, by running the graph with noise in every tensor.

A value that is small because its terms cancel moves with the noise. One that is just small, as a
sigmoid's can be, keeps its leading digits, and a float that no tensor made keeps all of them.
"""

import copy
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.objects.generator_loans import rewinding
from tensorscript.ir.signature import calling
from tensorscript.ir.signature.examples import Example
from tensorscript.ir.signature.streams import run_out
from tensorscript.tools.verify.runners import with_own_state

# A result and the arguments as the call left them, or None if it failed.
Sample = tuple[Any, Example] | None

_NOISY_RUNS = 4
# The noise is far above any kernel's rounding, so that a few runs are sure to exceed that.
_ULPS, _MOST_NOISE = 1024, 0.02
_NOT_NEW = ops.ViewOp | ops.ViewOrCopyOp | ops.GetOp | ops.WeightOp | ops.ConstantOp


class _Endless(Exception):
    """A loop that waits for exact agreement may never end in noise."""


class _Run:
    """The examples in order, with noise unless the seed is 0."""

    def __init__(self, graph: Graph, seed: int, most_steps: float) -> None:
        self._graph = with_own_state(graph)
        self._random = np.random.default_rng(seed) if seed else None
        self._most_steps, self.steps = most_steps, 0
        if seed:
            self._graph.weights = {key: it.copy() for key, it in graph.weights.items()}
            for weight in self._graph.weights.values():
                self._shake(weight)

    def _shake(self, value: Any) -> None:
        is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        if self._random is not None and is_float and value.flags.writeable:
            size = min(_ULPS * float(np.finfo(value.dtype).eps), _MOST_NOISE)
            value *= self._random.uniform(1 - size, 1 + size, value.shape)

    def _observe(self, name: SSAValue, value: Any) -> None:
        self.steps += 1
        if self.steps > self._most_steps:
            raise _Endless
        is_new = isinstance(name.owner, ops.ValueOp) and not isinstance(name.owner, _NOT_NEW)
        if is_new or name.owner is self._graph.block:
            for tensor in value if isinstance(value, list) and not is_new else [value]:
                self._shake(tensor)

    @rewinding()
    def call(self, example: Example) -> Sample:
        graph, arguments = self._graph, copy.deepcopy(example)
        interpreter = Interpreter(graph, self._observe)
        try:
            with redirect_stdout(io.StringIO()):
                result = calling.call(
                    graph.schema, interpreter, arguments.args, arguments.kwargs, graph.state
                )
                result = run_out(result)
        except Exception:
            return None
        return copy.deepcopy((result, arguments))


class Sensitivity:
    """Runs of the examples with noise in every tensor.

    Each run is made when it is first asked for.
    """

    def __init__(self, graph: Graph, examples: Sequence[Example]) -> None:
        self._graph, self._examples = graph, examples
        self._runs: list[list[Sample]] = []
        self._most_steps = math.inf

    def samples(self, index: int) -> Iterator[Sample]:
        """One example's outcomes: the interpreter's own, and then the noisy ones."""
        for seed in range(1 + _NOISY_RUNS):
            if seed == len(self._runs):
                run = _Run(self._graph, seed, self._most_steps)
                self._runs.append([run.call(example) for example in self._examples])
                self._most_steps = min(self._most_steps, 4 * run.steps + 10_000)
            yield self._runs[seed][index]
