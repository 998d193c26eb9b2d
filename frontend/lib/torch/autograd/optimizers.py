"""`torch.optim`, and what else a training step does with the parameters' gradients.

PyTorch's own source gives each optimiser's arithmetic. These stand-ins keep its groups and its
state static, with each entry as a place of its own.
"""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Optimizer

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.objects.deferred import Deferred, make_state
from tensorscript.frontend.core.state import reads
from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import UNBOUND, BoundMethod, Instance, Value, expect
from tensorscript.frontend.lib.torch.autograd.leaves import is_joined, source_of, value_of
from tensorscript.frontend.lib.torch.binding.parameters import unsupported
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises, Restart
from tensorscript.frontend.staging.registry import (
    attribute,
    from_source,
    implements,
    method,
    raw,
    setter,
)
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.marshal import is_torch_tensor

FAMILY = StandInFamily(may_be_probed=False)

# Each updates every parameter on its own.
_SEPARABLE = "SGD Adam AdamW Adamax NAdam RAdam RMSprop Adagrad Adadelta ASGD Rprop Adafactor Muon"
# By the entry that a scheduler adds to a group, the options that it changes.
_SCHEDULED = {"initial_lr": ("lr",), "max_momentum": ("momentum", "betas")}


@dataclass(eq=False)
class _Table:
    """A dict with static keys, whose entries are deferred places if it is from outside."""

    fields: Deferred
    source: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, source: dict[str, Any], label: str) -> "_Table":
        known = gradients().deferred
        if id(source) not in known:
            label = session().outside.name(source, label)
            holder = Deferred.own(0).holder
            known[id(source)] = Deferred(holder, partial(Place, source), label, is_kept=True)
        return cls(known[id(source)], source)


@raw
def _possible_keys(table: _Table) -> tuple[str, ...]:
    places = (entry.place for entry in session().speculation.state.values())
    assigned = [it.name for it in places if it and it.owner is table.source]
    return tuple(dict.fromkeys([*table.source, *assigned, *table.fields.holder.initial]))


def _static(key: Value) -> str:
    if not isinstance(key, str):
        raise NeedsStatic("the key of an optimiser's entry")
    return key


@raw
def _has(table: _Table, key: Value) -> Value:
    return unions.ask(table.fields.read(_static(key)), lambda option: option is not UNBOUND)


@raw
def _read(table: _Table, key: Value) -> Value:
    def present(found: Value) -> Value:
        if found is UNBOUND:
            raise Raises(KeyError, "{}", key)
        return found

    found = table.fields.read(_static(key))
    if (value := unions.split(found, present)) is not found:
        table.fields.assign(_static(key), value)
    return value


@raw
def _write(table: _Table, key: Value, value: Value) -> None:
    table.fields.assign(_static(key), value)


class Entries:
    """A parameter group, or the state of one parameter."""

    def __init__(self, table: _Table) -> None:
        self._table = table

    def __contains__(self, key: str) -> Any:
        return _has(self._table, key)

    def __getitem__(self, key: str) -> Any:
        return _read(self._table, key)

    def __setitem__(self, key: str, value: Any) -> None:
        _write(self._table, key, value)

    def __len__(self) -> int:
        return sum([1 if key in self else 0 for key in _possible_keys(self._table)])

    def get(self, key: str, default: Any = None) -> Any:
        return _read(self._table, key) if key in self else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in _possible_keys(self._table) if key in self]


@dataclass(eq=False)
class _OwnTables:
    """The state of an optimiser that the program makes, by parameter."""

    born: int
    tables: dict[Hashable, _Table] = field(default_factory=dict)


class States:
    """An optimiser's `state`."""

    def __init__(self, owner: Optimizer | _OwnTables) -> None:
        self._owner = owner

    def __getitem__(self, parameter: Any) -> Entries:
        return Entries(_state_of(self._owner, parameter))


@raw
def _state_of(owner: Optimizer | _OwnTables, parameter: Tensor) -> _Table:
    source = source_of(parameter)
    if is_joined(value_of(parameter)) or (source is None and isinstance(owner, Optimizer)):
        raise NeedsStatic("which of the optimiser's parameters this is")
    if isinstance(owner, _OwnTables):
        return owner.tables.setdefault(value_of(parameter), _Table(Deferred.own(owner.born)))
    assert source is not None
    outside = session().outside
    reads.note_unrepeatable("it uses an optimiser's state")
    if not owner.state[source]:
        _initialise(owner, source)
    outside.guard((id(owner), id(source)), lambda: [owner.state.get(source)])
    label = f"{outside.name(owner, 'optimizer')}.state.{outside.name(source, '')}"
    return _Table.of(owner.state[source], label.lstrip("."))


