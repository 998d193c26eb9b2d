"""Refuses each use of a masked array or a pandas table, and says how to convert it."""

import sys
from typing import Any, NoReturn

from tensorscript.frontend.core.calls.families import on_demand
from tensorscript.frontend.core.objects import foreign_arrays
from tensorscript.frontend.core.state.values import python_type
from tensorscript.frontend.lib.numpy.operators import ARITHMETIC, COMPARISONS, UNARY
from tensorscript.frontend.staging.registry import method, raw

_BINARY = [prefix + name for name in (*ARITHMETIC, "matmul") for prefix in ("", "r", "i")]
_OTHERS = "getattribute setattr getitem setitem len iter contains bool float int array"
_SPECIAL = [f"__{name}__" for name in (*_BINARY, *COMPARISONS, *UNARY, *_OTHERS.split())]


@raw
def _refuse(value: Any, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise foreign_arrays.refusal(python_type(value))


@on_demand("numpy.ma")
def _refuse_masked_arrays() -> None:
    method(sys.modules["numpy.ma"].MaskedArray, *_SPECIAL)(_refuse)


@on_demand("pandas")
def _refuse_tables() -> None:
    pandas = sys.modules["pandas"]
    method((pandas.DataFrame, pandas.Series, pandas.Index), *_SPECIAL)(_refuse)
