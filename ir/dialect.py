"""The `ts` dialect, and a context that can parse it."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.func import Func
from xdsl.ir import Dialect

from tensorscript.ir.attributes import FlagAttr, IntsAttr
from tensorscript.ir.ops import OPERATIONS as OPERATIONS
from tensorscript.ir.types import BoolType, FloatType, IntType, ListType, OpaqueType, TensorType


def make_dialect() -> Dialect:
    return Dialect(
        "ts",
        list(OPERATIONS.values()),
        [IntType, FloatType, BoolType, TensorType, ListType, OpaqueType, IntsAttr, FlagAttr],
    )


def make_context() -> Context:
    context = Context()
    for dialect in (Builtin, Func, make_dialect()):
        context.load_dialect(dialect)
    return context
