"""`ts.compile`: from a program to native code."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tensorscript.archive.contents import Contents, MethodContents
from tensorscript.backends.runtime import cuda
from tensorscript.cache import frozen as cache
from tensorscript.cache.programs import Entry
from tensorscript.cache.recordings import listening
from tensorscript.driver import progress
from tensorscript.driver.defaults import exported_methods
from tensorscript.driver.devices import current_device, on_its_device
from tensorscript.driver.entry_points import entry_points
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.driver.imports import importing_compiler
from tensorscript.driver.observers import OBSERVERS
from tensorscript.driver.precision import Precision
from tensorscript.frontend.entry.signatures import Dynamic, from_examples
from tensorscript.frontend.importers.records import extra_files_of
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.inference import is_module
from tensorscript.ir.signature.placement import PLACEMENT, kept_for, placement_of
from tensorscript.ir.signature.specs import Stream
from tensorscript.runtime.compiled import Compiled
from tensorscript.runtime.program import Examples, Methods, ProgramSource, Request
from tensorscript.runtime.targets import backend_for

if TYPE_CHECKING:
    from tensorscript.driver.gradients import GraphSource
    from tensorscript.ir.graph import Graph
    from tensorscript.passes.pipeline import Pipeline


def compile(
    program: Any,
    examples: Examples = (),
    dynamic: Dynamic | None = None,
    target: Any = None,
    backend: str | None = None,
    methods: Methods | None = None,
    passes: "Pipeline | None" = None,
    *,
    gradients: bool = False,
    precision: str | None = None,
    keep_float32: Iterable[str] = (),
) -> Compiled:
    """Compile a snapshot of a program, script, graph or compiled program to native code.

    Args:
        examples: argument tuples, or dicts of keyword arguments. A dimension that differs between
            them is dynamic.
        dynamic: names for dynamic dimensions, as in `{"x": {0: "batch"}}`.
        target: "cpu", "cuda", an instruction set, a TVM target, or a list of them. By default,
            it is the GPU that the examples or the weights are on, or else the CPU.
        backend: "tir" or "relax". By default, the target decides.
        methods: each method's examples, by name. In a plain list of names, `forward` takes
            `examples` and the others take no arguments.
        passes: a pipeline to run in place of the default one.
        gradients: whether to compile the backward pass now, so that an archive keeps it.
        precision: "bfloat16", "int8" or "int4", to round the weights of products, convolutions
            and embeddings, and compute with them so. Arguments and results keep their dtypes.
        keep_float32: names of layers or weights that `precision` leaves alone. `*` is a wildcard.
    """
    request = Request(examples or (), dynamic, methods)
    lower = Precision.of(precision, keep_float32)
    build = partial(_compile, program, request, backend, passes, gradients, lower)
    return on_its_device(placement_of((examples, methods)), target, build)


def _compile(
    program: object,
    request: Request,
    backend: str | None,
    passes: "Pipeline | None",
    gradients: bool,
    precision: Precision,
    targets: list[str],
) -> Compiled:
    choices = [(name, backend_for(name, backend)) for name in targets]
    with progress.shown("tensorscript is compiling"), rare_collections():
        progress.step("reading the program")
        is_plain = passes is None and not OBSERVERS and not isinstance(program, ProgramSource)
        entry = Entry.of(lambda: _roots(program, request, choices, precision)) if is_plain else None
        contents, takes_arrays = cache.load(entry) if entry else None, False
        if contents is not None:
            contents = replace(contents, extra_files=extra_files_of(program))
        else:
            contents, takes_arrays = _compile_afresh(
                program, request, choices, passes, precision, entry
            )
        for name, it in contents.methods.items():
            if gradients and isinstance(it.signature.result, Stream):
                raise ArgumentError(f"{name} returns a generator, which has no backward pass")
            reread = kept_for(partial(_graph_again, program, request, precision, name))
            contents.methods[name] = _differentiable(
                it, reread, passes, choices if gradients else ()
            )
        compiled = Compiled(contents, device=current_device(), arrays_for_tensors=takes_arrays)
    for method in compiled.methods.values():
        method.link()
    return compiled


def _roots(
    program: object, request: Request, choices: Sequence[tuple[str, str]], precision: Precision
) -> object:
    """All that a compile starts from. An option that changes the code belongs here."""
    entries = entry_points(program, request).items()
    typed = [(name, it, from_examples(it, examples)) for name, (it, examples) in entries]
    is_for_gpu = any(cuda.is_target(name) for name, _ in choices)
    gpus = (cuda.capabilities(), str(PLACEMENT.get())) if is_for_gpu else ()
    return (
        program,
        typed,
        exported_methods(program),
        request.dynamic,
        bool(request.methods),
        choices,
        gpus,
        (precision.name, precision.kept),
    )


def _compile_afresh(
    program: object,
    request: Request,
    choices: Sequence[tuple[str, str]],
    passes: "Pipeline | None",
    precision: Precision,
    entry: Entry | None,
) -> tuple[Contents, bool]:
    """The contents, and whether they take NumPy's arrays for PyTorch's tensors."""
    # These import the compiler, which a hit does without.
    with importing_compiler():
        from tensorscript.driver.build import frozen
        from tensorscript.driver.capture import program_of

    with _memory_for_packing(program, choices):
        with listening(entry.recorder if entry else None):
            captured = program_of(program, request)
        precision.apply(captured.methods.values())
        built, key = frozen(captured, choices, passes)
    if entry is not None and key is not None:
        cache.store(entry, next(iter(captured.methods.values())), built.methods, key)
    return built.contents(), captured.state.arrays_for_tensors


def _memory_for_packing(
    program: Any, choices: Sequence[tuple[str, str]]
) -> AbstractContextManager[None]:
    """A block that maps memory ahead, if the program is a module whose weights will be packed."""
    is_packed = any(backend == "tir" and not cuda.is_target(name) for name, backend in choices)
    if not (is_packed and is_module(program)):
        return nullcontext()
    with importing_compiler():
        from tensorscript.backends.native.tir.spare_memory import mapping_ahead
    expected = 0
    with suppress(Exception):  # it is a guess, and a lazy or sparse weight has no size
        # A convolution's filters may be kept in Winograd's form too, which is about twice as large.
        expected = sum(it.nbytes * (3 if it.ndim == 4 else 1) for it in program.parameters())
    return mapping_ahead(expected)


def _graph_again(program: object, request: Request, precision: Precision, name: str) -> "Graph":
    from tensorscript.driver.capture import program_of

    graphs = program_of(program, request).methods
    precision.apply(graphs.values())
    return graphs[name]


def _differentiable(
    method: MethodContents,
    reread: "Callable[[], Graph]",
    passes: "Pipeline | None",
    stored_for: Sequence[tuple[str, str]],
) -> MethodContents:
    """The method, with what gives its derivatives. It holds on to the program only if it must."""
    if not all(method.signature.differentiable_positions()):
        return method
    again = None if method.signature.is_differentiable else reread

    def source() -> "GraphSource":
        from tensorscript.driver.gradients import GraphSource, graph_to_differentiate

        return GraphSource(graph_to_differentiate(method, again, passes))

    stored = source().stored(stored_for) if stored_for else None
    return replace(method, backward=stored, derivatives=source)
