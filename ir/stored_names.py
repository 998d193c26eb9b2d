"""The names that stored files give our classes and functions, and where each is today.

IR text, archives and pickles name an object by its module. When such an object moves or is
renamed, its row here keeps those files opening, and keeps the name that new IR text gives it.
"""

import importlib
import sys
import types

_SPECS = "Cell Complex Constant Dict List Never Number Opaque Record Tensor Text Tuple Union"
# The stored module, today's module, and the names. "Old>New" is one that has changed.
_ROWS = (
    ("frontend.core.values", "frontend.core.state.places", "Marker"),
    ("frontend.traced", "frontend.tracing.traced", "Traced"),
    ("graph", "graphs.graph", "Graph"),
    ("ir.awaitables", "ir.objects.awaitables", "Awaitable _Call _Ready"),
    ("ir.futures", "ir.objects.futures", "Future Raised finished"),
    ("ir.lint", "ir.analysis.verify", "GraphError"),
    ("ir.names", "ir.signature.class_refs", "ClassRef"),
    ("ir.schema", "ir.signature.schema", "Parameter Signature"),
    ("ir.specs", "ir.signature.specs", _SPECS),
    ("scripting", "scripts.live", "script"),
    ("travelling", "runtime.compiled", "arrive"),
    ("typing_api", "tools.infer_type", "Type"),
    ("verification", "tools.verify", ""),
    ("verification.report", "tools.verify.report", "Report Row"),
)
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
    """Put the modules that stored files name in `sys.modules`, where `pickle` looks for them."""
    for stored, _, _ in _ROWS:
        sys.modules[f"tensorscript.{stored}"] = _StoredModule(f"tensorscript.{stored}")
