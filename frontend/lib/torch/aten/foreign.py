"""Calls that only PyTorch can run. The interpreter makes them, and other back ends refuse them.

The type of a result comes from a trial on made-up arguments where that can have no effect, and
otherwise from the operator's schema.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from tensorscript.frontend.calls.callbacks import call_outside
from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.state.values import is_static
from tensorscript.frontend.lib.algorithms.basics import all_true
from tensorscript.frontend.lib.torch.tensor.quantized_type import Quantized
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.objects.quantized import QUANTIZED, make_quantized
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.inference import spec_of

# From a function and the spec of its arguments to the spec of its result.
Predict = Callable[[Callable[..., Any], specs.Spec], specs.Spec]

# Each stands for all that comes at run time in one trial. What two trials agree on is fixed.
_TRIAL_SIZES = (24, 60)
_MOST_AXES = 5
SCRIPT_OBJECT = specs.Opaque(ClassRef.of(torch.ScriptObject))
_SCHEMA_TYPES: dict[str, specs.Spec] = {
    "IntType": specs.INT,
    "SymIntType": specs.INT,
    "FloatType": specs.FLOAT,
    "BoolType": specs.BOOL,
    "ComplexType": specs.COMPLEX,
    "StringType": specs.TEXT,
    "NoneType": specs.NONE,
    "NumberType": specs.join_all([specs.INT, specs.FLOAT, specs.BOOL]),
    "ClassType": SCRIPT_OBJECT,
}


def _holds_quantized(value: Any) -> bool:
    if isinstance(value, RunTimeList):
        return isinstance(value.item, specs.Tuple) and value.item.cls == QUANTIZED
    is_sequence = isinstance(value, list | tuple)
    return any(map(_holds_quantized, value)) if is_sequence else isinstance(value, Quantized)


def any_quantized(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return _holds_quantized((*args, *kwargs.values()))


def call_pytorch(
    name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any], predict: Predict
) -> Any:
    """Emit a call of PyTorch.

    Only staged arguments pass through the graph, so a trial sees the real values of the rest.
    """
    leaves, structure = tree_flatten((tuple(args), kwargs))
    is_staged = [isinstance(leaf, RunTimeList) or not is_static(leaf) for leaf in leaves]
    fixed = [None if staged else leaf for leaf, staged in zip(leaves, is_staged, strict=True)]

    def with_the_rest(*values: Any) -> Any:
        given = iter(values)
        filled = [next(given) if staged else x for x, staged in zip(fixed, is_staged, strict=True)]
        positional, named = tree_unflatten(filled, structure)
        return function(*positional, **named)

    passed = [stand_ins.from_library(leaf) for leaf in compress(leaves, is_staged)]
    result = call_outside(name, with_the_rest, passed, {}, partial(predict, with_the_rest))
    return stand_ins.to_library(result)


def call_pure(name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Emit a call of one of PyTorch's own functions, which does nothing but compute."""
    writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    if _holds_quantized(kwargs.get("out")) or name.endswith("_out"):
        raise CompileError(f"{name} would write a quantized tensor in out=", "Use its result.")
    if not (writes and isinstance(target := args[0], Quantized)):
        return call_pytorch(name, function, args, kwargs, partial(_tried_twice, name))

    # PyTorch is given a copy of a quantized tensor.
    def updated(copy: Any, *rest: Any, **named: Any) -> Any:
        copy = copy.clone()
        function(copy, *rest, **named)
        return copy

    result = call_pytorch(name, updated, args, kwargs, partial(_tried_twice, name))
    same = (result.scale == target.scale) & (result.zero_point == target.zero_point)
    message = f"{name} changes the scale of a quantized tensor in place. Assign a new tensor."
    check(all_true(same) if target.is_per_channel else same, UnsupportedLimitError, message)
    prims.write(target.integers, result.integers)
    return None if name == "__setitem__" else target


