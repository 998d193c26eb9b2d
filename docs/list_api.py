"""Writes reference/api.md from signatures and docstrings: `python docs/list_api.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorscript as ts
from tensorscript.scripts.live import Scripted

PAGE = Path(__file__).parent / "reference" / "api.md"
_HEAD = """# API reference

Every public name of `import tensorscript as ts`. A *program* is a function, a module or any callable object, and *examples* are a list of calls: argument tuples, dicts of keyword arguments, or `ts.example(...)`. [The guide](../index.md#guide) explains their use.

`python docs/list_api.py` generates this page from the code.
"""  # noqa: E501
_GROUPS = {
    "Compiling and running": "compile jit Compiled load script trace define example",
    "Gradients": "grad value_and_grad jacobian jvp vjp",
    "Exporting and checking": "export_onnx OnnxOperator to_relax verify",
    "Errors": "Error CompileError LimitError ArgumentError ArchiveError GraphError",
    "Inside programs": "ignore unused export interface annotate isinstance is_scripting yielding",
    "Concurrency": "fork wait Future awaitable awaitable_nowait Awaitable "
    "rpc_sync rpc_async remote",
    "Graphs and passes": "Graph run_passes GraphPass replace_pattern FileCheck",
    "Types and observation": "infer_type tensors_in on_compile set_logger Counters bump time_point",
}


def _call(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return f"`{name}{inspect.Signature(plain)}`"


def _text(value: Any) -> str:
    """The docstring as Markdown, with its arguments as a list."""
    prose, _, arguments = (inspect.getdoc(value) or "").partition("\nArgs:\n")
    paragraphs = [" ".join(part.split()) for part in prose.strip().split("\n\n")]
    items = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    listed = "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in items)
    return "\n\n".join(filter(None, [*paragraphs, listed]))


def _members(cls: type) -> Iterator[tuple[str, str]]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tensorscript")]
    members = {name: it for base in reversed(ours) for name, it in vars(base).items()}
    for name, member in members.items():
        summary = _text(member).partition("\n")[0]
        if not name.startswith("_") and isinstance(member, property):
            yield f"`{name}`", summary
        elif not name.startswith("_") and inspect.isroutine(getattr(cls, name)):
            yield _call(name, getattr(cls, name)), summary


def _entry(name: str, value: Any) -> list[str]:
    if not isinstance(value, type):
        function = value if inspect.isfunction(value) else value.__call__
        return [f"### {_call(name, function)}", _text(function)]
    members = dict(_members(value))
    lines = [", ".join(member for member, summary in members.items() if not summary)]
    lines += [f"{member}: {summary}" for member, summary in members.items() if summary]
    return [f"### {name}", _text(value), "\n".join(f"- {line}" for line in lines if line)]


def page() -> str:
    grouped = {name for names in _GROUPS.values() for name in names.split()}
    if missing := set(dir(ts)) - grouped - {"cuda", "__version__"}:
        raise LookupError(f"no group has {', '.join(sorted(missing))}")
    parts = [_HEAD.strip()]
    for title, names in _GROUPS.items():
        parts.append(f"## {title}")
        for name in names.split():
            value = getattr(ts, name)
            parts += _entry(f"`ts.{name}`" if isinstance(value, type) else f"ts.{name}", value)
            parts += _entry("Scripts", Scripted) if name == "define" else []
    parts += [
        "## CUDA streams",
        "See [`ts.cuda`](../guide/gpu.md#streams-and-events).",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
