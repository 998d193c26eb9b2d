"""`ts.grad` and its kin, which make programs of a function's derivatives.

They take NumPy's arrays, PyTorch's tensors and floats, alone or in containers. The function gets
copies of what it is differentiated by, so it may write to them.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.frontend.entry.signatures import entry_function, program_name
from tensorscript.frontend.lib.algorithms import derivatives
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.scripts.jit import jit

Function = Callable[..., Any]
_MOST_KEPT = 64


def _value_and_grad(function: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    def both(*args: Any, **kwargs: Any) -> Any:
        value, aux, slope = derivatives.value_and_grad(
            function, argnums, args, kwargs, has_aux, TypeError
        )
        return (value, aux) if has_aux else value, slope

    return both


def _grad(function: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    def slope(*args: Any, **kwargs: Any) -> Any:
        value, found = _value_and_grad(function, argnums, has_aux)(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return slope


def _jacobian(function: Function, argnums: Any = 0, mode: str = "reverse") -> Function:
    def matrix(*args: Any, **kwargs: Any) -> Any:
        inputs, outputs, _ = derivatives.linearised(
            function, argnums, args, kwargs, False, TypeError
        )
        if mode == "forward":
            return derivatives.released(derivatives.jacobian_by_columns(outputs, inputs))
        return derivatives.released(derivatives.jacobian_by_rows(outputs, inputs))

    return matrix


def _jvp(function: Function, primals: Any = None, tangents: Any = None) -> Any:
    def push(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
        return derivatives.jvp(function, primals, tangents, False, TypeError)[:2]

    return push if primals is None else push(tuple(primals), tuple(tangents))


def _vjp(function: Function, *primals: Any) -> Any:
    def both(primals: tuple[Any, ...], cotangent: Any) -> Any:
        value, pull = _linearised(function, primals)
        return value, pull(cotangent)

    return _linearised(function, primals) if primals else both


def _linearised(function: Function, primals: tuple[Any, ...]) -> tuple[Any, Function]:
    everything = tuple(range(len(primals)))
    inputs, outputs, _ = derivatives.linearised(function, everything, primals, {}, False, TypeError)

    def pull(cotangent: Any) -> Any:
        return derivatives.released(derivatives.pulled(outputs, inputs, cotangent))

    return derivatives.released(outputs), pull


def _named(made: Function, kind: str, function: Function) -> Function:
    made.__name__ = made.__qualname__ = f"{kind}_of_{program_name(function).strip('<>')}"
    return made


def _program(transform: Function, function: Function, argnums: Any, *options: Any) -> Any:
    """A live program that has the function's parameters."""
    numbers = argnums if isinstance(argnums, Sequence) else [argnums]
    if not numbers or not all(type(number) is int for number in numbers):
        raise ArgumentError(f"argnums must be an int or a tuple of ints, but got {argnums!r:.60}")
    function = unwrap_script(function)  # type: ignore[assignment]
    made = transform(function, argnums if type(argnums) is int else tuple(numbers), *options)
    made.__wrapped__ = entry_function(function)
    return jit(_named(made, transform.__name__.lstrip("_"), function))


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """Make a live program of the gradient of a function that returns one real number.

    Args:
        argnums: the position of the argument to differentiate by, or a tuple of positions.
        has_aux: whether the function returns a pair, whose second item comes back beside the
            gradient.
    """
    return _program(_grad, function, argnums, has_aux)


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Any:
    """As `grad`, but the program returns the function's result and then the gradient."""
    return _program(_value_and_grad, function, argnums, has_aux)


def jacobian(function: Function, argnums: int | Sequence[int] = 0, mode: str = "reverse") -> Any:
    """Make a live program of a function's Jacobian: the result's axes, and then the argument's.

    Args:
        mode: "reverse" takes a pass for each element of the result, and "forward" one for each
            element of the argument.
    """
    if mode not in ("reverse", "forward"):
        raise ArgumentError(f'mode must be "reverse" or "forward", but got {mode!r:.60}')
    return _program(_jacobian, function, argnums, mode)


@functools.lru_cache(maxsize=_MOST_KEPT)
def _kept(transform: Function, function: Function) -> Any:
    entry_function(function)
    return jit(_named(transform(function), transform.__name__.lstrip("_"), function))


def jvp(
    function: Function, primals: Sequence[Any] | None = None, tangents: Sequence[Any] | None = None
) -> Any:
    """Give a function's result, and its derivative along one tangent for each argument.

    With the function alone, it makes a live program that takes the two tuples.
    """
    if primals is None and tangents is None:
        return _kept(_jvp, function)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("primals and tangents must be tuples, with an item for each argument")
    return _kept(_jvp, function)(tuple(primals), tuple(tangents))


def vjp(function: Function, *primals: Any) -> Any:
    """Give a function's result, and a function from a cotangent to each argument's gradient.

    With the function alone, it makes a live program from a tuple of arguments and a cotangent to
    the result and the gradients.
    """
    if not primals:
        return _kept(_vjp, function)
    kept = tuple(it.clone() if is_torch_tensor(it) else copy.deepcopy(it) for it in primals)
    return _kept(_value, function)(primals), lambda vector: _kept(_vjp, function)(kept, vector)[1]


def _value(function: Function) -> Function:
    return lambda primals: _linearised(function, primals)[0]


_IN_COMPILED_CODE: list[tuple[Function, Function]] = [
    (grad, _grad),
    (value_and_grad, _value_and_grad),
    (jacobian, _jacobian),
    (jvp, _jvp),
    (vjp, _vjp),
]
for _public, _source in _IN_COMPILED_CODE:
    implements(_public)(from_source(_source))
