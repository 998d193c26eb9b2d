"""Each family of operations against the interpreter, at the sizes where vector loops change."""

import numpy as np
import pytest
from native_graphs import assert_agrees, graph_of, native, type_of

from tensorscript.backends.runtime.unpacking import unpacked
from tensorscript.ir import ops
from tensorscript.ir.dtypes import DTYPES

RANDOM = np.random.default_rng(0)
LENGTHS = [1, 2, 15, 16, 17, 63, 64, 65, 200]


def sample(shape, dtype="float32"):
    return RANDOM.integers(-4, 5, shape).astype(dtype)


def with_specials(shape):
    values = RANDOM.standard_normal(shape).astype("float32")
    chosen = RANDOM.random(shape) < 2 / max(shape)
    return np.where(chosen, RANDOM.choice([np.nan, np.inf, -np.inf], shape), values).astype("f4")


def every_reduction(build, x):
    combines = ["max", "min"] if x.type.dtype == "bool" else ["add", "max", "min"]
    results = [build.value(ops.ReduceOp, x, axes=(0, 1), combine=combines[0])]
    for axis in (0, 1):
        results += [build.value(ops.ReduceOp, x, axes=(axis,), combine=c) for c in combines]
        results += [build.value(ops.ArgReduceOp, x, axis=axis, combine=c) for c in combines[-2:]]
        results.append(build.value(ops.ScanOp, x, axis=axis, combine=combines[0]))
    return results


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_reductions_of_every_dtype(dtype):
    calls = [[sample((rows, length), dtype)] for rows in (1, 19) for length in LENGTHS]
    assert_agrees(graph_of(every_reduction, *calls[0], dynamic=True), *calls)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(7, 3), (33, 70)])
def test_reductions_with_nan_and_infinity(shape, dynamic):
    calls = [[with_specials(shape)] for _ in range(5)] + [[np.full(shape, -np.inf, "float32")]]
    assert_agrees(graph_of(every_reduction, *calls[0], dynamic=dynamic), *calls)


def test_empty_reductions_give_the_identity():
    def body(build, x):
        combines = ("add", "mul", "max", "min")
        scan = build.value(ops.ScanOp, x, axis=1, combine="add")
        return [scan, *(build.value(ops.ReduceOp, x, axes=(1,), combine=c) for c in combines)]

    for dynamic in (False, True):
        assert_agrees(graph_of(body, sample((3, 0)), dynamic=dynamic), [sample((3, 0))])


def test_a_long_sum_stays_accurate():
    x = np.full(5_000_000, 0.1, "float32")
    graph = graph_of(lambda b, x: [b.value(ops.ReduceOp, x, axes=(0,), combine="add")], x)
    assert native(graph)([x])[0] == pytest.approx(x.sum(dtype="float64"), rel=1e-6)


@pytest.mark.parametrize("dynamic", [False, True])
def test_loops_large_enough_for_threads(dynamic):
    def body(build, x):
        square = build.value(ops.MulOp, x, x)
        return [build.value(ops.TanhOp, x), *every_reduction(build, square)]

    x = sample((701, 333))
    assert_agrees(graph_of(body, x, dynamic=dynamic), [x])


def test_a_value_computed_twice_is_the_same_both_times():
    def body(build, x, y):
        scaled = build.value(ops.MulOp, x, y)
        largest = build.value(ops.ReduceOp, scaled, axes=(0,), combine="max")
        return [build.value(ops.SubOp, scaled, largest)]

    x, y = RANDOM.random((2, 50), "float32")
    assert native(graph_of(body, x, y))([x, y])[0].max() == 0


def test_expand_stretches_a_size_that_is_one_only_at_run_time():
    def body(build, x, y):
        wide = build.value(ops.ExpandOp, y, build.size(x, 0), build.size(x, 1))
        return [build.value(ops.AddOp, x, wide), wide]

    calls = [[sample((5, 40)), sample(shape)] for shape in [(5, 40), (1, 40), (5, 1), (1, 1)]]
    assert_agrees(graph_of(body, *calls[0], dynamic=True), *calls)


