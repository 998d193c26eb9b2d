"""Compiles a graph to a library for the Relax VM."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import relax
from tvm.support import cc

from tensorscript.backends.native.tir.llvm import require_room
from tensorscript.backends.native.tir.target import host_target, target_named
from tensorscript.backends.relax.emitter import ANY, INT
from tensorscript.backends.relax.lowering import Lowering, layout_of
from tensorscript.backends.relax.module import finish, parameters_of
from tensorscript.backends.relax.pipeline import prepare
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import Graph


@dataclass(frozen=True)
class Lowered:
    """A graph as a Relax module, with its weights and what its runner needs to know.

    `main` takes a log that starts with the weights, and the graph's inputs. It gives a tuple.
    """

    module: Any
    weights: dict[str, NDArray[Any]]
    metadata: dict[str, Any]


def lower(graph: Graph) -> Lowered:
    """Lower a graph to a Relax module. This changes the graph."""
    boundary = prepare(graph)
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
        "outputs": [layout_of(value.type) for value in graph.outputs],
        **boundary,
        "recurses": recurses,
        "events": low.events,
    }
    return Lowered(module, weights, metadata)


def kernel_text(graph: Graph) -> str:
    """The Relax and TIR that the graph compiles to."""
    return str(lower(graph.copy()).module.script())


def compile_graph(graph: Graph, target: str = "cpu") -> NativeCode:
    """Compile a graph for the Relax VM, and "cpu" or an instruction set. The graph changes."""
    processor = target_named(target)
    if processor.is_x86 != host_target().is_x86:
        raise CompileError(f"the relax back end cannot link for {processor.name} on this machine")
    host = {"kind": "llvm", "mtriple": processor.triple, "mcpu": processor.cpu}
    lowered = lower(graph)
    library = _linked(relax.build(lowered.module, tvm.target.Target(host)))
    features = tuple(sorted(processor.features))
    return NativeCode(processor.name, features, library, lowered.weights, lowered.metadata)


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
                require_room(partial(module.inspect_source, "asm"), folder)
        executable.export_library(str(path))
        return path.read_bytes()
