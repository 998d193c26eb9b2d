"""`torch.autograd.Function` and `vmap`, which wrap a user's function."""

from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import Mode, gradients
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(may_be_probed=False)


class _Context:
    """What `forward` keeps for a backward pass, which a compiled program never has."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        self._inputs = inputs

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        return tuple([isinstance(x, torch.Tensor) and x.requires_grad for x in self._inputs])

    def save_for_backward(self, *tensors: Any) -> None:
        pass

    save_for_forward = mark_dirty = mark_non_differentiable = save_for_backward
    set_materialize_grads = save_for_backward


def _takes_a_context(function: Any) -> bool:
    return function.setup_context is torch.autograd.Function.setup_context


@raw
def _run_forward(forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    tensors = [it for it in (*args, *kwargs.values()) if isinstance(it, Tensor)]
    last = stage().builder.block.last_op

    def run() -> Any:
        with gradients().switched(Mode.OFF, is_custom=True):
            result = invoke(forward, *args, **kwargs)
        is_idle = stage().builder.block.last_op is last
        if is_idle and type(result) is Tensor and result.kind == "torch":
            # It only passes a tensor on. PyTorch gives a view, which has the custom gradient.
            return prims.select(prims.unsqueeze(result, 0), 0, 0)
        return result

    return run() if gradients().mode is Mode.OFF else named("custom_gradient", tensors, [], run)


@implements(vars(torch.autograd.Function)["apply"].__func__)
@from_source
def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    if not _takes_a_context(cls):
        return _run_forward(cls.forward, *args, **kwargs)
    return _run_forward(cls.forward, _Context(args), *args, **kwargs)


@from_source
def _stacked(results: Any, dim: int) -> Any:
    if isinstance(results[0], torch.Tensor):
        return torch.stack(results, dim)
    return tuple([_stacked([r[part] for r in results], dim) for part in range(len(results[0]))])


@implements(torch.vmap)
@from_source
def _vmap(func: Any, in_dims: Any = 0, out_dims: int = 0) -> Any:
    """As a loop over the batch, which must not be empty."""

    def mapped(*args: Any, **kwargs: Any) -> Any:
        dims = in_dims if isinstance(in_dims, tuple) else (in_dims,) * len(args)
        pairs = tuple(zip(args, dims, strict=True))
        sizes = [x.size(dim) for x, dim in pairs if dim is not None]
        if min(sizes) != max(sizes):
            raise ValueError("vmap: the mapped dimensions must all have one size")
        results = []
        for index in range(sizes[0]):
            rows = [x if dim is None else x.select(dim, index) for x, dim in pairs]
            results.append(func(*rows, **kwargs))
        return _stacked(results, out_dims)

    return mapped
