"""Turns one definition into every form that PyTorch has of an operator.

An operator is named as ATen names it, such as "add" or "linalg_norm". It is registered as the
function, the method, the in-place form and the `out=` form, wherever PyTorch has them. The
Python wrappers in `torch.nn.functional` need no entry: the evaluator compiles them.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tensorscript.frontend.core.objects.random_generators import drawing_from
from tensorscript.frontend.core.objects.rebinding import rebind
from tensorscript.frontend.core.state.autocast import switched_off
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.aten import foreign
from tensorscript.frontend.lib.torch.binding import autocast
from tensorscript.frontend.lib.torch.binding.axes import require, sizes_equal, with_sizes
from tensorscript.frontend.lib.torch.binding.devices import place_named, placed
from tensorscript.frontend.lib.torch.binding.dtypes import in_float32, require_castable, torch_dtype
from tensorscript.frontend.lib.torch.binding.memory import check_write, noted
from tensorscript.frontend.lib.torch.binding.parameters import (
    OpenDimension,
    Parameters,
    Unfit,
    is_tensor,
    unsupported,
)
from tensorscript.frontend.lib.torch.tensor.quantized_type import QuantizedTensor
from tensorscript.frontend.staging import prims, registry
from tensorscript.frontend.staging.exceptions import Misfit
from tensorscript.frontend.staging.numbers import Staged
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, stretch
from tensorscript.ir.errors import UnsupportedLimitError

F = TypeVar("F", bound=Callable[..., Any])
Invoke = Callable[[Callable[..., Any], Sequence[Any], dict[str, Any]], Any]

_NAMESPACES = [
    getattr(torch._C, name) for name in ("_VariableFunctions", "_nn", "_linalg", "_special", "_fft")
]
# These compute in the dtype of `out`, as the factories do.
_TOTALS = ("sum", "nansum", "prod", "mean", "cumsum", "cumprod")
_PLACEMENT = ("device", "layout", "pin_memory", "requires_grad", "non_blocking")


def _directly(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


@dataclass(frozen=True)
class _Overload:
    function: Callable[..., Any]
    parameters: Parameters
    invoke: Invoke
    placed: bool
    is_pointwise: bool = False


class Operator:
    """The overloads under one name. The first whose parameters fit is used."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.overloads: list[_Overload] = []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return autocast.applied(self.__name__, self._emit, args, kwargs)

    def _emit(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if (generator := kwargs.pop("generator", None)) is not None:
            with drawing_from(generator):
                return self(*args, out=out, **kwargs)
        if foreign.any_quantized(args, kwargs):
            given = kwargs if out is None else {**kwargs, "out": out}
            return call_quantized(self.__name__, self._in_pytorch(args), args, given)
        reasons = []
        for overload in self.overloads:
            given = without_placement(kwargs) if overload.placed else kwargs
            if is_tensor(out) and (overload.placed or self.__name__ in _TOTALS):
                given = {**given, "dtype": given.get("dtype") or torch_dtype(out.dtype)}
            try:
                bound = overload.parameters.bind(args, given)
                overload.parameters.read(bound)
                check_write(self.__name__, bound.args, out, is_pointwise=overload.is_pointwise)
                result = overload.invoke(overload.function, bound.args, bound.kwargs)
            except Unfit as error:
                reasons.append(f"  {self.__name__}{overload.parameters}: {error}")
                continue
            except OpenDimension as open_dimension:
                return self._for_each_dimension(open_dimension, args, {**kwargs, "out": out})
            if overload.placed:
                result = placed(result, kwargs.get("device"), args[0] if args else None)
            result = noted(self.__name__, overload.function, result, args, kwargs)
            if overload.placed and kwargs.get("requires_grad", False) is not False:
                OPERATORS["requires_grad_"](result, kwargs["requires_grad"])
            return (
                self._named(result) if out is None else self._named(_stored_in(out, result), "_out")
            )
        heading = f"no supported form of {self.__name__} takes these arguments"
        raise Misfit(heading, "\n".join(["Its forms are:", *reasons]))

    def _in_pytorch(self, args: Sequence[Any]) -> Any:
        owners = [torch.Tensor] * (not isinstance(args[0], list | tuple)) + _NAMESPACES
        found = (getattr(owner, self.__name__, None) for owner in (*owners, torch.nn.functional))
        return next(filter(callable, found))

    def _for_each_dimension(self, found: OpenDimension, args: Any, kwargs: dict[str, Any]) -> Any:
        """A `dim` that comes at run time has few valid values, so each gets a branch."""
        rank = max((x.ndim for x in tree_leaves(args) if isinstance(x, Tensor)), default=0)

        def from_candidate(candidate: int) -> Any:
            check(candidate <= rank, IndexError, "the dimension {} is out of range", found.value)
            fixed = tree_map_only(
                Staged, lambda v: candidate if v is found.value else v, (args, kwargs)
            )
            return either(
                found.value == candidate,
                lambda: self(*fixed[0], **fixed[1]),
                lambda: from_candidate(candidate + 1),
            )

        return from_candidate(-rank - 1)

    def _named(self, result: Any, suffix: str = "") -> Any:
        fields = getattr(torch.return_types, self.__name__ + suffix, None)
        return fields(result) if fields and type(result) is tuple else result


# By ATen's name. A method whose parameters differ from the function's is in `_METHODS`.
OPERATORS: dict[str, Operator] = {}
_METHODS: dict[str, Operator] = {}
# The overloads that take quantized tensors or packed weights.
QUANTIZED_OVERLOADS: dict[str, list[tuple[Callable[..., Any], Parameters]]] = {}


def call_quantized(name: str, real: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Emit the first such overload that fits, or else a call of PyTorch's `real` function."""
    for function, parameters in QUANTIZED_OVERLOADS.get(name, ()):
        with suppress(Unfit), switched_off():
            parameters.read(bound := parameters.bind(args, kwargs))
            return noted(name, function, function(*bound.args, **bound.kwargs), args, kwargs)
    return foreign.call_pure(name, real, args, kwargs)


def without_placement(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that say where a tensor lives, if they ask for a dense one on our device."""
    if kwargs.get("device") is not None:
        place_named(kwargs["device"])
    if kwargs.get("layout") not in (None, torch.strided):
        raise unsupported(f"the layout {kwargs['layout']} here", "Call .to_sparse() on the result.")
    return {name: value for name, value in kwargs.items() if name not in _PLACEMENT}


def _stored_in(out: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(_stored_in(*pair) for pair in zip(out, result, strict=True))
    fits = sizes_equal(out.shape, result.shape)
    # A call that starts with an empty `out` may get that tensor again, on a loop's later trips.
    resizing, lesson = session().speculation.by_reference, ("out", session().site())
    if fits is not True and ((out.numel() == 0) is True or lesson in resizing):
        resizing[lesson] = None
        require_castable(result.dtype, out.dtype)
        made = prims.copy(prims.cast(result, out.dtype))
        return rebind(out, made, "resize the tensor in out=", overwrites=True)
    if fits is False:
        raise unsupported("resizing the tensor in out=", "Give it the result's shape.")
    message = "compiled code cannot resize the tensor in out=. Give it the result's shape."
    check(fits, UnsupportedLimitError, message)
    return store(out, result)


def store(target: Tensor, result: Tensor) -> Tensor:
    """Finish an in-place operation, by writing its result to the target."""
    if result is not target:
        require_castable(result.dtype, target.dtype)
        prims.write(target, with_sizes(result, target.shape))
    return target


def fitted(operand: Any, shape: Sequence[Any]) -> Any:
    """The operand, checked to broadcast to this shape without enlarging it."""
    if not is_tensor(operand):
        return operand
    require(operand.ndim <= len(shape), "the operand has more dimensions than the output")
    for size, wanted in zip(reversed(operand.shape), reversed(shape), strict=False):
        require((size == wanted) | (size == 1), "cannot broadcast the size {} to {}", size, wanted)
    return stretch(operand, shape)


def _then_store(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return store(args[0], function(*args, **kwargs))


def _fit_and_store(function: Callable[..., Any], args: Sequence[Any], named: dict[str, Any]) -> Any:
    return _then_store(function, [fitted(found, args[0].shape) for found in args], named)


def _on_a_clone(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(prims.clone(args[0]), *args[1:], **kwargs)


def _operator(name: str, *, as_method: bool) -> Operator:
    if name not in OPERATORS:
        operator = OPERATORS[name] = Operator(name)
        found = (getattr(namespace, name, None) for namespace in _NAMESPACES)
        registry.implements(*filter(None, found))(operator)
        if as_method and name not in _METHODS:
            _register_method(name, operator)
    return OPERATORS[name]


def _register_method(name: str, operator: Operator) -> None:
    unbound = getattr(torch.Tensor, name, None)
    if callable(unbound):
        registry.method(torch.Tensor, name)(operator)
        registry.implements(unbound)(operator)


def _exists(name: str) -> bool:
    return any(hasattr(owner, name) for owner in (torch.Tensor, *_NAMESPACES))


def _definer(
    names: Sequence[str],
    plain: Invoke,
    in_place: Invoke | None,
    *,
    as_method: bool = True,
    placed: bool = False,
) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = Parameters(function)
        for name in names:
            forms = {name: plain}
            if in_place and _exists(f"{name}_"):
                forms[f"{name}_"] = in_place
            for form, invoke in forms.items():
                overload = _Overload(
                    function, parameters, invoke, placed, in_place is _fit_and_store
                )
                _operator(form, as_method=as_method).overloads.append(overload)
        return function

    return register


def define(*names: str, as_method: bool = True) -> Callable[[F], F]:
    """Register a function with a fresh result, which its in-place form stores in argument 0."""
    return _definer(names, _directly, _then_store, as_method=as_method)


def define_pointwise(*names: str) -> Callable[[F], F]:
    """Register an elementwise function. For 16-bit floats it is computed in float32."""

    def register(function: F) -> F:
        _definer(names, _directly, _fit_and_store)(in_float32(function))
        return function

    return register


def define_exact(*names: str) -> Callable[[F], F]:
    """Register an elementwise function that is computed in its operands' own dtype."""
    return _definer(names, _directly, _fit_and_store)


def define_update(*names: str) -> Callable[[F], F]:
    """Register a function that writes its first argument. The plain form runs it on a clone."""
    return _definer(names, _on_a_clone, _directly)


def define_only(*names: str) -> Callable[[F], F]:
    """Register a function with no derived in-place form, such as a view."""
    return _definer(names, _directly, None)


def define_factory(*names: str) -> Callable[[F], F]:
    """Register a function that also takes `device`, `layout` and the like."""
    return _definer(names, _directly, None, placed=True)


def define_method(*names: str, placed: bool = False) -> Callable[[F], F]:
    """Register a method whose parameters differ from the function's. Do so before the function."""

    def register(function: F) -> F:
        for name in names:
            if name not in _METHODS:
                _METHODS[name] = Operator(name)
                _register_method(name, _METHODS[name])
            _METHODS[name].overloads.append(
                _Overload(function, Parameters(function), _directly, placed)
            )
        return function

    return register


def define_quantized(*names: str) -> Callable[[F], F]:
    """Register an overload that takes quantized tensors or packed weights."""

    def register(function: F) -> F:
        for name in names:
            is_new = name not in QUANTIZED_OVERLOADS and name not in OPERATORS
            if is_new and callable(getattr(torch.Tensor, name, None)):
                registry.method(QuantizedTensor, name)(Operator(name))
            QUANTIZED_OVERLOADS.setdefault(name, []).append((function, Parameters(function)))
        return function

    return register


def stands_for(*targets: Any) -> Callable[[F], F]:
    """Stand in for functions that PyTorch writes in Python, with arguments read as usual."""

    def register(function: F) -> F:
        operator = Operator(targets[0].__name__)
        operator.overloads.append(_Overload(function, Parameters(function), _directly, False))
        registry.implements(*targets)(operator)
        return function

    return register