def _initialise(optimizer: Any, parameter: torch.Tensor) -> None:
    """Make now the state that the first step would, so that all steps are alike."""
    groups = (it for it in optimizer.param_groups if any(p is parameter for p in it["params"]))
    group, prepare = next(groups, None), getattr(type(optimizer), "_init_group", None)
    if group is None or prepare is None or not prepare.__module__.startswith("torch.optim."):
        return
    if isinstance(optimizer, SGD):
        # With dampening, the first step differs from one that starts from zero.
        if group["momentum"] and not group["dampening"]:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return
    lists: list[list[Any]] = [[] for _ in list(inspect.signature(prepare).parameters)[2:]]
    gradient, parameter.grad = parameter.grad, torch.zeros_like(parameter)
    try:
        with torch.no_grad():
            prepare(optimizer, {**group, "params": [parameter]}, *lists)
    finally:
        parameter.grad = gradient


@attribute(Optimizer, "state")
@raw
def _state(optimizer: Optimizer | Instance) -> Value:
    if isinstance(optimizer, Instance):
        return invoke(States, containers.get_field(optimizer, "_tables"))
    return invoke(States, optimizer)


@attribute(Optimizer, "param_groups")
@raw
def _param_groups(optimizer: Optimizer | Instance) -> Value:
    if isinstance(optimizer, Instance):
        return containers.get_field(optimizer, "_groups")
    outside = session().outside
    outside.guard((id(optimizer), "groups"), lambda: [*optimizer.param_groups])
    label = f"{outside.name(optimizer, 'optimizer')}.param_groups".lstrip(".")
    groups = enumerate(optimizer.param_groups)
    tables = [_Table.of(group, f"{label}.{at}") for at, group in groups]
    _expect_schedule(tables)
    return tuple(invoke(Entries, table) for table in tables)


def _expect_schedule(groups: list[_Table]) -> None:
    """Make state of the options that a scheduler will change, so that they are no constants."""
    state = session().speculation.state
    count = len(state)
    for group in groups:
        for mark, names in _SCHEDULED.items():
            for name in filter(group.source.__contains__, names) if mark in group.source else ():
                place = Place(group.source, name)
                if place.key not in state and not is_torch_tensor(place.get()):
                    make_state(place, f"{group.fields.label}.{name}", [])
    if len(state) > count:
        raise Restart(None)


def _refuse_assignment(optimizer: Any, value: Any) -> None:
    raise unsupported("replacing an optimiser's state or groups", "Assign their entries.")


for _name in ("state", "param_groups"):
    setter(Optimizer, _name)(_refuse_assignment)


@raw
def _new_tables(optimizer: Instance) -> _OwnTables:
    return _OwnTables(optimizer.born)


@method(Optimizer, "__init__")
@from_source
def _init(self: Any, params: Any, defaults: Any) -> None:
    if isinstance(params, torch.Tensor):
        raise TypeError("params argument given to the optimizer should be an iterable of Tensors")
    self.defaults, self._groups, self._tables = defaults, (), _new_tables(self)
    given = list(params)
    if not given:
        raise ValueError("optimizer got an empty parameter list")
    for group in given if isinstance(given[0], dict) else [{"params": given}]:
        listed = [group["params"]] if isinstance(group["params"], torch.Tensor) else group["params"]
        tensors = tuple([it[1] if isinstance(it, tuple) else it for it in listed])
        for tensor in tensors:
            if not tensor.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor")
        self._groups += ({**defaults, **group, "params": tensors},)


