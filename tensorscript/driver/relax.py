"""`ts.to_relax`: hands a program to TVM, as a Relax module."""

from typing import Any

from tensorscript.backends.relax.standalone import standalone_module
from tensorscript.driver.capture import graph_of
from tensorscript.frontend.entry.signatures import Dynamic
from tensorscript.runtime.program import Examples


def to_relax(program: Any, examples: Examples = (), dynamic: Dynamic | None = None) -> Any:
    """Convert a program, script or graph to a Relax `tvm.IRModule`, whose entry is "main".

    Args:
        examples: argument tuples, or dicts of keyword arguments. A dimension that differs between
            them is dynamic.
        dynamic: names for dynamic dimensions, as in `{"x": {0: "batch"}}`.
    """
    return standalone_module(graph_of(program, examples, dynamic))
