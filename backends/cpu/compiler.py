"""Compiles a graph to one module of object code."""

from tensorscript.backends.cpu.pipeline import prepare
from tensorscript.backends.cpu.processor import Cpu
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.entry import export_program, refuse_python
from tensorscript.backends.native.host.metadata import metadata_of
from tensorscript.backends.native.host.program import Program
from tensorscript.backends.native.passes.narrow_operations import NarrowConvOp, NarrowMatmulOp
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir.graph import Graph


def compile_graph(graph: Graph, target: str = "cpu", *, with_sites: bool = False) -> NativeCode:
    """Compile a graph to native code. This changes the graph.

    `target` is "cpu" for this machine, or an instruction set. Code `with_sites` can be sampled
    for a profile.
    """
    is_trusted = graph.is_trusted
    module, _ = _prepared(graph, target)
    with tir.building(module) as build:
        program = _lower(graph, module, with_sites)
        metadata = metadata_of(program, is_trusted=is_trusted)
        code = build.object_code()
    features = tuple(sorted(module.target.features))
    return NativeCode(module.target.name, features, code, program.constants, metadata)


def kernel_text(graph: Graph, target: str = "cpu") -> str:
    """The graph's kernels as they are planned, and then the code that it compiles to."""
    module, notes = _prepared(graph := graph.copy(), target)
    program = _lower(graph, module)
    head = "".join(f"# {note}\n" for note in [*notes, *program.notes])
    return head + "\n\n".join([*program.kernels, tir.listing(module, "tir")])


def _prepared(graph: Graph, name: str) -> tuple[tir.Module, list[str]]:
    """Rewrite the graph. Gives an empty module for its code, and the rewrites' notes."""
    target = tir.target_named(name)
    refuse_python(graph)
    notes = prepare(graph, target)
    is_narrow = any(isinstance(op, NarrowMatmulOp | NarrowConvOp) for op in graph.module.walk())
    return tir.Module(target.extended() if is_narrow else target), notes


def _lower(graph: Graph, module: tir.Module, with_sites: bool = False) -> Program:
    program = Program(graph, Cpu(module.target), with_sites=with_sites)
    with module:
        export_program(program)
    return program
