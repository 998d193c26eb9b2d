"""Writes a Python function line by line, for the evaluator to compile as it does a user's.

Nothing from a file becomes code. A name is cut down to letters and digits, a string is written as
a literal, and any other object is handed over as a global.
"""

import hashlib
import keyword
import math
import re
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from tensorscript.frontend.syntax.source.definitions import remember_source
from tensorscript.ir.errors import CompileError

_PLACE = re.compile(r'(?<!Serialized {3})File "(?:[^"\n]*[/\\])?([^"\n]*)", line (\d+)')


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def refuse(reason: str, hint: str) -> NoReturn:
    """Stands where a function could not be translated, so that only a call of it is refused."""
    raise CompileError(reason, hint)


def places_in(trace: str) -> list[str]:
    """Each place that a traceback names, as `file.py:line`."""
    return [f"{file}:{line}" for file, line in _PLACE.findall(trace) if file]


class FunctionSource:
    """The text and the globals of one function. `title` names it in errors."""

    def __init__(self, name: str, title: str) -> None:
        self._title = title
        self._taken = {"__builtins__", "__debug__", "__name__"}
        self._globals: dict[str, object] = {"__name__": "__torch__"}
        self._names: dict[int, str] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._name = _plain(name)
        # What the lines that follow were made from, for their comments.
        self.remark = ""

    def fresh(self, hint: str) -> str:
        """A name like the hint that nothing else in the function has."""
        name = base = _plain(hint)
        while name in self._taken:
            name = f"{base}_{len(self._taken)}"
            base += "_"
        self._taken.add(name)
        return name

    def refer(self, value: object, hint: str = "") -> str:
        """The name of a global that holds the object."""
        if id(value) not in self._names:
            name = self.fresh(hint or getattr(value, "__name__", None) or "constant")
            self._names[id(value)], self._globals[name] = name, value
        return self._names[id(value)]

    def literal(self, value: object) -> str:
        """An expression that gives a constant, with new lists and dicts each time."""
        if type(value) is float and not math.isfinite(value):
            return self.refer(value, str(abs(value)))
        if type(value) in (int, float):
            return f"({value!r})" if repr(value).startswith("-") else repr(value)
        if value is None or type(value) in (bool, str):
            return ascii(value)
        if type(value) is list:
            return f"[{', '.join(map(self.literal, value))}]"
        if type(value) is tuple:
            return tuple_of(map(self.literal, value))
        if type(value) is dict:
            pairs = (f"{self.literal(k)}: {self.literal(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        is_setting = type(value).__name__ in ("dtype", "layout", "memory_format")
        return self.refer(value, str(value).rpartition(".")[2] if is_setting else "")

    def call(self, function: object, *args: str, **kwargs: str) -> str:
        return call_of(self.refer(function), args, kwargs)

    def attribute(self, owner: str, name: str) -> str:
        if is_identifier(name):
            return f"{owner}.{name}"
        return self.call(getattr, owner, ascii(name))

    def line(self, text: str) -> None:
        comment = f"  # from {ascii(self.remark)[1:-1]}" if self.remark else ""
        self._lines.append("    " * self._depth + text + comment)

    def assign(self, expression: str, hint: str) -> str:
        """Put the expression in a new variable, and give its name."""
        name = self.fresh(hint)
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.line(f"{heading}:")
        self._depth, start = self._depth + 1, len(self._lines)
        yield
        if len(self._lines) == start:
            self.line("pass")
        self._depth -= 1

    def define(self, parameters: Iterable[str]) -> types.FunctionType:
        """The function. A parameter is a name from `fresh`, with any default or star."""
        heading = f"def {self._name}({', '.join(parameters)}):"
        try:
            return self._defined(heading, self._lines)
        except (SyntaxError, RecursionError, MemoryError):
            reason = f"{self._title} nests its branches and loops too deeply"
            refusal = self.call(refuse, ascii(reason), ascii("Split it into functions."))
            return self._defined(heading, [f"    {refusal}"])

    def _defined(self, heading: str, lines: list[str]) -> types.FunctionType:
        text = "\n".join([heading, *lines, ""])
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        file = f"<{ascii(self._title)[1:-1]} {digest}>"
        defined: dict[str, types.FunctionType] = {}
        exec(compile(text, file, "exec", dont_inherit=True), self._globals, defined)
        remember_source(file, text)
        return defined[self._name]


def _plain(hint: str) -> str:
    name = re.sub(r"[^0-9A-Za-z_]", "_", hint)
    return name if is_identifier(name) else f"_{name}"


def tuple_of(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' * (len(listed) == 1)})"


def call_of(callee: str, args: Iterable[str], kwargs: dict[str, str] | None = None) -> str:
    named = (
        f"{key}={value}" if is_identifier(key) else f"**{{{key!a}: {value}}}"
        for key, value in (kwargs or {}).items()
    )
    return f"{callee}({', '.join([*args, *named])})"
