"""Limit errors for the cases in which a library skips a check that compiled code makes."""

from collections.abc import Iterable
from typing import Any

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import UnsupportedLimitError


def require_read_in_range(
    indices: Tensor, size: Any, other_sizes: Iterable[Any], error: type[Exception] = IndexError
) -> None:
    """Raise a limit error, which no handler catches, for a bad index that the library may not read.

    It may not if one of `other_sizes` is 0. Without a handler the usual check ends the call.
    """
    if any(issubclass(error, handler.catches) for handler in session().handlers):
        either(
            (size_product(other_sizes) == 0) & (size > 0),
            lambda: prims.require_in_range(
                prims.cast(indices, "int64"), -size, size, UnsupportedLimitError
            ),
            lambda: None,
        )
