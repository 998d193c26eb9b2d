"""The base of `torch.distributions`. The distributions themselves compile from their source."""

from typing import Any

import torch
from torch.distributions import Distribution, constraints, utils

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state.values import UNBOUND
from tensorscript.frontend.staging.registry import from_source, implements, raw

FAMILY = StandInFamily(may_be_probed=False)


@raw
def _is_deferred(distribution: Any, name: str) -> bool:
    """Whether a parameter, such as the `probs` beside given `logits`, is not computed yet."""
    is_lazy = isinstance(getattr(distribution.cls, name, None), utils.lazy_property)
    return is_lazy and containers.get_field(distribution, name) is UNBOUND


@implements(Distribution.__init__)
@from_source
def _initialise(
    self: Any, batch_shape: Any = (), event_shape: Any = (), validate_args: Any = None
) -> None:
    self._batch_shape, self._event_shape = torch.Size(batch_shape), torch.Size(event_shape)
    if validate_args is not None:
        self._validate_args = validate_args
    if self._validate_args:
        for name, constraint in self.arg_constraints.items():
            is_checked = not isinstance(constraint, constraints._Dependent)
            if is_checked and not _is_deferred(self, name):
                _require_support(constraint, getattr(self, name))


@from_source
def _require_support(constraint: Any, value: Any) -> None:
    if not constraint.check(value).all():
        raise ValueError("a distribution was given a value outside its constraint")


@implements(Distribution._validate_sample)
@from_source
def _validate_sample(self: Any, value: Any) -> None:
    event = len(self._event_shape)
    if value.dim() < event or value.shape[value.dim() - event :] != self._event_shape:
        raise ValueError("the right-most sizes of the value must match event_shape")
    _require_support(self.support, value)


@implements(utils.lazy_property.__get__)
@from_source
def _computed_once(self: Any, instance: Any, obj_type: Any = None) -> Any:
    value = self.wrapped(instance)
    setattr(instance, self.wrapped.__name__, value)
    return value
