"""The transforms behind `ts.grad` and `torch.func`, for the arrays of either library.

Each calls a function on copies of its arguments, and then asks `passes/autodiff` for derivatives.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.frontend.core.state.autocast import check_backward_pass
from tensorscript.frontend.core.state.gradients import Mode, alias, gradients
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Value, type_name
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.algorithms.trees import floats_in, map_fixed, map_floats, tree_map
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import (
    Bool,
    Float,
    Int,
    is_number,
    size_product,
    to_float,
)
from tensorscript.frontend.staging.registry import from_source, raw
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError
from tensorscript.ir.types import ListType, TensorType


def request(
    cls: type[ops.RequestOp],
    outputs: Sequence[SSAValue],
    inputs: Sequence[SSAValue],
    seeds: Sequence[SSAValue],
) -> Sequence[SSAValue]:
    """Ask for the gradient of each input, or for the tangent of each output."""
    if cls is ops.GradientOp:
        check_backward_pass()
    types = [value.type for value in (inputs if cls is ops.GradientOp else outputs)]
    with gradients().unlogged():
        op = cls.of([*outputs, *inputs, *seeds], types, count=len(outputs))
        gradients().requests[stage().builder.insert(op)] = None
    return op.results


def _copy(value: SSAValue) -> SSAValue:
    build = stage().builder
    if isinstance(value.type, TensorType):
        return build.value(ops.CastOp, value, dtype=value.type.dtype)
    if not isinstance(value.type, ListType):
        return build.value(ops.MulOp, value, 1.0)
    (made,) = build.add(ops.ListOp, types=[value.type])
    with build.each_item(value) as (_, item):
        build.add(ops.AppendOp, made, _copy(item))
    return made


@raw
def variables(tree: Value, error: type[Exception]) -> Value:
    """A copy of the values to differentiate by, which nothing else has used."""

    def require_floats(leaf: Value) -> None:
        is_whole = isinstance(leaf, Tensor) and leaf.dtype not in INEXACT
        if is_whole or isinstance(leaf, int | Int | Bool):
            found = leaf.dtype if isinstance(leaf, Tensor) else type_name(leaf)
            raise Raises(error, f"a derivative needs floating-point inputs, but got {found}")

    map_fixed(require_floats, tree)
    return map_floats(_copy, tree)


@contextmanager
def _differentiating(inputs: Value) -> Iterator[None]:
    transformed = gradients().transformed
    count = len(transformed)
    transformed += floats_in(inputs)
    try:
        with gradients().switched(Mode.ON):
            yield
    finally:
        del transformed[count:]


@raw
def recorded(function: Value, inputs: Value) -> Value:
    """Call a function of one tree in any mode as if gradients were on. It may write its copy."""
    with _differentiating(inputs):
        return invoke(function, map_floats(_copy, inputs))


@raw
def released(tree: Value) -> Value:
    """What leaves a transform. It has gradients for the code around only if that records."""

    def release(leaf: Value) -> Value:
        return alias(leaf) if isinstance(leaf, Tensor) and leaf.kind == "torch" else leaf

    return map_fixed(release, tree)


def like(model: Any, given: Any) -> Any:
    """A cotangent or a tangent, with the type and the sizes of what it is for."""
    if isinstance(model, float | Float):
        return to_float(prims.item(given) if isinstance(given, Tensor) else given)
    if not isinstance(model, Tensor) or model.dtype not in INEXACT:
        return model
    given = scalar(given, model.dtype, model.kind) if is_number(given) else given
    if not isinstance(given, Tensor):
        raise Raises(TypeError, f"expected a tensor as the vector, but got {type_name(given)}")
    message = "Mismatch in shape: the vector has {} where its tensor has {}"
    check(given.ndim == model.ndim, model.shape_error, message, f"rank {given.ndim}", model.ndim)
    for size, wanted in zip(given.shape, model.shape, strict=True):
        check(size == wanted, model.shape_error, message, size, wanted)
    given = prims.coerce(given, model.dtype)
    return given.each(lambda part: Tensor(part.value, model.shape, model.kind))


def _seeds(models: Sequence[SSAValue], given: Value) -> list[SSAValue]:
    seeds = floats_in(given)
    if len(seeds) != len(models):
        raise CompileError(
            "the vector does not have the structure of what it is for",
            "Use tensors, numbers, tuples, lists and dicts.",
        )
    return seeds


@raw
def _pulled(outputs: Value, inputs: Value, cotangents: Value) -> Value:
    ends = floats_in(outputs)
    found = iter(request(ops.GradientOp, ends, floats_in(inputs), _seeds(ends, cotangents)))
    return map_floats(lambda _: next(found), inputs)


@from_source
def pulled(outputs: Any, inputs: Any, cotangents: Any) -> Any:
    """The gradient of the inputs, in a tree like theirs."""
    return _pulled(outputs, inputs, tree_map(like, outputs, cotangents))


@raw
def _pushed(outputs: Value, inputs: Value, tangents: Value) -> Value:
    starts = floats_in(inputs)
    found = iter(request(ops.TangentOp, floats_in(outputs), starts, _seeds(starts, tangents)))
    return map_floats(lambda _: next(found), outputs)


@from_source
def jvp(function: Any, primals: Any, tangents: Any, has_aux: bool, error: Any) -> Any:
    """The function's result, its tangent, and what else it gives."""
    tangents = variables(tree_map(like, primals, tangents), error)
    inputs = variables(primals, error)
    outputs, aux = _parted(recorded(lambda given: function(*given), inputs), has_aux, error)
    return released((outputs, _pushed(outputs, inputs, tangents), aux))


