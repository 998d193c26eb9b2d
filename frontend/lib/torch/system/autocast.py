"""`torch.autocast`, and the questions about its settings. `binding/autocast.py` has its effect."""

import warnings
from functools import partial
from typing import Any, NoReturn

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.control import paths, unions
from tensorscript.frontend.core.objects import attributes, operators
from tensorscript.frontend.core.state import autocast
from tensorscript.frontend.core.state.readings import AUTOCAST_DEVICES, AutocastSettings
from tensorscript.frontend.core.state.values import UNBOUND, Value, is_static
from tensorscript.frontend.lib.python.stdlib import contexts
from tensorscript.frontend.lib.torch.binding.autocast import ENTERED, entered, note_reading
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.registry import call, from_source, implements, raw
from tensorscript.frontend.syntax.try_with import INERT_FORMS, Action, Inert
from tensorscript.ir.errors import CompileError

FAMILY = StandInFamily(may_be_probed=False)

_MANAGERS: list[Any] = [
    torch.autocast,
    torch.cpu.amp.autocast_mode.autocast,
    torch.cuda.amp.autocast,
]


def _asking(question: Any, *, of_dtype: bool = False) -> None:
    @implements(question)
    def ask(*device: Any, **named: Any) -> Any:
        if not is_static((*device, *named.values())):
            raise NeedsStatic("the type of the device")
        note_reading()
        autocast.USE.get().reads_dtypes |= of_dtype
        try:
            with warnings.catch_warnings(action="ignore"):
                return question(*device, **named)
        except (RuntimeError, TypeError) as error:
            raise Raises.like(error) from None


_asking(torch.is_autocast_enabled)
_asking(torch.is_autocast_cpu_enabled)
_asking(torch._C._is_any_autocast_enabled)
_asking(torch.get_autocast_dtype, of_dtype=True)
_asking(torch.get_autocast_cpu_dtype, of_dtype=True)
_asking(torch.get_autocast_gpu_dtype, of_dtype=True)
implements(torch.clear_autocast_cache)(lambda: autocast.mark(autocast.CLEARS))
implements(torch.is_autocast_cache_enabled)(lambda: autocast.has_cache())


@implements(torch.set_autocast_enabled, torch.set_autocast_cpu_enabled, torch.set_autocast_dtype)
@implements(torch.set_autocast_cpu_dtype, torch.set_autocast_gpu_dtype)
def _set_directly(*args: Any) -> NoReturn:
    raise CompileError(*autocast.CHANGED_FOR_GOOD)


def _inside(device: Any, dtype: Any, enabled: Any) -> AutocastSettings:
    """The settings inside a manager. PyTorch switches it off for a device that it lacks."""
    if not is_static((device, dtype, enabled)):
        raise NeedsStatic("each argument of `torch.autocast`")
    note_reading()
    if autocast.USE.get().caches is None and not autocast.USE.get().in_backward:
        autocast.mark(autocast.STARTS_BLOCK)
    try:
        with warnings.catch_warnings(record=True, action="always") as given:
            made = torch.autocast(device, dtype, bool(enabled))
    except (RuntimeError, ValueError) as error:
        raise Raises.like(error) from None
    for warning in given or ():
        call(warnings.warn, str(warning.message))
    pairs = zip(AUTOCAST_DEVICES, autocast.settings(), strict=True)
    return tuple((made._enabled, made.fast_dtype) if it == device else old for it, old in pairs)


def _options(manager: Value) -> list[Value]:
    return [attributes.get_attribute(manager, it) for it in ("device", "fast_dtype", "_enabled")]


@from_source
def _start(
    self: Any, device_type: Any, dtype: Any = None, enabled: Any = True, cache_enabled: Any = None
) -> None:
    """PyTorch's own drops `cache_enabled` in compiled code. Entering checks the arguments."""
    self.device, self._enabled = device_type, enabled
    self.fast_dtype = torch.get_autocast_dtype(device_type) if dtype is None else dtype
    self._cache_enabled = (
        torch.is_autocast_cache_enabled() if cache_enabled is None else cache_enabled
    )


implements(torch.autocast.__init__)(_start)


def _caches(manager: Value) -> bool:
    """If that is not known when compiling it is taken to, which gives the same or is refused."""
    return call(getattr, manager, "_cache_enabled", True) is not False


class _Block(Inert):
    """A `with` block of a manager. It is evaluated for each value that its options may have."""

    def __init__(self, manager: Value) -> None:
        self._options, self._caches = _options(manager), _caches(manager)

    def around(self, body: Action) -> None:
        device, dtypes, enabled = self._options

        def evaluate(dtype: Value, is_enabled: bool) -> None:
            with (
                autocast.switched(_inside(device, dtype, is_enabled)),
                autocast.caching(self._caches),
            ):
                body()

        def for_dtype(dtype: Value) -> None:
            on, off = partial(evaluate, dtype, True), partial(evaluate, dtype, False)
            paths.branch(operators.truth(enabled), on, off)

        unions.split(dtypes, for_dtype)


def _remember(outer: tuple[tuple[bool | None, AutocastSettings], ...]) -> None:
    autocast.USE.get().entered = outer
    contexts.set_value(ENTERED, outer or UNBOUND)


@raw
def _enter(manager: Value) -> Value:
    wanted = _inside(*_options(manager))
    use = autocast.USE.get()
    _remember((*use.entered, (use.caches, autocast.settings())))
    use.caches = _caches(manager)
    autocast.switch(wanted)
    return manager


@raw
def _exit(manager: Value, *exception: Value) -> bool:
    if not (outer := entered()):
        raise CompileError(
            "this may leave an autocast that the program has not entered",
            "Use the manager in a `with` statement.",
        )
    _remember(outer[:-1])
    autocast.USE.get().caches, before = outer[-1]
    autocast.switch(before)
    return False


for _manager in _MANAGERS:
    INERT_FORMS[_manager] = _Block
    implements(_manager.__enter__)(_enter)
    implements(_manager.__exit__)(_exit)


@implements(torch.autocast.__call__)
@from_source
def _decorate(self: Any, func: Any) -> Any:
    def decorated(*args: Any, **kwargs: Any) -> Any:
        with self:
            return func(*args, **kwargs)

    return decorated


@implements(torch.amp.autocast_mode._enter_autocast)
@from_source
def _enter_in_a_graph(*options: Any) -> Any:
    return _enter(torch.autocast(*options))


implements(torch.amp.autocast_mode._exit_autocast)(_exit)
