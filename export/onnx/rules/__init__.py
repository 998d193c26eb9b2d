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
    quantized,
    reductions,
    selection,
    views,
)

_ON_ELEMENTS = (
    arithmetic.RULES | functions.RULES | reductions.RULES | layers.RULES | selection.RULES
)
_ON_STRUCTURE = creation.RULES | views.RULES | indexing.RULES | lists.RULES | control.RULES
RULES = Rules(_ON_ELEMENTS | _ON_STRUCTURE | quantized.RULES)
