"""Each operation against the interpreter, on the values where runtimes differ."""

import itertools

import numpy as np
import pytest
import torch
from onnx_models import Exported, assert_close, check_graph, export, graph_of

from tensorscript.backends.interpreter import Interpreter
from tensorscript.export.onnx.files import serialized
from tensorscript.export.onnx.model import build_model
from tensorscript.export.onnx.options import NEWEST_OPSET, OLDEST_OPSET, Options
from tensorscript.ir import ops
from tensorscript.ir.dialect import OPERATIONS
from tensorscript.ir.dtypes import DTYPES, FLOATS, INT_MAX, INT_MIN, NUMERIC

EVERY_DTYPE = sorted(DTYPES)
OPSETS = [OLDEST_OPSET, NEWEST_OPSET]


def samples(dtype):
    if dtype == "bool":
        return np.array([False, True, True, False])
    if dtype in FLOATS:
        return np.array([0.0, -0.0, 0.5, -2.5, 3.0, 7.0, -7.0, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, -7, 7, 3, 39, 63, 64]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max, limits.max // 3], dtype)])


def table(dtype, *shape):
    return np.random.default_rng(0).choice(samples(dtype), shape)


def subclasses(base, dtype):
    return [cls for cls in OPERATIONS.values() if issubclass(cls, base) and dtype in cls.ACCEPTS]


def check(build_results, *arguments, others=(), **options):
    floats = [a.dtype for a in arguments if isinstance(a, np.ndarray) and a.dtype.kind == "f"]
    tolerance = 30 * np.finfo(floats[0]).eps if floats else 1e-12
    graph = graph_of(build_results, arguments)
    return check_graph(graph, list(arguments), *map(list, others), tolerance=tolerance, **options)


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_binary_operations(dtype, opset):
    def results(build, a, b):
        chosen = build.value(ops.WhereOp, build.value(ops.LtOp, a, b), b, a)
        return [chosen, *(build.value(cls, a, b) for cls in subclasses(ops.BinaryOp, dtype))]

    a, b = map(np.array, zip(*itertools.product(samples(dtype), repeat=2), strict=True))
    check(results, a, b, others=[(a[:0], b[:0])], opset=opset)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_binary_operations_with_a_constant(dtype):
    def results(build, a):
        constants = [build.array(np.array(number).astype(dtype)) for number in (0, 5, -1, -3, 70)]
        classes = subclasses(ops.BinaryOp, dtype)
        return [build.value(cls, a, b) for cls in classes for b in constants]

    check(results, samples(dtype))


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_unary_operations_and_casts(dtype):
    def results(build, x):
        classes = [cls for cls in subclasses(ops.UnaryOp, dtype) if cls is not ops.CastOp]
        return [build.value(cls, x) for cls in classes]

    check(results, samples(dtype), others=[(samples(dtype)[:0],)])
    finite = samples(dtype)[np.isfinite(samples(dtype))]
    check(lambda build, x: [build.value(ops.CastOp, x, dtype=to) for to in EVERY_DTYPE], finite)


@pytest.mark.parametrize("cls", subclasses(ops.FloatUnaryOp, "float64"), ids=lambda cls: cls.name)
def test_functions_of_doubles_keep_their_precision(cls):
    sizes = np.concatenate([np.logspace(-300, 300, 61), np.linspace(0.01, 26, 300), [1, 2, 710]])
    sizes = np.concatenate([sizes, np.pi / 2 * np.array([*range(1, 99), 10**5 + 1, 10**7, 10**9])])
    x = np.concatenate([sizes, -sizes, [0.0, -0.0, 1e-323]])
    graph = graph_of(lambda build, x: build.value(cls, x), [x])
    (got,) = Exported(serialized(build_model(graph.copy(), Options())))(x)
    (wanted,) = Interpreter(graph)([x])
    np.testing.assert_allclose(got, wanted, 2e-13, 2e-14 if cls is ops.LgammaOp else 1e-307)


@pytest.mark.parametrize(("cls", "base"), [(ops.Log2Op, 2.0), (ops.Log10Op, 10.0)])
def test_logarithms_of_whole_powers_are_whole(cls, base):
    x = base ** np.arange(60.0 if base == 2 else 22.0)
    (got,) = check(lambda build, x: build.value(cls, x), x)(x)
    assert got.tolist() == list(range(len(x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_nan_spreads_through_log_softmax(dtype):
    x = torch.tensor([[1, 2, np.nan], [np.inf, 1, 2], [0, 1, -np.inf]], dtype=dtype)
    assert_close(export(lambda x: x.log_softmax(1), [(x,)])(x), [x.log_softmax(1)])


def test_overflows():
    def results(build, a, b):
        pairs = [(a, b), (a, 3), (a, -3), (a, INT_MIN)]
        kinds = ("add", "sub", "mul")
        return [build.value(ops.OverflowsOp, *p, operation=kind) for kind in kinds for p in pairs]

    numbers = [0, 1, -1, 2, 2**31, -(2**32), 2**32, 2**62, INT_MAX - 3, INT_MAX, INT_MIN]
    check(results, 1, 2, others=itertools.product(numbers, repeat=2))


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_reductions_and_scans(dtype, opset):
    def results(build, x):
        found = []
        for combine in ["max", "min"] + ["add", "mul"] * (dtype != "bool"):
            found += [build.value(ops.ScanOp, x, axis=axis, combine=combine) for axis in (0, 1)]
            for axes in [(0,), (1,), (0, 1)]:
                found.append(build.value(ops.ReduceOp, x, axes=axes, combine=combine))
        return found

    others = [(table(dtype, *shape),) for shape in [(1, 2), (0, 3), (3, 0), (0, 0)]]
    check(results, table(dtype, 5, 3), others=others, opset=opset)


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_positions_of_extremes_and_sorting(dtype):
    def results(build, x):
        counts = [build.size(x, 1), 1, 2]
        return [
            *(build.value(ops.ArgReduceOp, x, axis=1, combine=c) for c in ("max", "min")),
            *(
                build.value(ops.ArgSortOp, x, n, descending=d)
                for n in counts
                for d in (False, True)
            ),
        ]

    others = [(table(dtype, *shape),) for shape in [(3, 200), (0, 4)]]
    check(results, table(dtype, 40, 4), others=others)


def test_slices():
    def results(build, x, start, length, step):
        return [build.value(ops.SliceOp, x, start, length, step, axis=1)]

    x = np.arange(10.0).reshape(2, 5)
    spans = [(4, 5, -1), (-1, 0, -1), (5, 0, 1), (3, 2, -3), (0, 3, 2)]
    check(results, x, 1, 2, 1, others=[(x, *span) for span in spans])


def test_windows_and_diagonals():
    def results(build, x, length, step):
        return [build.value(ops.WindowOp, x, length, step, axis=1), build.value(ops.DiagonalOp, x)]

    x = np.arange(50).reshape(2, 5, 5)
    check(results, x, 2, 2, others=[(x, 5, 1), (x, 0, 1), (x[:0], 3, 7), (x[:, :0, :0], 0, 1)])


INDICES = {
    "one": lambda: [np.array(-1)],
    "two": lambda: [np.array(1), np.array(-2)],
    "repeated": lambda: [np.array([2, -1, 0, 2])],
    "matrix": lambda: [np.array([[2, 0], [0, 1]])],
    "crossed": lambda: [np.array([[1], [1]]), np.array([0, -1, 2])],
    "none": lambda: [np.zeros(0, "int64"), np.array(0)],
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", INDICES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "bool"])
def test_gather_and_scatter(dtype, kind, axis):
    def results(build, x, y, *indices):
        values = build.value(ops.GatherOp, y, *indices, axis=axis)
        combines = ["set", "max", "min"] + ["add", "mul"] * (dtype != "bool")
        scattered = [
            build.value(ops.ScatteredOp, x, given, *indices, axis=axis, combine=combine)
            for combine in combines
            for given in (values, build.array(np.ones((), dtype)))
        ]
        return [values, *scattered]

    check(results, table(dtype, 3, 3, 3), table(dtype, 3, 3, 3)[::-1].copy(), *INDICES[kind]())


@pytest.mark.parametrize("dtype", sorted(NUMERIC))
def test_matrix_products(dtype):
    a, b = (np.arange(24).reshape(shape).astype(dtype) * 5 for shape in [(2, 3, 4), (4, 6)])
    others = [(a[..., :0], b[:0]), (a[:0], b)]
    check(lambda build, a, b: build.value(ops.MatmulOp, a, b), a, b, others=others)


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_convolution_and_pooling(dtype, count, opset):
    def results(build, x, special, weight):
        found = []
        for gap, after in [(1, 1), (2, 0), (1, 3)]:
            values = {"strides": 2, "dilations": gap, "before": 1, "after": after}
            settings = {name: (value,) * count for name, value in values.items()}
            found.append(build.value(ops.ConvOp, x, weight, groups=2, **settings))
            for combine in ("max", "add"):
                window = (2,) * count
                found.append(
                    build.value(ops.PoolOp, special, window=window, combine=combine, **settings)
                )
        return found

    numbers = np.random.default_rng(0)
    x, weight = (numbers.integers(-5, 5, (4, c, *[n] * count)) for c, n in [(4, 5), (2, 2)])
    check(results, x.astype(dtype), table(dtype, *x.shape), weight.astype(dtype), opset=opset)


def test_random_numbers_are_new_each_time():
    def results(build, count):
        kinds = ["uniform", "uniform", "normal"]
        return [build.value(ops.RandomOp, count, dtype="float32", distribution=d) for d in kinds]

    model = Exported(serialized(build_model(graph_of(results, [1]), Options())))
    first, second, normal = model(20_000)
    assert 0 <= first.min() <= first.max() < 1
    assert abs(first.mean() - 0.5) < 0.02
    assert abs(normal.std() - 1) < 0.05
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, model(20_000)[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_attention_to_nothing_gives_zeros(dtype):
    def attend(x, bias):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, bias)

    x, bias = torch.arange(20, dtype=dtype).view(5, 4) / 20, torch.zeros(5, 5, dtype=dtype)
    bias[:4] = -np.inf
    bias[1, 0], bias[2, 3], bias[3, :2] = np.nan, np.nan, torch.finfo(dtype).min
    assert_close(export(attend, [(x, bias)])(x, bias), [attend(x, bias)])
