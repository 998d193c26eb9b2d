import numpy as np
import pytest
from native_kernels import HOST, RUNNABLE, build, guarded, run, sample

from tensorscript.backends.cpu.kernels.matmul import packing
from tensorscript.backends.cpu.kernels.matmul.schedules import matmul
from tensorscript.backends.cpu.kernels.operands import Matrix, Packed
from tensorscript.backends.native import tir
from tensorscript.backends.runtime.unpacking import unpacked

BATCHES = 2
SIZES = [
    (1, 1, 1),
    (1, 70, 33),
    (4, 130, 17),
    (5, 16, 0),
    (13, 33, 300),
    (200, 64, 9),
    (2, 3, 5000),
]


def packed_matrix(array):
    with tir.Module(tir.host_target()):
        return packing.pack_matrix(array)


def laid_out(array, layout):
    if layout == "packed":
        return guarded(packed_matrix(array))
    if layout == "spaced":
        return guarded(np.repeat(array, 2, -1))
    return guarded(array.swapaxes(1, 2) if layout == "columns" else array)


def matrix(data, batch, rows, columns, layout):
    if layout == "packed":
        width = packing.panel_width(data.dtype)
        return Packed(data + batch * rows * ((columns + width - 1) // width * width))
    if layout == "spaced":
        return Matrix(data + batch * rows * columns * 2, 2 * columns, 2)
    strides = (1, rows) if layout == "columns" else (columns, 1)
    return Matrix(data + batch * rows * columns, *strides)


def compiled(dtype, left, right, fixed=(None, None, None), target=HOST):
    def body(a, b, out, *sizes):
        m, n, k = (
            size if known is None else known for size, known in zip(sizes, fixed, strict=True)
        )

        def operands(batch):
            def store(row, column, vector, mask):
                place = (batch * m + row) * n + column
                out.store(place, out.load(place, vector.lanes, mask) + vector, mask)

            return matrix(a, batch, m, k, left), matrix(b, batch, k, n, right), store

        matmul(BATCHES, m, n, k, dtype, operands)

    native = build(body, *np.zeros((3, 1), dtype), 0, 0, 0, target=target)

    def check(m, n, k):
        a, b = sample((BATCHES, m, k), dtype), sample((BATCHES, k, n), dtype, seed=1)
        out = guarded(np.ones((BATCHES, m, n), dtype))
        native(laid_out(a, left), laid_out(b, right), out, m, n, k)
        np.testing.assert_array_equal(out, a @ b + 1, f"{m} x {n} x {k}")

    return check


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
@pytest.mark.parametrize(
    ("left", "right"), [("rows", "rows"), ("rows", "columns"), ("columns", "spaced")]
)
def test_run_time_sizes(left, right, target):
    check = compiled("float32", left, right, target=target)
    for sizes in [*SIZES, (0, 5, 5), (5, 0, 5), *((m, 65, 20) for m in range(1, 13))]:
        check(*sizes)


@pytest.mark.parametrize("right", ["rows", "columns", "packed"])
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_fixed_sizes(sizes, right):
    compiled("float32", "rows", right, sizes)(*sizes)


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
@pytest.mark.parametrize("n", [40, 100])
def test_packed_with_any_number_of_rows(n, target):
    check = compiled("float32", "rows", "packed", (None, n, 50), target)
    for m in [*range(14), 500]:
        check(m, n, 50)


@pytest.mark.parametrize("right", ["rows", "columns", "packed"])
@pytest.mark.parametrize("dtype", ["float64", "int64", "int8"])
def test_other_dtypes(dtype, right):
    for sizes in [(3, 70, 300), (9, 70, 300)]:
        compiled(dtype, "rows", right, sizes, RUNNABLE[-1 if dtype == "float64" else 0])(*sizes)


def test_a_packed_matrix_can_be_indexed_and_restored():
    original = np.arange(5 * 37, dtype="float32").reshape(5, 37)
    packed, column = packed_matrix(original), np.zeros(5, "float32")
    np.testing.assert_array_equal(unpacked(packed, packing.unpacking_steps(5, 37)), original)

    def body(items, out, index):
        out.store(0, items.gather(packing.packed_offset(tir.ramp(0, 1, 5), index, 5, "float32")))

    run(body, packed, column, 35)
    np.testing.assert_array_equal(column, original[:, 35])