@from_source
def _parted(result: Any, has_aux: bool, error: Any) -> Any:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple) or len(result) != 2:
        raise error("with has_aux=True, the function must return a pair")
    return result


@from_source
def linearised(
    function: Any, argnums: Any, args: Any, kwargs: Any, has_aux: bool, error: Any
) -> Any:
    """The variables for the chosen arguments, the function's result for them, and its `aux`."""
    chosen = (argnums,) if isinstance(argnums, int) else tuple(argnums)
    for number in chosen:
        if not -len(args) <= number < len(args):
            raise error(f"argnums has {number}, but there are {len(args)} positional arguments")
    places = [number % len(args) for number in chosen]
    if len(set(places)) < len(places):
        raise error("argnums must not name an argument twice")
    inputs: Any = variables(tuple([args[place] for place in places]), error)

    def of_inputs(given: Any) -> Any:
        named = dict(zip(places, given, strict=True))
        return function(*[named.get(at, it) for at, it in enumerate(args)], **kwargs)

    outputs, aux = _parted(recorded(of_inputs, inputs), has_aux, error)
    return inputs[0] if isinstance(argnums, int) else inputs, outputs, aux


def _one_like(output: Any, error: type[Exception]) -> Any:
    is_real = isinstance(output, Tensor) and "float" in output.dtype
    if not (isinstance(output, float | Float) or (is_real and not output.ndim)):
        found = f"{output.ndim}-d {output.dtype}" if isinstance(output, Tensor) else ""
        message = "a gradient needs a function that returns one real number, but got {}"
        raise Raises(error, message, found or type_name(output))
    return 1.0


@from_source
def value_and_grad(
    function: Any, argnums: Any, args: Any, kwargs: Any, has_aux: bool, error: Any
) -> Any:
    """The function's result, what else it gives, and its gradient."""
    inputs, output, aux = linearised(function, argnums, args, kwargs, has_aux, error)
    return released((output, aux, pulled(output, inputs, _one_like(output, error))))


def _as_tensor(value: Value) -> Tensor:
    if isinstance(value, Tensor) and "float" in value.dtype:
        return value
    if isinstance(value, float | Float):
        return scalar(value, "float64")
    raise CompileError(
        f"a Jacobian needs real tensors in containers of fixed length, not a {type_name(value)}",
        "Use tuples or dicts of floating-point tensors.",
    )


def _zeros(shape: Sequence[Any], model: Tensor) -> Tensor:
    return prims.full(shape, 0, model.dtype, "torch" if model.kind == "torch" else "array")


def _rows(output: Tensor, inputs: Value) -> Value:
    """For each input, the gradients of the output's elements along a new first axis."""
    count = size_product(output.shape)
    with gradients().switched(Mode.ON):
        tables = map_fixed(lambda x: _zeros([count, *(t := _as_tensor(x)).shape], t), inputs)

        def fill_row(row: Any) -> None:
            seed = prims.reshape(prims.cast(prims.iota(count) == row, output.dtype), output.shape)
            found = request(ops.GradientOp, [output.value], floats_in(inputs), [seed.value])
            for table, gradient in zip(floats_in(tables), found, strict=True):
                is_tensor = isinstance(gradient.type, TensorType)
                value = Tensor(gradient) if is_tensor else Float(gradient)
                prims.write(prims.select(Tensor(table), 0, row), value)

        for_range(count, fill_row)
    return tables


@raw
def jacobian_by_rows(outputs: Value, inputs: Value) -> Value:
    """A tree like the outputs of trees like the inputs. It takes a pass for each output element."""

    def of_output(leaf: Value) -> Value:
        with gradients().switched(Mode.ON):
            output = _as_tensor(leaf)

            def shaped(table: Value) -> Value:
                rows = _as_tensor(table)
                return prims.reshape(rows, [*output.shape, *rows.shape[1:]])

            return map_fixed(shaped, _rows(output, inputs))

    return map_fixed(of_output, outputs)


@raw
def jacobian_by_columns(outputs: Value, inputs: Value) -> Value:
    """The same with a pass for each input element, through the gradient, which is linear."""
    with gradients().switched(Mode.ON):
        outputs = map_fixed(_as_tensor, outputs)
        seeds = map_fixed(lambda y: _zeros((t := _as_tensor(y)).shape, t), outputs)
        slopes = map_fixed(_as_tensor, _pulled(outputs, inputs, seeds))

        def of_seed(seed: Value) -> Value:
            def of_slope(slope: Value) -> Value:
                x, y = _as_tensor(slope), _as_tensor(seed)
                columns = prims.move_axis(_as_tensor(_rows(x, y)), 0, -1)
                return prims.coerce(prims.reshape(columns, [*y.shape, *x.shape]), y.dtype)

            return map_fixed(of_slope, slopes)

        return map_fixed(of_seed, seeds)
