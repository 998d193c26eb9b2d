"""Integer division is NumPy's on every back end, and no divisor stops the process."""

import numpy as np
import pytest
from onnx_models import check_graph, graph_of

from tensorscript.backends.interpreter import Interpreter
from tensorscript.backends.relax.compiler import compile_graph
from tensorscript.backends.runtime.relax.vm import RelaxRunner
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DIVISIONS = (ops.FloorDivOp, ops.ModOp, ops.RemOp)


def edge_values(dtype):
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.min + 1, info.max], dtype)])


def check_on_relax_and_onnx(results, arguments):
    graph = graph_of(results, arguments)
    found = RelaxRunner(compile_graph(graph.copy()))(arguments)
    for got, want in zip(found, Interpreter(graph)(arguments), strict=True):
        np.testing.assert_array_equal(np.asarray(got), want, strict=True)
    check_graph(graph, arguments, tolerance=0)


def test_every_dtype():
    def results(build, *given):
        pairs = zip(given[::2], given[1::2], strict=True)
        return [build.value(cls, a, b) for a, b in pairs for cls in DIVISIONS]

    grids = [np.meshgrid(edge_values(dtype), edge_values(dtype)) for dtype in sorted(INTEGERS)]
    check_on_relax_and_onnx(results, [x.ravel() for grid in grids for x in grid])


def test_operands_that_a_simplifier_can_see_through():
    def results(build, a):
        zero, minus_one = (build.value(ops.FullOp, number, dtype="int64") for number in (0, -1))
        is_zero = build.value(ops.EqOp, a, zero)
        pairs = (a, a), (a, zero), (a, minus_one), (minus_one, a)
        found = [build.value(cls, *pair) for pair in pairs for cls in DIVISIONS]
        return [*found, build.value(ops.WhereOp, is_zero, zero, found[-3])]

    check_on_relax_and_onnx(results, [edge_values("int64")])
