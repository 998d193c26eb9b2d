"""`torch.autograd.Function`, whose `backward` becomes a region beside its `forward`."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.calls.saving import Kept
from tensorscript.frontend.core.calls.stand_ins import usable
from tensorscript.frontend.core.control import paths, tree, unions
from tensorscript.frontend.core.joins import slots
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.autocast import custom_backward
from tensorscript.frontend.core.state.gradients import Mode, detach, gradients, values_of
from tensorscript.frontend.core.state.session import Label, invoke, session
from tensorscript.frontend.core.state.values import Instance, Value, expect, map_tuple
from tensorscript.frontend.lib.algorithms.trees import map_fixed
from tensorscript.frontend.lib.torch.autograd.leaves import is_argument, may_require_grad
from tensorscript.frontend.lib.torch.binding.axes import require, with_sizes
from tensorscript.frontend.lib.torch.binding.parameters import is_tensor
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.numbers import number_of, same_int
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.stage import Call, Node, stage
from tensorscript.frontend.staging.stop_gradients import refusing
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import NO_GRADIENT
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import CompileError
from tensorscript.ir.types import BOOL

FAMILY = StandInFamily(may_be_probed=False)

_HAS_EFFECTS = "it changes an object that outlives it"
_ASKS = "it depends on which inputs need a gradient"


class Context:
    """What `forward` keeps for `backward`."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        self._inputs = inputs
        self.may_need = tuple([may_need_gradient(x) for x in inputs])
        # A snapshot's `backward` may compute more than is needed, so that it serves all callers.
        self.assumed_needs: tuple[bool, ...] | None = None
        self.gives_zeros = True
        self.saved_tensors: tuple[Any, ...] = ()
        self.dirty_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        if self.assumed_needs is not None:
            return self.assumed_needs
        return tuple([isinstance(x, torch.Tensor) and x.requires_grad for x in self._inputs])

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        pass

    def set_materialize_grads(self, value: bool) -> None:
        self.gives_zeros = value


@raw
def may_need_gradient(x: Value) -> bool:
    return gradients().mode is not Mode.OFF and (unions.first_union(x) is x or may_require_grad(x))


def _is_inexact(x: Value) -> bool:
    return isinstance(x, Tensor) and x.kind == "torch" and x.dtype in INEXACT


def _among(x: Value, context: Instance, field: str) -> bool:
    return any(x is it for it in expect(tuple, containers.get_field(context, field)))


@raw
def with_backward(
    name: str, forward: Value, backward: Value, context: Instance, args: tuple[Value, ...]
) -> Value:
    """`forward()`, whose gradient `backward(context, *cotangents)` takes to the arguments."""
    if (union := unions.first_union(args)) is not None:
        return unions.split(union, lambda _: with_backward(name, forward, backward, context, args))
    args = tuple(map(usable, args))
    with gradients().switched(Mode.OFF):
        result = invoke(forward)
    if gradients().mode is Mode.OFF or not any(map(_is_inexact, args)):
        return result
    return _attached(name, result, backward, context, args)


