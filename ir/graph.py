"""A compiled program: its module of functions, its Python signature and its weights."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.ir import types
from tensorscript.ir.signature import calling, specs
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.schema import Executor, Parameter, Signature
from tensorscript.ir.text.parser import TextError, TextPrinter, parse_module
from tensorscript.ir.xdsl_shortcuts import copy_of

ENTRY = "main"
# The module's attribute that says where the program was told that it is on the CPU, if it was.
ASKS_DEVICE = "ts.asks_device"
ASKS_GPU = "ts.asks_gpu"  # the same, where the answer was a GPU
# For each result of a program for a GPU, the digit of its `Place`.
RESULT_PLACES = "ts.result_places"
STORED_PLACES = "ts.stored_places"  # the same, for what it stores into each input that is a list
# For each result, the positions of the inputs whose devices decide its own, as in "0 2,,1".
RESULT_SOURCES = "ts.result_sources"
ASKS_INDEX = "ts.asks_index"  # the GPU whose number it was told, a space, and where it asked
DRAWS_PLACE = "ts.draws_place"  # the digit of the `Place` of its draws, unless that is the host
_SIGNATURE = "ts.signature"
_NUMBERS: dict[specs.Spec, Attribute] = {
    specs.BOOL: types.BOOL,
    specs.INT: types.INT,
    specs.FLOAT: types.FLOAT,
}


def leaf_type(leaf: specs.Spec) -> Attribute:
    if isinstance(leaf, specs.Tensor):
        return types.tensor_type(leaf.kind, leaf.dtype, leaf.dims)
    if isinstance(leaf, specs.List):
        return types.ListType(leaf_type(leaf.item))
    return _NUMBERS.get(leaf, types.OPAQUE)


def leaf_spec(found: Attribute) -> specs.Spec:
    if isinstance(found, types.TensorType):
        dims = tuple(dim if isinstance(dim, int) else None for dim in found.dims)
        return specs.Tensor(found.kind, found.dtype, dims)
    if isinstance(found, types.ListType):
        return specs.List(leaf_spec(found.item))
    numbers = (spec for spec, number in _NUMBERS.items() if number == found)
    return next(numbers, specs.Opaque(ClassRef.of(object)))


def plain_signature(function: FuncOp) -> Signature:
    """The signature of a function that takes and returns its flat values as they are."""
    arguments = enumerate(function.body.block.args)
    parameters = tuple(Parameter(f"input{i}", leaf_spec(value.type)) for i, value in arguments)
    results = tuple(leaf_spec(result) for result in function.function_type.outputs)
    return Signature(ENTRY, parameters, results[0] if len(results) == 1 else specs.Tuple(results))


@dataclass(eq=False)
class Graph:
    """A program as IR: a module of functions, with its signature and its weights.

    The entry function is `@main`. Any others are there because they recurse.
    """

    module: ModuleOp
    schema: Signature
    # What `ts.weight` names. The arrays may be the program's own memory: never write them.
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    # What `ts.python_call` names: functions from flat values to flat values.
    callbacks: dict[str, Callable[[list[Any]], Sequence[Any]]] = field(default_factory=dict)
    # The value of each entry of `schema.state` when the graph was made.
    state: dict[str, Any] = field(default_factory=dict)
    # Whether we made it, so that it has the checks that keep its operations in bounds.
    is_trusted: bool = field(default=True, kw_only=True)

    @property
    def functions(self) -> dict[str, FuncOp]:
        return {op.sym_name.data: op for op in self.module.ops if isinstance(op, FuncOp)}

    @property
    def entry(self) -> FuncOp:
        return self.functions[ENTRY]

    @property
    def block(self) -> Block:
        return self.entry.body.block

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        return tuple(self.block.args)

    @property
    def outputs(self) -> tuple[SSAValue, ...]:
        assert self.block.last_op is not None
        return tuple(self.block.last_op.operands)

    def find_all(self, kind: str) -> list[Operation]:
        """The operations of this name, such as "ts.matmul", in order and through regions."""
        return [op for op in self.module.walk() if op.name == kind]

    def copy(self) -> Self:
        """A graph that can be changed on its own. The weights' memory is shared."""
        held = dict(self.weights), dict(self.callbacks), dict(self.state)
        return type(self)(copy_of(self.module), self.schema, *held, is_trusted=self.is_trusted)

    def text(self, *, locations: bool = False) -> str:
        """The IR, which `parse` reads back."""
        stream = io.StringIO()
        self.module.attributes[_SIGNATURE] = StringAttr(json.dumps(self.schema.to_json()))
        try:
            TextPrinter(stream, print_debuginfo=locations).print_op(self.module)
        finally:
            del self.module.attributes[_SIGNATURE]
        return stream.getvalue() + "\n"

    def __str__(self) -> str:
        return self.text()

    @classmethod
    def parse(
        cls,
        text: str,
        weights: Mapping[str, NDArray[Any]] | None = None,
        *,
        extra_ops: Sequence[type[Operation]] = (),
    ) -> Self:
        """Read a graph from IR text. Bad text raises `TextError`, with the line and column.

        `extra_ops` are classes from outside the dialect to accept too, such as a back end's own.
        """
        module = parse_module(text, extra_ops)
        graph = cls(
            module, Signature(ENTRY, (), specs.NEVER), dict(weights or {}), is_trusted=False
        )
        written = module.attributes.pop(_SIGNATURE, None)
        if written is None:
            graph.schema = plain_signature(graph.entry)
            return graph
        try:
            graph.schema = Signature.from_json(json.loads(getattr(written, "data", "")))
            counts = len(graph.schema.input_leaves), len(graph.schema.result.leaves)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise TextError(
                f"the signature is malformed: {error}", text, text.find(_SIGNATURE)
            ) from None
        if counts != (len(graph.inputs), len(graph.outputs)):
            raise TextError("the signature does not fit @main", text, text.find(_SIGNATURE))
        return graph


class CallableGraph(Graph):
    """A graph that Python can call, and that the front end inlines where compiled code calls it.

    A subclass supplies what takes a back end or a pass, which `ir/` and the front end lack.
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on the reference interpreter."""
        return calling.call(self.schema, self._executor(), args, kwargs, self.state)

    def _executor(self) -> Executor:
        raise NotImplementedError

    def inlinable(self) -> Graph:
        """A copy that a caller can inline. If it is not trusted, checks keep it in bounds."""
        raise NotImplementedError
