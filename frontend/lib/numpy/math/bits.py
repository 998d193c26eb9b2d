"""Packing bits into bytes, and unpacking them."""

from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import as_index
from tensorscript.frontend.lib.numpy.arguments import along, option
from tensorscript.frontend.lib.numpy.math.formulas import truth
from tensorscript.frontend.lib.numpy.registration import computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import select
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import FLOATS


def _is_big(bitorder: Any) -> bool:
    return bool(option(bitorder, "bitorder", ("big", "little")) == "big")


def _bit_values(bitorder: Any) -> Tensor:
    values = 1 << np.arange(8, dtype="uint8")
    return prims.constant(values[::-1] if _is_big(bitorder) else values)


@computes(np.packbits)
def _pack_bits(a: Tensor, /, axis: Any = None, bitorder: Any = "big") -> Tensor:
    if a.dtype in FLOATS:
        raise Raises(TypeError, "Expected an input array of integer or boolean data type")
    x, position = along(a, axis)
    bits = prims.cast(truth(prims.move_axis(x, position, -1)), "uint8")
    *others, size = bits.shape
    packed, is_big = arranging.pad(bits, [(0, -size % 8)]), _is_big(bitorder)
    # Neighbours are joined three times, since vectors load every other byte cheaply.
    for width in 1, 2, 4:
        pairs = prims.regroup(packed, [*others, (size + 7) // 8 * (4 // width), 2])
        high, low = (prims.select(pairs, -1, int(at)) for at in (not is_big, is_big))
        packed = high * (1 << width) + low
    return prims.copy(prims.move_axis(packed, -1, position))


@computes(np.unpackbits)
def _unpack_bits(
    a: Tensor, /, axis: Any = None, count: Any = None, bitorder: Any = "big"
) -> Tensor:
    if a.dtype != "uint8":
        raise Raises(TypeError, "Expected an input array of unsigned byte data type")
    x, position = along(a, axis)
    masked = prims.unsqueeze(prims.move_axis(x, position, -1), -1) & _bit_values(bitorder)
    bits = prims.flatten(prims.cast(truth(masked), "uint8"), -2)
    if count is not None:
        wanted, size = as_index(count), bits.shape[-1]
        check(wanted >= -size, ValueError, "-count larger than number of elements")
        bits = arranging.pad(bits, [(0, select(wanted < 0, wanted, wanted - size))])
    return prims.copy(prims.move_axis(bits, -1, position))
