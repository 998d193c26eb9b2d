"""The Relax for each operation, by family. Importing this registers the rules."""

from tensorscript.backends.relax.rules import (
    arithmetic,
    control,
    indexing,
    layers,
    lists,
    reductions,
    views,
)

__all__ = ["arithmetic", "control", "indexing", "layers", "lists", "reductions", "views"]
