"""Plans a convolution with cuDNN."""

import itertools
import math
from array import array
from collections.abc import Sequence

from tensorscript.backends.runtime.cuda import descriptors
from tensorscript.backends.runtime.cuda.abi import LIBRARY_DTYPES
from tensorscript.backends.runtime.cuda.descriptors import Recipe, Session, Unsupported

# The numbers in cudnn_graph.h and cudnn_cnn.h.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 9}
_CHANNELS_SECOND, _CHANNELS_LAST = 0, 1
_CROSS_CORRELATION = 1
_DEFAULT_MATH, _TENSOR_OP_MATH, _FMA_MATH = 0, 1, 3
_ALGORITHMS, _RESULT_INTS = (
    8,
    12,
)  # a cudnnConvolutionFwdAlgoPerf_t starts with algorithm and status

_MOST_WORKSPACE_BYTES = 1 << 30
_ALIGNMENT = 16

# Sizes and strides.
Shape = tuple[list[int], list[int]]


def _dense_strides(sizes: Sequence[int], order: int) -> list[int]:
    axes = range(len(sizes)) if order == _CHANNELS_SECOND else [0, *range(2, len(sizes)), 1]
    steps = {axis: math.prod(sizes[it] for it in axes[at + 1 :]) for at, axis in enumerate(axes)}
    return [steps[axis] for axis in range(len(sizes))]


def _is_dense(shape: Shape, order: int) -> bool:
    trios = zip(*shape, _dense_strides(shape[0], order), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in trios)


def _order_of(*shapes: Shape) -> int:
    for order in (_CHANNELS_SECOND, _CHANNELS_LAST):
        if all(_is_dense(shape, order) for shape in shapes):
            return order
    raise Unsupported


def _tensor(session: Session, dtype: str, sizes: list[int], order: int) -> int:
    tensor, strides = session.create("CreateTensorDescriptor"), _dense_strides(sizes, order)
    layout = len(sizes), array("i", sizes), array("i", strides)
    session.call("SetTensorNdDescriptor", tensor, _TYPES[dtype], *layout)
    return tensor


def _algorithm(session: Session, described: Sequence[int]) -> tuple[int, int]:
    """The one that the library expects to be quickest, and the bytes of its workspace."""
    found, count = array("i", [0] * _ALGORITHMS * _RESULT_INTS), array("i", [0])
    session.call("GetConvolutionForwardAlgorithm_v7", *described, _ALGORITHMS, count, found)
    for at in range(0, count[0] * _RESULT_INTS, _RESULT_INTS):
        algorithm, status, size = found[at], found[at + 1], array("q", [0])
        if status or session.attempt(
            "GetConvolutionForwardWorkspaceSize", *described, algorithm, size
        ):
            continue
        if size[0] <= _MOST_WORKSPACE_BYTES:
            return algorithm, size[0]
    raise Unsupported


def convolution(
    session: Session, allows_tf32: int, alignment: int, numbers: Sequence[int]
) -> Recipe:
    dtype, groups, axes, rest = (
        LIBRARY_DTYPES[numbers[0]],
        numbers[1],
        numbers[2],
        iter(numbers[3:]),
    )

    def take(count: int, filler: int) -> list[int]:
        """The library has no convolution along one axis, so that gets a second of size 1."""
        return [*itertools.islice(rest, count), *[filler] * (axes == 1)]

    window = [array("i", take(axes, filler)) for filler in (0, 1, 1)]
    source, weight, result = shapes = [(take(axes + 2, 1), take(axes + 2, 1)) for _ in range(3)]
    if alignment < _ALIGNMENT or not all(0 < math.prod(sizes) < 2**31 for sizes, _ in shapes):
        raise Unsupported
    order = _order_of(*shapes)
    filters, sizes = session.create("CreateFilterDescriptor"), array("i", weight[0])
    session.call("SetFilterNdDescriptor", filters, _TYPES[dtype], order, len(sizes), sizes)
    sliding = session.create("CreateConvolutionDescriptor")
    mode = _CROSS_CORRELATION, _TYPES["float64" if dtype == "float64" else "float32"]
    session.call("SetConvolutionNdDescriptor", sliding, len(window[0]), *window, *mode)
    session.call("SetConvolutionGroupCount", sliding, groups)
    single = _DEFAULT_MATH if allows_tf32 else _FMA_MATH
    kind = {"float32": single, "float64": _DEFAULT_MATH}.get(dtype, _TENSOR_OP_MATH)
    session.call("SetConvolutionMathType", sliding, kind)
    given, made = (_tensor(session, dtype, shape[0], order) for shape in (source, result))
    algorithm, size = _algorithm(session, (session.handle, given, filters, sliding, made))
    one, zero = descriptors.scalars(dtype)
    operands = one, given, descriptors.FIRST, filters, descriptors.SECOND, sliding, algorithm
    ending = descriptors.WORKSPACE, size, zero, made, descriptors.RESULT
    on_stream = "SetStream", (session.handle, descriptors.STREAM)
    return Recipe([on_stream, ("ConvolutionForward", (session.handle, *operands, *ending))], size)
