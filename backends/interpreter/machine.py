"""Runs a graph's blocks, one operation after another."""

import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.interpreter.elementwise import elementwise_function
from tensorscript.backends.interpreter.primitives import PRIMITIVES
from tensorscript.backends.interpreter.random import DRAWS
from tensorscript.backends.interpreter.suspension import InterpretedCoroutine
from tensorscript.ir import ops
from tensorscript.ir.errors import MemoryLimitError, RecursionLimitError
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at, source_place
from tensorscript.ir.objects.generator_loans import GLOBAL_LOANS, given_back, lending
from tensorscript.ir.ops.random import global_generators
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import arrays_in
from tensorscript.ir.types import ListType, TensorType, dtype_of
from tensorscript.passes.legalize.half_biases import biased_products, widen_biased

Values = dict[SSAValue, Any]
# Called with each tensor, number or list that an operation or a block argument defines.
Observer = Callable[[SSAValue, Any], None]
# Yields each call or suspension with its operands, is sent the results, and returns its own.
Running = Generator[tuple[ops.CallOp | ops.SuspendOp, Sequence[Any]], Sequence[Any], Sequence[Any]]


@dataclass(frozen=True)
class _Step:
    op: Operation
    operands: tuple[SSAValue, ...]
    # From the operands' values to the result. None for an operation that the machine runs.
    function: Callable[..., Any] | None
    # The tensors and lists whose last use this is.
    dying: tuple[SSAValue, ...]


