"""Writes functions.md from the front end's own tables: `python docs/list_functions.py`."""

import importlib
import inspect
import types
from collections.abc import Sequence
from pathlib import Path

from tensorscript.frontend.lib.python.stdlib import refusals
from tensorscript.frontend.staging import registry
from tensorscript.frontend.translate import load_libraries

PAGE = Path(__file__).parent / "reference" / "functions.md"
_HEAD = """# Supported functions

These names compile with arguments that come at run time. So does any function or `torch.nn` layer whose Python source uses only them. A PyTorch function that is not listed is traced into its ATen operators: see [pytorch.md](pytorch.md).

`python docs/list_functions.py` generates this page from the code.
"""  # noqa: E501
_MODULES = {
    "Python": "builtins math cmath operator functools itertools collections heapq bisect "
    "statistics random copy dataclasses contextlib",
    "NumPy": "numpy numpy.linalg numpy.fft numpy.random numpy.lib.stride_tricks",
    "PyTorch": "torch torch.nn.functional torch.linalg torch.fft torch.special torch.jit",
}
_LIBRARY_OF_CLASS = {"numpy": "NumPy", "torch": "PyTorch"}


def _compiles(stand_ins: Sequence[object]) -> bool:
    return any(getattr(it, "__module__", "") != refusals.__name__ for it in stand_ins)


def _is_listed(module: types.ModuleType, value: object) -> bool:
    if isinstance(value, type) and module.__name__.startswith("torch."):
        return False  # imported there for annotations
    # PyTorch wraps some of its functions once its own compiler has been imported.
    inner = inspect.unwrap(value) if isinstance(value, types.FunctionType) else value
    _, stand_ins = registry.FUNCTIONS.get(id(value)) or registry.FUNCTIONS.get(id(inner), (0, ()))
    return _compiles(stand_ins)


def _functions(module: types.ModuleType) -> list[str]:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    return [name for name, value in public.items() if _is_listed(module, value)]


def _members(library: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for owner, name in (*registry.METHODS, *registry.ATTRIBUTES):
        if not isinstance(owner, type) or name.startswith("_"):
            continue
        if (owner, name) in registry.METHODS and not _compiles(registry.METHODS[owner, name]):
            continue
        package = owner.__module__.partition(".")[0]
        if package != "tensorscript" and _LIBRARY_OF_CLASS.get(package, "Python") == library:
            found.setdefault(f"`{owner.__name__}` objects", []).append(name)
    return dict(sorted(found.items()))


def page() -> str:
    importlib.import_module("torch")
    load_libraries()
    lines = [_HEAD]
    for library, modules in _MODULES.items():
        rows = {f"`{name}`": _functions(importlib.import_module(name)) for name in modules.split()}
        lines += [f"## {library}\n", "| Where | Names |", "| --- | --- |"]
        for where, names in (rows | _members(library)).items():
            if names:
                lines.append(f"| {where} | {', '.join(f'`{n}`' for n in sorted(set(names)))} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
