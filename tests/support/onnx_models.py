"""Exports for tests. Every model goes through the full checker and runs on ONNX Runtime."""

import copy
import io
import os
from collections import Counter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region

import tensorscript as ts
from tensorscript.backends.interpreter import Interpreter
from tensorscript.export.onnx.files import serialized
from tensorscript.export.onnx.model import build_model
from tensorscript.export.onnx.options import Options
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import plain_signature
from tensorscript.ir.types import BOOL, FLOAT, INT, tensor_type

onnxruntime.set_default_logger_severity(4)


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value is None else np.asarray(value)


class Exported:
    def __init__(self, source, extra_inputs=None):
        onnx.checker.check_model(source, full_check=True)
        self.proto = onnx.load(io.BytesIO(source) if isinstance(source, bytes) else source)
        self.extra_inputs = extra_inputs
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(source, settings)
        self.inputs = [value.name for value in self.proto.graph.input]
        self.outputs = [value.name for value in self.proto.graph.output]

    def __call__(self, *args, **named):
        pairs = zip(self.proto.graph.input, args, strict=False)
        return self.session.run(None, {slot.name: _fed(slot.type, v) for slot, v in pairs} | named)

    def nodes(self, graph=None):
        for node in (graph or self.proto.graph).node:
            yield node
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    yield from self.nodes(attribute.g)

    @property
    def counts(self):
        return Counter(node.op_type for node in self.nodes())


def _fed(found, value):
    if found.HasField("tensor_type") and isinstance(value, list):
        return np.array(value, onnx.helper.tensor_dtype_to_np_dtype(found.tensor_type.elem_type))
    return plain(value)


def export(program, examples, **options):
    file = io.BytesIO()
    extra_inputs = ts.export_onnx(program, examples, file, **options)
    return Exported(file.getvalue(), extra_inputs)


def assert_close(got, wanted, tolerance=1e-5):
    if isinstance(got, list):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair, tolerance)
    elif got is None or wanted is None:
        assert got is wanted
    else:
        wanted = np.asarray(wanted, got.dtype if isinstance(wanted, list) and not wanted else None)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def check(program, *calls, **options):
    """Export from the first two calls, and compare with Python on all of them."""
    model = export(program, list(calls[:2]), **options)
    for call in calls:
        wanted = program(*copy.deepcopy(call))
        assert_close(model(*call), wanted if isinstance(wanted, tuple) else [wanted])
    return model


def graph_of(build_results, arguments):
    """A graph for these arrays and numbers, in which no size is known but 1."""

    def type_of(value):
        if not isinstance(value, np.ndarray):
            return {bool: BOOL, int: INT, float: FLOAT}[type(value)]
        return tensor_type(
            "array", value.dtype.name, tuple(1 if n == 1 else None for n in value.shape)
        )

    block = Block(arg_types=map(type_of, arguments))
    results = build_results(Builder(block), *block.args)
    results = results if isinstance(results, list) else [results]
    block.add_op(ReturnOp(*results))
    function = FuncOp("main", (block.arg_types, [value.type for value in results]), Region(block))
    return ts.Graph(ModuleOp([function]), plain_signature(function))


def check_graph(graph, *calls, tolerance=1e-5, **options):
    """Compare with the interpreter, on flat values."""
    model = build_model(graph.copy(), Options(**options))
    exported = Exported(serialized(model))
    for call in calls:
        given = copy.deepcopy(call)
        wanted = [*Interpreter(graph)(given), *(given[port.position] for port in model.updated)]
        assert_close(exported(*call), wanted, tolerance)
    return exported
