"""The names that stored files give our classes and functions, and where each is today.

IR text, archives and pickles name an object by its module. When such an object moves or is
renamed, its row here keeps those files opening, and keeps the name that new IR text gives it.
"""

import importlib
import sys
import types

# The stored module, today's module, and the names. "Old>New" is one that has changed.
_ROWS: tuple[tuple[str, str, str], ...] = ()
# Both are paths of the form "module:name".
CURRENT_PATHS = {
    f"tensorscript.{stored}:{name.split('>')[0]}": f"tensorscript.{module}:{name.split('>')[-1]}"
    for stored, module, names in _ROWS
    for name in names.split()
}
STORED_PATHS = {current: stored for stored, current in CURRENT_PATHS.items()}


class _StoredModule(types.ModuleType):
    """A module that only stored files name. It imports nothing until a name is asked for."""

    def __getattr__(self, name: str) -> object:
        if (path := CURRENT_PATHS.get(f"{self.__name__}:{name}")) is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, current = path.partition(":")
        return getattr(importlib.import_module(module), current)


def register_stored_modules() -> None:
    """Let `pickle` find them. It looks in `sys.modules` once it has imported our package."""
    for stored, _, _ in _ROWS:
        sys.modules[f"tensorscript.{stored}"] = _StoredModule(f"tensorscript.{stored}")
