"""`FakeQuantize` layers and observers. In a snapshot, a disabled observer leaves no state."""

import copy
from typing import Any

import torch
from torch.ao.quantization import (
    FakeQuantize,
    FusedMovingAvgObsFakeQuantize,
    MovingAveragePerChannelMinMaxObserver,
    PerChannelMinMaxObserver,
)

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects.attributes import get_attribute
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.torch.quantization.fake import require_called_before
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(may_be_probed=False)


def _require_sized(observer: Any) -> None:
    """This comes before the buffers become weights, after which PyTorch could not resize them."""
    if isinstance(observer, PerChannelMinMaxObserver):
        require_called_before(observer.min_val.numel())


def _are_constants(module: Any) -> bool:
    """Whether the program leaves all its buffers alone. It starts again if it writes one."""
    held = (get_attribute(it, name) for it in module.modules() for name in it._buffers)
    weights = session().outside.weight_values
    return all(isinstance(it, Tensor) and it.value in weights for it in held)


def _keeps_its_parameters(module: Any) -> bool:
    """The fused layer derives them from the observed range on each call."""
    if not isinstance(module, FusedMovingAvgObsFakeQuantize):
        return True
    tried = copy.deepcopy(module).cpu()
    tried.forward(
        torch.zeros([1] * (module.ch_axis * module.is_per_channel) + [len(tried.scale), 1])
    )
    pairs = (tried.scale, module.scale), (tried.zero_point, module.zero_point)
    return all(torch.equal(new, old.cpu()) for new, old in pairs)


@raw
def _rounds(module: Any) -> bool | None:
    """Whether it rounds, or None unless that and its parameters are fixed."""
    if not isinstance(module, FakeQuantize):
        return None
    _require_sized(module.activation_post_process)
    if session().outside.is_live:
        return None
    if module.observer_enabled[0] or not (_are_constants(module) and _keeps_its_parameters(module)):
        return None
    return bool(module.fake_quant_enabled[0] == 1)


@from_source
def _forward(original: Any, self: Any, x: Any) -> Any:
    rounds = _rounds(self)
    if rounds is None:
        return original(self, x)
    if not rounds:
        return x.clone() if isinstance(self, FusedMovingAvgObsFakeQuantize) else x
    bounds = self.activation_post_process.quant_min, self.activation_post_process.quant_max
    if self.is_per_channel:
        parameters = self.scale, self.zero_point, self.ch_axis
        return torch.fake_quantize_per_channel_affine(x, *parameters, *bounds)
    return torch.fake_quantize_per_tensor_affine(x, self.scale, self.zero_point, *bounds)


def _define_forward(forward: Any) -> None:
    original = from_source(forward)
    implements(forward)(lambda self, X: _forward(original, self, X))


_define_forward(FakeQuantize.forward)
_define_forward(FusedMovingAvgObsFakeQuantize.forward)


def _define_per_channel_observer(forward: Any) -> None:
    original = from_source(forward)

    @implements(forward)
    def observe(self: Any, x_orig: Tensor) -> Any:
        _require_sized(self)
        return original(self, x_orig)


_define_per_channel_observer(PerChannelMinMaxObserver.forward)
_define_per_channel_observer(MovingAveragePerChannelMinMaxObserver.forward)
