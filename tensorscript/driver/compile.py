"""`ts.compile`: from a program to native code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorscript.backends.runtime import cuda
from tensorscript.cache import frozen as cache
from tensorscript.cache.programs import Entry
from tensorscript.cache.recordings import listening
from tensorscript.driver import progress
from tensorscript.driver.entry_points import entry_points
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.driver.observers import OBSERVERS
from tensorscript.driver.targets import target_names
from tensorscript.frontend.entry.signatures import Dynamic, from_examples
from tensorscript.runtime.compiled import Compiled
from tensorscript.runtime.program import Examples, Methods, ProgramSource, Request
from tensorscript.runtime.targets import backend_for

if TYPE_CHECKING:
    from tensorscript.passes.pipeline import Pipeline


def compile(
    program: Any,
    examples: Examples = (),
    dynamic: Dynamic | None = None,
    target: Any = "cpu",
    backend: str | None = None,
    methods: Methods | None = None,
    passes: "Pipeline | None" = None,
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
    request = Request(examples or (), dynamic, methods)
    with progress.shown("tensorscript is compiling"), rare_collections():
        progress.step("reading the program")
        is_plain = passes is None and not OBSERVERS and not isinstance(program, ProgramSource)
        entry = Entry.of(lambda: _roots(program, request, choices)) if is_plain else None
        if entry is not None and (contents := cache.load(entry)) is not None:
            compiled = Compiled(contents)
        else:
            compiled = _compile_afresh(program, request, choices, passes, entry)
    for method in compiled.methods.values():
        method.link()
    return compiled


def _roots(program: object, request: Request, choices: Sequence[tuple[str, str]]) -> object:
    """All that a compile starts from. An option that changes the code belongs here."""
    entries = entry_points(program, request).items()
    typed = [(name, it, from_examples(it, examples)) for name, (it, examples) in entries]
    gpus = cuda.capabilities() if any(cuda.is_target(name) for name, _ in choices) else ()
    return program, typed, request.dynamic, bool(request.methods), choices, gpus


def _compile_afresh(
    program: object,
    request: Request,
    choices: Sequence[tuple[str, str]],
    passes: "Pipeline | None",
    entry: Entry | None,
) -> Compiled:
    # These import the compiler, which a hit does without.
    from tensorscript.driver.build import frozen
    from tensorscript.driver.capture import program_of
    from tensorscript.frontend.core.calls.devices import building_for

    for_gpu = any(cuda.is_target(name) for name, _ in choices)
    with building_for(gpu=for_gpu), listening(entry.recorder if entry else None):
        captured = program_of(program, request)
    built, key = frozen(captured, choices, passes)
    if entry is not None and key is not None:
        cache.store(entry, next(iter(captured.methods.values())), built.methods, key)
    return Compiled(built.contents(), arrays_for_tensors=captured.state.arrays_for_tensors)
