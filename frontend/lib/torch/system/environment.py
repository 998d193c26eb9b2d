"""PyTorch's queries about its environment, which its own Python code makes."""

from collections.abc import Callable
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.torch.binding.parameters import unsupported
from tensorscript.frontend.staging.registry import from_source, implements, pure, raw
from tensorscript.frontend.syntax.try_with import INERT
from tensorscript.ir.signature.placement import is_for_gpu

FAMILY = StandInFamily(may_be_probed=False)


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


# A compiled program has no tensor subclasses, no tracer, no autocast and no fused fast paths.
implements(
    torch.overrides.has_torch_function,
    torch.overrides.has_torch_function_unary,
    torch.overrides.has_torch_function_variadic,
    torch.backends.mha.get_fastpath_enabled,
    torch.are_deterministic_algorithms_enabled,
    torch.is_autocast_enabled,
    torch._C._is_any_autocast_enabled,
    torch._C._are_functorch_transforms_active,
)(_answer(False))
implements(torch._C._get_tracing_state, torch._C._log_api_usage_once)(_answer(None))
pure(
    torch._C._get_cudnn_enabled, torch.nn._reduction.get_enum, torch.nn._reduction.legacy_get_string
)


def _require_no_autocast(device: Any, enabled: bool) -> None:
    """Autocast for a device that the program does not use does nothing to its tensors."""
    if (device == "cpu" or (device == "cuda" and is_for_gpu())) and enabled is not False:
        raise unsupported("autocast", "Convert the weights and inputs with `.bfloat16()`.")


@implements(torch.autocast.__enter__)
@from_source
def _enter_autocast(self: Any) -> Any:
    _require_no_autocast(self.device, self._enabled)
    return self


implements(torch.profiler.record_function)(raw(lambda name, args=None: INERT))
