"""NumPy's functions of the parts of complex arrays. All others take such arrays as they stand."""

from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import sorting
from tensorscript.frontend.lib.algorithms.basics import all_true, imaginary_part, real_part
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy.arguments import as_array, as_number
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import (
    ARRAYS,
    arranges,
    as_result,
    computes,
    writable,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order, note_result, read_only
from tensorscript.frontend.staging.numbers import is_number
from tensorscript.frontend.staging.registry import attribute, implements, method
from tensorscript.frontend.staging.tensors import Tensor, is_complex, scalar


@implements(np.real)
@attribute(ARRAYS, "real")
def _real(val: Any) -> Any:
    if is_complex(val):
        return val.real
    return val if is_number(val) or isinstance(val, Tensor) else real_part(writable(val))


@implements(np.imag)
@attribute(ARRAYS, "imag")
def _imag(val: Any) -> Any:
    if is_complex(val):
        return val.imag
    x = as_array(val)
    zeros = imaginary_part(x)
    note_result(zeros, Order.PLAIN, x)
    return as_result(zeros) if x.kind == "scalar" or is_complex(x) else read_only(zeros)


@method(ARRAYS, "conj", "conjugate")
def _conjugate(x: Tensor) -> Any:
    return apply(np.conjugate, x) if is_complex(x) else x


@computes(np.angle)
def _angle(z: Tensor, deg: Any = False) -> Any:
    z = prims.cast(z, "float64") if z.dtype == "bool" else z
    angle = apply(np.arctan2, imaginary_part(z), real_part(z))
    return apply(np.degrees, angle) if deg else angle


@computes(np.isreal)
def _are_real(x: Tensor) -> Any:
    return imaginary_part(x) == 0


@computes(np.iscomplex)
def _are_complex(x: Tensor) -> Any:
    return imaginary_part(x) != 0


@arranges(np.iscomplexobj)
def _is_complex(x: Tensor) -> bool:
    return is_complex(x)


@arranges(np.isrealobj)
def _is_real(x: Tensor) -> bool:
    return not is_complex(x)


@arranges(np.real_if_close)
def _real_if_close(a: Tensor, tol: Any = 100) -> Any:
    if not is_complex(a):
        return a
    bound = scalar(as_number(tol), real_part(a).dtype)
    bound = prims.where(bound > 1, bound * float(np.finfo(a.dtype).eps), bound)
    return either(all_true(abs(imaginary_part(a)) < bound), lambda: real_part(a), lambda: a)


@computes(np.sort_complex)
def _sort_complex(a: Tensor) -> Tensor:
    is_short = a.dtype in ("int8", "uint8", "int16", "uint16", "complex64")
    return prims.cast(sorting.sort(a, -1)[0], "complex64" if is_short else "complex128")
