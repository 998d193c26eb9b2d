"""Builds small graphs, and compares their native code with the reference interpreter."""

import copy

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region

from tensorscript.backends.cpu.compiler import compile_graph
from tensorscript.backends.interpreter import Interpreter
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir import types
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph, plain_signature

_NUMBERS = {bool: types.BOOL, int: types.INT, float: types.FLOAT}


def type_of(value, dynamic):
    if isinstance(value, np.ndarray):
        dims = (None,) * value.ndim if dynamic else value.shape
        return types.tensor_type("array", value.dtype.name, dims)
    if isinstance(value, list):
        return types.ListType(type_of(value[0], dynamic))
    return _NUMBERS[type(value)]


def graph_of(body, *examples, dynamic=False, weights=None):
    """`body` takes a builder and the arguments, and gives a list of results."""
    block = Block(arg_types=[type_of(example, dynamic) for example in examples])
    results = body(Builder(block), *block.args)
    block.add_op(ReturnOp(*results))
    function = FuncOp("main", (block.arg_types, [r.type for r in results]), Region(block))
    module = ModuleOp([function])
    module.verify()
    return Graph(module, plain_signature(function), weights or {})


def native(graph, target="cpu"):
    return NativeRunner(compile_graph(graph.copy(), target))


def assert_same(got, wanted):
    if isinstance(wanted, list | tuple):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
        return
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    dtype = np.asarray(wanted).dtype
    if dtype.kind == "f":
        tolerance = {2: 1e-2, 4: 1e-4, 8: 1e-10}[dtype.itemsize]
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, wanted)


def _same_layout(value):
    """A copy with the same strides."""
    if isinstance(value, list):
        return [_same_layout(item) for item in value]
    if not isinstance(value, np.ndarray) or value.base is None or not value.size:
        return copy.deepcopy(value)
    base = value.base.copy()
    offset = value.ctypes.data - value.base.ctypes.data
    return np.ndarray(value.shape, value.dtype, base, offset, value.strides)


def _outcome(runner, arguments):
    arguments = _same_layout(list(arguments))
    try:
        return [list(runner(arguments)), arguments]
    except Exception as error:
        return [[type(error).__name__, str(error)], arguments]


def assert_agrees(graph, *calls, target="cpu"):
    """Results, exceptions and written arguments are the interpreter's, in each call."""
    runner = native(graph, target)
    for arguments in calls:
        assert_same(_outcome(runner, arguments), _outcome(Interpreter(graph), arguments))
