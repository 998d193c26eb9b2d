import numpy as np
import pytest
from native_kernels import HOST, RUNNABLE, build, guarded, item_strides, run, sample
from xdsl.ir import Block

from tensorscript.backends.cpu.kernels.conv import lines
from tensorscript.backends.cpu.kernels.conv.pooling import pool
from tensorscript.backends.cpu.kernels.conv.schedules import Convolution
from tensorscript.backends.cpu.kernels.indices import offset_of
from tensorscript.backends.cpu.kernels.operands import Packed, Strided
from tensorscript.backends.interpreter.primitives import PRIMITIVES
from tensorscript.backends.native import tir
from tensorscript.backends.runtime.unpacking import unpacked
from tensorscript.ir import ops
from tensorscript.ir.types import tensor_type


def sliding(kind, arrays, stride=1, dilation=1, before=0, after=0, **properties):
    types = [tensor_type("array", array.dtype.name, array.shape) for array in arrays]
    settings = {"strides": stride, "dilations": dilation, "before": before, "after": after}
    settings = {name: [value] * (arrays[0].ndim - 2) for name, value in settings.items()}
    return kind.inferred(Block(arg_types=types).args, **settings, **properties)


def channels_last(array):
    return np.moveaxis(guarded(np.moveaxis(array, 1, -1)), -1, 1)


def strided(data, array, zero):
    """With a `zero` that is not known, neither are the sizes."""
    return Strided(data, [size + zero for size in array.shape], item_strides(array))


def storing(out, array):
    def store(batch, position, channel, vector, mask):
        place = offset_of([batch, channel, *position], item_strides(array))
        out.store(place, out.load(place, vector.lanes, mask) + vector, mask)

    return store


def convolve(op, x, weight, constant=True, dynamic=False, target=HOST):
    schedule, given = Convolution(op), weight
    if constant:
        with tir.Module(target):
            given, steps = schedule.pack(weight)
        if steps:
            np.testing.assert_array_equal(unpacked(given, steps), weight)
    result = channels_last(np.zeros(op.result.type.dims, x.dtype))

    def body(source, filters, out, scratch, zero, only_size):
        image = strided(source, x, zero if dynamic else 0)
        factors = Packed(filters) if constant else strided(filters, weight, zero if dynamic else 0)
        with tir.if_(only_size != 0):
            tir.return_(schedule.scratch_bytes(image, factors))
        schedule.emit(image, factors, scratch, storing(out, result))

    arrays = x, guarded(given), result
    native = build(body, *arrays, np.zeros(1, "uint8"), 0, 0, target=target)
    scratch = guarded(np.full(native(*arrays, 0, 0, 1), 255, "uint8"))
    native(*arrays, scratch, 0, 0)
    return result


CONVOLUTIONS = {
    "stem": ((1, 3, 20, 21), (20, 3, 7, 7), {"stride": 2, "before": 3, "after": 3}),
    "pointwise": ((2, 20, 5, 6), (70, 20, 1, 1), {"stride": 2}),
    "deep": ((1, 260, 3, 3), (16, 260, 3, 3), {"before": 1, "after": 1}),
    "dilated": ((2, 5, 30), (3, 5, 4), {"dilation": 3, "before": 5}),
    "volume": ((1, 4, 5, 6, 7), (8, 4, 2, 3, 2), {"after": 1}),
    "grouped": ((2, 6, 8, 8), (9, 2, 3, 3), {"groups": 3, "before": 1}),
    "depthwise": (
        (2, 70, 7, 9),
        (70, 1, 3, 3),
        {"groups": 70, "stride": 2, "before": 2, "after": 4},
    ),
    "large_squares": ((2, 32, 18, 23), (80, 32, 3, 3), {"before": 1, "after": 1}),
    "small_squares": ((1, 48, 9, 9), (32, 48, 3, 3), {}),
    "single": ((1, 1, 9, 40), (1, 1, 3, 3), {}),
    "empty": ((0, 2, 5), (3, 2, 2), {"before": 1}),
}


