"""`ts.jit`: a live program, as a script is, whose graphs run as native code."""

from collections.abc import Callable
from typing import Any, overload

from tensorscript.archive.contents import CALL
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.driver import progress
from tensorscript.driver.build import frozen
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.frontend.core.state.values import unwrap_script
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.schema import Executor
from tensorscript.runtime.program import Program
from tensorscript.scripts.live import live
from tensorscript.scripts.versions import Mode


@overload
def jit() -> Callable[[Any], Any]: ...
@overload
def jit(program: Any) -> Any: ...
def jit(program: Any = ...) -> Any:
    """Compile a function, a module or an object to native code, on each new kind of call.

    The result is live: it reads the program's own weights and globals, and writes its own state.
    It is also a decorator, with or without parentheses.
    """
    return jit if program is ... else live(unwrap_script(program), _NATIVE)


def _build(graph: Graph) -> Executor:
    with progress.shown("tensorscript is compiling"), rare_collections():
        program = frozen(Program.of_graphs({CALL: graph.copy()}), [("cpu", "tir")])
    return NativeRunner(program.methods[CALL].builds[0].code)


_NATIVE = Mode("jit", jit, _build, generalises=True)
