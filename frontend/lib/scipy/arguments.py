"""What the stand-ins for SciPy share. They are mostly Python over NumPy, compiled from source."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, TypeVar

import numpy as np

from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.syntax.functions import closure_of
from tensorscript.ir.errors import CompileError

F = TypeVar("F", bound=Callable[..., Any])


def twin(*targets: Any) -> Callable[[F], F]:
    """Stand in for these functions with one whose source is compiled."""

    def register(function: F) -> F:
        made: Any = implements(*targets)(from_source(function))
        return made  # type: ignore[no-any-return]

    return register


@raw
def own_source(function: FunctionType) -> Any:
    """SciPy's function without its stand-in, for the cases that the stand-in leaves to it."""
    return closure_of(function)


def unsupported(what: str) -> NoReturn:
    raise CompileError(
        f"{what} is not supported",
        "Compute it outside the compiled function, or mark a function around it with `ts.ignore`.",
    )


@from_source
def inexact(*arrays: Any) -> tuple[Any, ...]:
    """The arrays in the narrowest dtype of LAPACK's that holds them all."""
    given = [np.asarray(x) for x in arrays]
    dtype = np.result_type(np.float32, *[x.dtype for x in given])
    return tuple([x.astype(dtype, copy=False) for x in given])
