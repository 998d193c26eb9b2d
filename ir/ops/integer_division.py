"""`ts.floor_div`, `ts.mod` and `ts.rem` of integers, in terms of a machine's division.

In these formulas `/` and `rem` are the machine's: they truncate, and trap on a divisor of 0 or -1.
The dialect has no such operation, so that no graph can ask for one. Each back end evaluates the
formulas in an `Algebra` of its own instead.
"""

from collections.abc import Callable

from tensorscript.ir.dtypes import SIGNED
from tensorscript.ir.ops.elementwise import signs_differ
from tensorscript.ir.ops.terms import Term


def _traps(divisor: Term) -> Term:
    is_zero = divisor.equals(0)
    return is_zero | divisor.equals(-1) if divisor.dtype in SIGNED else is_zero


def safe(divisor: Term) -> Term:
    """1 in place of a divisor that could trap. It leaves the same remainder, which is 0."""
    return _traps(divisor).where(1, divisor)


def floored(lhs: Term, rhs: Term) -> Term:
    """The quotient rounded down, for a safe divisor."""
    if lhs.dtype not in SIGNED:
        return lhs / rhs
    return lhs / rhs - signs_differ(lhs.apply("rem", rhs), rhs).cast(lhs.dtype)


def floor_div(lhs: Term, rhs: Term, divide: Callable[[Term, Term], Term] = floored) -> Term:
    """For 0 and -1 the quotient is the product. Known signs may allow a cheaper `divide`."""
    return _traps(rhs).where(lhs * rhs, divide(lhs, safe(rhs)))


def rem(lhs: Term, rhs: Term) -> Term:
    return lhs.apply("rem", safe(rhs))


def mod(lhs: Term, rhs: Term) -> Term:
    rest = rem(lhs, rhs)
    return rest + signs_differ(rest, rhs).where(rhs, 0) if lhs.dtype in SIGNED else rest