def _attached(
    name: str, result: Value, backward: Value, context: Instance, args: tuple[Value, ...]
) -> Value:
    if (union := unions.first_union(result)) is not None:
        return unions.split(union, lambda _: _attached(name, result, backward, context, args))
    result = usable(result)
    returned = tuple(map(usable, result if isinstance(result, tuple) else (result,)))
    outputs = [
        expect(Tensor, it)
        for it in returned
        if _is_inexact(it) and not _among(it, context, "non_differentiable")
    ]
    inputs = [expect(Tensor, it) for it in args if _is_inexact(it)]
    is_dirty = partial(_among, context=context, field="dirty_tensors")
    ends = values_of(prims.clone(it) if is_dirty(it) else it for it in outputs)
    kept = heap.resolve(containers.get_field(context, "saved_tensors"))
    kept = list(map(heap.resolve, kept)) if isinstance(kept, tuple) else []
    types, site = [value.type for value in ends], session().site()

    def run(given: Sequence[SSAValue]) -> list[SSAValue]:
        values = iter(given)
        results, cotangents = (dict(_renamed(outputs, values)) for _ in range(2))
        # A saved output is the function's result, which a second derivative goes through.
        renamed = {key: it for key, it in results.items() if key not in map(id, args)}
        saved = containers.get_field(context, "saved_tensors")
        saved = map_fixed(lambda it: renamed.get(id(it), it), saved)
        containers.set_field(context, "saved_tensors", saved)
        are_given = {id(x): number_of(next(values)) for x in outputs for _ in x.parts()}
        needs = _assume_needs(context, site)
        seeds: list[Value] = [_cotangent(it, cotangents.get(id(it))) for it in returned]
        if (gives_zeros := containers.get_field(context, "gives_zeros")) is not True:
            # With one output, PyTorch calls `backward` only if that has a cotangent.
            flags = [
                id(it) in are_given and (len(outputs) == 1 or are_given[id(it)]) for it in returned
            ]
            seeds = [
                invoke(_or_none, *pair, gives_zeros) for pair in zip(seeds, flags, strict=True)
            ]
        found = _gradients_of(name, invoke(backward, context, *seeds), args)
        _settle_needs(needs, found, args, site)
        return found

    try:
        body = _region(
            run, Block(arg_types=types * 2 + [BOOL] * len(ends)), context, values_of(inputs)
        )
    except CompileError as error:
        # That matters only if a gradient gets here.
        reason = f"the `backward` of {name} does not compile: {error.reason}"
        made = refusing(reason, error.hint, values_of(inputs), ends, stage().builder)
    else:
        operands = *ends, *values_of(inputs)
        made = stage().builder.add(
            ops.CustomGradientOp, *operands, types=types, blocks=[body], count=len(ends)
        )
    named = dict(_renamed(outputs, iter(made)))

    def finished(it: Value) -> Value:
        it = usable(it)
        if id(it) in named and is_dirty(it):
            prims.write(expect(Tensor, it), named[id(it)])
            return it
        return named[id(it)] if id(it) in named else detach(it) if isinstance(it, Tensor) else it

    result = map_tuple(finished, result) if isinstance(result, tuple) else finished(result)
    if made:
        captured = structure.captured_by(expect(Operation, made[0].owner))
        given = [it if is_dirty(it) else named[id(it)] for it in outputs]
        _note_call(inputs, [it for it in kept if isinstance(it, Tensor)], captured, given)
    return result


def _note_call(
    inputs: Sequence[Tensor],
    saved: Sequence[Tensor],
    captured: Sequence[SSAValue],
    outputs: Sequence[Tensor],
) -> None:
    """What `backward` reads without having saved it must not change either."""
    read = [*values_of(saved), *(it for it in captured if holds_torch_tensors(it))]
    operands = [*(values_of([it]) for it in inputs), *([it] for it in dict.fromkeys(read))]
    kept = Kept(bool(saved), frozenset(range(len(inputs), len(operands))))
    if (last := stage().builder.block.last_op) is not None:
        by_operand = [kept] * len(inputs) + [Kept()] * (len(operands) - len(inputs))
        results = [values_of([it]) for it in outputs]
        stage().calls.append(Call(by_operand.__getitem__, operands, results, last))


def _renamed(tensors: Sequence[Tensor], values: Any) -> list[tuple[int, Tensor]]:
    return [(id(x), x.each(lambda it: Tensor(next(values), it.shape, it.kind))) for x in tensors]


@from_source
def _or_none(cotangent: Any, is_given: bool, gives_zeros: bool) -> Any:
    return cotangent if is_given or gives_zeros else None


def _assume_needs(context: Instance, site: Hashable) -> dict[int, SSAValue]:
    """Where asking would tie a graph to its examples, give `needs_input_grad` unknown flags."""
    outside, answers = session().outside, session().speculation.gradients.answers
    if (outside.is_live and outside.in_entry_function) or (site, _ASKS) in answers:
        return {}
    may_need = expect(tuple, containers.get_field(context, "may_need"))
    flags = {at: stage().builder.undefined(BOOL) for at, it in enumerate(may_need) if it}
    needs = tuple(at in flags and number_of(flags[at]) for at in range(len(may_need)))
    containers.set_field(context, "assumed_needs", needs)
    return flags


