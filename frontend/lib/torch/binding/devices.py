"""The `device` that a function is given, and the moves of a tensor between the host and a GPU."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.calls.devices import (
    are_arguments_on_gpu,
    is_on_gpu,
    place_of,
    placement,
)
from tensorscript.frontend.core.objects.rebinding import References, own_view, value_of
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.assumptions import AliasReview
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.errors import CompileError, SourcePlace
from tensorscript.ir.graph import ASKS_DEVICE, ASKS_GPU
from tensorscript.ir.signature.placement import NeedsGpu, Place


@functools.cache
def _device(place: Place, gpu: int | None) -> torch.device:
    """One object for each place, by which `device=x.device` is told from a named device."""
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


def _device_in(place: Place) -> torch.device:
    return _device(place, placement().gpu if is_on_gpu(place) else None)


def device_of(x: Any) -> torch.device:
    device = _device_in(_place_of(x))
    if placement().gpu is not None and isinstance(x, Tensor) and is_of_arguments(device):
        # An object of its own, by which what is put there follows this very tensor.
        device = torch.device(device.type, device.index)
        session().outside.read_devices[id(device)] = device, value_of(x)
    return device


def is_of_arguments(device: torch.device) -> bool:
    return (
        device is _device_in(Place.WITH_ARGUMENTS) or id(device) in session().outside.read_devices
    )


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


def _put(x: Tensor, place: Place | SSAValue | None) -> Tensor:
    session().outside.places.update({part.value: place for part in x.parts()})
    return x


def _chosen(device: Any) -> Place | SSAValue:
    """The tensor that the device was read from, if that follows the arguments, or its place."""
    read = session().outside.read_devices.get(id(device))
    return place_named(device) if read is None else read[1]


def placed(result: Any, device: Any, model: Any) -> Any:
    """A factory's new tensor, on this device or else on that of the tensor `model`."""
    if placement().gpu is None or not isinstance(result, Tensor):
        return result
    if isinstance(model, Tensor) and value_of(model) is value_of(result):
        return moved(result, device)
    if device is not None:
        return _put(result, _chosen(device))
    if isinstance(model, Tensor):
        return _put(result, value_of(model))
    # A stand-in names no device for the tensors that it makes on its way.
    return result if session().frames[-1].definition.is_ours else _put(result, None)


def moved(x: Tensor, device: Any) -> Tensor:
    """The tensor on this device. Where Python would copy it for that, so does this."""
    wanted, given = None if device is None else place_named(device), placement()
    if wanted is None or given.gpu is None:
        return x
    place, chosen = _place_of(x), _chosen(device)
    may_differ = given.is_mixed and isinstance(chosen, SSAValue) and chosen is not value_of(x)
    if wanted is place and not may_differ:
        return x
    if Place.WITH_ARGUMENTS not in (place, wanted):
        return _put(prims.clone(x), chosen)
    other = wanted if place is Place.WITH_ARGUMENTS else place
    copies = given.has_gpu_tensors if other is Place.HOST else given.has_host_tensors
    made = own_view(prims.clone(x) if copies else x)
    stage().assumptions.append(
        AliasReview(_Move(value_of(x), value_of(made), session().chain()).review)
    )
    return _put(made, chosen)


@dataclass(frozen=True)
class _Move:
    """A move that copies or not, depending on where the arguments are."""

    source: SSAValue
    result: SSAValue
    chain: list[SourcePlace]

    def review(self, aliases: AliasDb) -> None:
        """If the program could tell, it takes arguments only from where its examples were."""
        if not aliases.knows(self.result) or not self._shows(aliases):
            return
        if placement().is_mixed:
            raise CompileError(
                "with arguments on both the CPU and a GPU, whether this move copies is not known",
                "Move a `.clone()` of it, or move the argument before the call.",
                self.chain,
            )
        where = "".join(f" ({it.file}, line {it.line})" for it in self.chain[-1:])
        asked = StringAttr(f"write or return a tensor that a move may have copied{where}")
        key = ASKS_GPU if are_arguments_on_gpu() else ASKS_DEVICE
        aliases.graph.module.attributes.setdefault(key, asked)

    def _shows(self, aliases: AliasDb) -> bool:
        flow, move = References(aliases, with_views=True), self.result.owner
        assert isinstance(move, Operation)
        origins, moved_views = flow.origins(self.source), flow.holders([self.result])
        is_given = any(map(flow.is_from_outside, origins))
        is_returned = not moved_views.isdisjoint(aliases.graph.outputs)
        if is_given and is_returned and not placement().is_mixed:
            return True
        shared = flow.holders(origins)
        users = {use.operation for it in shared | moved_views for use in it.uses if not use.index}
        is_written = any(
            isinstance(op, ops.WriteOp | ops.ScatterOp) and aliases.spans[op] > aliases.spans[move]
            for op in users.intersection(aliases.spans)
        )
        return is_written and (is_given or flow.is_used_after(shared, self.result))
