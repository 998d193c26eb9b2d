"""`torch.cuda`'s streams, events and devices, which compile as their counterparts do."""

from typing import Any, NoReturn

import torch

from tensorscript.frontend import cuda
from tensorscript.frontend.core.calls.devices import note_device_question, note_index_question
from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.python import objects
from tensorscript.frontend.lib.torch.binding.devices import device_of, is_of_arguments, told_device
from tensorscript.frontend.lib.torch.tensor.conversion import legacy_type
from tensorscript.frontend.staging.registry import (
    METHODS,
    attribute,
    call,
    implements,
    method,
)
from tensorscript.ir.errors import CompileError

FAMILY = StandInFamily(may_be_probed=False)


def _stand_in(name: str, twin: Any) -> None:
    implements(getattr(torch.cuda, name))(lambda *args, **kwargs: call(twin, *args, **kwargs))


for _name in ("Stream", "Event", "stream", "device", "synchronize", "device_count"):
    _stand_in(_name, getattr(cuda, _name))
for _name in ("current_stream", "default_stream", "set_stream", "current_device", "set_device"):
    _stand_in(_name, getattr(cuda, _name))
_stand_in("StreamContext", cuda.stream)
objects.ALSO_INSTANCE_OF.update({cuda.Stream: torch.cuda.Stream, cuda.Event: torch.cuda.Event})

# Compiled code frees nothing that a stream still uses.
method(torch.Tensor, "record_stream")(lambda tensor, stream: None)


def _refuse(twin: type, name: str) -> None:
    @attribute(twin, name)
    def refused(value: Any) -> NoReturn:
        raise CompileError(
            f"{twin.__name__}.{name} is not supported in compiled code", "Use it around the call."
        )


for _name in ("device", "device_type", "stream_id", "cuda_stream", "__enter__"):
    _refuse(cuda.Stream, _name)
for _name in ("device", "cuda_event", "elapsed_time", "ipc_handle"):
    _refuse(cuda.Event, _name)


@attribute((torch.cuda.Stream, torch.cuda.Event), "_number", "synchronize", "query")
@attribute(torch.cuda.Stream, "wait_stream", "wait_event", "record_event")
@attribute(torch.cuda.Event, "record", "wait")
def _made_outside(value: Any) -> NoReturn:
    raise CompileError(
        "compiled code cannot use a stream or an event that PyTorch made outside it",
        "Make it inside the program, or with `ts.cuda.Stream()` or `ts.cuda.Event()`.",
    )


def _asked(value: Any, question: str) -> torch.device:
    """The device that a question about a tensor or a device is about."""
    device = value if isinstance(value, torch.device) else told_device(value)
    if is_of_arguments(device):
        note_device_question(question)
    return device


def _index(value: Any, question: str) -> int | None:
    index: int | None = _asked(value, question).index
    if index is not None:
        note_index_question(question)
    return index


def _get_device(tensor: Any) -> int:
    return -1 if (index := _index(tensor, "call get_device()")) is None else index


def _type_name(tensor: Any) -> str:
    name: str = legacy_type(tensor)
    is_cuda = _asked(tensor, "call type()").type == "cuda"
    return name.replace("torch.", "torch.cuda.") if is_cuda else name


attribute(torch.Tensor, "device")(device_of)
attribute(torch.Tensor, "is_cuda")(lambda x: _asked(x, "read .is_cuda").type == "cuda")
attribute(torch.Tensor, "is_cpu")(lambda x: _asked(x, "read .is_cpu").type == "cpu")
attribute(torch.device, "type")(lambda device: _asked(device, "read .type").type)
attribute(torch.device, "index")(lambda device: _index(device, "read .index"))
METHODS[torch.Tensor, "get_device"].insert(0, _get_device)
METHODS[torch.Tensor, "type"].insert(0, _type_name)
