"""The kernels that sort and partition, against NumPy's stable sort."""

import numpy as np
import pytest
import torch
from native_kernels import HOST, RUNNABLE, build, guarded

import tensorscript as ts
from tensorscript.backends.cpu.kernels.sorting import positions, quicksort, values

LENGTHS = [*range(40), 63, 64, 65, 127, 128, 129, 255, 256, 257, 700, 2100, 9000, 70_000]
SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 0.1]
OLDER = [target for target in RUNNABLE if target is not HOST]


def rows(dtype):
    """Rows of each length and character, with a range of places."""
    random = np.random.default_rng(0)
    for length in LENGTHS:
        bits = random.integers(0, 256, 8 * length, "uint8").view(dtype)[:length]
        spread = bits > 127 if dtype == "uint8" else np.where(bits == bits, bits, 1)
        few = random.integers(0, 4, length).astype(dtype)
        kinds = [spread.astype(dtype), np.sort(spread).astype(dtype), few, np.ones(length, dtype)]
        if few.dtype.kind == "f":
            close = few + random.integers(0, 99, length).astype(dtype) * np.finfo(dtype).eps
            kinds += [close, np.where(few > 0, close, np.resize(SPECIAL, length).astype(dtype))]
        for row in kinds:
            first = int(random.integers(length + 1))
            for places in (0, length), (first, min(first + 2, length)):
                yield guarded(row), *places


def assert_partitioned(found, whole, first, stop):
    assert found[first:stop].tobytes() == whole[first:stop].tobytes()
    if first < stop:
        for side in slice(first), slice(stop, None):
            np.testing.assert_array_equal(np.sort(found[side]), np.sort(whole[side]))


@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        *((dtype, HOST) for dtype in ("float32", "float64", "int32", "uint64")),
        *zip(("float32", "int64"), OLDER, strict=False),
    ],
)
def test_values(dtype, target):
    example = np.zeros(1, dtype)
    native = build(values.sort, example, 0, 0, 0, example, target=target)
    for row, first, stop in rows(dtype):
        native(row, len(row), first, stop, out := guarded(np.zeros_like(row)))
        assert_partitioned(out, np.sort(row, kind="stable"), first, stop)


@pytest.mark.parametrize(
    ("dtype", "descending", "target"),
    [
        ("int8", True, HOST),
        ("int64", False, HOST),
        ("float16", False, HOST),
        ("float32", True, HOST),
        *(("float64", False, target) for target in RUNNABLE),
    ],
)
def test_positions(dtype, descending, target):
    def body(row, length, first, stop, out, few):
        positions.arg_sort(row, length, first, stop, descending, out)
        positions.first_few(row, length, length & 7, descending, few)

    order = np.zeros(1, "int64")
    native = build(body, np.zeros(1, dtype), 0, 0, 0, order, order, target=target)
    for row, first, stop in rows(dtype):
        out, few = (guarded(np.zeros(n, "int64")) for n in (len(row), len(row) & 7))
        native(row, len(row), first, stop, out, few)
        order = np.argsort(row[::-1] if descending else row, kind="stable")
        order = len(row) - 1 - order[::-1] if descending else order
        assert_partitioned(out, order, first, stop)
        np.testing.assert_array_equal(few, order[: len(few)])


def test_bad_pivots_end_in_a_heapsort():
    def body(items, length):
        quicksort._sort_alone(items, length, 0, length, 1)

    native = build(body, np.zeros(1), 0)
    row = np.random.default_rng(0).normal(size=1001)
    native(out := guarded(row), len(row))
    np.testing.assert_array_equal(out, np.sort(row))


def order_statistics(x, k):
    tensor = torch.from_numpy(x)
    return (
        np.sort(x, 0),
        np.sort(x > 0),
        np.partition(x, [k, -2])[:, [k, -2]],
        np.sort(np.argpartition(x, k)[:, :k]),
        np.median(x),
        np.percentile(x, [10, 60], axis=1),
        np.unique(x.round()),
        tensor.median(1).indices.numpy(),
        tensor.topk(k).indices.numpy(),
        *np.histogram(x.round(1), 20, (-1, 1)),
    )


def test_programs():
    calls = [(np.random.default_rng(k).normal(size=(k, 70 * k)), k) for k in (2, 3, 90)]
    fast = ts.compile(order_statistics, calls[:2])
    for call in calls:
        for found, wanted in zip(fast(*call), order_statistics(*call), strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_a_histogram_needs_distinct_edges():
    with pytest.raises(ValueError, match="Too many bins"):
        ts.script(lambda x: np.histogram(x, 9))(np.array([1, 1 + 2**-52]))
