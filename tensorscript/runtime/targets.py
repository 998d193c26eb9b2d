"""The back ends, the targets that each builds for, and the choice of what to run here."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tensorscript.archive.contents import Build
from tensorscript.backends.runtime import cuda, processor
from tensorscript.backends.runtime.abi import ABI_VERSION
from tensorscript.backends.runtime.native import NativeCode, NativeRunner
from tensorscript.backends.runtime.tvm_import import import_tvm
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.schema import Executor


@dataclass(frozen=True)
class Backend:
    """A back end as the run time knows it: its kinds of device, and how to link its code."""

    devices: tuple[str, ...]
    # From the code, and the number of the GPU that it is to run on, if it is for one.
    runner: Callable[[NativeCode, int], Executor]


def _native_runner(code: NativeCode, gpu: int) -> Executor:
    if cuda.is_target(code.target):
        from tensorscript.backends.runtime.cuda.runner import CudaRunner

        return CudaRunner(code, gpu)
    return NativeRunner(code)


def _relax_runner(code: NativeCode, gpu: int) -> Executor:
    # These import TVM, which the default back end's code does without.
    import_tvm()
    from tensorscript.backends.runtime.relax.vm import RelaxRunner

    return RelaxRunner(code)


def _runs_here(code: NativeCode, gpu: int) -> bool:
    if cuda.is_target(code.target) and not cuda.runs(code.target, gpu):
        return False
    lacking = processor.missing_features(code.features)
    return not lacking and processor.has_system_format(code.object_code)


# A device's default is the first that builds for it.
BACKENDS = {
    "tir": Backend(("cpu", "cuda"), _native_runner),
    "relax": Backend(("cpu",), _relax_runner),
}


def device_of(target: str) -> str:
    return "cuda" if cuda.is_target(target) else "cpu"


def split_device(device: str | None) -> tuple[str | None, int]:
    """The kind of a device such as "cuda:1", and its number."""
    if device is None:
        return None, 0
    if not isinstance(device, str) or not re.fullmatch(r"cpu|cuda(:[0-9]+)?", device):
        raise ArgumentError(f'device must be None, "cpu", "cuda" or "cuda:N", but got {device!r}')
    kind, _, number = device.partition(":")
    return kind, int(number or 0)


def backend_for(target: str, requested: str | None = None) -> str:
    """The name of the back end that builds for `target`."""
    if requested is not None and requested not in BACKENDS:
        raise ArgumentError(f"unknown backend {requested!r}: choose from {', '.join(BACKENDS)}")
    for name, backend in BACKENDS.items():
        if requested in (None, name) and device_of(target) in backend.devices:
            return name
    which = "no back end builds" if requested is None else f"backend {requested!r} does not build"
    raise ArgumentError(f"{which} for the target {target!r}")


def is_current(build: Build) -> bool:
    backend, device = BACKENDS.get(build.backend), device_of(build.code.target)
    return backend is not None and device in backend.devices and build.runtime == ABI_VERSION


def best_build(builds: Iterable[Build], device: str | None = None) -> Build | None:
    """Of those that this machine can run, the one that uses most of its features."""
    kind, gpu = split_device(device)
    usable = [
        build
        for build in builds
        if kind in (None, device_of(build.code.target))
        and is_current(build)
        and _runs_here(build.code, gpu)
    ]
    return max(usable, key=lambda build: len(build.code.features), default=None)
