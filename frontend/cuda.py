"""Counterparts of `torch.cuda`'s streams, events and devices. Compiled code runs their source.

In plain Python they keep the order of the program, and need no GPU.
"""

import itertools
import sys
import threading
from typing import Any


class Current(threading.local):
    """The current stream. Each thread has its own, and so has each compiled call."""

    number, priority = 0, 0


_CURRENT = Current()
_NUMBERS = itertools.count(1)


def current() -> Any:
    return _CURRENT


def new_number() -> int:
    return next(_NUMBERS)


def order(action: str, *numbers: int) -> None:
    """Order the device's work: a `ts.stream` in compiled code, and nothing in plain Python."""


def current_device() -> int:
    """The index of the GPU that the program runs on, or 0."""
    return 0


def device_count() -> int:
    """The number of GPUs. Outside a CUDA build it is PyTorch's answer, or 0 without PyTorch."""
    return int(sys.modules["torch"].cuda.device_count()) if "torch" in sys.modules else 0


def set_device(device: Any) -> None:
    """Check that this is the program's one GPU, and raise if not. A negative index does nothing."""
    if isinstance(device, str):
        device = int(device.partition(":")[2] or -1)
    index = device if device is None or isinstance(device, int) else device.index
    if index is not None and index >= 0 and index != current_device():
        raise RuntimeError("a program runs on one GPU. Load it once for each, with device=.")


class Event:
    """A point in a stream's work."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._number = new_number()

    def record(self, stream: "Stream | None" = None) -> None:
        order("record_event", _number_of(stream), self._number)

    def wait(self, stream: "Stream | None" = None) -> None:
        order("wait_event", _number_of(stream), self._number)

    def synchronize(self) -> None:
        order("synchronize_event", self._number)

    def query(self) -> bool:
        """Wait for the work before the event, and then return True."""
        self.synchronize()
        return True


class Stream:
    """A queue of work on the GPU. A lower `priority` runs sooner."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        set_device(device)
        self._number, self.priority = new_number(), priority

    @property
    def device_index(self) -> int:
        return current_device()

    def wait_stream(self, stream: "Stream") -> None:
        order("wait_stream", self._number, stream._number)

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def record_event(self, event: Event | None = None) -> Event:
        recorded = Event() if event is None else event
        recorded.record(self)
        return recorded

    def synchronize(self) -> None:
        order("synchronize_stream", self._number)

    def query(self) -> bool:
        """Wait for the stream's work, and then return True."""
        self.synchronize()
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._number == other._number

    def __hash__(self) -> int:
        return self._number


def _number_of(stream: Stream | None) -> int:
    number: int = current().number if stream is None else stream._number
    return number


def _existing(number: int, priority: int, device: Any) -> Stream:
    found = Stream(device, priority)
    found._number = number
    return found


def default_stream(device: Any = None) -> Stream:
    """The stream that the call starts on."""
    return _existing(0, 0, device)


def current_stream(device: Any = None) -> Stream:
    """The stream that work is being queued on."""
    return _existing(current().number, current().priority, device)


def set_stream(stream: Stream | None) -> None:
    """Make a stream the current one. None changes nothing."""
    if stream is not None:
        current().number, current().priority = stream._number, stream.priority
        order("set_stream", stream._number, stream.priority)


def synchronize(device: Any = None) -> None:
    """Wait for all the work on the GPU."""
    set_device(device)
    order("synchronize")


class stream:
    """Makes a stream the current one inside `with`."""

    def __init__(self, stream: Stream | None) -> None:
        self._stream = stream

    def __enter__(self) -> None:
        self._before = current_stream()
        set_stream(self._stream)

    def __exit__(self, *exception: object) -> None:
        if self._stream is not None:
            set_stream(self._before)


class device:
    """Checks, as `set_device` does, that the body of `with` runs on this GPU."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __enter__(self) -> None:
        set_device(self._device)

    def __exit__(self, *exception: object) -> None:
        pass


# The functions whose source is compiled.
COMPILED: tuple[Any, ...] = (
    set_device,
    _number_of,
    _existing,
    default_stream,
    current_stream,
    set_stream,
    synchronize,
)
