"""Inlines a graph into the program being compiled, where that program calls it."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.frontend.core.calls.devices import note_inlined
from tensorscript.frontend.core.control import outcomes, unions
from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.joins.leaves import Flattener, defined, holds, leaf_types, rebuild
from tensorscript.frontend.core.joins.value_specs import settled, with_origins
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import expect
from tensorscript.frontend.staging.registry import method, raw
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.stop_gradients import refusing
from tensorscript.frontend.staging.tensors import Tensor, emit
from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.analysis.suspensions import refuse_stream
from tensorscript.ir.edit.structure import body_of
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.graph import CallableGraph, Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Parameter
from tensorscript.ir.types import TensorType


@method(CallableGraph, "__call__")
@raw
def _call_graph(callee: CallableGraph, /, *args: Any, **kwargs: Any) -> Any:
    if (union := unions.first_union((*args, *kwargs.values()))) is not None:
        return unions.split(union, lambda _: _call_graph(callee, *args, **kwargs))
    graph = callee.inlinable()
    _require_inlinable(graph)
    note_inlined(graph)
    try:
        values = graph.schema.bind(args, kwargs)
    except ArgumentError as error:
        raise CompileError(str(error)) from None
    named: dict[str, Any] = {}
    pairs = zip(graph.schema.parameters, values, strict=True)
    inputs = [leaf for parameter, value in pairs for leaf in _leaves(parameter, value, named)]
    result = settled(with_origins(graph.schema.result, session().site()), stored=True)
    outputs = _inline(graph, inputs)
    if not graph.schema.is_differentiable:
        outputs = [_without_gradient(graph, inputs, it) for it in outputs]
    return rebuild(result, iter(outputs))


def _without_gradient(graph: Graph, inputs: Sequence[SSAValue], output: SSAValue) -> SSAValue:
    if not (holds_torch_tensors(output, floating=True) and isinstance(output.type, TensorType)):
        return output
    reason = f"the graph {graph.schema.name} does not say where gradients stop"
    tensors = [it for it in inputs if isinstance(it.type, TensorType)]
    hint = "Call the program that it came from."
    return refusing(reason, hint, tensors, [output], stage().builder)[0]


def _require_inlinable(graph: Graph) -> None:
    refuse_stream(graph, "compiled code cannot take", "Call the program that it came from.")
    schema = graph.schema
    parts = [part for p in schema.parameters for part in specs.walk(p.spec)]
    changes_objects = schema.state.keys or any(isinstance(part, specs.Cell) for part in parts)
    if changes_objects or len(graph.functions) > 1 or graph.callbacks or schema.contiguous:
        raise CompileError(
            f"the graph {schema.name} keeps state, recurses, calls Python or depends on strides, "
            "so compiled code cannot call it",
            "Call the program that it came from.",
        )
    if outcomes.is_inside_try() and graph.find_all(ops.CheckOp.name):
        raise CompileError(
            f"the graph {schema.name} may raise, so it cannot be called inside `try` or `with`",
            "Call it before the block.",
        )


def _leaves(parameter: Parameter, value: Any, named: dict[str, Any]) -> list[SSAValue]:
    spec = parameter.spec
    if isinstance(value, Tensor) and isinstance(spec, specs.Tensor):
        if (value.kind, value.dtype, value.ndim) == (spec.kind, spec.dtype, len(spec.dims)):
            return [_fitted(value, spec, parameter.name, named)]
    else:
        flattener = Flattener()
        spec = settled(with_origins(spec, (session().site(), parameter.name)))
        if holds(spec, settled(flattener.describe(value))) and spec == parameter.spec:
            leaves = defined(flattener.flatten(value, spec), leaf_types(spec))
            for target in flattener.moved:
                identity.mark_shared(target.origin)
            return leaves
    raise CompileError(f"the graph takes {parameter}, which this argument is not")


def _fitted(tensor: Tensor, spec: specs.Tensor, name: str, named: dict[str, Any]) -> SSAValue:
    """A view whose type has the constant sizes that the graph relies on."""
    sizes = []
    for size, dim in zip(tensor.shape, spec.dims, strict=True):
        wanted = (
            named.setdefault(dim, size) if isinstance(dim, str) else size if dim is None else dim
        )
        check(size == wanted, TypeError, f"'{name}' has the size {{}}, not {{}}", size, wanted)
        sizes.append(wanted)
    return emit(ops.ExpandOp, tensor, *sizes).value


def _inline(graph: Graph, inputs: Sequence[SSAValue]) -> list[SSAValue]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for op in body_of(graph.block):
        clone = stage().builder.insert(op.clone(values))
        clone.location = op.location
        for weight in [inner for inner in clone.walk() if isinstance(inner, ops.WeightOp)]:
            lifted = session().outside.lift(graph.weights[weight.key.data], weight.key.data)
            weight.key = expect(ops.WeightOp, expect(Tensor, lifted).value.owner).key
    return [values[output] for output in graph.outputs]
