"""Carries out the streams and events of a CUDA build, on PyTorch's.

Relax uses memory again as soon as the host is done with it, and copies where Python only makes
a view. The program's own waits cover neither, so a stream that becomes current first waits for
the one before it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import tvm_ffi

from tensorscript.backends.runtime import cuda

STREAM_HOOK = "tensorscript.stream"
# Numbers beyond these share a stream or an event, which can only make a wait longer.
_STREAMS, _EVENTS = 32, 1024


class OneStream:
    """`Streams` for a program that stays on the default stream, whose work is in order already."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def current_device(self) -> int:
        return int(self._device.index)

    def device_count(self) -> int:
        return len(cuda.capabilities())

    def synchronize(self, *numbers: int) -> None:
        self._device.sync()

    synchronize_stream = synchronize_event = synchronize

    def _nothing(self, *numbers: int) -> None:
        pass

    def act(self, action: str, *numbers: int) -> int | None:
        result: int | None = getattr(self, action, self._nothing)(*numbers)
        return result

    def close(self) -> None:
        """End the call."""


class Streams(OneStream):
    """The streams of one call. `api` is `torch.cuda`, and `first` is the caller's stream."""

    def __init__(self, device: Any, api: Any, first: Any) -> None:
        super().__init__(device)
        self._api, self._first, self._current = api, first, first
        self._streams: dict[int, Any] = {}
        self._events: dict[int, Any] = {}
        self._switched = ExitStack()

    def _stream(self, number: int, priority: int = 0) -> Any:
        if number == 0:
            return self._first
        slot = number % _STREAMS
        # A stream's priority is known only once it is made current.
        if slot not in self._streams or (priority and self._streams[slot].priority != priority):
            self._streams[slot] = self._api.Stream(self.current_device(), priority)
        return self._streams[slot]

    def set_stream(self, number: int, priority: int) -> None:
        stream = self._stream(number, priority)
        if stream is not self._current:
            stream.wait_stream(self._current)
            self._current = stream
            self._switched.close()
            self._switched.enter_context(tvm_ffi.use_raw_stream(self._device, stream.cuda_stream))

    def wait_stream(self, number: int, other: int) -> None:
        self._stream(number).wait_stream(self._stream(other))

    def synchronize_stream(self, *numbers: int) -> None:
        self._stream(*numbers).synchronize()

    def record_event(self, number: int, event: int) -> None:
        self._events[event % _EVENTS] = self._stream(number).record_event()

    def wait_event(self, number: int, event: int) -> None:
        if event % _EVENTS in self._events:
            self._stream(number).wait_event(self._events[event % _EVENTS])

    def synchronize_event(self, *numbers: int) -> None:
        (event,) = numbers
        if event % _EVENTS in self._events:
            self._events[event % _EVENTS].synchronize()

    def synchronize(self, *numbers: int) -> None:
        self._api.synchronize(self.current_device())

    def close(self) -> None:
        self.set_stream(0, 0)
        self._switched.close()


_ACTIVE: ContextVar[OneStream] = ContextVar("streams")


@contextmanager
def running_on(streams: OneStream) -> Iterator[None]:
    token = _ACTIVE.set(streams)
    try:
        yield
    finally:
        _ACTIVE.reset(token)
        streams.close()


tvm_ffi.register_global_func(STREAM_HOOK, lambda *call: _ACTIVE.get().act(*call), override=True)
