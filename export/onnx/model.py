"""Puts a whole model together: its inputs, its nodes and its outputs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from xdsl.ir import SSAValue

from tensorscript.export.onnx.declared import check_inputs
from tensorscript.export.onnx.inputs import Port, Ports, as_fed, outer_type
from tensorscript.export.onnx.lowering import Inexpressible, Lowering
from tensorscript.export.onnx.nodes import Type, Value
from tensorscript.export.onnx.options import Options
from tensorscript.export.onnx.outputs import Output, Results, Samples, leaf_output, made_optional
from tensorscript.export.onnx.preparation import prepare
from tensorscript.export.onnx.protobuf import Names, Writer, needed_values
from tensorscript.export.onnx.rules import RULES
from tensorscript.export.onnx.rules.control import operator_name
from tensorscript.export.onnx.rules.creation import zeros
from tensorscript.export.onnx.rules.lists import list_of, type_for
from tensorscript.ir import ops
from tensorscript.ir.analysis.python_calls import refuse_python_calls
from tensorscript.ir.analysis.suspensions import refuse_stream
from tensorscript.ir.edit.structure import terminator
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.types import ListType, TensorType, dims_of
from tensorscript.passes.sizes import Poly


@dataclass(frozen=True)
class Model:
    """An exported model.

    `proto` lacks the `initializers`, which may be too large for one message.
    """

    proto: onnx.ModelProto
    initializers: dict[str, NDArray[Any]]
    # What to feed the inputs that are not arguments: state on the first call, and weights.
    extra_inputs: dict[str, Any]
    ports: Ports
    # The first outputs are these. Each of the others is the last value of an updated input.
    results: Sequence[Output]
    updated: Sequence[Port]


def build_model(
    graph: Graph, options: Options, samples: Samples = list, omitted: Collection[str] = ()
) -> Model:
    """Lower a graph to an ONNX model.

    This changes the graph. `omitted` names parameters that keep their defaults.
    """
    refuse_stream(
        graph, "an ONNX model cannot suspend", "Return a list of its items, or use ts.compile."
    )
    _require_used(graph, options.operators)
    result = graph.schema.result
    ports, last_values = prepare(graph, omitted)
    ports.note_unread(graph)
    hint = "Name a node for it with operators={{{name!r}: ts.OnnxOperator(...)}}."
    refuse_python_calls(graph, "an ONNX model", hint, but=options.operators)
    low, end = Lowering(graph, options, RULES), terminator(graph.block)
    last = dict(enumerate(graph.inputs))
    last |= {position: graph.outputs[at] for position, at in last_values.items()}
    idle = ports.constant_state(graph, last) if result.leaves else set()
    updated = [it for it in ports.inputs if it.position in last_values and it.position not in idle]
    try:
        _declare_inputs(low, graph, ports)
        check_inputs(low, graph.inputs, ports)
        low.block(graph.block)
        low.build.origin = end
        results = Results(low, graph.outputs, samples).outputs(result)
        outputs = results + [_last_value(low, port, ports, last) for port in updated]
        if not outputs:
            raise Inexpressible("a model needs an output, but this returns and changes nothing")
        for output in outputs:
            _require_passable(output.name, output.type)
    except Inexpressible as refusal:
        raise error_at(end, *refusal.args) from None
    outputs = _after_checks(low, _with_dimension_names(low, graph, outputs, ports))
    proto, weights = _assemble(low, graph, outputs)
    extra = _initial_state(graph, ports)
    proto.graph.initializer.extend(_defaults(ports))
    if options.weights_as_inputs:
        return Model(proto, {}, extra | weights, ports, results, updated)
    del proto.graph.input[len(ports.inputs) :]
    return Model(proto, weights, extra, ports, results, updated)


def _require_used(graph: Graph, operators: Collection[str]) -> None:
    named = (op for op in graph.module.walk() if isinstance(op, ops.PythonCallOp | ops.CompositeOp))
    if unused := sorted(set(operators) - set(map(operator_name, named))):
        raise ArgumentError(
            f"the program never calls {unused[0]} as an operator. "
            "Name a `torch.library` operator, or a function that is marked with `ts.ignore`."
        )


def _initial_state(graph: Graph, ports: Ports) -> dict[str, Any]:
    leaves = Marshal(arrays_for_tensors=True).flatten(graph.schema.state, graph.state)
    feeds = ports.feeds(leaves, len(graph.inputs) - len(leaves))
    return {ports.declared[port].name: value for port, value in feeds.items()}


def _defaults(ports: Ports) -> Iterator[onnx.TensorProto]:
    """An input that has an initializer need not be fed."""
    for port, value in ports.declared.items():
        if port in ports.unread and not value.type.optional:
            yield numpy_helper.from_array(as_fed(None, value.type), value.name)


def _unread_type(found: Type) -> Type:
    """A sequence can have no initializer, and a tensor's is empty."""
    if found.sequence or found.optional:
        return replace(found, optional=True)
    return replace(found, dims=(None,) * len(found.dims or ()))


def _names(
    given: Sequence[str], usual: Sequence[str], taken: Sequence[str], what: str
) -> list[str]:
    if len(given) > len(usual):
        raise ArgumentError(
            f"{len(given)} {what} names are given, but the {what}s are {', '.join(usual) or 'none'}"
        )
    if len({*given, *taken}) < len(given) + len(set(taken)):
        raise ArgumentError(f"the names of the inputs and outputs must differ: {list(given)}")
    names = Names([*given, *taken])
    return [*given, *map(names.fresh, usual[len(given) :])]


