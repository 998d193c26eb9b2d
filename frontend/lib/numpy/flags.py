"""An array's `flags`, and assigning its `shape`, which gives each of its holders a new view."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorscript.frontend.core.objects.rebinding import rebind
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Bundle
from tensorscript.frontend.lib.algorithms.arranging import reversed_axes
from tensorscript.frontend.lib.numpy.arguments import as_array, option
from tensorscript.frontend.lib.numpy.registration import ARRAYS
from tensorscript.frontend.staging.memory_notes import (
    is_contiguous,
    is_fresh,
    is_view,
    is_writable,
    read_only,
)
from tensorscript.frontend.staging.numbers import BoolLike, logical_not
from tensorscript.frontend.staging.registry import attribute, call, implements, method, setter
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.errors import CompileError, UnsupportedLimitError

_FLAGS = type(np.empty(0).flags)


@dataclass(frozen=True, eq=False)
class _Flags(Bundle):
    STANDS_FOR: ClassVar[type] = _FLAGS
    array: Tensor


def _is_c(x: Tensor) -> Any:
    """An array from outside has a guard on its layout, so it answers at once."""
    held = session().outside.weight_values.get(x.parts()[0].value)
    if isinstance(held, np.ndarray) and held.dtype == x.dtype:
        stage().spoil_records()
        return held.flags.c_contiguous
    return not x.ndim or is_contiguous(x)


def _is_fortran(x: Tensor) -> Any:
    return _is_c(reversed_axes(x))


def _may_be_written(x: Tensor) -> Any:
    return x.kind == "array" and is_writable(x)


# By the attribute's name, and the short keys that also give it.
_QUESTIONS: dict[str, Callable[[Tensor], Any]] = {
    "c_contiguous C": _is_c,
    "contiguous": _is_c,
    "f_contiguous F": _is_fortran,
    "fortran": _is_fortran,
    "forc": lambda x: _is_c(x) | _is_fortran(x),
    "fnc": lambda x: _is_fortran(x) & logical_not(_is_c(x)),
    "writeable W": _may_be_written,
}
_BY_KEY = {key.upper(): ask for keys, ask in _QUESTIONS.items() for key in keys.split()}


def _register(name: str, ask: Callable[[Tensor], Any]) -> None:
    attribute(_FLAGS, name)(lambda flags: ask(flags.array))


attribute(ARRAYS, "flags")(lambda x: _Flags(x))
for _keys, _ask in _QUESTIONS.items():
    _register(_keys.split()[0], _ask)


@method(_FLAGS, "__getitem__")
def _flag(flags: _Flags, key: Any) -> Any:
    return _BY_KEY[option(key, "the flag", _BY_KEY)](flags.array)


@method(np.ndarray, "setflags")
def _set_flags(x: Tensor, write: Any = None) -> None:
    if write:
        message = "compiled code cannot make a read-only array writeable. Copy it."
        check(is_writable(x), UnsupportedLimitError, message)
    elif write is not None:
        rebind(x, read_only(x), "make this array read-only")


setter(_FLAGS, "writeable")(lambda flags, write: _set_flags(flags.array, write))


@setter(np.ndarray, "shape")
def _set_shape(x: Tensor, shape: Any) -> None:
    reshaped = call(np.reshape, x, shape)
    message = "Incompatible shape for in-place modification. Use `.reshape()` to make a copy."
    check(is_view(x, reshaped), AttributeError, message)
    rebind(x, reshaped, "change this array's shape in place")


@implements(np.may_share_memory, np.shares_memory)
def _may_share_memory(a: Tensor, b: Tensor, /) -> BoolLike:
    """It is known for an array and itself, and for a new array and any other that is no join."""
    stage().spoil_records()
    values = [as_array(x).parts()[0].value for x in (a, b)]
    if values[0] is values[1]:
        has_elements: BoolLike = as_array(a).numel() > 0
        return has_elements
    roots = [viewed(it)[-1] for it in values]
    entry = [*stage().node.chain()][-1].block
    are_known = all(is_fresh(it) or it.owner is entry for it in roots)
    if roots[0] is not roots[1] and are_known and any(map(is_fresh, roots)):
        return False
    raise CompileError(
        "compiled code cannot tell whether these arrays share memory", "Copy one of them."
    )
