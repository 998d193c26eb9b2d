"""Calls on other workers, and references to their results. Only the interpreter runs them."""

import types
import typing
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NoReturn

import torch.distributed.rpc

from tensorscript.frontend import remote
from tensorscript.frontend.calls import callbacks
from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.calls.stand_ins import usable
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.joins.value_specs import Describer
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import BoundMethod, Opaque, is_static, unwrap_script
from tensorscript.frontend.entry.signatures import annotation_spec
from tensorscript.frontend.staging.registry import attribute, from_source, implements, method, raw
from tensorscript.frontend.syntax.source.type_comments import type_hints
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.objects import futures
from tensorscript.ir.objects.remote import (
    HELD,
    Holding,
    RemoteFuture,
    held_by,
    holder_spec,
    without_sizes,
)
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef, find_imported
from tensorscript.ir.signature.inference import is_module, spec_of
from tensorscript.ir.signature.schema import Parameter, Signature

FAMILY = StandInFamily(may_be_probed=False)

_RPC: Any = torch.distributed.rpc
_WORKER = specs.Opaque(ClassRef.of(_RPC.WorkerInfo))
# The callees whose types are being worked out, since two workers may call each other.
_INFERRING: ContextVar[tuple[Any, ...]] = ContextVar("inferring", default=())


class _Calling:
    def __init__(self, callee: Any) -> None:
        self.callee = callee

    def call(self, args: Any, kwargs: Any) -> Any:
        return self.callee(*(args or ()), **(kwargs or {}))


def _compiled_result(callee: Any, args: specs.Spec, kwargs: specs.Spec) -> specs.Spec:
    """What the callee would return if it were compiled here, or NEVER if it cannot be."""
    if callee in _INFERRING.get():
        return specs.NEVER
    token = _INFERRING.set((*_INFERRING.get(), callee))
    try:
        parameters = [Parameter("args", args), Parameter("kwargs", kwargs)]
        return session().result_spec(_Calling(callee).call, parameters)
    except CompileError:
        return specs.NEVER
    finally:
        _INFERRING.reset(token)


def _result_of(callee: Any, args: specs.Spec, kwargs: specs.Spec) -> specs.Spec:
    if isinstance(schema := getattr(callee, "schema", None), Signature):
        return without_sizes(schema.result)
    function = callee.forward if is_module(callee) else callee
    annotation = type_hints(function).get("return", typing.Any)
    members = (member for member in typing.get_args(annotation) if member is not ...)
    if (declared := annotation_spec(annotation)) and all(map(annotation_spec, members)):
        return declared
    found = _compiled_result(callee, args, kwargs)
    if found == specs.NEVER:
        return callbacks.annotated_result(function, specs.Tuple((args, kwargs)))
    return without_sizes(found)


def _python_callee(func: Any) -> Any:
    if isinstance(func, BoundMethod) and is_static(func.parts()) and callable(func.function):
        return types.MethodType(func.function, func.receiver)
    if not is_static(func):
        raise CompileError(
            "another worker cannot call a function or an object that compiled code has made",
            "Name a function at the top of a module, and pass it the values in `args`.",
        )
    return func


def _travelling(callee: Any) -> Any:
    """A function travels by name, and the name of a decorated one leads to its script."""
    if not isinstance(callee, types.FunctionType):
        return callee
    named = find_imported(f"{callee.__module__}:{callee.__qualname__}")
    return named if unwrap_script(named) is callee else callee


def _holding(
    name: str, cls: type, make: Callable[..., Any], values: tuple[Any, ...], held: callbacks.Predict
) -> Any:
    """Call Python for a reference or a future, whose value is predicted and not waited for."""
    known: list[specs.Spec] = []

    def result(taken: specs.Spec) -> specs.Spec:
        known.append(held(taken))
        return holder_spec(cls, known[0], spec_of)

    def call(*given: Any) -> Any:
        made = make(*given)
        HELD[made] = known[0]
        return made

    return callbacks.call_outside(name, call, values, {}, result)


def _remote_call(twin: Callable[..., Any], holder: type | None) -> None:
    @implements(twin, getattr(_RPC, twin.__name__))
    @raw
    def start(to: Any, func: Any, args: Any = None, kwargs: Any = None, timeout: Any = -1.0) -> Any:
        if (union := unions.first_union((to, func, args, kwargs, timeout))) is not None:
            return unions.split(union, lambda _: start(to, usable(func), args, kwargs, timeout))
        callee, values = _python_callee(func), (to, args, kwargs, timeout)
        name, sent = twin.__name__, _travelling(callee)

        def send(to: Any, *rest: Any) -> Any:
            return twin(to, sent, *rest)

        def result(taken: Any) -> specs.Spec:
            return _result_of(callee, *taken.items[0].items[1:3])

        if holder is None:
            return callbacks.call_outside(name, send, values, {}, result)
        return _holding(name, holder, send, values, result)