def _input_type(argument: SSAValue, name: str, port: Port, dimensions: Names) -> Type:
    found = replace(outer_type(argument.type), optional=port.presence is not None)
    if found.sequence:
        return found
    own = dims_of(argument) if isinstance(argument.type, TensorType) else found.dims or ()
    dims = [
        dimensions.fresh(f"{name}_{axis}") if dim is None else dim for axis, dim in enumerate(own)
    ]
    return replace(found, dims=tuple(dims))


def _require_passable(name: str, found: Type) -> None:
    if found.dtype == "bfloat16" and (found.sequence or found.optional):
        raise Inexpressible(
            f"an ONNX model cannot take or give bfloat16 in a list or an optional, as {name} is",
            "Use float32 for it.",
        )


def _declare_inputs(low: Lowering, graph: Graph, ports: Ports) -> None:
    build, options, inputs = low.build, low.options, ports.declared
    usual = [port.name for port in ports.inputs]
    names = _names(options.input_names, usual, options.output_names, "input")
    dimensions = Names(dim for v in graph.inputs for dim in dims_of(v) if isinstance(dim, str))
    for port, name in zip(ports.inputs, names, strict=True):
        argument = graph.inputs[port.position]
        found = _input_type(argument, name, port, dimensions)
        _require_passable(name, found)
        if port in ports.unread:
            inputs[port] = build.input(_unread_type(found), name)
            continue
        value = inputs[port] = build.input(found, name)
        if presence := port.presence:
            is_present = build.op("OptionalHasElement", value, dtype="bool")
            tag = is_present.where(presence.present, presence.absent, "int64")
            low.values[graph.inputs[presence.position]] = tag
            value = _element_or_zeros(value, is_present, outer_type(argument.type))
        low.values[argument] = value
        if port in ports.empty:
            low.require(value.size(0).equals(0), f"TypeError: {name} was empty in every example")
    for argument in graph.inputs:
        if argument not in low.values:
            form, is_list = type_for(argument.type), isinstance(argument.type, ListType)
            low.values[argument] = list_of(build, [], form) if is_list else zeros(build, form)


def _element_or_zeros(optional: Value, is_present: Value, found: Type) -> Value:
    build = optional.build
    sides = (
        lambda: build.node("OptionalGetElement", [optional], [found]).outputs,
        lambda: [zeros(build, found)],
    )
    return build.branch(is_present, *sides, types=[found])[0]


def _last_value(low: Lowering, port: Port, ports: Ports, last: dict[int, SSAValue]) -> Output:
    name = f"new_{ports.declared[port].name}"
    output = leaf_output(low, name, last[port.position], port.position)
    if (presence := port.presence) is None:
        return output
    tag = leaf_output(low, name, last[presence.position], presence.position)
    return made_optional(output, tag, presence.present)


def _with_dimension_names(
    low: Lowering, graph: Graph, outputs: list[Output], ports: Ports
) -> list[Output]:
    """Say which sizes of the outputs are those of inputs."""
    names: dict[Poly, Any] = {}
    for port, value in ports.declared.items():
        argument = graph.inputs[port.position]
        if isinstance(argument.type, TensorType) and not port.presence and port not in ports.unread:
            names.update(zip(low.sizes.dims(argument), value.type.dims or (), strict=True))
    tensors = {low.values[v]: v for v in graph.outputs if isinstance(v.type, TensorType)}

    def named(output: Output) -> Output:
        if output.value not in tensors or output.type.sequence:
            return output
        pairs = zip(output.type.dims or (), low.sizes.dims(tensors[output.value]), strict=True)
        dims = tuple(names.get(size) if dim is None else dim for dim, size in pairs)
        return replace(output, type=replace(output.type, dims=dims))

    return list(map(named, outputs))


def _after_checks(low: Lowering, outputs: list[Output]) -> list[Output]:
    """Make one output depend on the checks, so that no runtime or tool can drop them."""
    if (passed := low.passed) is None:
        return outputs

    def cost(output: Output) -> tuple[bool, int]:
        return output.type.sequence or output.type.optional, len(output.type.dims or ())

    chosen = min(outputs, key=cost)
    value = chosen.value
    if cost(chosen)[0]:
        sides = [lambda: [chosen.value]] * 2
        (value,) = low.build.branch(passed.equals(0), *sides, types=[chosen.type])
    elif chosen.type.dims:
        value = value.reshape(value.shape() + passed)
    else:
        value = value.unsqueeze(0).apply("Gather", passed)
    return [replace(output, value=value) if output is chosen else output for output in outputs]


def _assemble(
    low: Lowering, graph: Graph, outputs: list[Output]
) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The weights are still inputs, after all the others."""
    scope, options = low.build.scope, low.options
    taken = [value.name for value in scope.inputs]
    names = _names(options.output_names, [output.name for output in outputs], taken, "output")
    scope.outputs = [(output.value, output.type) for output in outputs]
    needed = needed_values(
        scope, [low.values[v] for v in low.repeated.enforcers if v in low.values]
    )
    weight_names, weights = Names([*taken, *names]), {}
    for key, value in low.weights.items():
        if value in needed:
            if key not in graph.weights:
                raise CompileError(f"the graph has no weight {key!r}", "Pass it in weights=.")
            value.name = weight_names.fresh(key)
            weights[value.name] = graph.weights[key]
            scope.inputs.append(value)
    main = Writer(options, needed, [*taken, *names, *weights]).graph(
        scope, graph.schema.name, names
    )
    imports = [helper.make_opsetid(*entry) for entry in sorted(options.versions.items())]
    proto = helper.make_model(
        main,
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports, ignore_unknown=True),
        producer_name="tensorscript",
    )
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise CompileError(f"ONNX's checker rejects the model: {error}") from error
    return proto, weights