@pytest.mark.parametrize("variant", ["channels_last", "channels_first", "variable"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, variant):
    source, filters, settings = CONVOLUTIONS[name]
    x, weight = sample(source), sample(filters, seed=1)
    op = sliding(ops.ConvOp, [x, weight], **{"groups": 1, **settings})
    is_variable = variant == "variable"
    image = channels_last(x) if variant == "channels_last" else x
    target = RUNNABLE[-1] if variant == "channels_first" else HOST
    found = convolve(op, image, weight, not is_variable, is_variable, target)
    np.testing.assert_allclose(found, PRIMITIVES[ops.ConvOp](op, x, weight), atol=2e-3)


@pytest.mark.parametrize("spoilt", [None, "image", "weight"])
@pytest.mark.parametrize("size", [22, 42], ids=["whole", "chunks"])
def test_winograd_keeps_accuracy_and_does_not_spread_infinities(size, spoilt):
    rng = np.random.default_rng(0)
    x, weight = (
        rng.standard_normal((1, 64, size, size), "f"),
        rng.standard_normal((32, 64, 3, 3), "f"),
    )
    weight /= 24  # so that the results are about 1
    if spoilt:
        (x if spoilt == "image" else weight)[0, 3, 2, 1] = np.inf
    op = sliding(ops.ConvOp, [x, weight], groups=1)
    with tir.Module(HOST):
        assert Convolution(op).pack(weight)[0].size == 5 * weight.size
    expected = PRIMITIVES[ops.ConvOp](op, x, weight)
    np.testing.assert_allclose(convolve(op, x, weight), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["grouped", "depthwise"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_convolution_of_other_dtypes(dtype, name):
    source, filters, settings = CONVOLUTIONS[name]
    x, weight = sample(source, dtype), sample(filters, dtype, seed=1)
    op = sliding(ops.ConvOp, [x, weight], **settings)
    np.testing.assert_array_equal(convolve(op, x, weight), PRIMITIVES[ops.ConvOp](op, x, weight))


@pytest.mark.parametrize("combine", ["max", "add"])
@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "settings"),
    [
        ((2, 64, 9, 9), "float32", channels_last, {"stride": 2, "before": 1, "after": 1}),
        ((1, 70, 20), "float64", channels_last, {"dilation": 2, "after": 3}),
        ((1, 3, 4, 5, 40), "float16", guarded, {"before": 2}),
        ((2, 5, 6, 37), "int16", guarded, {"stride": 2}),
    ],
)
def test_pooling(shape, dtype, layout, settings, combine):
    x = layout(sample(shape, dtype))
    if x.dtype.kind == "f":
        x[0, 1].flat[7] = np.nan
    op = sliding(ops.PoolOp, [x], window=[3] * (x.ndim - 2), combine=combine, **settings)
    result = channels_last(np.zeros(op.result.type.dims, dtype))
    run(lambda source, out: pool(op, strided(source, x, 0), storing(out, result)), x, result)
    np.testing.assert_array_equal(result, PRIMITIVES[ops.PoolOp](op, x))


def along_lines(op, arrays, target):
    result = guarded(np.zeros(op.result.type.dims, arrays[0].dtype))

    def body(out, scratch, zero, only_size, source, *weight):
        image = strided(source, arrays[0], zero)
        if weight:
            schedule = lines.for_convolution(op, image, strided(*weight, arrays[1], 0))
        else:
            schedule = lines.for_pool(op, image)
        with tir.if_(only_size != 0):
            tir.return_(schedule.scratch_bytes())
        schedule.emit(scratch, storing(out, result))

    native = build(body, result, np.zeros(1, "uint8"), 0, 0, *arrays, target=target)
    native(result, guarded(np.full(native(0, 0, 0, 1, *arrays), 255, "uint8")), 0, 0, *arrays)
    return result


@pytest.mark.parametrize("name", ["dilated", "volume", "grouped", "depthwise", "single"])
@pytest.mark.parametrize(
    ("layout", "dtype", "target"),
    [(guarded, "float32", HOST), (channels_last, "float16", RUNNABLE[-1])],
)
def test_convolution_along_lines(name, layout, dtype, target):
    source, filters, settings = CONVOLUTIONS[name]
    arrays = [layout(sample(source, dtype)), sample(filters, dtype, seed=1)]
    op = sliding(ops.ConvOp, arrays, **{"groups": 1, **settings})
    np.testing.assert_array_equal(
        along_lines(op, arrays, target), PRIMITIVES[ops.ConvOp](op, *arrays)
    )


@pytest.mark.parametrize("combine", ["max", "add"])
@pytest.mark.parametrize(
    ("dtype", "stride"), [("float32", 1), ("float64", 2), ("int8", 3), ("float32", 5)]
)
def test_pooling_along_lines(dtype, stride, combine):
    x = sample((2, 3, 7, 150), dtype)
    op = sliding(ops.PoolOp, [x], stride, before=1, after=2, window=[3, 3], combine=combine)
    np.testing.assert_array_equal(along_lines(op, [x], HOST), PRIMITIVES[ops.PoolOp](op, x))