_remote_call(remote.rpc_sync, None)
_remote_call(remote.rpc_async, RemoteFuture)
_remote_call(remote.remote, _RPC.PyRRef)


def _origins(value: Any) -> list[Hashable]:
    parts = specs.walk(Describer().describe(value))
    return [part.origin for part in parts if isinstance(part, specs.Mutable)]


def _copy_refusal() -> str:
    return (
        "an RRef shares its lists, dicts and objects with its owner, but compiled code has a copy "
        "and changes it. Keep what changes in a tensor, or change it in Python.\n"
    ) + "".join(map(str, session().chain()[-1:]))


@implements(_RPC.RRef)
@raw
def _new_reference(value: Any, type_hint: Any = None) -> Any:
    if (union := unions.first_union(value)) is not None:
        return unions.split(union, lambda _: _new_reference(value))

    def held(taken: Any) -> specs.Spec:
        return without_sizes(taken.items[0].items[0])

    is_changed, refusal = identity.watch(_origins(value)), _copy_refusal()

    def make(real: Any) -> Any:
        if is_changed():
            raise UnsupportedLimitError(refusal)
        return _RPC.RRef(real)

    return _holding("RRef", _RPC.PyRRef, make, (value,), held)


@implements(_RPC.get_worker_info)
def _worker_info(worker_name: Any = None) -> Any:
    name = "get_worker_info"
    return callbacks.call_outside(name, _RPC.get_worker_info, [worker_name], {}, lambda _: _WORKER)


def _held(holder: Any) -> specs.Spec:
    if isinstance(holder, Opaque) and isinstance(holder.cls, Holding):
        return holder.cls.held
    return held_by(holder, spec_of)


def _member(cls: type, name: str, result: specs.Spec | None) -> Callable[..., Any]:
    """A method or an attribute of the real object. With no `result`, it gives what is held."""

    def stand_in(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        label, given = f"{cls.__name__.removeprefix('Py')}.{name}", result or _held(target)
        refusal = _copy_refusal()

        def call(real: Any, *args: Any, **kwargs: Any) -> Any:
            if name in ("to_here", "local_value") and is_changed() and real.is_owner():
                raise UnsupportedLimitError(refusal)
            found = getattr(real, name)
            return found(*args, **kwargs) if callable(found) else found

        value = callbacks.call_outside(label, call, (target, *args), kwargs, lambda _: given)
        is_changed = identity.watch(_origins(value))
        return value

    return raw(stand_in)


def _refused(name: str) -> Callable[[Any], NoReturn]:
    def refuse(target: Any) -> NoReturn:
        raise CompileError(
            f"{name}() of a remote value is not supported in compiled code",
            "Return the value and use it in Python, or pass it to `rpc_sync` in `args`.",
        )

    return refuse


_METHODS: dict[type, dict[str, specs.Spec | None]] = {
    RemoteFuture: {"wait": None, "value": None, "result": None, "done": specs.BOOL},
    _RPC.PyRRef: {
        "to_here": None,
        "local_value": None,
        "owner": _WORKER,
        "owner_name": specs.TEXT,
        "is_owner": specs.BOOL,
        "confirmed_by_owner": specs.BOOL,
    },
}
for _cls, _results in _METHODS.items():
    # PyTorch defines each method again in its subclass for Python.
    _owners = (_cls, _RPC.RRef) if _cls is _RPC.PyRRef else (_cls,)
    for _name in (name for name in dir(_cls) if not name.startswith("_") and name != "then"):
        if _name in _results:
            method(_owners, _name)(_member(_cls, _name, _results[_name]))
        else:
            attribute(_owners, _name)(_refused(_name))
for _name, _result in ("name", specs.TEXT), ("id", specs.INT):
    attribute(_RPC.WorkerInfo, _name)(_member(_RPC.WorkerInfo, _name, _result))


@raw
def _settle(future: Any) -> None:
    """Wait until it is done, without raising what it holds."""

    def wait(real: Any) -> None:
        real.exception()

    callbacks.call_outside("Future.then", wait, [future], {}, lambda _: specs.NONE)


@method(RemoteFuture, "then")
@from_source
def _then(future: Any, callback: Any) -> Any:
    _settle(future)
    return futures.fork(callback, future)
