"""Chooses the device that a program is built for."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.driver.targets import target_names
from tensorscript.ir.signature.placement import PLACEMENT, NeedsGpu, Placement, building_for
from tensorscript.ir.signature.schema import Executor
from tensorscript.runtime.targets import BACKENDS

T = TypeVar("T")


def current_target() -> str:
    if (placement := PLACEMENT.get() or Placement()).gpu is None:
        return "cpu"
    present = cuda.capabilities()
    return f"sm_{present[placement.gpu]}" if placement.gpu < len(present) else "cuda"


def current_device() -> str | None:
    """The GPU that the program or its examples have named, if they have."""
    placement = PLACEMENT.get() or Placement()
    is_named = placement.gpu is not None and (placement.is_open or placement.has_gpu_tensors)
    return f"cuda:{placement.gpu}" if is_named else None


def runner_of(code: NativeCode) -> Executor:
    """What runs code that was built for the current placement."""
    return BACKENDS["tir"].runner(code, (PLACEMENT.get() or Placement()).gpu or 0)


def on_its_device(placement: Placement, target: object, build: Callable[[list[str]], T]) -> T:
    """Build for these targets. With none, take the GPU that the program or its examples use."""
    if target is not None:
        names = target_names(target)
        gpu = (placement.gpu or 0) if any(map(cuda.is_target, names)) else None
        with building_for(replace(placement, gpu=gpu, is_open=False)):
            return build(names)
    try:
        with building_for(placement):
            return build([current_target()])
    except NeedsGpu as error:
        if placement.gpu is not None or not cuda.capabilities():
            raise
        placement = replace(placement, gpu=error.gpu)
    with building_for(placement):
        return build([current_target()])
