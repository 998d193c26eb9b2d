"""The `ts` dialect, and a context that can parse it."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.func import Func
from xdsl.ir import Dialect

from tensorscript.ir import ops
from tensorscript.ir.attributes import FlagAttr, IntsAttr
from tensorscript.ir.types import BoolType, FloatType, IntType, ListType, OpaqueType, TensorType

OPERATIONS: dict[str, type[ops.Op]] = {
    member.name: member
    for member in vars(ops).values()
    if isinstance(member, type) and issubclass(member, ops.Op) and "name" in vars(member)
}

TS = Dialect(
    "ts",
    list(OPERATIONS.values()),
    [IntType, FloatType, BoolType, TensorType, ListType, OpaqueType, IntsAttr, FlagAttr],
)


def make_context() -> Context:
    context = Context()
    for dialect in (Builtin, Func, TS):
        context.load_dialect(dialect)
    return context
