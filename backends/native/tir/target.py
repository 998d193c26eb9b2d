"""Describes the target processor, as far as schedules need to know it."""

import functools
import platform
import sys
from dataclasses import dataclass, field, replace

from tensorscript.backends.native.tir.nodes import item_size
from tensorscript.backends.runtime.processor import missing_features
from tensorscript.ir.errors import CompileError


@dataclass(frozen=True)
class Target:
    """An instruction set. `features` are what the processor needs, under LLVM's names.

    `extensions` are dot-product instructions that it has as well. Only code with narrow products
    is built for those, so that any other runs on more processors.
    """

    name: str
    triple: str
    cpu: str
    features: frozenset[str]
    vector_bytes: int
    registers: int
    l2_bytes: int = 512 << 10
    extensions: frozenset[str] = field(default=frozenset(), compare=False)

    def extended(self) -> "Target":
        """The instruction set that includes the extensions."""
        name = "+".join([self.name, *sorted(self.extensions)])
        return replace(
            self, name=name, features=self.features | self.extensions, extensions=frozenset()
        )

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_macos(self) -> bool:
        return "-apple-" in self.triple

    @property
    def is_elf(self) -> bool:
        return not self.is_macos

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store of 32-bit or 64-bit lanes is one instruction."""
        return "avx2" in self.features

    def lanes(self, dtype: str) -> int:
        """How many items fill a vector register."""
        return self.vector_bytes // item_size(dtype)


_X86 = "x86_64-unknown-linux-gnu"
_V1 = frozenset({"sse2"})
_V2 = _V1 | {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}

# Best first, within each architecture.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v4", _X86, "x86-64-v4", _V4, 64, 32, l2_bytes=1 << 20),
        Target("x86-64-v3", _X86, "x86-64-v3", _V3, 32, 16),
        Target("x86-64-v2", _X86, "x86-64-v2", _V2, 16, 16, l2_bytes=256 << 10),
        Target("aarch64", "aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}), 16, 32),
    )
}
MACOS = replace(TARGETS["aarch64"], name="arm64-macos", triple="arm64-apple-darwin", cpu="apple-m1")
EXTENSIONS = {
    "x86-64-v4": frozenset({"avx512bf16", "avx512vnni"}),
    "aarch64": frozenset({"dotprod"}),
    MACOS.name: frozenset({"dotprod"}),
}


@functools.cache
def host_target() -> Target:
    """The best instruction set that this machine runs."""
    system, machine = sys.platform, platform.machine()
    if (system, machine) == ("darwin", "arm64"):
        return MACOS
    for target in TARGETS.values():
        is_native = system == "linux" and target.triple.startswith(f"{machine}-")
        if is_native and not missing_features(target.features):
            return target
    raise CompileError(
        f"native code is not available for this system and processor ({system}, {machine})",
        "It needs Linux on x86-64-v2 or aarch64, or macOS on arm64. Use ts.script or "
        "ts.export_onnx here.",
    )


def target_named(name: str) -> Target:
    """The target "cpu", or an instruction set with any extensions, as in "aarch64+dotprod"."""
    if name == "cpu" or sys.platform not in ("linux", "darwin"):
        known = EXTENSIONS.get(host_target().name, frozenset())
        return replace(host_target(), extensions=known.difference(missing_features(known)))
    base, *extensions = name.split("+")
    if base not in TARGETS or not EXTENSIONS.get(base, frozenset()).issuperset(extensions):
        extended = ("+".join([it, *sorted(EXTENSIONS[it])]) for it in TARGETS if it in EXTENSIONS)
        choices = ", ".join(["cpu", *TARGETS, *extended])
        raise CompileError(f"unknown target {name!r}", f"Choose from {choices}.")
    return replace(TARGETS[base], extensions=frozenset(extensions))
