"""Runs one operation on Python's own values."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block

from tensorscript.backends.interpreter.elementwise import elementwise_function
from tensorscript.backends.interpreter.primitives import PRIMITIVES
from tensorscript.ir import ops
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import leaf_type
from tensorscript.ir.signature.exceptions import build_exception
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.signature.torch_arrays import array_of, tensor_of


def as_kind(value: Any, kind: Kind) -> Any:
    if kind != "torch" or not isinstance(value, np.ndarray):
        return value
    return tensor_of(importlib.import_module("torch"), value)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return array_of(value) if is_torch_tensor(value) else value


def run(cls: type[ops.Op], kind: Kind, operands: Sequence[Any], settings: dict[str, Any]) -> Any:
    if cls is ops.CheckOp:
        condition, error, message, *details = operands
        if condition:
            return None
        raise build_exception(error, message, _plain(details))
    if cls in (ops.ListOp, ops.UndefinedOp):
        return list(operands[1:]) if cls is ops.ListOp else None
    if cls in (ops.TruncateOp, ops.SameListOp, ops.ListAddressOp):
        return PRIMITIVES[cls](None, *operands)
    if cls not in PRIMITIVES and not issubclass(cls, ops.ElementwiseOp):
        raise CompileError(f"{cls.name} runs only when compiled", "Pass the source to ts.define.")
    values = [_plain(operand) for operand in operands]
    arguments = Block(arg_types=[leaf_type(spec_of(value).leaves[0]) for value in values]).args
    op = (
        cls.inferred(arguments, **settings)
        if issubclass(cls, ops.ValueOp)
        else cls.of(arguments, **settings)
    )
    with np.errstate(all="ignore"):
        if isinstance(op, ops.ElementwiseOp):
            return as_kind(elementwise_function(op)(*values), kind)
        return as_kind(PRIMITIVES[cls](op, *values), kind)