def example_of(spec: specs.Spec, size: int) -> Any:
    """Some value of this type."""
    if (tensor := specs.as_one_tensor(spec)) is not None:
        shape = [dim if isinstance(dim, int) else size for dim in tensor.dims]
        return torch.ones(shape, dtype=getattr(torch, tensor.dtype))
    match spec:
        case specs.Constant():
            return spec.value
        case specs.Number():
            return {"bool": True, "int": size, "float": 1.0}[spec.name]
        case specs.Tuple():
            parts = tuple(example_of(item, size) for item in spec.items)
            if spec.cls == QUANTIZED:
                return make_quantized(*parts)
            return slice(*parts) if spec.cls.resolve() is slice else parts
        case specs.Record():
            items = [example_of(field, size) for field in spec.fields]
            return items if spec.container == "list" else dict(zip(spec.keys, items, strict=True))
        case specs.List():
            return [] if spec.item == specs.NEVER else [example_of(spec.item, size)]
        case specs.Union():
            return example_of(spec.options[0], size)
    return {specs.TEXT: "", specs.COMPLEX: 1j}.get(spec)


def _tried(function: Callable[..., Any], taken: specs.Spec, size: int) -> Any:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        args, kwargs = example_of(taken, size)
        return function(*args, **kwargs)


def _common(first: Any, second: Any) -> specs.Spec:
    if isinstance(first, tuple) and len(first) == len(second):
        found = spec_of(first)
        assert isinstance(found, specs.Tuple)
        return replace(found, items=tuple(map(_common, first, second)))
    if type(first) is torch.qscheme:
        return specs.Constant(first)
    return specs.join(spec_of(first), spec_of(second))


def _tried_twice(name: str, function: Any, taken: specs.Spec) -> specs.Spec:
    try:
        return _common(*(_tried(function, taken, size) for size in _TRIAL_SIZES))
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise CompileError(
            f"the type of what {name} gives is not known, since a trial of it failed: "
            + str(error).partition("\n")[0],
            "Call it in a function that is marked with `ts.ignore`, and annotate the result.",
        ) from None


def _of_any_size(value: Any) -> Any:
    """The type of each tensor in a fake result, in the result's own containers."""
    if isinstance(value, list | tuple):
        return list(map(_of_any_size, value))
    if not isinstance(value, torch.Tensor):
        return None
    dtype = str(value.dtype).removeprefix("torch.")
    return specs.in_parts(specs.Tensor("torch", dtype, (None,) * value.ndim))


def _faked(operator: Any, taken: specs.Spec) -> Any:
    """`_of_any_size` of what the operator's fake kernel gives, or None if it has none."""
    from tensorscript.frontend.lib.torch.aten import fake_trace

    try:
        with fake_trace.faking():
            return _of_any_size(_tried(operator, taken, _TRIAL_SIZES[-1]))
    except Exception:
        return None


def _likely_tensor(taken: specs.Spec) -> specs.Spec:
    """One like the first tensor argument or, where there is none, a float tensor of any rank."""
    first = next(filter(None, map(specs.as_one_tensor, specs.walk(taken))), None)
    ranks = range(_MOST_AXES + 1) if first is None else [len(first.dims)]
    dtype = "float32" if first is None else first.dtype
    return specs.join_all(specs.in_parts(specs.Tensor("torch", dtype, (None,) * n)) for n in ranks)


def _declared(kind: Any, fake: Any, tensor: specs.Spec) -> specs.Spec:
    inner = kind.containedTypes()
    match kind.kind():
        case "TensorType":
            return fake or tensor
        case "OptionalType":
            return specs.join(_declared(inner[0], fake, tensor), specs.NONE)
        case "ListType":
            return specs.List(
                specs.join_all(_declared(inner[0], f, tensor) for f in fake or [None])
            )
        case "TupleType":
            fakes = fake or [None] * len(inner)
            return specs.Tuple(tuple(map(partial(_declared, tensor=tensor), inner, fakes)))
    return _SCHEMA_TYPES.get(kind.kind(), specs.Opaque(ClassRef.of(object)))


def declared_result(schema: Any, function: Any, taken: specs.Spec, *, fake: bool) -> specs.Spec:
    """The spec of an operator's result, by its schema and, with `fake`, its fake kernel if any."""
    kinds = [result.type for result in schema.returns]
    if not kinds:
        return specs.NONE
    kind = kinds[0] if len(kinds) == 1 else torch._C.TupleType(kinds)
    return _declared(kind, _faked(function, taken) if fake else None, _likely_tensor(taken))
