"""What a program brings to a compile besides its code: examples, and methods marked for export."""

import inspect
from dataclasses import replace
from typing import Any

from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.importers.programs import as_python
from tensorscript.frontend.importers.records import recorded_examples
from tensorscript.ir.signature.inference import is_module
from tensorscript.ir.signature.schema import Parameter
from tensorscript.runtime.program import ProgramSource, Request


def completed(program: Any, request: Request) -> tuple[Any, Request]:
    """The program as Python, and the request with the program's own examples if it has none."""
    if isinstance(program, ProgramSource):
        return program, request
    python = as_python(unwrap_script(program))
    if not request.examples and not request.methods:
        request = replace(request, examples=recorded_examples(python))
    return python, request


def exported_methods(program: Any) -> dict[str, list[Parameter]]:
    """The parameters of each method under `@torch.jit.export` whose annotations type them all."""
    cls = type(program)
    own = (
        it for it in cls.__mro__ if is_module(program) and not it.__module__.startswith("torch.")
    )
    names = sorted({name for it in own for name in vars(it)})
    marked = [name for name in names if _is_exported(inspect.getattr_static(cls, name))]
    typed = {name: signatures.from_annotations(getattr(program, name)) for name in marked}
    return {name: found for name, found in typed.items() if found is not None}


def _is_exported(member: object) -> bool:
    is_hook = getattr(member, "__name__", "").startswith("__")
    return not is_hook and str(getattr(member, "_torchscript_modifier", "")).startswith("export")
