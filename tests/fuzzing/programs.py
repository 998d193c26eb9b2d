"""A generated program, as a tree of statements that can be printed and shrunk."""

import copy
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch


def seed_libraries(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@dataclass
class Statement:
    """A line, or a header with a body for itself and for each clause that follows it."""

    clauses: list[tuple[str, list["Statement"]]] = field(default_factory=list)

    def lines(self, depth):
        for header, body in self.clauses:
            yield "    " * depth + header
            if header.endswith(":") and not body:
                yield "    " * (depth + 1) + "pass"
            for statement in body:
                yield from statement.lines(depth + 1)


def line(text):
    return Statement([(text, [])])


@dataclass
class Program:
    """Shrinking changes `body` alone, so `start` sets every name that `result` needs.

    Each call goes through `around(function)`, for Python's function and the compiled one alike.
    """

    head: str
    parameters: str
    start: list[str]
    body: list[Statement]
    result: str
    calls: list[tuple]
    draws: bool = False
    tail: str = ""
    around: Callable = lambda function: function

    def source(self):
        body = [*map(line, self.start), *self.body, line(f"return {self.result}")]
        function = Statement([(f"def program({self.parameters}):", body)])
        return "\n".join([self.head, *function.lines(0), self.tail])

    def results(self):
        """What Python gives for each call, or the exception that it raises."""
        names, found = {}, []
        exec(self.source(), names)
        for position, arguments in enumerate(copy.deepcopy(self.calls)):
            if self.draws:
                seed_libraries(position)
            try:
                with warnings.catch_warnings(action="ignore"):
                    found.append(self.around(names["program"])(*arguments))
            except Exception as error:
                found.append(error)
        return found


def library_head(library):
    clone = "x.clone()" if library == "torch" else "x.copy()"
    return f"import {library} as lib\n\ndef copy(x):\n    return {clone}\n"


def _blocks(body):
    yield body
    for statement in body:
        for _, inner in statement.clauses:
            yield from _blocks(inner)


def shrink(program, still_fails):
    """Drop statements, or put their bodies in their place, for as long as the failure stays."""

    def improved():
        for block in _blocks(program.body):
            for position, statement in enumerate(block):
                before = list(block)
                for replacement in [[], *(body for _, body in statement.clauses if body)]:
                    block[position : position + 1] = replacement
                    if still_fails():
                        return True
                    block[:] = before
        return False

    while improved():
        pass
