"""Reads `compile`'s `target` argument, and picks the back end's compiler."""

import sys
from typing import TYPE_CHECKING, Any

from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.driver.imports import importing_compiler
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef

if TYPE_CHECKING:
    from tensorscript.ir.graph import Graph


def compile_graph(graph: "Graph", target: str, backend: str) -> NativeCode:
    """The graph's code, from one of `runtime.targets.BACKENDS`. The graph is changed."""
    answers = _answers_of(graph)
    if "cuda" in answers and not cuda.is_target(target):
        raise CompileError(
            f"a program that was read for a GPU and is built for the CPU cannot {answers['cuda']}",
            "Compile it from its Python source, for the CPU alone.",
        )
    # Both import TVM, which a script or a program in the cache does without.
    if backend == "relax":
        from tensorscript.backends.relax import compiler as relax

        return relax.compile_graph(graph, target)
    if cuda.is_target(target):
        from tensorscript.backends.cuda import compiler as gpu
        from tensorscript.ir.graph import DRAWS_PLACE, RESULT_PLACES, RESULT_SOURCES, STORED_PLACES

        places = {
            name: [*map(int, getattr(graph.module.attributes.get(key), "data", ""))]
            for name, key in (
                ("result_places", RESULT_PLACES),
                ("stored_places", STORED_PLACES),
                ("draws_place", DRAWS_PLACE),
            )
        }
        behind = getattr(graph.module.attributes.get(RESULT_SOURCES), "data", "")
        sources = [[*map(int, it.split())] for it in behind.split(",")] if behind else []
        code = gpu.compile_graph(graph, target)
        code.metadata.update(places, answers=answers, result_sources=sources)
        return code
    with importing_compiler():
        from tensorscript.backends.cpu import compiler as cpu

    return cpu.compile_graph(graph, target)


def _answers_of(graph: "Graph") -> dict[str, str]:
    """By the kind of device that the program was told its arguments are on, what it had asked.

    A GPU's full name is there if the program was told its number.
    """
    from tensorscript.ir.graph import ASKS_DEVICE, ASKS_GPU, ASKS_INDEX, RESULT_PLACES

    attributes, answers = graph.module.attributes, {}
    if ASKS_INDEX in attributes:
        gpu, _, answers_to = getattr(attributes[ASKS_INDEX], "data", "").partition(" ")
        answers[gpu] = answers_to
    for part in specs.walk(graph.schema.result):
        value = part.value if isinstance(part, specs.Constant) else None
        if ClassRef.of(type(value)).path == "torch:device":
            if RESULT_PLACES not in attributes:
                answers[str(value).partition(":")[0]] = "return a device"
            if ":" in str(value):
                answers[str(value)] = "return a device"
    for kind, key in (("cpu", ASKS_DEVICE), ("cuda", ASKS_GPU)):
        if key in attributes:
            answers[kind] = getattr(attributes[key], "data", "")
    return answers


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
