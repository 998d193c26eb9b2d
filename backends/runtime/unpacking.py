"""Gets a weight back from the layout that kernels read, so that it is kept only once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# JSON data. Each step is ["transpose", axes], ["reshape", sizes], ["crop", sizes], or
# ["widen", []], which makes float32 of float16, or of its own upper halves in uint16.
Steps = Sequence[Sequence[Any]]


def unpacked(values: NDArray[Any], steps: Steps) -> NDArray[Any]:
    """The weight that results from undoing its packing, step by step.

    No step makes more elements than it is given. A malformed step raises ValueError.
    """
    for action, numbers in steps:
        if action == "transpose":
            values = values.transpose(numbers)
        elif action == "reshape":
            values = values.reshape(numbers)
        elif action == "crop" and len(numbers) == values.ndim:
            values = values[tuple(slice(size) for size in numbers)]
        elif action == "widen" and values.dtype == "uint16":
            values = np.left_shift(values, 16, dtype="uint32").view("float32")
        elif action == "widen" and values.dtype == "float16":
            values = values.astype("float32")
        else:
            raise ValueError(f"cannot {action} an array of shape {values.shape} by {numbers}")
    return values