class Interpreter:
    """An `Executor` for one graph, which must not change while the interpreter is in use."""

    def __init__(self, graph: Graph, observer: Observer | None = None) -> None:
        if biased_products(graph, ops.MatmulOp, ops.ConvOp):
            widen_biased(graph := graph.copy(), ops.MatmulOp, ops.ConvOp)
        self._graph = graph
        self._observer = observer
        self._random = np.random.default_rng()
        self._plans: dict[Block, list[_Step]] = {}
        self._loans = [GLOBAL_LOANS[name] for name in global_generators(graph.module)]

    def __call__(self, leaves: list[Any]) -> Sequence[Any]:
        given, values = _ReadOnlyArguments(leaves), Values()
        stack = [self._run(self._graph.block, leaves, values)]

        def advance(sent: Sequence[Any] | None) -> tuple[Sequence[Any], list[Any] | None]:
            try:
                with np.errstate(all="ignore"):
                    results = lending(self._loans, self._go_on)(stack, sent)
                    found = [given.released(result) for result in results]
                    return found, [*leaves, *values.values()] if stack else None
            finally:
                given.released(leaves)

        if isinstance(self._graph.schema.result, specs.Stream):
            return [InterpretedCoroutine(advance)]
        return advance(None)[0]

    def _go_on(self, stack: list[Running], results: Any) -> list[Any]:
        """Run until the stack is empty, or to a suspension, and give the results or its operands.

        With a stack of calls of its own, a program may recurse as deep as in Python.
        """
        while stack:
            try:
                call, arguments = stack[-1].send(results)
            except StopIteration as returned:
                stack.pop()
                results = returned.value
                continue
            if isinstance(call, ops.SuspendOp):
                return list(arguments)
            if len(stack) >= sys.getrecursionlimit():
                _note_place(limit := RecursionLimitError(), call)
                raise limit
            callee = self._graph.functions[call.callee.data].body.block
            stack.append(self._run(callee, arguments, {}))
            results = None
        return list(results)

    def _run(self, block: Block, arguments: Sequence[Any], values: Values) -> Running:
        self._define(block.args, arguments, values)
        if block not in self._plans:
            self._plans[block] = self._plan(block)
        for step in self._plans[block]:
            operands = [values[operand] for operand in step.operands]
            if isinstance(step.op, ops.SuspendOp):
                # The caller is told what the call still holds.
                for value in step.dying:
                    del values[value]
                self._define(step.op.results, (yield step.op, operands), values)
                continue
            if step.function is None:
                results = yield from self._control(step.op, operands, values)
                self._define(step.op.results, results, values)
            else:
                try:
                    result = step.function(*operands)
                except MemoryError as error:
                    limit = error if isinstance(error, MemoryLimitError) else MemoryLimitError()
                    _note_place(limit, step.op)
                    raise limit from None
                except Exception as error:
                    _note_place(error, step.op)
                    raise
                if step.op.results:
                    self._define(step.op.results, [result], values)
            for value in step.dying:
                del values[value]
        assert block.last_op is not None
        return [values[value] for value in block.last_op.operands]

    def _define(self, names: Sequence[SSAValue], results: Sequence[Any], values: Values) -> None:
        for name, result in zip(names, results, strict=True):
            values[name] = result
            if self._observer is not None:
                self._observer(name, result)

    def _control(self, op: Operation, operands: list[Any], values: Values) -> Running:
        if isinstance(op, ops.IfOp):
            taken = op.then if operands[0] else op.otherwise
            return (yield from self._run(taken.block, (), values))
        if isinstance(op, ops.LoopOp):
            trips, go, *carried = operands
            for trip in range(trips):
                if not go:
                    break
                go, *carried = yield from self._run(op.body.block, [trip, *carried], values)
            return carried
        if isinstance(op, ops.CallOp):
            return (yield op, operands)
        if isinstance(op, ops.PythonCallOp):
            with given_back():
                return self._graph.callbacks[op.callee.data](operands)
        if isinstance(op, ops.CustomGradientOp):
            return operands[: len(op.results)]
        if isinstance(op, ops.RegionOp):
            return (yield from self._run(op.regions[0].block, (), values))
        raise error_at(op, f"the interpreter cannot run {op.name}")

    def _plan(self, block: Block) -> list[_Step]:
        steps: list[_Step] = []
        seen: set[SSAValue] = set()
        for op in reversed(block.ops):
            used = {operand for inner in op.walk() for operand in inner.operands} - seen
            seen |= used
            dying = [
                v for v in used if isinstance(v.type, TensorType | ListType) and _home(v) is block
            ]
            steps.append(_Step(op, tuple(op.operands), self._function(op), tuple(dying)))
        return steps[:0:-1]

    def _function(self, op: Operation) -> Callable[..., Any] | None:
        if isinstance(op, ops.ElementwiseOp):
            return elementwise_function(op)
        if isinstance(op, ops.ConstantOp):
            constant = PRIMITIVES[ops.ConstantOp](op)
            return lambda: constant
        if isinstance(op, ops.WeightOp):
            return partial(self._weight, op)
        if type(op) in DRAWS:
            return partial(DRAWS[type(op)], op)
        if isinstance(op, ops.RandomOp):
            return partial(self._draw, op)
        if isinstance(op, ops.SeedOp):
            return self._seed
        primitive = PRIMITIVES.get(type(op)) if isinstance(op, ops.Op) else None
        return primitive and partial(primitive, op)

    def _weight(self, op: ops.WeightOp) -> Any:
        if op.key.data not in self._graph.weights:
            raise error_at(op, f"the graph has no weight {op.key.data!r}", "Pass it in weights=.")
        weight = self._graph.weights[op.key.data].view()
        weight.flags.writeable = False
        return weight

    def _draw(self, op: ops.RandomOp, *sizes: int) -> Any:
        uniform = op.distribution.data == "uniform"
        draw: Any = self._random.random if uniform else self._random.standard_normal
        return np.asarray(draw(sizes, dtype_of(op.result)))

    def _seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed % 2**64)


def _home(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


class _ReadOnlyArguments:
    """Tells the caller's read-only arrays from the graph's constants, which are read-only too."""

    def __init__(self, leaves: list[Any]) -> None:
        self._owners = {id(owner): owner for owner in map(_owner, arrays_in(leaves))}

    def released(self, value: Any) -> Any:
        """The value as the caller may keep it: constant memory is copied."""
        if isinstance(value, list):
            value[:] = map(self.released, value)
        elif isinstance(value, np.ndarray) and not value.flags.writeable:
            return value if id(_owner(value)) in self._owners else value.copy()
        return value


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def _note_place(error: Exception, op: Operation) -> None:
    if (place := source_place(op)) is not None:
        error.add_note(str(place))
