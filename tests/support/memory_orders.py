"""The order in memory of a result's tensors, for comparing with Python's."""

import numpy as np
import torch


def memory_orders(value):
    """For each tensor in a result, its long axes from the outermost in memory."""
    if isinstance(value, tuple | list | dict):
        return [*map(memory_orders, value.values() if isinstance(value, dict) else value)]
    if not isinstance(value, np.ndarray | torch.Tensor) or 0 in value.shape:
        return None
    steps = value.strides if isinstance(value, np.ndarray) else value.stride()
    axes = (axis for axis, size in enumerate(value.shape) if size > 1 and steps[axis])
    return sorted(axes, key=lambda axis: -abs(steps[axis]))
