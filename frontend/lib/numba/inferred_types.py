"""Compares with the types that Numba infers, which count paths that constants rule out here.

To ask Numba is to have it compile, so it is asked only where there is cause.
"""

import ast
import contextlib
from collections.abc import Sequence
from typing import Any

import numba

from tensorscript.frontend.core.state.values import Closure, Value
from tensorscript.frontend.lib.numba.scalar_types import (
    converted,
    dtype_in_numba,
    element_dtype,
    is_array,
    is_scalar,
    type_of,
)
from tensorscript.ir.errors import CompileError

_SINGLE = ("float32", "complex64")


def _overload(dispatcher: Any, args: Sequence[Value], *, may_compile: bool) -> Any:
    """What Numba has compiled for these arguments, or None."""
    given = tuple(type_of(it, "C") for it in args)
    if may_compile and None not in given and given not in dispatcher.overloads:
        with contextlib.suppress(numba.NumbaError):
            dispatcher.compile(given)
    return dispatcher.overloads.get(given)


def _has_constant_test(closure: Closure, args: Sequence[Value]) -> bool:
    """Whether some condition reads only globals and arguments that are constants."""
    definition = closure.definition
    given = zip(definition.parameters, args, strict=True)
    varying = set(definition.scope.local) - {
        name for name, it in given if isinstance(it, int | float | str)
    }
    return any(
        varying.isdisjoint(it.id for it in ast.walk(node.test) if isinstance(it, ast.Name))
        for node in ast.walk(definition.node)
        if isinstance(node, ast.If | ast.IfExp)
    )


def _disagreement(subject: str, ours: str, theirs: str | None) -> CompileError:
    return CompileError(
        f"Numba gives {subject} the type {theirs}, but here it would be {ours}",
        f"Give each variable one type on all paths, as with `np.{theirs}(x)`.",
    )


def require_no_hidden_widening(dispatcher: Any, closure: Closure, args: Sequence[Value]) -> None:
    """Refuse a variable that Numba widens from single precision, if a path may be ruled out."""
    if not any(dtype_in_numba(it) in _SINGLE for it in args) or not _has_constant_test(
        closure, args
    ):
        return
    typed: Any = getattr(_overload(dispatcher, args, may_compile=True), "type_annotation", None)
    for block in getattr(typed, "blocks", {}).values():
        for move in block.find_insts(numba.core.ir.Assign):
            if isinstance(move.value, numba.core.ir.Var):
                ours, theirs = (
                    element_dtype(typed.typemap[it.name]) for it in (move.value, move.target)
                )
                if ours in _SINGLE and theirs not in (None, *_SINGLE):
                    raise _disagreement(f"a value of line {move.value.loc.line}", ours, theirs)


def as_inferred(dispatcher: Any, closure: Closure, args: Sequence[Value], result: Value) -> Value:
    """The result with the type that Numba infers."""
    found = _overload(dispatcher, args, may_compile=_may_be_too_narrow(result, closure, args))
    if found is None:
        return result
    _require_agreement(result, found.signature.return_type, closure.definition.name)
    return converted(result, found.signature.return_type)


def _may_be_too_narrow(result: Value, closure: Closure, args: Sequence[Value]) -> bool:
    if isinstance(result, tuple):
        return any(_may_be_too_narrow(it, closure, args) for it in result)
    if not is_scalar(result) or dtype_in_numba(result) in ("float64", "complex128"):
        return False
    returns = sum(isinstance(it, ast.Return) for it in ast.walk(closure.definition.node))
    may_be_pruned = returns > 1 and any(isinstance(it, int | float) for it in args)
    return isinstance(result, int) or may_be_pruned or _has_constant_test(closure, args)


def _require_agreement(value: Value, wanted: Any, name: str) -> None:
    """An integer can be widened afterwards, but a float has been rounded by then."""
    if isinstance(value, tuple):
        for item, its_type in zip(value, getattr(wanted, "types", ()), strict=False):
            _require_agreement(item, its_type, name)
        return
    ours, theirs = dtype_in_numba(value), element_dtype(wanted)
    if ours and theirs not in (None, ours) and (is_array(value) or ours in _SINGLE):
        raise _disagreement(f"a result of {name}", ours, theirs)
