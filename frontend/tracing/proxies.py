"""What running Python code holds in the place of a staged tensor, array or number."""

import builtins
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NoReturn, Protocol, SupportsIndex

import torch

from tensorscript.frontend.core.state.values import python_type
from tensorscript.frontend.lib.torch.binding.dtypes import torch_dtype
from tensorscript.frontend.staging.numbers import Bool, Float, Int, Number
from tensorscript.frontend.staging.tensors import Tensor

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"
_COMPARISONS = "lt le gt ge eq ne"
# A proxy's text. It may end in a log or an exception's message, but not in the program's values.
UNKNOWN_TEXT = "<a value that comes at run time>"


class Tracer(Protocol):
    """The interface through which proxies reach the trace that is running."""

    def apply(self, function: object, /, *args: object, **kwargs: object) -> object:
        """Have the evaluator make a call, and give proxies for its result."""

    def truth(self, proxy: "Proxy") -> bool:
        """The outcome of a branch, in the version that is being traced."""

    def plain(self, proxy: "Proxy", use: str) -> float:
        """The Python number that the proxy is, in the version that is being traced."""

    def refuse(self, reason: str, hint: str) -> NoReturn: ...


TRACER: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


def tracer() -> Tracer:
    found = TRACER.get()
    if found is None:
        raise RuntimeError("this value belongs to a trace that has ended")
    return found


def as_index(value: object) -> int:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"'{type(value).__name__}' object cannot be interpreted as an integer")
    return operator.index(value)


class Proxy:
    """The base of all proxies. `staged` is the value that one stands for."""

    staged: Tensor | Number
    # Whether it comes from a tensor's elements, and not only from sizes and number arguments.
    from_data = False

    def __repr__(self) -> str:
        return UNKNOWN_TEXT

    def __format__(self, spec: str) -> str:
        return repr(self)


class TensorProxy(Proxy, torch.Tensor):  # type: ignore[misc]
    """The proxy of a tensor. PyTorch hands each call to the tracer, so its sizes are never read."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    __hash__ = torch.Tensor.__hash__

    def __new__(cls, staged: Tensor) -> "TensorProxy":
        sizes = [size if isinstance(size, int) else 2 for size in staged.shape]
        made = torch.Tensor._make_wrapper_subclass(cls, sizes, dtype=torch_dtype(staged.dtype))
        made.staged = staged
        return made

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: object, types: object, args: object = (), kwargs: object = None
    ) -> object:
        tracer().refuse(
            f"a trace cannot follow {func}, which is called from C++ or under a transform",
            "Write this part with PyTorch's Python functions.",
        )


class _Operand(Proxy):
    """Its operators are set below."""

    def __init__(self, staged: Tensor | Number, from_data: bool = False) -> None:
        self.staged, self.from_data = staged, from_data

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So `isinstance` answers as it would in Python."""
        return python_type(self.staged)

    def __bool__(self) -> bool:
        return tracer().truth(self)

    def __index__(self) -> int:
        return as_index(tracer().plain(self, "as a plain int"))

    def __int__(self) -> int:
        return int(tracer().plain(self, "as a plain int"))

    def __float__(self) -> float:
        return float(tracer().plain(self, "as a plain float"))

    def __hash__(self) -> int:
        return hash(tracer().plain(self, "as a key"))

    def __deepcopy__(self, memo: object) -> object:
        return self


# PyTorch's argument parser takes these three wherever it takes a number.
class IntProxy(_Operand, torch.SymInt):
    """The proxy of a staged int."""


class FloatProxy(_Operand, torch.SymFloat):
    """The proxy of a staged float."""


class BoolProxy(_Operand, torch.SymBool):
    """The proxy of a staged bool."""


class ArrayProxy(_Operand):
    """The proxy of a staged NumPy array."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return tracer().apply(getattr, self, name)

    def __array_function__(
        self, function: object, types: object, args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
        return tracer().apply(function, *args, **kwargs)

    def __array_ufunc__(
        self, ufunc: object, method: str, *args: object, **kwargs: object
    ) -> object:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if isinstance(out := kwargs.get("out"), tuple) and len(out) == 1:
            (kwargs["out"],) = out
        return tracer().apply(function, *args, **kwargs)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        tracer().refuse(
            "a trace cannot follow an array into this function",
            "Use `ts.script`, which compiles the source.",
        )

    def __len__(self) -> int:
        return as_index(tracer().apply(len, self))

    def __iter__(self) -> Iterator[object]:
        return (self[position] for position in range(len(self)))  # type: ignore[index]


def _forwarding(
    function: Callable[..., object], *, reflected: bool = False
) -> Callable[..., object]:
    if reflected:
        return lambda self, other: tracer().apply(function, other, self)
    return lambda self, *others: tracer().apply(function, self, *others)


for _name in _ARITHMETIC.split():
    setattr(_Operand, f"__{_name}__", _forwarding(getattr(operator, f"__{_name}__")))
    setattr(
        _Operand, f"__r{_name}__", _forwarding(getattr(operator, f"__{_name}__"), reflected=True)
    )
    setattr(ArrayProxy, f"__i{_name}__", _forwarding(getattr(operator, f"__i{_name}__")))
for _name in (*_COMPARISONS.split(), "neg", "pos", "abs", "invert"):
    setattr(_Operand, f"__{_name}__", _forwarding(getattr(operator, _name)))
for _function in (math.floor, math.ceil, math.trunc, round, divmod):
    setattr(_Operand, f"__{_function.__name__}__", _forwarding(_function))
for _name in ("getitem", "setitem"):
    setattr(ArrayProxy, f"__{_name}__", _forwarding(getattr(operator, _name)))
# What `torch.sym_max` and its like call.
for _name in ("max", "min", "float", "int"):
    setattr(_Operand, f"__sym_{_name}__", _forwarding(getattr(builtins, _name)))

_NUMBERS: dict[type, type[_Operand]] = {Int: IntProxy, Float: FloatProxy, Bool: BoolProxy}


def proxy_of(staged: object, from_data: bool) -> Proxy | None:
    if isinstance(staged, Tensor):
        return TensorProxy(staged) if staged.kind == "torch" else ArrayProxy(staged, True)
    if isinstance(staged, Number) and type(staged) in _NUMBERS:
        return _NUMBERS[type(staged)](staged, from_data)
    return None
