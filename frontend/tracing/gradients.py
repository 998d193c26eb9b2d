"""Follows what traced code says of gradients, which reaches no proxy by itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tensorscript.frontend.core.state.gradients import Mode, values_of
from tensorscript.frontend.lib.torch.autograd.custom import apply
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.stop_gradients import refusing
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.tracing.proxies import TRACER, tracer

_APPLY = vars(torch.autograd.Function)["apply"].__func__
_MANAGERS = torch.no_grad, torch.enable_grad, torch.set_grad_enabled, torch.inference_mode


class TracedModes:
    """The gradient modes that one run has entered.

    PyTorch's own flag does not tell, since a trace runs under `no_grad`.
    """

    def __init__(self) -> None:
        self._entered: list[Mode] = []
        # Whether a plain call has set the mode, perhaps back to what the trace has shown it.
        self._is_set = False

    def mode(self, outer: Mode) -> Mode:
        """The mode of the traced code, if it was called in this one."""
        return Mode.UNKNOWN if self._is_set else self._entered[-1] if self._entered else outer

    @contextmanager
    def following(self) -> Iterator[None]:
        """A context for the run, in which PyTorch's managers and `Function.apply` report here."""
        with ExitStack() as patches:

            def patch(cls: type, name: str, replacement: object) -> None:
                patches.callback(setattr, cls, name, vars(cls)[name])
                setattr(cls, name, replacement)

            own = TRACER.get()
            for cls in _MANAGERS:
                patch(cls, "__enter__", _then(cls.__enter__, own, self._enter))
                patch(cls, "__exit__", _then(cls.__exit__, own, self._exit))
            setting = torch.set_grad_enabled
            patch(setting, "__init__", _then(setting.__init__, own, self._set))
            patch(torch.autograd.Function, "apply", classmethod(_applied))
            yield

    def _enter(self) -> None:
        self._entered.append(Mode.ON if torch.is_grad_enabled() else Mode.OFF)
        self._is_set = False

    def _exit(self) -> None:
        self._entered.pop()
        self._is_set = False

    def _set(self) -> None:
        self._is_set = True


def _then(method: Callable[..., Any], own: object, action: Callable[[], object]) -> Any:
    def followed(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        if TRACER.get() is own:
            action()
        return result

    return followed


def _applied(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """A trace sees only the `forward` of a function, so its gradient is refused."""
    result = _APPLY(cls, *args, **kwargs)
    if TRACER.get() is None:
        return result
    inputs = [it for it in (*args, *kwargs.values()) if isinstance(it, torch.Tensor)]
    return tree_map_only(
        torch.Tensor, lambda it: tracer().apply(_refused, cls.__name__, it, *inputs), result
    )


# Code that the evaluator compiles during a trace finds this in the place of `apply`.
implements(_applied)(apply)


def _refused(name: str, output: Tensor, *inputs: Tensor) -> Tensor:
    if output.dtype not in INEXACT:
        return output
    reason = f"a trace does not see the `backward` of {name}"
    hint = "Call it from a function under `@ts.script`."
    found = iter(refusing(reason, hint, values_of(inputs), values_of([output]), stage().builder))
    return output.each(lambda part: Tensor(next(found), part.shape, part.kind))
