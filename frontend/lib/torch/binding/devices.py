"""The `device` that a function is given, and the moves of a tensor between the host and a GPU."""

import functools
from typing import Any

import torch

from tensorscript.frontend.core.calls.devices import is_on_gpu, place_of, placement
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.placement import NeedsGpu, Place


@functools.cache
def _device(place: Place, gpu: int | None) -> torch.device:
    """One object for each place, by which `device=x.device` is told from a named device."""
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


def _device_in(place: Place) -> torch.device:
    return _device(place, placement().gpu if is_on_gpu(place) else None)


def device_of(x: Any) -> torch.device:
    return _device_in(_place_of(x))


def is_of_arguments(device: torch.device) -> bool:
    return device is _device_in(Place.WITH_ARGUMENTS)


def told_device(x: Any) -> torch.device:
    """As `device_of`, for an answer that must still hold when the whole program has been read."""
    if placement().gpu is not None and isinstance(x, Tensor):
        session().outside.told_places[x.parts()[0].value] = _place_of(x)
    return device_of(x)


def _place_of(x: Any) -> Place:
    return place_of(x.parts()[0].value) if isinstance(x, Tensor) else Place.WITH_ARGUMENTS


def place_named(device: Any) -> Place:
    """The place that a `device` argument stands for, which must be one that the program has."""
    gpu = placement().gpu
    if is_of_arguments(device):
        return Place.WITH_ARGUMENTS
    found = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if found.type == "cpu":
        return Place.HOST
    if found.type != "cuda":
        raise CompileError(
            f"the device {device!r} is not supported in compiled code", "Use the CPU or CUDA."
        )
    if gpu is None:
        raise NeedsGpu(f"this puts a tensor on the device {str(found)!r}", found.index or 0)
    if found.index not in (None, gpu):
        raise CompileError(
            f"a program runs on one GPU, which is cuda:{gpu}, and cannot use {found}",
            "Compile a program for each GPU, and move tensors between their calls.",
        )
    return Place.GPU


def _put(x: Tensor, place: Place) -> Tensor:
    session().outside.places.update({part.value: place for part in x.parts()})
    return x


def placed(result: Any, device: Any, model: Any) -> Any:
    """A factory's new tensor, on this device or else on that of the tensor `model`."""
    if placement().gpu is None or not isinstance(result, Tensor):
        return result
    if device is None and not (isinstance(model, Tensor) and session().outside.places):
        return result
    place = _place_of(model) if device is None else place_named(device)
    return result if place is _place_of(result) else _put(prims.clone(result), place)


def moved(x: Tensor, device: Any) -> Tensor:
    """The tensor on this device. Where Python would copy it for that, so does this."""
    wanted, given = None if device is None else place_named(device), placement()
    if wanted is None or given.gpu is None or wanted is (place := _place_of(x)):
        return x
    if Place.WITH_ARGUMENTS in (place, wanted):
        other = wanted if place is Place.WITH_ARGUMENTS else place
        if not (given.has_gpu_tensors if other is Place.HOST else given.has_host_tensors):
            return _put(prims.select(prims.unsqueeze(x, 0), 0, 0), wanted)
    return _put(prims.clone(x), wanted)
