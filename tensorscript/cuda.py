"""The public names of streams, events and devices, which match those in `torch.cuda`."""

from tensorscript.frontend.cuda import (
    Event,
    Stream,
    current_device,
    current_stream,
    default_stream,
    device,
    device_count,
    set_device,
    set_stream,
    stream,
    synchronize,
)

__all__ = [
    "Event",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "set_device",
    "set_stream",
    "stream",
    "synchronize",
]
