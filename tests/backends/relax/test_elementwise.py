"""Each elementwise operation agrees with the interpreter on the values where compilers slip."""

import itertools

import numpy as np
import pytest
from onnx_models import graph_of

import tensorscript as ts
from tensorscript.backends.interpreter import Interpreter
from tensorscript.backends.interpreter.elementwise import ON_ARRAYS
from tensorscript.backends.relax.compiler import compile_graph
from tensorscript.backends.runtime.relax.vm import RelaxRunner
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, 0.5, -2.5, 3.0, 7.0, 1e-7, 6e4, np.inf, -np.inf, np.nan]


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in INTEGERS:
        return np.array(FLOATS, dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    wanted = [0, 1, -1, 2, 3, -7, 8, 63, 64, least, least + 1, most, most // 2 + 1]
    return np.array([number for number in wanted if least <= number <= most], dtype)


def every_operation(dtype, casts):
    def results(build, a, b):
        for cls in ON_ARRAYS:
            if cls is not ops.WhereOp and dtype in cls.ACCEPTS:
                yield build.value(cls, *([a, b] if issubclass(cls, ops.BinaryOp) else [a]))
        yield from (build.value(ops.CastOp, a, dtype=to) for to in casts)

    return results


def assert_agrees(graph, calls):
    runner = RelaxRunner(compile_graph(graph.copy()))
    wrong = {}
    for arguments in calls:
        pairs = zip(runner(arguments), Interpreter(graph)(arguments), strict=True)
        for value, (got, want) in zip(graph.outputs, pairs, strict=True):
            got, want = np.asarray(got), np.asarray(want)
            same = (got == want) & (got.dtype == want.dtype)
            if want.dtype.kind == "f":
                same = np.isclose(
                    got, want, max(4 * np.finfo(want.dtype).eps, 1e-13), 0, equal_nan=True
                )
                if not isinstance(value.owner, ops.MaxOp | ops.MinOp):
                    same &= (want != 0) | (np.signbit(got) == np.signbit(want))
            if not same.all():
                wrong[value.owner.name] = [np.asarray(x)[~same][:3] for x in (*arguments, got)]
    assert not wrong


@pytest.mark.parametrize(
    "dtype",
    ["float32", "int64", "bool"]
    + [pytest.param(d, marks=pytest.mark.slow) for d in ("float16", "int8", "uint8", "uint64")],
)
def test_on_tensors(dtype):
    arguments = [x.ravel() for x in np.meshgrid(edge_values(dtype), edge_values(dtype))]
    results = every_operation(dtype, ["bool", "float16", "float64"])
    assert_agrees(graph_of(lambda *given: list(results(*given)), arguments), [arguments])


@pytest.mark.parametrize("dtype", ["float64", "int64", "bool"])
def test_on_numbers(dtype):
    def results(build, a, b):
        found = list(every_operation(dtype, ["bool", "float64"])(build, a, b))
        for name in ("add", "sub", "mul") if dtype == "int64" else ():
            found.append(build.value(ops.OverflowsOp, a, b, operation=name))
        return found

    calls = [list(pair) for pair in itertools.product(edge_values(dtype).tolist(), repeat=2)]
    assert_agrees(graph_of(results, calls[0]), calls)


def test_floats_are_not_rewritten_across_operations():
    def program(x, y):
        return x - x, (x + y) - y, x * 0.0, x + 0.0, np.maximum(x, 0.0), x / 0.0

    x, y = np.array([np.nan, np.inf, -0.0, 1.0]), np.array([1.0, 1.0, 1.0, 1e30])
    with np.errstate(all="ignore"):
        pairs = zip(
            ts.compile(program, [(x, y)], backend="relax")(x, y), program(x, y), strict=True
        )
    for got, want in pairs:
        np.testing.assert_array_equal(got, want)
