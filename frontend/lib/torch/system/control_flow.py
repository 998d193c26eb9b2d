"""`torch.cond`, `while_loop`, `scan` and PyTorch's other operators that take functions."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import _higher_order_ops
from torch._functorch.autograd_function import autograd_function_apply
from torch._higher_order_ops import wrap

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.torch.autograd import custom
from tensorscript.frontend.staging.registry import from_source, implements

FAMILY = StandInFamily(may_be_probed=False)

Function = Callable[..., Any]

_PUBLIC: Any = _higher_order_ops
_OPERATORS: Any = torch.ops.higher_order


@from_source
def _leaves(tree: Any) -> tuple[Any, ...]:
    if not isinstance(tree, tuple | list | dict):
        return (tree,)
    found: tuple[Any, ...] = ()
    for item in tree.values() if isinstance(tree, dict) else tree:
        found += _leaves(item)
    return found


@from_source
def _like(tree: Any, leaves: Iterator[Any]) -> Any:
    """The tree's containers, around the next leaves."""
    if isinstance(tree, dict):
        return {key: _like(item, leaves) for key, item in tree.items()}
    if not isinstance(tree, tuple | list):
        return next(leaves)
    items = [_like(item, leaves) for item in tree]
    cls: Any = type(tree)
    return cls(*items) if hasattr(tree, "_fields") else cls(items)


@from_source
def _row(tree: Any, dim: int, position: int) -> Any:
    return _like(tree, iter([leaf.select(dim, position) for leaf in _leaves(tree)]))


@from_source
def _scanned(step: Function, init: Any, xs: Any, dim: int, reverse: bool) -> tuple[Any, Any]:
    """The last carry, and what the steps gave besides, stacked."""
    dim %= _leaves(xs)[0].ndim
    count = _leaves(xs)[0].size(dim)
    if count == 0:
        raise RuntimeError("the dimension to scan is empty")
    carry, rows = _leaves(init), []
    for trip in range(count):
        row = _row(xs, dim, count - 1 - trip if reverse else trip)
        following, given = step(_like(init, iter(carry)), row)
        carry = _leaves(following)
        rows.append(_leaves(given))
    if reverse:
        rows.reverse()
    stacks = [_stacked(rows, position, dim) for position, _ in enumerate(rows[0])]
    return _like(init, iter(carry)), _like(given, iter(stacks))


@from_source
def _stacked(rows: Sequence[tuple[Any, ...]], position: int, dim: int) -> Any:
    first = rows[0][position]
    if first is None:
        return None
    return torch.stack([row[position] for row in rows], dim if dim <= first.ndim else 0)


@implements(torch.cond, _OPERATORS.cond)
@from_source
def cond(pred: Any, true_fn: Function, false_fn: Function, operands: Sequence[Any] = ()) -> Any:
    return true_fn(*operands) if pred else false_fn(*operands)


@implements(_PUBLIC.while_loop, _OPERATORS.while_loop)
@from_source
def while_loop(
    cond_fn: Function,
    body_fn: Function,
    carried_inputs: Sequence[Any],
    additional_inputs: Sequence[Any] = (),
    *,
    mutated_arg_indices: str = "",
) -> Any:
    start = tuple(carried_inputs)
    # The result never shares memory with an input, even after no trips.
    carried = tuple([it.clone() if isinstance(it, torch.Tensor) else it for it in _leaves(start)])
    while cond_fn(*_like(start, iter(carried)), *additional_inputs):
        carried = _leaves(body_fn(*_like(start, iter(carried)), *additional_inputs))
    return _like(start, iter(carried))


