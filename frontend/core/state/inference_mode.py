"""Whether the code that is being evaluated is inside `torch.inference_mode`.

To the program that is only `no_grad`. A stream's caller sees the difference, between two items.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_ON = ContextVar("inference_mode", default=False)


@contextmanager
def switched(is_on: bool) -> Iterator[None]:
    token = IS_ON.set(is_on)
    try:
        yield
    finally:
        IS_ON.reset(token)
