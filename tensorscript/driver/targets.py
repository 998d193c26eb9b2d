"""Reads `compile`'s `target` argument, and picks the back end's compiler."""

import sys
from typing import TYPE_CHECKING, Any

from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir.errors import ArgumentError

if TYPE_CHECKING:
    from tensorscript.ir.graph import Graph


def compile_graph(graph: "Graph", target: str, backend: str) -> NativeCode:
    """The graph's code, from one of `runtime.targets.BACKENDS`. The graph is changed."""
    # Both import TVM, which a script or a program in the cache does without.
    if backend == "relax":
        from tensorscript.backends.relax import compiler as relax

        return relax.compile_graph(graph, target)
    if cuda.is_target(target):
        from tensorscript.backends.cuda import compiler as gpu

        return gpu.compile_graph(graph, target)
    from tensorscript.backends.cpu import compiler as cpu

    return cpu.compile_graph(graph, target)


def target_names(target: Any) -> list[str]:
    """The back ends' names for a target, or for each in a list."""
    targets = target if isinstance(target, list | tuple) else [target]
    if not targets:
        raise ArgumentError("target is an empty list")
    return list(dict.fromkeys(map(_name_of, targets)))


def _name_of(target: Any) -> str:
    if isinstance(target, str):
        return target
    tvm = sys.modules.get("tvm")
    if tvm is None or not isinstance(target, tvm.target.Target):
        raise ArgumentError(f"a target is a name or a TVM target, but got {target!r:.60}")
    if target.kind.name == "cuda":
        return str(target.attrs.get("arch", "cuda"))
    if target.kind.name != "llvm":
        raise ArgumentError(f"a TVM target must be of kind llvm or cuda, but got {target}")
    return _instruction_set_within(target)


def _instruction_set_within(target: Any) -> str:
    """The best of our instruction sets that the processor of an LLVM target runs."""
    from tvm.target import codegen

    from tensorscript.backends.native.tir.target import TARGETS

    system = str(codegen.llvm_get_system_triple())
    triple = str(target.attrs.get("mtriple", system))
    if triple == system and not {"mcpu", "mattr"} & set(target.attrs):
        return "cpu"
    features = set(map(str, codegen.llvm_get_cpu_features(target)))
    for name, ours in TARGETS.items():
        if ours.triple.split("-")[0] == triple.split("-")[0] and ours.features <= features:
            return name
    raise ArgumentError(f"the TVM target {target} runs none of {', '.join(TARGETS)}")
