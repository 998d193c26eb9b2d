"""Compiles a graph to a host program and the kernels that it launches."""

import platform

import numpy as np

from tensorscript.backends.cpu.processor import Cpu
from tensorscript.backends.cuda import nvrtc
from tensorscript.backends.cuda.pipeline import prepare
from tensorscript.backends.cuda.processor import Gpu
from tensorscript.backends.cuda.source import Source
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.entry import export_program, refuse_python
from tensorscript.backends.native.host.metadata import metadata_of
from tensorscript.backends.native.host.program import Program
from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.generators import ADDRESS_CONSTANTS
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir.graph import Graph


def compile_graph(graph: Graph, target: str = "cuda") -> NativeCode:
    """Compile a graph for this machine's GPU, or one such as "sm_90". This changes the graph."""
    architecture, is_trusted = cuda.architecture(target), graph.is_trusted
    module = _host_module()
    with tir.building(module) as build:
        program, source = _lower(graph, module)
        cubin = nvrtc.compile_source(source.text(), architecture)
        code = build.object_code()
    metadata = metadata_of(program, is_trusted=is_trusted)
    metadata["kernel_count"] = source.kernel_count
    metadata["host_constants"] = [
        it for it in ADDRESS_CONSTANTS.values() if it in program.constants
    ]
    constants = {**program.constants, cuda.DEVICE_CODE: np.frombuffer(cubin, np.uint8)}
    features = tuple(sorted(module.target.features))
    return NativeCode(architecture, features, code, constants, metadata)


def kernel_text(graph: Graph) -> str:
    """The CUDA C of the graph's stages and kernels."""
    return _lower(graph.copy(), _host_module())[1].listing()


def _host_module() -> tir.Module:
    """The host program gains nothing from wide vectors, and should run beside any such GPU."""
    return tir.Module(tir.target_named("x86-64-v2" if platform.machine() == "x86_64" else "cpu"))


def _lower(graph: Graph, module: tir.Module) -> tuple[Program, Source]:
    refuse_python(graph)
    prepare(graph)
    gpu = Gpu(Cpu(module.target))
    program = Program(graph, gpu)
    with module:
        export_program(program)
    return program, gpu.source