@from_source
def _zero(parameters: Any, set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif parameter.grad is not None:
            with torch.no_grad():
                parameter.grad.zero_()


@method(Optimizer, "zero_grad")
@from_source
def _zero_grad(self: Any, set_to_none: bool = True) -> None:
    for group in self.param_groups:
        _zero(group["params"], set_to_none)


@method(nn.Module, "zero_grad")
@from_source
def _zero_module(self: Any, set_to_none: bool = True) -> None:
    _zero(tuple(self.parameters()), set_to_none)


class _Part:
    """An optimiser of one parameter, which PyTorch's own `step` runs on."""

    grad_scale = found_inf = None

    def __init__(self, optimizer: Any, options: dict[str, Any], parameter: Any) -> None:
        self._class, self.state = type(optimizer), optimizer.state
        self.defaults = optimizer.defaults
        self.param_groups = ({**options, "params": (parameter,)},)

    def _init_group(self, *args: Any) -> Any:
        return self._class._init_group(self, *args)

    def _accelerator_graph_capture_health_check(self) -> None:
        pass


@from_source
def _step(bound: Any, closure: Any = None) -> Any:
    optimizer, update = bound
    loss = None
    if closure is not None:
        with torch.enable_grad():
            loss = closure()
    _expect_writes(optimizer)
    with torch.no_grad():
        for group in optimizer.param_groups:
            options = {**dict(group.items()), "foreach": False, "fused": False}
            if options.get("differentiable"):
                _refuse_differentiable()
            for parameter in group["params"]:
                # One at a time, since a list of those that have a gradient would not be static.
                if parameter.grad is not None:
                    update(_Part(optimizer, options, parameter))
    return loss


@raw
def _expect_writes(optimizer: Optimizer | Instance) -> None:
    """Make state of what the step will write, which saves evaluating the step to find that out."""
    if isinstance(optimizer, Instance):
        return
    outside, written = session().outside, []
    for source in (it for group in optimizer.param_groups for it in group["params"]):
        leaf = gradients().deferred.get(id(source))
        if leaf is not None and leaf.read("grad") is not None:
            written.append(source)
            if not optimizer.state.get(source):
                _initialise(optimizer, source)
            if source not in optimizer.state:
                continue
            table = _state_of(optimizer, expect(Tensor, outside.lift(source)))
            for key, value in table.source.items():
                outside.name(value, f"{table.fields.label}.{key}")
            written += filter(is_torch_tensor, table.source.values())
    state = session().speculation.state
    held = {id(entry.get()) for entry in state.values()}
    if new := [it for it in written if id(it) not in held]:
        for tensor in new:
            outside.make_state(tensor)
        raise Restart(None)


def _refuse_differentiable() -> None:
    raise unsupported("an optimiser with differentiable=True", "Write the update by hand.")


def _step_of(update: Callable[..., Any]) -> Callable[[Any], Value]:
    @raw
    def step(optimizer: Optimizer | Instance) -> Value:
        if isinstance(optimizer, Optimizer):
            _require_plain_step(optimizer)
        return BoundMethod(_step, (optimizer, update))

    return step


def _require_plain_step(optimizer: Optimizer) -> None:
    outside, everywhere = session().outside, inspect.getmodule(Optimizer)
    tables: list[tuple[object, str]] = [
        (optimizer, f"_optimizer_step_{when}_hooks") for when in ("pre", "post")
    ]
    tables += [(everywhere, f"_global_optimizer_{when}_hooks") for when in ("pre", "post")]
    own = vars(optimizer).get("step")
    # A scheduler wraps it, only to warn if it is itself stepped first.
    is_wrapped = own is not None and not hasattr(own, "_wrapped_by_lr_sched")
    if is_wrapped or any(outside.watch_table(*table) for table in tables):
        raise CompileError(
            "this optimiser's `step` has a hook or a wrapper, which compiled code cannot run",
            "Call what the hook does before or after `step`.",
        )
    vars(optimizer)["_opt_called"] = True


for _name in _SEPARABLE.split():
    if (_class := getattr(torch.optim, _name, None)) is not None:
        attribute(_class, "step")(_step_of(inspect.unwrap(_class.step)))


@from_source
def _listed(tensors: Any) -> Any:
    return (tensors,) if isinstance(tensors, torch.Tensor) else tuple(tensors)


@implements(nn.utils.get_total_norm)
@from_source
def _total_norm(
    tensors: Any, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: Any = None
) -> Any:
    order = float(norm_type)
    with torch.no_grad():
        norms = [torch.linalg.vector_norm(it, order) for it in _listed(tensors) if it is not None]
        total = torch.linalg.vector_norm(torch.stack(norms), order) if norms else torch.tensor(0.0)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError("The total norm of the gradients is non-finite.")
    return total


@implements(nn.utils.clip_grads_with_norm_)
@from_source
def _clip_with_norm(parameters: Any, max_norm: float, total_norm: Any, foreach: Any = None) -> None:
    with torch.no_grad():
        scale = torch.clamp(float(max_norm) / (total_norm + 1e-6), max=1.0)
        for parameter in _listed(parameters):
            if parameter.grad is not None:
                parameter.grad.mul_(scale)


@implements(nn.utils.clip_grad_norm_)
@from_source
def _clip_norm(
    parameters: Any,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: Any = None,
) -> Any:
    parameters = _listed(parameters)
    total = _total_norm([it.grad for it in parameters], norm_type, error_if_nonfinite)
    _clip_with_norm(parameters, max_norm, total)
    return total


@implements(nn.utils.clip_grad_value_)
@from_source
def _clip_value(parameters: Any, clip_value: float, foreach: Any = None) -> None:
    with torch.no_grad():
        for parameter in _listed(parameters):
            if parameter.grad is not None:
                parameter.grad.clamp_(-float(clip_value), float(clip_value))
