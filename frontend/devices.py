"""Whether the program that is being read is to run on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

FOR_GPU: ContextVar[bool] = ContextVar("for_gpu", default=False)


@contextmanager
def building_for(*, gpu: bool) -> Iterator[None]:
    token = FOR_GPU.set(gpu)
    try:
        yield
    finally:
        FOR_GPU.reset(token)
