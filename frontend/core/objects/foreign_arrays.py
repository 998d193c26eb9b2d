"""Arrays and tables that compiled code does not take, and how to convert each."""

import numpy as np

from tensorscript.ir.errors import CompileError


def is_foreign(cls: type) -> bool:
    return issubclass(cls, np.ndarray) or cls.__module__.partition(".")[0] == "pandas"


def refusal(cls: type) -> CompileError:
    if cls.__module__.startswith("pandas"):
        return CompileError(
            f"compiled code does not take a pandas {cls.__name__}",
            'Convert it outside with `.to_numpy()`, as in `df["x"].to_numpy()`, '
            "or whole with `np.asarray(df.to_records())`.",
        )
    if cls.__module__.startswith("numpy.ma"):
        return CompileError(
            "compiled code does not take a masked array",
            "Convert it outside with `x.filled(np.nan)` and use `np.nanmean` and its kin, or pass "
            "`x.data` and `np.ma.getmaskarray(x)`.",
        )
    return CompileError(
        "this array is a subclass of `ndarray`, or has a dtype or a byte order that compiled "
        "code lacks",
        "Convert it first, as with `np.asarray(x, np.float64)`.",
    )
