"""`torch.no_grad` and its kin."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._contextlib import _wrap_generator

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import mode_blocks
from tensorscript.frontend.core.state.gradients import LEFT, Mode, gradients
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import BoundMethod, Closure, python_type
from tensorscript.frontend.lib.python.yielding import within
from tensorscript.frontend.staging.registry import implements, raw
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.syntax import generators
from tensorscript.frontend.syntax.try_with import Inert

FAMILY = StandInFamily(may_be_probed=False)


class GradientMode(Inert):
    """The stand-in for `torch.no_grad` and its kin, as a context manager or a decorator.

    `before` is the mode to go back to, where making this object has already left it.
    """

    def __init__(self, mode: Mode, before: Mode | None = None) -> None:
        self._mode, self._before = mode, before
        # What the caller would have been left with, if making this object has changed that.
        self._left: tuple[Any, ...] = ()

    def __call__(self, function: Any) -> Any:
        _go_back(self)
        manager: Any = self

        def decorated(*args: Any, **kwargs: Any) -> Any:
            with manager:
                return function(*args, **kwargs)

        def decorated_generator(*args: Any, **kwargs: Any) -> Any:
            return within(lambda: manager, function, *args, **kwargs)

        return decorated_generator if _makes_generators(function) else decorated

    def around(self, body: Callable[[], None]) -> None:
        _go_back(self)
        blocks = *mode_blocks.OPEN.get(), mode_blocks.ModeBlock(self._is_inference())
        with gradients().switched(self._mode), mode_blocks.switched(blocks):
            body()

    def _is_inference(self) -> bool | None:
        return None


@raw
def _makes_generators(function: Any) -> bool:
    if isinstance(function, Closure):
        return function.definition.scope.is_generator
    return inspect.isgeneratorfunction(function)


def _go_back(manager: GradientMode) -> None:
    if manager._before is not None:
        gradients().switch(manager._before)
        manager._before = None
        for left in manager._left:
            containers.set_field(gradients().setting, LEFT, left)


_OFF, _ON = GradientMode(Mode.OFF), GradientMode(Mode.ON)


class InferenceMode(GradientMode):
    """The stand-in for `torch.inference_mode`."""

    def _is_inference(self) -> bool:
        return self._mode is Mode.OFF


_INFERENCE, _NO_INFERENCE = InferenceMode(Mode.OFF), InferenceMode(Mode.ON)


def _manager_or_decorated(manager: GradientMode, argument: Any) -> Any:
    """Without parentheses, a mode decorates a function."""
    is_function = issubclass(python_type(argument), types.FunctionType)
    return invoke(manager, argument) if is_function else manager


@implements(torch.no_grad)
@raw
def _no_grad(orig_func: Any = None) -> Any:
    return _manager_or_decorated(_OFF, orig_func)


@implements(torch.enable_grad)
@raw
def _enable_grad(orig_func: Any = None) -> Any:
    return _manager_or_decorated(_ON, orig_func)


@implements(torch.inference_mode)
@raw
def _inference_mode(mode: Any = True) -> Any:
    if mode is not True and python_type(mode) is bool:
        return _NO_INFERENCE if mode is False else GradientMode(Mode.UNKNOWN)
    return _manager_or_decorated(_INFERENCE, mode)


@implements(torch.set_grad_enabled)
@raw
def _set_grad_enabled(mode: Any) -> GradientMode:
    wanted = Mode.ON if mode is True else Mode.OFF if mode is False else Mode.UNKNOWN
    manager = GradientMode(wanted, gradients().mode)
    if not gradients().depth and session().outside.in_entry_function:
        setting = gradients().setting
        manager._left = (containers.get_field(setting, LEFT),)
        containers.set_field(setting, LEFT, None if gradients().is_callers(mode) else mode)
    gradients().switch(wanted if _is_only_path() else Mode.UNKNOWN)
    return manager


def _decorated_generator(wrapper: types.FunctionType) -> Any:
    """PyTorch's wrapper sets the mode around each step, and passes on what is sent and thrown."""
    cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
    read = (session().outside.read(Place(cells[name], name)) for name in ("ctx_factory", "func"))
    return BoundMethod(BoundMethod(within, next(read)), next(read))


generators.WRAPPERS |= {
    code: _decorated_generator
    for code in _wrap_generator.__code__.co_consts
    if inspect.iscode(code)
}


def _is_only_path() -> bool:
    """Whether all that is evaluated later has come through here, and only once."""
    nodes = [node for node in stage().node.chain() if node.parent is not None]
    has_forked = any(node.block.args or node.parent.children for node in nodes if node.parent)
    return session().outside.in_entry_function and not has_forked


@implements(torch.is_grad_enabled)
def _is_grad_enabled() -> bool:
    for block in mode_blocks.OPEN.get():
        block.was_asked = True
    return gradients().is_enabled()
