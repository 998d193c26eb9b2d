"""`ts.compile`: from a program to native code."""

from typing import Any

from tensorscript.backends.runtime import cuda
from tensorscript.driver import progress
from tensorscript.driver.build import frozen
from tensorscript.driver.capture import program_of
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.driver.targets import target_names
from tensorscript.frontend.core.calls.devices import building_for
from tensorscript.frontend.entry.signatures import Dynamic
from tensorscript.passes.pipeline import Pipeline
from tensorscript.runtime.compiled import Compiled
from tensorscript.runtime.program import Examples, Methods, Request
from tensorscript.runtime.targets import backend_for


def compile(
    program: Any,
    examples: Examples = (),
    dynamic: Dynamic | None = None,
    target: Any = "cpu",
    backend: str | None = None,
    methods: Methods | None = None,
    passes: Pipeline | None = None,
) -> Compiled:
    """Compile a snapshot of a program, script, graph or compiled program to native code.

    Args:
        examples: argument tuples, or dicts of keyword arguments. A dimension that differs between
            them is dynamic.
        dynamic: names for dynamic dimensions, as in `{"x": {0: "batch"}}`.
        target: "cpu", "cuda", an instruction set, a TVM target, or a list of them.
        backend: "tir" or "relax". By default, the target decides.
        methods: each method's examples, by name. In a plain list of names, `forward` takes
            `examples` and the others take no arguments.
        passes: a pipeline to run in place of the default one.
    """
    choices = [(name, backend_for(name, backend)) for name in target_names(target)]
    with progress.shown("tensorscript is compiling"), rare_collections():
        progress.step("reading the program")
        with building_for(gpu=any(cuda.is_target(name) for name, _ in choices)):
            captured = program_of(program, Request(examples or (), dynamic, methods))
        contents = frozen(captured, choices, passes).contents()
    compiled = Compiled(contents, arrays_for_tensors=captured.state.arrays_for_tensors)
    for method in compiled.methods.values():
        method.link()
    return compiled
