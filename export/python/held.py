"""Holds what is too big to print, such as a weight. The source names it by a number."""

import secrets
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from tensorscript.ir.errors import CompileError


class Held:
    """The objects that one printed source refers to, which it finds by number."""

    _alive: ClassVar[WeakValueDictionary[int, "Held"]] = WeakValueDictionary()

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        # Random, so that text from another process cannot find something else here.
        self.number = secrets.randbits(48)
        self._alive[self.number] = self

    @classmethod
    def find(cls, number: int, name: str) -> Any:
        held = cls._alive.get(number)
        if held is None or name not in held.values:
            raise CompileError(
                f"printed code refers to {name!r}, which it does not contain",
                "Compile it while the string from `.code` exists, or save an archive instead.",
            )
        return held.values[name]


class Source(str):
    """Source text, which keeps alive what it refers to."""

    held: Held
