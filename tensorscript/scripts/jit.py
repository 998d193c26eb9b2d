"""`ts.jit`: a live program, as a script is, whose graphs run as native code."""

from collections.abc import Callable
from typing import Any, overload

from tensorscript.backends.runtime.fast_call import direct_calls
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.driver import progress
from tensorscript.driver.build import WeightCopier, build_method
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.driver.targets import target_names
from tensorscript.frontend.core.state.values import unwrap_script
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.schema import Runner, Signature
from tensorscript.passes.pipeline import optimize
from tensorscript.scripts.live import live
from tensorscript.scripts.versions import Executor, Shortcut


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


def _build(graph: Graph, signature: Signature) -> tuple[Runner, Shortcut | None]:
    graph = graph.copy()
    with progress.shown("tensorscript is compiling"), rare_collections():
        progress.step(f"optimising {signature.name}")
        optimize(graph)
        choices = [(name, "tir") for name in target_names("cpu")]
        (build,) = build_method(graph, WeightCopier().weights_of(graph), choices).builds
    runner = NativeRunner(build.code)
    return runner, direct_calls(runner, signature)


_NATIVE = Executor("jit", jit, _build, generalises=True)
