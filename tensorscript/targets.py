"""The back ends, the targets that each builds for, and the choice of what to run here."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tensorscript.archive.contents import Build
from tensorscript.backends.runtime import processor
from tensorscript.backends.runtime.native import NativeCode, NativeRunner
from tensorscript.fingerprints import runtime_fingerprint
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.schema import Runner


@dataclass(frozen=True)
class Backend:
    devices: tuple[str, ...]
    # The module with `compile_graph(graph, target) -> NativeCode` and `kernel_text(graph)`.
    # It is named, not imported, because loading must not import a compiler.
    compiler_module: str
    runner: Callable[[NativeCode], Runner]
    runs_here: Callable[[NativeCode], bool]

    def compiler(self) -> Any:
        return importlib.import_module(self.compiler_module)


def _suits_processor(code: NativeCode) -> bool:
    lacking = processor.missing_features(code.features)
    return not lacking and processor.has_system_format(code.object_code)


# A device's default is the first that builds for it.
BACKENDS = {
    "tir": Backend(("cpu",), "tensorscript.backends.cpu.compiler", NativeRunner, _suits_processor),
}


def device_of(target: str) -> str:
    return "cuda" if target == "cuda" or target.startswith("sm_") else "cpu"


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
    return build.backend in BACKENDS and build.runtime == runtime_fingerprint()


def best_build(builds: Iterable[Build], device: str | None = None) -> Build | None:
    """Of those that this machine can run, the one that uses most of its features."""
    usable = [
        build
        for build in builds
        if device in (None, device_of(build.code.target))
        and is_current(build)
        and BACKENDS[build.backend].runs_here(build.code)
    ]
    return max(usable, key=lambda build: len(build.code.features), default=None)
