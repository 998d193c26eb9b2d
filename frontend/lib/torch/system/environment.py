"""PyTorch's queries about its environment, which its own Python code makes."""

from collections.abc import Callable
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.staging.registry import implements, pure, raw
from tensorscript.frontend.syntax.try_with import INERT

FAMILY = StandInFamily(may_be_probed=False)


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


# A compiled program has no tensor subclasses, no tracer and no fused fast paths.
implements(
    torch.overrides.has_torch_function,
    torch.overrides.has_torch_function_unary,
    torch.overrides.has_torch_function_variadic,
    torch.backends.mha.get_fastpath_enabled,
    torch.are_deterministic_algorithms_enabled,
    torch._C._are_functorch_transforms_active,
)(_answer(False))
implements(torch._C._get_tracing_state, torch._C._log_api_usage_once)(_answer(None))
pure(
    torch._C._get_cudnn_enabled, torch.nn._reduction.get_enum, torch.nn._reduction.legacy_get_string
)


implements(torch.profiler.record_function)(raw(lambda name, args=None: INERT))
