"""The greatest common divisor and the least common multiple of integer tensors."""

from tensorscript.frontend.lib.algorithms.basics import any_true
from tensorscript.frontend.lib.algorithms.control import repeat_while
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes


def gcd(a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast_shapes([a.shape, b.shape], a.shape_error)
    a, b = (prims.copy(prims.expand(abs(x), shape)) for x in (a, b))

    def reduce_both() -> object:
        prims.write(a, prims.where(b == 0, a, a % b))
        prims.write(b, prims.where(a == 0, b, b % a))
        return any_true((a != 0) & (b != 0))

    repeat_while(reduce_both)
    return abs(a + b)


def lcm(a: Tensor, b: Tensor) -> Tensor:
    return abs(a) // gcd(a, b) * abs(b)
