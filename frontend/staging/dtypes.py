"""The dtypes of staged tensors: a graph's own, and those that `tensors.EMULATIONS` add."""

import importlib
from typing import Any

import numpy as np

from tensorscript.ir import dtypes
from tensorscript.ir.dtypes import COMPLEXES, INTEGERS

HALVES = frozenset({"float16", "bfloat16"})
FLOATS = dtypes.FLOATS | HALVES
INEXACT = FLOATS | frozenset(COMPLEXES)
REALS = INTEGERS | FLOATS
NUMERIC = INTEGERS | INEXACT
DTYPES = NUMERIC | {"bool"}


def real_dtype(dtype: str) -> str:
    return COMPLEXES.get(dtype, dtype)


def float_limits(dtype: str) -> Any:
    return (importlib.import_module("ml_dtypes") if dtype == "bfloat16" else np).finfo(dtype)
