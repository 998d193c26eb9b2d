"""Saves a graph as an archive with no code, which is compiled where it is loaded."""

from collections.abc import Mapping

from tensorscript.archive.container import Source
from tensorscript.archive.contents import CALL, Contents
from tensorscript.driver.build import WeightCopier, build_method
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.passes.pipeline import optimize
from tensorscript.runtime.compiled import Compiled
from tensorscript.runtime.state import flat_copy


def require_no_python(graph: Graph) -> None:
    for op in graph.find_all(ops.PythonCallOp.name):
        raise error_at(
            op, "an archive cannot hold a call into Python", "Move it out of the program."
        )


def save_graph(graph: Graph, path: Source, extra_files: Mapping[str, bytes | str] | None) -> None:
    graph = graph.copy()
    optimize(graph)
    require_no_python(graph)
    method = build_method(graph, WeightCopier().weights_of(graph), [])
    state = flat_copy(graph.schema.state, graph.state)
    Compiled(Contents({CALL: method}, state)).save(path, extra_files)
