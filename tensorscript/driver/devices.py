"""Chooses the device that a program is built for."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tensorscript.backends.runtime import cuda
from tensorscript.driver.targets import target_names
from tensorscript.ir.signature.placement import NeedsGpu, Placement, building_for

T = TypeVar("T")


def target_for(placement: Placement) -> str:
    if placement.gpu is None:
        return "cpu"
    present = cuda.capabilities()
    return f"sm_{present[placement.gpu]}" if placement.gpu < len(present) else "cuda"


def on_its_device(placement: Placement, target: object, build: Callable[[list[str]], T]) -> T:
    """Build for these targets. With none, take the GPU that the program or its examples use."""
    if target is not None:
        names = target_names(target)
        kinds = set(map(cuda.is_target, names))
        gpu = (placement.gpu or 0) if True in kinds else None
        with building_for(
            replace(placement, gpu=gpu, is_open=False, is_also_for_cpu=len(kinds) > 1)
        ):
            return build(names)
    try:
        with building_for(placement):
            return build([target_for(placement)])
    except NeedsGpu as error:
        if placement.gpu is not None or not cuda.capabilities():
            raise
        placement = replace(placement, gpu=error.gpu)
    with building_for(placement):
        return build([target_for(placement)])
