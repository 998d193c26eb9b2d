"""Saves a script. Its graphs are not optimised, so that its weights can still change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorscript.archive.container import Source
from tensorscript.archive.contents import MethodContents, Script, Weight
from tensorscript.driver.build import require_no_python, used_weights
from tensorscript.driver.capture import announced
from tensorscript.frontend.entry.signatures import Dynamic, with_annotations, with_dynamic
from tensorscript.frontend.importers.records import extra_files_of
from tensorscript.frontend.translate import Translation, translate_together
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import is_module, tensor_spec
from tensorscript.ir.signature.schema import Parameter
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.runtime.program import Program

# What a method calls, and the types of its arguments.
Entry = tuple[Any, Sequence[Parameter]]


def save_script(
    program: Any,
    entries: Mapping[str, Entry],
    path: Source,
    extra_files: Mapping[str, bytes | str] | None,
    dynamic: Dynamic | None = None,
) -> None:
    translations = _translated(program, list(entries.values()), dynamic)
    methods = {}
    for name, translation in zip(entries, translations, strict=True):
        graph = announced(translation.graph)
        remove_dead_code(graph)
        require_no_python(graph)
        weights = {key: Weight(values) for key, values in used_weights(graph).items()}
        methods[name] = MethodContents(graph.schema, graph.text(locations=True), weights)
    if is_module(program):
        script = _of_module(program, translations)
    else:
        arrays = {key: it.source for m in methods.values() for key, it in m.weights.items()}
        script = Script().holding(arrays)
    state = Program.of_graphs({name: graph}).state
    Program(methods, state, script, extra_files_of(program)).save(path, extra_files)


def _translated(
    program: Any, entries: Sequence[Entry], dynamic: Dynamic | None
) -> list[Translation]:
    """The source will not be there for other sizes, so by default all of them are dynamic."""
    if dynamic is not None:
        for name in dynamic.keys() - {it.name for _, listed in entries for it in listed}:
            raise ArgumentError(f"dynamic= names {name!r}, which is no parameter")
        chosen = [(callee, with_dynamic(parameters, dynamic)) for callee, parameters in entries]
        return translate_together(chosen, program)
    general = [
        (callee, [_of_any_size(it) for it in with_annotations(callee, parameters)])
        for callee, parameters in entries
    ]
    try:
        return translate_together(general, program)
    except CompileError as error:
        translate_together(entries, program)  # Its own error, if any, is not about sizes.
        raise CompileError(
            f"the script cannot be saved for every size of its arguments: {error.reason}",
            "Name the dimensions that may vary, as in `save(path, dynamic={'x': {0: 'batch'}})`. "
            "The others keep the sizes of the latest call, and `dynamic={}` keeps them all.",
            error.chain,
        ) from None


def _of_any_size(parameter: Parameter) -> Parameter:
    return replace(parameter, spec=specs.of_any_size(parameter.spec))


def _of_module(module: Any, translations: Sequence[Translation]) -> Script:
    tensors = {k: v for k, v in module.state_dict(keep_vars=True).items() if tensor_spec(v)}
    named = dict(module.named_parameters(remove_duplicate=False))
    modes = tuple(mode for mode in (False, True) if _holds_in(mode, module, translations))
    parameters = tuple(name for name in tensors if name in named)
    return Script(parameters=parameters, is_training=module.training, modes=modes).holding(tensors)


def _holds_in(mode: bool, module: Any, translations: Sequence[Translation]) -> bool:
    """Whether the graphs would be the same in this mode."""
    before = {part: part.training for part in module.modules()}
    try:
        for part in before:
            part.training = mode
        return all(translation.is_current() for translation in translations)
    finally:
        for part, was_training in before.items():
            part.training = was_training
