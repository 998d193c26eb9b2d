"""`torch.func` and `torch.autograd.functional`."""

from typing import Any

import torch
from torch import nn

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state.gradients import Mode, gradients, values_of
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import DictObject, Value, expect
from tensorscript.frontend.lib.algorithms import derivatives
from tensorscript.frontend.lib.algorithms.derivatives import linearised, pulled, released
from tensorscript.frontend.lib.algorithms.trees import map_fixed, tree_map
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError

FAMILY = StandInFamily(may_be_probed=False)

_FUNCTIONAL = torch.autograd.functional


@raw
def _as_autograd(function: Value) -> Any:
    """Call a transform whose backward pass, like PyTorch's, needs the saved tensors unchanged."""
    notes = gradients()
    count = len(notes.requests)
    result = invoke(function)
    for op in list(notes.requests)[count:][-1:]:
        notes.keeps_graph.setdefault(op, True)
    return result


@implements(torch.func.grad_and_value)
@from_source
def _grad_and_value(func: Any, argnums: Any = 0, has_aux: bool = False) -> Any:
    def both(*args: Any, **kwargs: Any) -> Any:
        value, aux, slope = _as_autograd(
            lambda: derivatives.value_and_grad(func, argnums, args, kwargs, has_aux, RuntimeError)
        )
        return slope, (value, aux) if has_aux else value

    return both


@implements(torch.func.grad)
@from_source
def _grad(func: Any, argnums: Any = 0, has_aux: bool = False) -> Any:
    def slope(*args: Any, **kwargs: Any) -> Any:
        found, value = _grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return slope


@implements(torch.func.vjp)
@from_source
def _vjp(func: Any, *primals: Any, has_aux: bool = False) -> Any:
    everything = tuple(range(len(primals)))
    inputs, outputs, aux = linearised(func, everything, primals, {}, has_aux, RuntimeError)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        found = released(_as_autograd(lambda: pulled(outputs, inputs, cotangents)))
        return _detached(found, create_graph is not False)

    return (released(outputs), pull, released(aux)) if has_aux else (released(outputs), pull)


@raw
def _call_in_forward_mode(func: Value, args: tuple[Value, ...]) -> Value:
    """`no_grad` does not stop a tangent, but `stop_gradient` would. So that is refused."""
    off, unknown = gradients().emitted[Mode.OFF], gradients().emitted[Mode.UNKNOWN]
    before = set(off)
    result = invoke(func, *args)
    unknown |= off - before
    off &= before
    map_fixed(_note_primal, args)
    return result


def _note_primal(given: Value) -> Value:
    for value in values_of([given]) if isinstance(given, Tensor) else ():
        if isinstance(value.owner, ops.CastOp) and value.owner.source in gradients().transformed:
            gradients().primals.add(value)
    return given


@from_source
def _in_forward_mode(func: Any) -> Any:
    return lambda *args: _call_in_forward_mode(func, args)


