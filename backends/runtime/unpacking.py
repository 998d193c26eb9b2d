"""Gets a weight back from the layout that kernels read, so that it is kept only once."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

# JSON data. Each step is ["transpose", axes], ["reshape", sizes] or ["crop", sizes].
Steps = Sequence[Sequence[Any]]


def unpacked(values: NDArray[Any], steps: Steps) -> NDArray[Any]:
    """No step makes more elements than it is given. A malformed one raises ValueError."""
    for action, numbers in steps:
        if action == "transpose":
            values = values.transpose(numbers)
        elif action == "reshape":
            values = values.reshape(numbers)
        elif action == "crop" and len(numbers) == values.ndim:
            values = values[tuple(slice(size) for size in numbers)]
        else:
            raise ValueError(f"cannot {action} an array of shape {values.shape} by {numbers}")
    return values
