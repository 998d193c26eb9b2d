"""The greatest common divisor and the least common multiple of integer tensors."""

from tensorscript.frontend.lib.algorithms.basics import any_true
from tensorscript.frontend.lib.algorithms.control import repeat_while
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes


def _reduced(a: Tensor, b: Tensor) -> Tensor:
    # One divisor of 0 would send a whole vector down the slow path.
    return prims.where(b == 0, a, a % prims.where(b == 0, 1, b))


def gcd(a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast_shapes([a.shape, b.shape], a.shape_error)
    a, b = (prims.copy(prims.expand(abs(x), shape)) for x in (a, b))

    def reduce_both() -> object:
        prims.write(a, _reduced(a, b))
        prims.write(b, _reduced(b, a))
        return any_true((a != 0) & (b != 0))

    repeat_while(reduce_both)
    return abs(a + b)


def lcm(a: Tensor, b: Tensor) -> Tensor:
    multiple: Tensor = abs(a) // gcd(a, b) * abs(b)
    # PyTorch drops the sign of a product that has overflowed, and C multiplies in 32 bits or more.
    return abs(multiple) if a.kind == "torch" and a.dtype in ("int32", "int64") else multiple
