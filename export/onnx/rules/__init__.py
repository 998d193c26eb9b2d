"""One rule for each operation, in files by family."""

from tensorscript.export.onnx.lowering import Rules
from tensorscript.export.onnx.rules import (
    arithmetic,
    control,
    creation,
    functions,
    indexing,
    layers,
    lists,
    reductions,
    views,
)

RULES = Rules()
for _family in (
    arithmetic,
    control,
    creation,
    functions,
    indexing,
    layers,
    lists,
    reductions,
    views,
):
    RULES.update(_family.RULES)
