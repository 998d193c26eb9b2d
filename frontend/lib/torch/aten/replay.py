"""Emits a recorded trace: its guards as checks, and then each operator through its stand-in."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tensorscript.frontend.lib.torch.aten.fake_trace import Step, Trace
from tensorscript.frontend.lib.torch.binding.dtypes import dtype_name, promote
from tensorscript.frontend.lib.torch.binding.parameters import unsupported
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import logical_not, max_int, min_int, to_float, to_int
from tensorscript.frontend.staging.registry import call
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.signature.torch_arrays import array_of

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBER_DTYPES = dict(zip(_SYMBOLIC, ("int64", "float64", "bool"), strict=True))
# By the name of the SymPy class. Each is folded over the arguments.
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": max_int,
    "Min": min_int,
    "And": operator.and_,
    "Or": operator.or_,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "Not": logical_not,
    "ToFloat": to_float,
    "TruncToInt": to_int,
    "FloorToInt": lambda x: call(math.floor, x),
    "CeilToInt": lambda x: call(math.ceil, x),
    "OpaqueUnaryFn_sqrt": lambda x: call(math.sqrt, x),
}


class Replay:
    """Emits one `Trace`, with staged values in the place of its symbols and fake tensors."""

    def __init__(self, found: Trace, name: str) -> None:
        self._trace, self._name = found, name
        self._symbols, self._tensors = dict(found.symbols), dict(found.tensors)

    def _evaluate(self, expression: Any) -> Any:
        name = type(expression).__name__
        if expression in self._symbols:
            return self._symbols[expression]
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if name in ("BooleanTrue", "BooleanFalse"):
            return bool(expression)
        operands = [self._evaluate(part) for part in expression.args]
        if name in _BINARY:
            return functools.reduce(_BINARY[name], operands)
        if name in _UNARY:
            return _UNARY[name](*operands)
        raise unsupported(f"the size {expression} in {self._name}", "Give its inputs fixed sizes.")

    def _staged(self, value: Any) -> Any:
        if isinstance(value, _SYMBOLIC):
            return self._evaluate(value.node.expr)
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._tensors:
            dtype_name(value.dtype)
            self._tensors[id(value)] = prims.constant(array_of(value), "torch")
        return self._tensors[id(value)]

    def _learn(self, symbolic: Any, staged: Any) -> None:
        """A size or a number that came from data has a new symbol."""
        if isinstance(symbolic, _SYMBOLIC) and symbolic.node.expr.is_Symbol:
            self._symbols.setdefault(symbolic.node.expr, staged)

    def _placeholder(self, fake: Any) -> Any:
        """A value of the right type, in the place of what a missing operator would give."""
        if isinstance(fake, torch.Tensor):
            return call(torch.zeros, tuple(map(self._placeholder, fake.shape)), dtype=fake.dtype)
        if isinstance(fake, _SYMBOLIC) and not fake.node.expr.free_symbols <= self._symbols.keys():
            return prims.item(prims.full((), 0, _NUMBER_DTYPES[type(fake)], "torch"))
        return self._staged(fake)

    def _run(self, step: Step, entry: Callable[..., Any] | None) -> None:
        args, kwargs = tree_map(self._staged, (list(step.args), step.kwargs))
        if entry is None:
            result = tree_map(self._placeholder, step.result)
        elif step.operator.overloadpacket is torch.ops.aten.squeeze:
            # The trace has already settled which sizes are 1.
            result = prims.reshape(args[0], [self._staged(size) for size in step.result.shape])
        elif step.operator is torch.ops.aten.view.default:
            # The fake tensors are contiguous, so a `reshape` is recorded as a `view`.
            result = call(torch.reshape, *args, **kwargs)
        elif step.operator is torch.ops.aten.where.self and step.is_hidden:
            # A decomposition's guard must not turn the other side's infinite slope into NaN.
            result = prims.where(prims.cast(args[0], "bool"), *promote(*args[1:]))
        else:
            result = entry(*args, **kwargs)
        fakes, values = tree_leaves(step.result), tree_leaves(result)
        if len(fakes) != len(values) or not all(map(_agree, fakes, values)):
            raise unsupported(f"{step.operator} with these arguments, which {self._name} uses,")
        for fake, value in zip(fakes, values, strict=True):
            self._learn(fake, value)
            if isinstance(fake, torch.Tensor):
                self._tensors[id(fake)] = value
                for pair in zip(fake.shape, value.shape, strict=True):
                    self._learn(*pair)

    def __call__(self, entry_of: Callable[[Any], Any]) -> Any:
        for guard in self._trace.guards:
            message = f"{self._name} was compiled for sizes for which {guard} holds"
            hint = "Check the sizes, or compile it for fixed ones."
            check(self._evaluate(guard), UnsupportedLimitError, f"{message}. {hint}")
        for step in self._trace.steps:
            self._run(step, entry_of(step.operator))
        return tree_map(self._staged, self._trace.result)


def _agree(fake: Any, staged: Any) -> bool:
    if not isinstance(fake, torch.Tensor):
        return not isinstance(staged, Tensor)
    wanted = dtype_name(fake.dtype), fake.ndim
    return isinstance(staged, Tensor) and (staged.dtype, staged.ndim) == wanted
