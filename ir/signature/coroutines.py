"""What an executor gives for the call of a stream: the call itself, to be run in steps."""

import enum
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol


class Point(enum.IntEnum):
    """The bits of a `ts.suspend`'s first operand, which say what is known of it."""

    # It gives no item. The call has returned its generator here.
    START = 1
    # Closing the stream here runs some of the program, such as a `finally` clause.
    CLEANS_UP = 2
    # An `except` clause or a context manager around it would see which exception is thrown.
    SEES_ERRORS = 4
    # The program may use the value that is sent.
    RECEIVES = 8
    # It is in a block that has changed one of PyTorch's settings, which the caller then sees.
    GRADIENTS_ON = 16
    GRADIENTS_OFF = 32
    INFERENCE_MODE = 64
    # Exactly one block sets the gradient mode here, and the last item came from inside it too.
    ONE_BLOCK = 128
    SAME_BLOCK = 256


# By a device and the name of autocast's dtype there, or None if it is switched off: one more bit.
AUTOCAST_BITS = {
    setting: 512 << at
    for at, setting in enumerate(
        itertools.product(("cpu", "cuda"), (None, "bfloat16", "float16", "float32"))
    )
}


class Stop(NamedTuple):
    """Where a step has ended, and the leaves of the item. With no point, those of the result."""

    point: int | None
    leaves: Sequence[Any]


class Coroutine(Protocol):
    """One call on flat values, which stops at each `ts.suspend`. One thread runs it at a time.

    The arrays and lists that have crossed in either direction stay shared with the caller.
    """

    # The ids of the lists that the last step has changed, even if it raised. None stands for any.
    changed: Collection[int] | None

    def step(self, given: Sequence[Any], edited: Sequence[list[Any]]) -> Stop:
        """Go on to the next stop.

        `given` are the results of the `ts.suspend` that it waits at, if any. `edited` are the
        lists that the caller has changed since the last step.
        """

    def holds(self, leaf: Any) -> bool:
        """Whether the call may still use this array or list."""

    def abandon(self) -> None:
        """Free all that it holds, without running any more of the program."""