@implements(torch.func.jvp)
@from_source
def _jvp(
    func: Any, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> Any:
    if not isinstance(primals, tuple):
        raise RuntimeError("jvp(f, primals, tangents): Expected primals to be a tuple.")
    found = derivatives.jvp(_in_forward_mode(func), primals, tangents, has_aux, RuntimeError)
    return found if has_aux else found[:2]


@from_source
def _jacobian(func: Any, argnums: Any, has_aux: bool, compute: Any) -> Any:
    def of_arguments(*args: Any) -> Any:
        inputs, outputs, aux = linearised(func, argnums, args, {}, has_aux, RuntimeError)
        found = compute(outputs, inputs)
        return released((found, aux) if has_aux else found)

    return of_arguments


@implements(torch.func.jacrev)
@from_source
def _jacrev(func: Any, argnums: Any = 0, *, has_aux: bool = False, chunk_size: Any = None) -> Any:
    return _jacobian(
        func, argnums, has_aux, lambda *it: _as_autograd(lambda: derivatives.jacobian_by_rows(*it))
    )


@implements(torch.func.jacfwd)
@from_source
def _jacfwd(
    func: Any, argnums: Any = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Any:
    return _jacobian(_in_forward_mode(func), argnums, has_aux, derivatives.jacobian_by_columns)


@implements(torch.func.hessian)
@from_source
def _hessian(func: Any, argnums: Any = 0) -> Any:
    return _jacrev(_jacrev(_in_forward_mode(func), argnums), argnums)


@from_source
def _spread(dims: Any, tree: Any) -> Any:
    """One dimension for each leaf of the tree, where `dims` may have one for a whole branch."""
    return tree_map(lambda dim, branch: tree_map(lambda _: dim, branch), dims, tree)


@from_source
def _stacked(rows: Any, dims: Any) -> Any:
    first = rows[0]
    if isinstance(first, dict):
        return {key: _stacked([row[key] for row in rows], _of(dims, key)) for key in first}
    if not isinstance(first, (list, tuple)):
        return first if dims is None else torch.stack(rows, dims)
    items = [_stacked([row[at] for row in rows], _of(dims, at)) for at, _ in enumerate(first)]
    if isinstance(first, list):
        return items
    return type(first)(*items) if hasattr(first, "_fields") else tuple(items)


@from_source
def _of(dims: Any, key: Any) -> Any:
    return dims if dims is None or isinstance(dims, int) else dims[key]


@implements(torch.vmap)
@from_source
def _vmap(func: Any, in_dims: Any = 0, out_dims: Any = 0, *, chunk_size: Any = None) -> Any:
    """As a loop over the batch, which must not be empty."""

    def mapped(*args: Any, **kwargs: Any) -> Any:
        dims, sizes = _spread(in_dims, args), []
        tree_map(lambda x, dim: None if dim is None else sizes.append(x.size(dim)), args, dims)
        if min(sizes) != max(sizes):
            raise ValueError("vmap: the mapped dimensions must all have one size")

        def of_row(index: int) -> Any:
            row = tree_map(lambda x, dim: x if dim is None else x.select(dim, index), args, dims)
            return func(*row, **kwargs)

        return _stacked([of_row(index) for index in range(sizes[0])], out_dims)

    return mapped


@raw
def _call_with(module: nn.Module, tables: tuple[Value, ...], strict: bool, call: Value) -> Value:
    outside, given = session().outside, {}
    for table in tables:
        if not isinstance(entries := containers.content(expect(DictObject, table)), dict):
            raise NeedsStatic("which parameters `functional_call` replaces")
        given.update(entries)
    own: dict[Any, torch.Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    if strict and own.keys() != given.keys():
        raise Raises(RuntimeError, "{}", f"the keys differ in {own.keys() ^ given.keys()}")
    pairs = [(own[name], value) for name, value in given.items() if name in own]
    functions = len(session().recursion.functions)
    with outside.rebound(pairs):
        result = invoke(call)
    if pairs and len(session().recursion.functions) > functions:
        raise CompileError(
            "`functional_call` cannot run a module that recurses on run-time values",
            "Write the module as a function of its weights.",
        )
    return result


@implements(torch.func.functional_call)
@from_source
def _functional_call(
    module: Any,
    parameter_and_buffer_dicts: Any,
    args: Any = None,
    kwargs: Any = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    tables = parameter_and_buffer_dicts
    tables = (tables,) if isinstance(tables, dict) else tuple(tables)
    given = () if args is None else args if isinstance(args, tuple) else (args,)
    return _call_with(module, tables, strict, lambda: module(*given, **(kwargs or {})))


@from_source
def _detached(tree: Any, keeps_graph: bool) -> Any:
    return tree if keeps_graph else tree_map(lambda x: x.detach(), tree)


@from_source
def _of_tuple(func: Any, inputs: Any) -> Any:
    """The function as one of a single argument, which may be a tuple."""
    return (lambda given: func(*given)) if isinstance(inputs, tuple) else func


@from_source
def _ones(tree: Any) -> Any:
    return tree_map(lambda x: x.new_ones(()).expand_as(x) if x.numel() == 1 else _no_vector(), tree)


@from_source
def _no_vector() -> None:
    raise RuntimeError("The vector v can only be None if there is a single element to go with it.")


@implements(_FUNCTIONAL.jacobian)
@from_source
def _functional_jacobian(
    func: Any,
    inputs: Any,
    create_graph: bool = False,
    *,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    transform = _jacrev if strategy == "reverse-mode" else _jacfwd
    with torch.enable_grad():
        return _detached(transform(_of_tuple(func, inputs))(inputs), create_graph)


@implements(_FUNCTIONAL.hessian)
@from_source
def _functional_hessian(
    func: Any,
    inputs: Any,
    create_graph: bool = False,
    *,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    with torch.enable_grad():
        return _detached(_jacrev(_slope_of(func, inputs))(inputs), create_graph)


@from_source
def _slope_of(func: Any, inputs: Any, has_aux: bool = False) -> Any:
    def single(given: Any) -> Any:
        value = _of_tuple(func, inputs)(given)
        if value.numel() != 1:
            raise RuntimeError("The function should return a Tensor with a single element")
        return (value.sum(), value) if has_aux else value.sum()

    return _grad(single, 0, has_aux)


@implements(_FUNCTIONAL.vjp)
@from_source
def _functional_vjp(func: Any, inputs: Any, v: Any = None, create_graph: bool = False) -> Any:
    with torch.enable_grad():
        outputs, pull = _vjp(_of_tuple(func, inputs), inputs)
        return _detached((outputs, pull(_ones(outputs) if v is None else v)[0]), create_graph)


@implements(_FUNCTIONAL.jvp)
@from_source
def _functional_jvp(func: Any, inputs: Any, v: Any = None, create_graph: bool = False) -> Any:
    with torch.enable_grad():
        vector = _ones(inputs) if v is None else v
        found = derivatives.jvp(_of_tuple(func, inputs), (inputs,), (vector,), False, RuntimeError)
        return _detached(found[:2], create_graph)


@implements(_FUNCTIONAL.vhp, _FUNCTIONAL.hvp)
@from_source
def _functional_vhp(func: Any, inputs: Any, v: Any = None, create_graph: bool = False) -> Any:
    """A Hessian is symmetric, so the side of the vector does not matter."""
    with torch.enable_grad():
        _, pull, value = _vjp(_slope_of(func, inputs, True), inputs, has_aux=True)
        return _detached((value, pull(_ones(inputs) if v is None else v)[0]), create_graph)