def _settle_needs(
    flags: dict[int, SSAValue], found: Sequence[SSAValue], args: tuple[Value, ...], site: Hashable
) -> None:
    """A flag that bears only on its own input's gradient may as well be true. Else start again."""
    places = [at for at, x in enumerate(args) if _is_inexact(x) for _ in expect(Tensor, x).parts()]
    for position, flag in flags.items():
        start: list[SSAValue | Operation] = [flag]
        affected = set(traverse(start, _affected_by))
        others = (it for at, it in zip(places, found, strict=True) if at != position)
        prints = any(isinstance(it, ops.PrintOp) for it in affected)
        if prints or not affected.isdisjoint(others):
            session().speculation.gradients.answers[site, _ASKS] = True
            raise Restart(None)
        assert isinstance(flag.owner, Operation)
        flag.replace_all_uses_with(Builder.before(flag.owner).operand(True))


def _affected_by(cause: SSAValue | Operation) -> Iterator[SSAValue | Operation]:
    if isinstance(cause, SSAValue):
        yield from (use.operation for use in cause.uses)
        return
    yield from cause.results
    yield from (op for region in cause.regions for op in region.ops)
    if isinstance(cause, ops.YieldOp) and (parent := cause.parent_op()) is not None:
        yield from parent.results
    elif getattr(cause, "WRITES", False):
        yield from viewed(cause.operands[0])


def _cotangent(output: Value, given: Tensor | None) -> Tensor | None:
    if given is not None:
        return prims.clone(given)
    return (
        prims.full(output.shape, 0, output.dtype, "torch") if isinstance(output, Tensor) else None
    )


def _gradients_of(name: str, returned: Value, args: tuple[Value, ...]) -> list[SSAValue]:
    def fitted(found: Value) -> Value:
        found = found if isinstance(found, tuple) else (found,)
        require(
            len(found) >= len(args),
            f"function {name}Backward returned an incorrect number of gradients "
            f"(expected {len(args)}, got {len(found)})",
        )
        pairs = [(x, it) for x, it in zip(args, found, strict=False) if _is_inexact(x)]
        return tuple(unions.split(it, partial(_fitted, expect(Tensor, x))) for x, it in pairs)

    return values_of(expect(tuple, unions.split(returned, fitted)))


def _fitted(x: Tensor, gradient: Value) -> Tensor:
    """A gradient with the dtype of its tensor, and summed over what that was broadcast to."""
    if gradient is None:
        zeros = prims.full(x.shape, 0, x.dtype, "torch")
        for op in (it.owner for it in values_of([zeros]) if isinstance(it.owner, Operation)):
            op.attributes[NO_GRADIENT] = UnitAttr()
        return zeros
    require(is_tensor(gradient), "`backward` must return tensors or None")
    found = expect(Tensor, gradient)
    require(found.ndim >= x.ndim, "`backward` returned a gradient of too few dimensions")
    if extra := found.ndim - x.ndim:
        found = prims.reduce(found, "add", range(extra))
    stretched = [axis for axis, size in enumerate(x.shape) if same_int(size, 1)]
    if axes := [axis for axis in stretched if not same_int(found.shape[axis], 1)]:
        found = prims.reduce(found, "add", axes, keep=True)
    return with_sizes(prims.coerce(found, x.dtype), x.shape)


