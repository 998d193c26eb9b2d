"""Compiles a graph to a library for the Relax VM, on the CPU or on a CUDA GPU."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import relax
from tvm.support import cc
from xdsl.dialects.builtin import StringAttr

from tensorscript.backends.native.tir.build import require_room
from tensorscript.backends.native.tir.target import host_target, target_named
from tensorscript.backends.relax import gpu
from tensorscript.backends.relax.emitter import ANY, INT
from tensorscript.backends.relax.lowering import Lowering, layout_of
from tensorscript.backends.relax.module import finish, parameters_of
from tensorscript.backends.relax.pipeline import prepare
from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.boundary import may_be_absent
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import ASKS_DEVICE, Graph, leaf_spec
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef


@dataclass(frozen=True)
class Lowered:
    """A graph as a Relax module, with its weights and what its runner needs to know.

    `main` takes a log that starts with the weights, and the graph's inputs. It gives a tuple.
    """

    module: Any
    weights: dict[str, NDArray[Any]]
    metadata: dict[str, Any]


def lower(graph: Graph, *, streams: bool = True) -> Lowered:
    """Lower a graph to a Relax module. This changes the graph."""
    boundary = prepare(graph, streams=streams)
    low = Lowering(graph)
    low.log = relax.Var("log", ANY)
    inputs = parameters_of(graph, [f"input{i}" for i in range(len(graph.inputs))])
    low.values.update(zip(graph.inputs, inputs, strict=True))
    # The frames that a thread's stack has no room for count as used.
    if recurses := bool(graph.find_all(ops.CallOp.name)):
        low.depth = relax.Var("depth", INT)
    module = finish(
        low, [low.log, *inputs, *[low.depth] * recurses], lambda: low.block(graph.block)
    )
    weights = {
        key: np.require(graph.weights[key], requirements="C") for key in low.weight_positions
    }
    metadata = {
        "weights": list(weights),
        "unpack": {key: {"weight": key, "steps": []} for key in weights},
        "inputs": [layout_of(value.type) for value in graph.inputs],
        "argument_count": len(graph.inputs) - len(graph.schema.state.leaves),
        "outputs": [layout_of(value.type) for value in graph.outputs],
        **boundary,
        "recurses": recurses,
        "events": low.events,
        "uses_host": _uses_host(graph, low),
    }
    return Lowered(module, weights, metadata)


def _uses_host(graph: Graph, low: Lowering) -> bool:
    """Whether a call on a GPU copies a tensor to or from the host's memory."""
    crossing = [leaf_spec(value.type) for value in (*graph.inputs, *graph.outputs)]
    tensors = [
        part for spec in crossing for part in specs.walk(spec) if isinstance(part, specs.Tensor)
    ]
    return bool(
        graph.find_all(ops.ItemOp.name)
        or graph.schema.state.keys
        or may_be_absent(graph)
        or any(tensor.kind != "torch" for tensor in tensors)
        or any(isinstance(layout, dict | list) for e in low.events for layout in e["details"])
    )


def kernel_text(graph: Graph) -> str:
    """The Relax and TIR that the graph compiles to."""
    return str(lower(graph.copy()).module.script())


def compile_graph(graph: Graph, target: str = "cpu") -> NativeCode:
    """Compile a graph for the Relax VM.

    `target` is "cpu", an instruction set, "cuda" or a GPU's architecture. The graph changes.
    """
    on_gpu = cuda.is_target(target)
    name = gpu.architecture(target) if on_gpu else target_named(target).name
    processor = _oldest_host() if on_gpu else target_named(target)
    if processor.is_x86 != host_target().is_x86:
        raise CompileError(f"the relax back end cannot link for {name} on this machine")
    host = {"kind": "llvm", "mtriple": processor.triple, "mcpu": processor.cpu}
    if on_gpu:
        _refuse_known_devices(graph)
    lowered = lower(graph, streams=on_gpu)
    constants = dict(lowered.weights)
    if on_gpu:
        executable, device_code = gpu.build(lowered.module, name, {**host, "opt-level": 1})
        constants[cuda.DEVICE_CODE] = np.frombuffer(device_code, "uint8")
    else:
        executable = relax.build(lowered.module, tvm.target.Target(host))
    features = tuple(sorted(processor.features))
    return NativeCode(name, features, _linked(executable), constants, lowered.metadata)


def _refuse_known_devices(graph: Graph) -> None:
    """The front end takes every tensor to be on the CPU."""
    if isinstance(asked := graph.module.attributes.get(ASKS_DEVICE), StringAttr):
        raise CompileError(
            f"a program that is built for a GPU cannot {asked.data}",
            "Ask outside the program, and pass the answer in.",
        )
    for part in specs.walk(graph.schema.result):
        if (
            isinstance(part, specs.Constant)
            and ClassRef.of(type(part.value)).path == "torch:device"
        ):
            raise error_at(
                structure.terminator(graph.block),
                "a program that is built for a GPU cannot return a device",
                "Ask the tensor that it returns.",
            )


def _oldest_host() -> Any:
    """The host does little beside a GPU, so its code may as well run anywhere."""
    return target_named("x86-64-v2") if host_target().is_x86 else host_target()


def _linked(executable: Any) -> bytes:
    if cc.get_cc() is None:
        raise CompileError(
            "the relax back end needs a C compiler to link with, and found none",
            "Install gcc or clang, or name one in the environment variable CC.",
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.so")
        for module in executable.mod._collect_dso_modules():
            if module.kind == "llvm":
                require_room(module, folder)
        executable.export_library(str(path))
        return path.read_bytes()
