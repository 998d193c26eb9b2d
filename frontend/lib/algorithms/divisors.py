"""The greatest common divisor and the least common multiple of integer tensors."""

from tensorscript.frontend.lib.algorithms.basics import any_true
from tensorscript.frontend.lib.algorithms.control import repeat_while
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes


def gcd(a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast_shapes([a.shape, b.shape], a.shape_error)
    a, b = (prims.copy(prims.expand(abs(x), shape)) for x in (a, b))

    def reduce_once() -> object:
        larger, remainder = prims.where(b == 0, a, b), a % b
        prims.write(a, larger)
        prims.write(b, remainder)
        return any_true(remainder != 0)

    repeat_while(reduce_once)
    return abs(a)


def lcm(a: Tensor, b: Tensor) -> Tensor:
    return abs(a) // gcd(a, b) * abs(b)