def _region(
    run: Callable[[Sequence[SSAValue]], list[SSAValue]],
    block: Block,
    context: Instance,
    inputs: Sequence[SSAValue],
) -> Block:
    """Fill the block with the backward pass. If that is refused, it leaves no trace."""
    here, outer, site = session(), stage().node, session().site()
    answers, state = here.speculation.gradients.answers, dict(here.speculation.state)
    missing, location = dict(here.diagnostics.missing_operators), stage().builder.location
    node = stage().node = Node(outer, block)
    before_raising, gradients().before_raising = gradients().before_raising, None
    try:
        if (site, _HAS_EFFECTS) in answers:
            raise CompileError(_HAS_EFFECTS)
        _evaluate(run, node, context, inputs)
        if len(here.diagnostics.missing_operators) > len(missing):
            raise CompileError("it uses an operator that is not supported")
    except Restart:
        if here.speculation.state.keys() != state.keys():
            here.speculation.state, answers[site, _HAS_EFFECTS] = state, True
        raise
    except CompileError:
        tree.discard(node)
        here.diagnostics.missing_operators = missing
        raise
    finally:
        stage().node, stage().builder.location = outer, location
        gradients().before_raising = before_raising
    return block


def _evaluate(
    run: Callable[[Sequence[SSAValue]], list[SSAValue]],
    node: Node,
    context: Instance,
    inputs: Sequence[SSAValue],
) -> None:
    here, done, found = session(), Label(), list(inputs)

    def evaluate() -> None:
        found[:] = run(node.block.args)

    with here.switched(here.frames, ()), gradients().switched(Mode.ON), custom_backward():
        paths.arrive(done, evaluate)
    if paths.has_arrivals(done):
        paths.resume(done)
    else:
        tree.close(node, {}, [])
    written = slots.written_slots([node], expect(Node, node.parent), context.born, done)
    lists = (op.target for op in node.block.walk() if isinstance(op, ops.ListWriteOp))
    if written or any(map(is_argument, lists)):
        raise CompileError(_HAS_EFFECTS)
    stage().builder.add(ops.YieldOp, *found)


def _takes_a_context(function: Any) -> bool:
    return function.setup_context is torch.autograd.Function.setup_context


@raw
def _backward_of(function: Any) -> Value:
    """`once_differentiable` wraps it in code that builds autograd's own nodes."""
    found = function.backward if function.vjp is torch.autograd.Function.vjp else function.vjp
    if getattr(found, "__globals__", {}).get("__name__") != torch.autograd.function.__name__:
        return found
    return invoke(_only_once, found.__wrapped__) if hasattr(found, "__wrapped__") else found


@from_source
def _only_once(backward: Any) -> Any:
    return lambda *args: _in_unknown_mode(backward, args)


@raw
def _in_unknown_mode(function: Value, args: tuple[Value, ...]) -> Value:
    with gradients().switched(Mode.UNKNOWN):
        return invoke(function, *args)


@raw
def _with_defaults(forward: Any, args: tuple[Value, ...], kwargs: Any) -> tuple[Value, ...]:
    bound = inspect.signature(forward).bind(*args, **containers.content(kwargs))
    bound.apply_defaults()
    return bound.args


@implements(vars(torch.autograd.Function)["apply"].__func__)
@from_source
def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    if not _takes_a_context(cls):
        args = _with_defaults(cls.forward, args, kwargs)
    context: Any = Context(args)

    def forward() -> Any:
        if _takes_a_context(cls):
            return cls.forward(context, *args, **kwargs)
        result = cls.forward(*args)
        cls.setup_context(context, args, result)
        return result

    return with_backward(cls.__name__, forward, _backward_of(cls), context, args)


@from_source
def as_operator(name: str, forward: Any, setup: Any, backward: Any, args: Any, named: Any) -> Any:
    """A user's operator, whose gradient is what `register_autograd` was given."""
    args = tuple(args)
    context: Any = Context(args)

    def with_setup() -> Any:
        result = forward()
        if setup is not None and named:
            setup(context, args, named, result)
        elif setup is not None:
            setup(context, args, result)
        return result

    return with_backward(name, with_setup, backward or _no_backward, context, args)


def _no_backward(*args: Any) -> None:
    raise CompileError(
        "it has no autograd formula in Python",
        "Define it with `torch.library.custom_op`, and give it one with `register_autograd`.",
    )
