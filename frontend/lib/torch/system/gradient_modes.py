"""`torch.no_grad` and its kin, and the questions that a program asks about gradients."""

import types
from collections.abc import Callable
from typing import Any

import torch
from xdsl.ir import Block, BlockArgument, SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state.gradients import (
    LEFT,
    REQUIRES_GRAD_IS_UNKNOWN,
    Mode,
    gradients,
)
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import python_type
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.registry import attribute, from_source, implements, raw
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.syntax.try_with import Inert
from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import is_differentiable
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.errors import CompileError
from tensorscript.ir.locations import place_at
from tensorscript.ir.types import ListType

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

        return decorated

    def around(self, body: Callable[[], None]) -> None:
        _go_back(self)
        with gradients().switched(self._mode):
            body()


def _go_back(manager: GradientMode) -> None:
    if manager._before is not None:
        gradients().switch(manager._before)
        manager._before = None
        for left in manager._left:
            containers.set_field(gradients().setting, LEFT, left)


_OFF, _ON = GradientMode(Mode.OFF), GradientMode(Mode.ON)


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
        return _ON if mode is False else GradientMode(Mode.UNKNOWN)
    return _manager_or_decorated(_OFF, mode)


@implements(torch.set_grad_enabled)
@raw
def _set_grad_enabled(mode: Any) -> GradientMode:
    wanted = Mode.ON if mode is True else Mode.OFF if mode is False else Mode.UNKNOWN
    manager = GradientMode(wanted, gradients().mode)
    if not gradients().depth and session().outside.in_entry_function:
        setting = gradients().setting
        manager._left = (containers.get_field(setting, LEFT),)
        containers.set_field(setting, LEFT, None if gradients().is_callers(mode) else mode)
    gradients().switch(Mode.UNKNOWN)
    return manager


implements(torch.is_grad_enabled)(lambda: gradients().is_enabled())


@attribute(torch.Tensor, "requires_grad")
def _requires_grad(x: Tensor) -> bool:
    if x.dtype not in INEXACT:
        return False
    found = _Search(x.parts()[0].value)
    if not found.is_tracked and found.is_open and session().outside.may_track_gradients():
        raise CompileError(
            REQUIRES_GRAD_IS_UNKNOWN,
            "Ask it of a parameter, or call the program under `torch.no_grad()`.",
        )
    if not found.is_tracked:
        gradients().assumed_free |= found.arguments
    return found.is_tracked


@attribute(torch.Tensor, "is_leaf")
@from_source
def _is_leaf(x: Any) -> Any:
    return not x.requires_grad or _is_held(x)


@attribute(torch.Tensor, "grad_fn", "grad")
@from_source
def _gradient_attribute(x: Any) -> None:
    if x.requires_grad:
        _refuse_gradients()


def _is_held(x: Tensor) -> bool:
    source = session().outside.source_tensor(x.parts()[0].value)
    return source is not None and bool(source.is_leaf)


def _refuse_gradients() -> None:
    raise CompileError(
        "compiled code cannot read the gradient of a tensor that requires one",
        "Pass `x.grad` as an argument.",
    )


class _Search:
    """Follows a value back to the weights and arguments that it is computed from.

    It `is_open` where memory or a loop may bring it more than its operands show.
    """

    def __init__(self, start: SSAValue) -> None:
        self.is_tracked = self.is_open = False
        self.arguments: set[int] = set()
        *_, root = stage().node.chain()
        self._entry = root.block if session().outside.in_entry_function else None
        for _ in traverse([start], self._sources):
            if self.is_tracked:
                break
        if self.is_open and self._entry is not None:
            self.arguments.update(range(len(self._entry.args)))

    def _sources(self, value: SSAValue) -> list[SSAValue]:
        op = value.owner
        if not is_differentiable(value):
            return []
        if (source := session().outside.source_tensor(value)) is not None:
            self.is_tracked |= getattr(source, "requires_grad", False)
            return []
        if value in gradients().required:
            self.is_tracked |= gradients().required[value]
            return []
        if gradients().stops_at(value):
            return []
        if isinstance(value, BlockArgument) and op is self._entry:
            self.arguments.add(value.index)
            return []
        is_view = isinstance(op, ops.ViewOp | ops.ViewOrCopyOp | ops.GetOp | ops.ListOp)
        if not is_view and not gradients().may_record():
            if isinstance(op, Block | ops.RegionOp | ops.CallOp):
                gradients().assumed_plain[value] = place_at(stage().builder.location)
            return []
        is_plain = isinstance(op, ops.ValueOp | ops.CompositeOp)
        is_unknown = op in gradients().emitted[Mode.UNKNOWN]
        if isinstance(op, Block) or not is_plain or is_unknown or isinstance(value.type, ListType):
            self.is_open = True
            return []
        users = (use.operation for use in value.uses)
        self.is_open |= any(isinstance(it, ops.ViewOp) or getattr(it, "WRITES", 0) for it in users)
        return list(op.operands)
