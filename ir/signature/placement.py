"""Where the program that is being compiled will run, and where its examples are."""

import enum
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tensorscript.ir.errors import CompileError

T = TypeVar("T")


class Place(enum.IntEnum):
    """Where Python has a tensor of a program for a GPU. One made of several has their greatest."""

    HOST = 1
    WITH_ARGUMENTS = 2  # on the GPU if any argument is, and otherwise on the host
    GPU = 3


@dataclass(frozen=True)
class Placement:
    """A program's device. `gpu` is that GPU's number, or None for the processor."""

    gpu: int | None = None
    has_host_tensors: bool = False  # among its arguments
    has_gpu_tensors: bool = False
    # Whether no target was named, so that the first sign of a GPU moves the program there.
    is_open: bool = False

    @property
    def is_mixed(self) -> bool:
        """Whether it is for a GPU, and has arguments both there and on the host."""
        return self.gpu is not None and self.has_gpu_tensors and self.has_host_tensors

    def takes(self, arguments: object) -> bool:
        """Whether these arguments are where this one's were."""
        given = placement_of(arguments)
        return replace(given, gpu=self.gpu) == self and given.gpu in (None, self.gpu)


class NeedsGpu(CompileError):
    """The program uses a GPU, but is not being built for one."""

    def __init__(self, what: str, gpu: int = 0) -> None:
        hint = 'Run it with ts.jit, or compile it with target="cuda". Or keep it on the CPU.'
        super().__init__(f"{what}, but the program is not being built for a GPU", hint)
        self.gpu = gpu


PLACEMENT: ContextVar[Placement | None] = ContextVar("placement", default=None)
# By its address, the host's copy of each storage on a GPU, and that storage.
_MIRRORS: ContextVar[dict[int, tuple[Any, Any]] | None] = ContextVar("mirrors", default=None)


def is_for_gpu() -> bool:
    return (PLACEMENT.get() or Placement()).gpu is not None


@contextmanager
def mirroring() -> Iterator[None]:
    """A block in which a tensor on a GPU can be read, through one copy of its storage."""
    token = _MIRRORS.set({})
    try:
        yield
    finally:
        _MIRRORS.reset(token)


@contextmanager
def building_for(placement: Placement) -> Iterator[None]:
    token = PLACEMENT.set(placement)
    try:
        with mirroring():
            yield
    finally:
        PLACEMENT.reset(token)


def kept_for(function: Callable[[], T]) -> Callable[[], T]:
    """The function, to be called later for the placement of now."""
    placement = PLACEMENT.get() or Placement()

    def call() -> T:
        with building_for(placement):
            return function()

    return call


def mirror_of(tensor: Any) -> Any:
    """The host's copy of a tensor on a GPU, which shares memory as that does, while `mirroring`."""
    if (mirrors := _MIRRORS.get()) is None:
        return tensor
    storage, empty = tensor.untyped_storage(), tensor.new_empty(0, device="cpu")
    if storage.data_ptr() not in mirrors:
        whole = tensor.new_empty(0, dtype=sys.modules["torch"].uint8).set_(
            storage, 0, [len(storage)], [1]
        )
        mirrors[storage.data_ptr()] = whole.cpu().untyped_storage(), storage
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return empty.set_(mirrors[storage.data_ptr()][0], *layout)


def stays_on_gpu(tensor: Any, name: str) -> bool:
    """Whether a tensor that the program reads is on its GPU. A build for the CPU takes a copy."""
    if not tensor.is_cuda:
        return False
    placement, index = PLACEMENT.get(), tensor.get_device()
    if placement is None or (placement.gpu is None and placement.is_open):
        raise NeedsGpu(f"{name} is on cuda:{index}", index)
    if placement.is_open and placement.gpu != index:
        raise CompileError(
            f"a program runs on one GPU, but {name} is on cuda:{index}",
            f"Move it to cuda:{placement.gpu}.",
        )
    return placement.gpu is not None


def placement_of(arguments: object) -> Placement:
    """An open placement, on the GPU of the first tensor among these that is on one."""
    torch = sys.modules.get("torch")
    if torch is None:
        return Placement(is_open=True)
    gpu, has_host_tensors, seen, pending = None, False, set[int](), [arguments]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, torch.Tensor):
            has_host_tensors |= not value.is_cuda
            gpu = value.get_device() if gpu is None and value.is_cuda else gpu
        elif isinstance(value, Mapping):
            pending += reversed([*value.values()])
        elif isinstance(value, list | tuple):
            pending += reversed(value) if not _holds_only_numbers(value) else ()
        elif not callable(value) and not isinstance(value, type(sys)):
            pending += getattr(value, "__dict__", {}).values()
    return Placement(gpu, has_host_tensors, gpu is not None, is_open=True)


def _holds_only_numbers(items: list[object] | tuple[object, ...]) -> bool:
    return {*map(type, items)} <= {bool, int, float, str}
