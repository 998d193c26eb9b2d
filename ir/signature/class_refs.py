"""References to the user's classes that survive in a file without importing anything."""

import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tensorscript.ir.stored_names import CURRENT_PATHS, STORED_PATHS


def find_imported(path: str) -> Any:
    """The object at "module:qualified.name" if its module is already imported, or None."""
    module, _, qualified = path.partition(":")
    outer, dot, inner = qualified.partition(".")
    if current := CURRENT_PATHS.get(f"{module}:{outer}"):
        return find_imported(current + dot + inner)
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, part, None)
    return found


@cache
def stand_in(path: str, base: type) -> type:
    """A plain class in place of one that is not imported. It has the same name, so it matches."""
    module, _, qualified = path.partition(":")
    return type(ClassRef(path).name, (base,), {"__module__": module, "__qualname__": qualified})


@dataclass(frozen=True)
class ClassRef:
    """A reference to a class by name. `live` is the class itself, in the process that compiled."""

    path: str
    live: type | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, live: type) -> "ClassRef":
        path = f"{live.__module__}:{live.__qualname__}"
        return cls(STORED_PATHS.get(path, path), live)

    @property
    def name(self) -> str:
        return self.path.replace(":", ".").rpartition(".")[2]

    def resolve(self) -> type | None:
        found = self.live or find_imported(self.path)
        return found if isinstance(found, type) else None

    def matches(self, value: object) -> bool:
        return type(value) is self.live if self.live else ClassRef.of(type(value)) == self


TUPLE, LIST, DICT, SET = map(ClassRef.of, (tuple, list, dict, set))
