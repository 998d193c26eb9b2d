"""Writes reference/functions.md from the front end's tables: `python docs/list_functions.py`."""

import ast
import dis
import importlib
import inspect
import types
from collections.abc import Callable, Sequence
from pathlib import Path

from tensorscript.frontend.core.calls.families import load_demanded
from tensorscript.frontend.lib.python.stdlib import refusals
from tensorscript.frontend.staging import registry
from tensorscript.frontend.translate import load_libraries

PAGE = Path(__file__).parent / "reference" / "functions.md"
_HEAD = """# Supported functions

These names compile with arguments that come at run time. So does any function or `torch.nn` layer whose Python source uses only them. A PyTorch function that is not listed is [decomposed by PyTorch](pytorch.md#operators-that-are-not-listed), and most of those compile too.

Some have conditions, which the pages on [Python](python.md), [NumPy](numpy.md), [SciPy](scipy.md) and [PyTorch](pytorch.md) give. For example, the functions of RRefs run only on the interpreter. CUDA's streams and events are listed in [the guide](../guide/gpu.md#streams-and-events).

`python docs/list_functions.py` generates this page from the code.
"""  # noqa: E501
_MODULES = {
    "Python": "builtins math cmath operator functools itertools collections heapq bisect "
    "statistics random copy dataclasses contextlib",
    "NumPy": "numpy numpy.linalg numpy.fft numpy.random numpy.lib.stride_tricks",
    "SciPy": "scipy.special scipy.linalg scipy.fft scipy.signal scipy.optimize "
    "scipy.spatial.distance",
    "PyTorch": "torch torch.nn.functional torch.linalg torch.fft torch.special torch.jit",
}
_LIBRARY_OF_CLASS = {"numpy": "NumPy", "scipy": "SciPy", "numba": "Numba", "torch": "PyTorch"}
# These share the stand-in of the other conversions, which refuses their dtype.
_UNSUPPORTED_CONVERSIONS = {"chalf"}


def _is_refusal(stand_in: Callable[..., object]) -> bool:
    """Whether it exists only to raise an error that says what to write instead."""
    if getattr(stand_in, "__module__", "") == refusals.__name__:
        return True  # some of these return, but only to a library's code
    function = inspect.unwrap(stand_in)
    if not inspect.isfunction(function):
        return False
    steps = dis.get_instructions(function)
    return not any(step.opname.startswith(("RETURN_", "YIELD_")) for step in steps)


def _compiles(stand_ins: Sequence[Callable[..., object]]) -> bool:
    return not all(map(_is_refusal, stand_ins))


def _borrowed(module: types.ModuleType) -> set[str]:
    """The names that a module imports from another public module, and does not export."""
    if not getattr(module, "__file__", "").endswith(".py"):
        return set()
    imported = {
        alias.asname or alias.name
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.ImportFrom) and not node.level
        if "._" not in f".{node.module}" and not node.module.startswith(f"{module.__name__}.")
        for alias in node.names
    }
    return imported - set(getattr(module, "__all__", ()))


def _has_stand_in(value: object) -> bool:
    # PyTorch wraps some of its functions once its own compiler has been imported.
    inner = inspect.unwrap(value) if isinstance(value, types.FunctionType) else value
    _, stand_ins = registry.FUNCTIONS.get(id(value)) or registry.FUNCTIONS.get(id(inner), (0, ()))
    return _compiles(stand_ins)


def _functions(module: types.ModuleType) -> set[str]:
    public = {name for name in vars(module) if not name.startswith("_")} - _borrowed(module)
    if module.__name__.startswith("torch."):  # their classes are there for annotations
        public = {name for name in public if not isinstance(getattr(module, name), type)}
    return {name for name in public if _has_stand_in(getattr(module, name))}


def _members(library: str) -> dict[str, set[str]]:
    """The methods and attributes of a library's classes. Classes with the same ones share a row."""
    entries = registry.METHODS | {key: [read] for key, read in registry.ATTRIBUTES.items()}
    by_class: dict[str, set[str]] = {}
    for (owner, name), stand_ins in entries.items():
        if not isinstance(owner, type) or name.startswith("_") or name in _UNSUPPORTED_CONVERSIONS:
            continue
        package = owner.__module__.partition(".")[0]
        is_wanted = (
            package != "tensorscript" and _LIBRARY_OF_CLASS.get(package, "Python") == library
        )
        if is_wanted and not owner.__module__.startswith("scipy._lib") and _compiles(stand_ins):
            by_class.setdefault(owner.__name__, set()).add(name)
    classes: dict[frozenset[str], list[str]] = {}
    for title in sorted(by_class, key=str.lower):
        classes.setdefault(frozenset(by_class[title]), []).append(f"`{title}`")
    return {f"{', '.join(titles)} objects": set(names) for names, titles in classes.items()}


def page() -> str:
    for name in (*" ".join(_MODULES.values()).split(), "scipy.stats"):
        importlib.import_module(name)
    load_libraries()
    load_demanded()
    lines = [_HEAD]
    for library, modules in _MODULES.items():
        rows = {f"`{name}`": _functions(importlib.import_module(name)) for name in modules.split()}
        lines += [f"## {library}\n", "| Where | Names |", "| --- | --- |"]
        for where, names in (rows | _members(library)).items():
            if names:
                lines.append(f"| {where} | {', '.join(f'`{n}`' for n in sorted(names))} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