@implements(_PUBLIC.scan)
@from_source
def scan(combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    return _scanned(combine_fn, init, xs, dim, reverse) if _leaves(xs) else (init, [])


@implements(_OPERATORS.scan)
@from_source
def _scan_flat(
    combine_fn: Function, init: Sequence[Any], xs: Sequence[Any], additional_inputs: Sequence[Any]
) -> Any:
    def step(carry: Sequence[Any], row: Sequence[Any]) -> tuple[Any, Any]:
        results = _leaves(combine_fn(*carry, *row, *additional_inputs))
        return results[: len(carry)], results[len(carry) :]

    return _leaves(_scanned(step, init, xs, 0, False))


@implements(_PUBLIC.map)
@from_source
def map_rows(f: Function, xs: Any, *args: Any) -> Any:
    return _scanned(lambda carry, row: (carry, f(row, *args)), (), xs, 0, False)[1]


@implements(_OPERATORS.map_impl)
@from_source
def _map_flat(f: Function, xs: Sequence[Any], args: Sequence[Any]) -> Any:
    return map_rows(lambda row: f(*row, *args), xs)


@implements(_PUBLIC.associative_scan)
@from_source
def associative_scan(
    combine_fn: Function, xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """Any order of combining is right, so this takes the sequential one."""
    leaves = _leaves(xs)
    count = leaves[0].size(dim)
    totals = [leaf.flip(dim) if reverse else leaf.clone() for leaf in leaves]
    for trip in range(1, count):
        before = _like(xs, iter([total.narrow(dim, trip - 1, 1) for total in totals]))
        here = _like(xs, iter([total.narrow(dim, trip, 1) for total in totals]))
        combined = [leaf.clone() for leaf in _leaves(combine_fn(before, here))]
        for target, leaf in zip(_leaves(here), combined, strict=True):
            target.copy_(leaf)
    return _like(xs, iter([total.flip(dim) if reverse else total for total in totals]))


@implements(_OPERATORS.associative_scan)
@from_source
def _associative_scan_flat(
    combine_fn: Function, xs: Sequence[Any], additional_inputs: Sequence[Any]
) -> Any:
    return associative_scan(lambda a, b: combine_fn(*a, *b, *additional_inputs), xs, 0)


@implements(wrap.wrap_with_set_grad_enabled)
@from_source
def _with_gradient_mode(enabled: bool, function: Function, *args: Any) -> Any:
    with torch.set_grad_enabled(enabled):
        return function(*args)


@implements(wrap.wrap_with_autocast)
@from_source
def _with_autocast(
    device: str, dtype: Any, enabled: bool, cache: bool | None, function: Function, *args: Any
) -> Any:
    with torch.autocast(device, dtype, enabled, cache):
        return function(*args)


@implements(wrap.wrap, wrap.tag_activation_checkpoint)
@from_source
def _wrapped(function: Function, *args: Any, **options: Any) -> Any:
    return function(*args)


@implements(_OPERATORS.invoke_subgraph)
@from_source
def _subgraph(function: Function, identifier: str | None, *args: Any) -> Any:
    return function(*args)


@implements(_OPERATORS.hints_wrapper)
@from_source
def _hinted(function: Function, args: Sequence[Any], kwargs: dict[str, Any], hints: Any) -> Any:
    return function(*args, **kwargs)


@implements(_OPERATORS.with_effects)
@from_source
def _with_effects(token: Any, operator: Function, *args: Any, **kwargs: Any) -> Any:
    result = operator(*args, **kwargs)
    return (token, *result) if isinstance(result, tuple | list) else (token, result)


@implements(autograd_function_apply)
@from_source
def _custom_function(
    forward: Function,
    backward: Function,
    *args: Any,
    non_differentiable_idx: Sequence[int],
    saved_for_backward_idx: Sequence[int],
    dirty_idx: Sequence[int] = (),
) -> Any:
    """A `torch.autograd.Function`, as the two graphs that Dynamo has made of it."""
    context: Any = custom.Context(args)

    def run() -> Any:
        result, saved = forward(*args)
        results = _leaves(result)
        context.saved_tensors = tuple(saved)
        context.non_differentiable = tuple([results[at] for at in non_differentiable_idx])
        context.dirty_tensors = tuple([results[at] for at in dirty_idx])
        return results if isinstance(result, list) else result

    def pull_back(kept: Any, *cotangents: Any) -> Any:
        return tuple(backward(*cotangents, *kept.saved_tensors))

    return custom.with_backward("a torch.autograd.Function", run, pull_back, context, args)