def test_reshape_is_a_view_exactly_when_numpy_makes_one():
    def body(build, x, rows, columns):
        flat = build.value(ops.ReshapeOp, x, rows, columns)
        build.add(ops.WriteOp, flat, build.value(ops.FullOp, 9, dtype="float32"))
        return [flat]

    x = sample((4, 6, 2))
    layouts = [x, x[::2], x[:, ::2], x[..., :1], x[::-1], x.transpose(1, 0, 2), x[:1, :, 1:]]
    calls = [[v, rows, v.size // rows] for v in layouts for rows in (1, 2, v.shape[0], v.size)]
    assert_agrees(graph_of(body, x, 1, 1, dynamic=True), *calls)


def test_gather_and_scatter_with_several_indices():
    def body(build, x, rows, columns):
        picked = build.value(ops.GatherOp, x, rows, columns, axis=1)
        for combine in ("add", "mul", "min", "set"):
            build.add(ops.ScatterOp, x, picked, rows, columns, axis=1, combine=combine)
        is_inside = [build.value(ops.InRangeOp, columns, -3, high) for high in (2, 3)]
        return [picked, *is_inside]

    call = [sample((2, 5, 3, 20), "int32"), np.array([[4], [-1], [0]]), np.array([2, -3, 2, 0])]
    assert_agrees(graph_of(body, *call), call)


def test_nonzero_and_diagonal():
    def body(build, x):
        diagonal = build.value(ops.DiagonalOp, x)
        steps = build.value(ops.IotaOp, build.size(diagonal, 0))
        return [build.value(ops.NonzeroOp, build.value(ops.LtOp, steps, diagonal))]

    calls = [[RANDOM.integers(0, n + 1, (n, n))] for n in [0, *LENGTHS]]
    assert_agrees(graph_of(body, *calls[0], dynamic=True), *calls)


@pytest.mark.parametrize("stack", [False, True])
def test_joining_a_list(stack):
    parts = [sample((3, 4)), sample((4, 3)).T, sample((3, 4 if stack else 0))]
    join = lambda b, items: [b.value(ops.ConcatListOp, items, axis=1, stack=stack)]  # noqa: E731
    assert_agrees(graph_of(join, parts, dynamic=True), [parts], [parts[:1]])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_matmul_with_an_epilogue(dtype, dynamic):
    def body(build, a, b, bias):
        return [build.value(ops.AddOp, build.value(ops.MatmulOp, a, b), bias)]

    sizes = [(3, 5, 7), (1, 40, 70), (40, 33, 1), (4, 0, 4), (70, 50, 90)]
    calls = [
        [sample((2, m, k), dtype), sample((k, n), dtype), sample(n, dtype)] for m, k, n in sizes
    ]
    if dynamic:
        assert_agrees(graph_of(body, *calls[0], dynamic=True), *calls)
    else:
        for call in calls[:2]:
            assert_agrees(graph_of(body, *call), call)


@pytest.mark.parametrize(
    ("space", "groups", "dtype"),
    [
        ((9,), 1, "float32"),
        ((9, 20), 1, "float32"),
        ((9, 8), 2, "float64"),
        ((4, 5, 6), 4, "int64"),
    ],
)
@pytest.mark.parametrize("is_weight", [False, True])
def test_convolution_and_pooling(space, groups, dtype, is_weight):
    count = len(space)
    window = {"strides": (2, 1, 1)[:count], "dilations": (1, 2, 1)[:count]}
    window |= {"before": (1, 0, 2)[:count], "after": (1,) * count}
    x, w = sample((2, 4, *space), dtype), sample((20, 4 // groups, *(3, 2, 2)[:count]), dtype)

    def body(build, x, w):
        if is_weight:
            (w,) = build.add(ops.WeightOp, types=[w.type], key="w")
        y = build.value(ops.NegOp, build.value(ops.ConvOp, x, w, groups=groups, **window))
        pools = {"window": (2,) * count, **window, "before": (1,) * count}
        return [build.value(ops.PoolOp, y, combine=c, **pools) for c in ("max", "add")]

    assert_agrees(graph_of(body, x, w, weights={"w": w}), [x, w])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_weight_is_kept_only_in_its_packed_form(is_transposed):
    x, w = sample((3, 5, 40)), sample((40, 40))

    def body(build, x):
        (weight,) = build.add(ops.WeightOp, types=[type_of(w, dynamic=False)], key="w")
        order = (1, 0) if is_transposed else (0, 1)
        return [build.value(ops.MatmulOp, x, build.value(ops.TransposeOp, weight, order=order))]

    graph = graph_of(body, x, weights={"w": w})
    assert_agrees(graph, [x])
    code = native(graph).code
    ((name, packed),) = code.constants.items()
    np.testing.assert_array_equal(unpacked(packed, code.metadata["unpack"][name]["steps"]), w)


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_rows(descending):
    def body(build, x, count):
        return [build.value(ops.ArgSortOp, x, count, descending=descending)]

    x = with_specials((3, 50))
    assert_agrees(graph_of(body, x, 1, dynamic=True), [x, 50], [x, 3], [x.T, 2], [x[:0], 0])


def test_floats_to_text_and_back():
    def body(build, value, precision):
        text = build.value(ops.FormatFloatOp, value, precision, style="g")
        return [text, build.value(ops.ParseFloatOp, text)]

    assert_agrees(graph_of(body, 1.0, 1), [0.1, 17], [-1e300, 3], [12.5, 0])


def test_a_seed_repeats_the_random_numbers():
    def body(build, seed):
        build.add(ops.SeedOp, seed)
        return [build.value(ops.RandomOp, 100, 50, dtype="float32", distribution="uniform")]

    run = native(graph_of(body, 0))
    first, again, other = (run([seed])[0] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert abs(other.mean() - 0.5) < 0.03
    assert not np.array_equal(first, other)
