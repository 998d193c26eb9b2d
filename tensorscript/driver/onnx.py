"""`ts.export_onnx`: writes a program as an ONNX model."""

import copy
import errno
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from tensorscript.archive.container import is_archive
from tensorscript.backends.interpreter import Interpreter
from tensorscript.driver.capture import graph_of
from tensorscript.driver.precision import Precision
from tensorscript.export.onnx.files import fits_in_one_file, keeps_weights_in, serialized
from tensorscript.export.onnx.model import Model, build_model
from tensorscript.export.onnx.options import BLOCKED_OPSET, DEFAULT_OPSET, OnnxOperator, Options
from tensorscript.files import replacing, replacing_all, require_replaceable
from tensorscript.frontend.calls.exported_operators import opaque_operators
from tensorscript.ir import ops
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.arguments import flatten_arguments
from tensorscript.ir.signature.examples import Example, calls_of
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.schema import NO_DEFAULT, Signature
from tensorscript.runtime.program import Examples

Destination = str | os.PathLike[str] | IO[bytes]


def export_onnx(
    program: Any,
    examples: Examples,
    path: Destination,
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
    opset: int | None = None,
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    weights_as_inputs: bool = False,
    external_data: bool | None = None,
    operators: Mapping[str, OnnxOperator] | None = None,
    node_names: bool = True,
    source_lines: bool = True,
    precision: str | None = None,
    keep_float32: Iterable[str] = (),
) -> dict[str, Any]:
    """Write a program, script or graph as an ONNX model.

    Args:
        examples: argument tuples, or dicts of keyword arguments. A dimension that differs between
            them is dynamic.
        path: a path, or a binary file object.
        dynamic: names for dynamic dimensions, as in `{"x": {0: "batch"}}`.
        opset: the version of ONNX's operators.
        input_names: names for the first inputs, in place of the Python ones.
        output_names: the same for the outputs.
        weights_as_inputs: leave the weights out of the file, to be fed on each run.
        external_data: put the weights in `<path>.data`. By default, only those past 2 GB.
        operators: the node to write for each operator of the user's own, by name.
        node_names: name each node by its module's path.
        source_lines: record each node's file name and line.
        precision: "bfloat16", "int8" or "int4", to round the weights as `ts.compile` does.
        keep_float32: names of layers or weights that `precision` leaves alone.

    Returns:
        The values for the inputs that are not arguments: the state before the first call,
        and any weights.
    """
    is_file = hasattr(path, "write") and not isinstance(path, io.TextIOBase)
    if not is_file and not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path or a binary file object, but got {path!r:.60}")
    options = Options(
        DEFAULT_OPSET if opset is None else opset,
        input_names,
        output_names,
        weights_as_inputs,
        operators or {},
        node_names,
        source_lines,
    )
    lower = Precision.of(precision, keep_float32)
    with opaque_operators(options.operators):
        graph = graph_of(program, examples, dynamic)
    lower.apply([graph])
    if opset is None:
        options = replace(options, opset=default_opset(graph))
    model = model_of(graph, calls_of(examples) if examples else [], options)
    write_model(model, path, external_data)
    return model.extra_inputs


def default_opset(graph: Graph) -> int:
    rounded = (op for op in graph.module.walk() if isinstance(op, ops.DequantizeOp))
    return BLOCKED_OPSET if any(op.scales for op in rounded) else DEFAULT_OPSET


def model_of(graph: Graph, examples: Sequence[Example], options: Options) -> Model:
    samples = cache(partial(_result_leaves, graph, examples))
    return build_model(graph.copy(), options, samples, _never_passed(graph.schema, examples))


def _never_passed(schema: Signature, examples: Sequence[Example]) -> set[str]:
    """The parameters that have their default in every example."""
    if not examples:
        return set()
    most = max(len(it.args) for it in examples)
    positional = [p.name for p in schema.parameters if p.kind.startswith("POSITIONAL")]
    optional = {p.name for p in schema.parameters if p.default is not NO_DEFAULT}
    return optional.difference(positional[:most], *(it.kwargs for it in examples))


def _result_leaves(graph: Graph, examples: Sequence[Example]) -> list[Sequence[Any]]:
    """The examples and the state are left as they are."""
    found = []
    for example in examples:
        given = graph.schema.bind(example.args, example.kwargs)
        leaves = flatten_arguments(
            graph.schema, Marshal(arrays_for_tensors=True), given, graph.state
        )
        # An example may be there to show what the program raises.
        with suppress(Exception):
            found.append(Interpreter(graph)(copy.deepcopy(leaves)))
    return found


def write_model(model: Model, path: Destination, external_data: bool | None = None) -> None:
    fits = fits_in_one_file(model)
    if external_data is False and not fits:
        raise ArgumentError("a model past 2 GB needs external data: leave out external_data=False")
    is_external = external_data or not fits
    if not isinstance(path, str | os.PathLike):
        if is_external:
            raise ArgumentError("external data goes beside the model, so it needs a path")
        path.write(serialized(model))
        return
    if is_archive(path):
        reason = "this is a tensorscript archive. Choose another name."
        raise FileExistsError(errno.EEXIST, reason, os.fspath(path))
    if not is_external:
        with replacing(path) as file:
            file.write(serialized(model))
        return
    data_path = Path(f"{Path(path).resolve()}.data")
    require_replaceable(data_path, lambda _: keeps_weights_in(Path(path), data_path.name))
    with replacing_all([data_path, path]) as (data_file, file):
        file.write(serialized(model, data_file, data_path.name))
