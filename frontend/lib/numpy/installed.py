"""What the installed NumPy does, where its versions differ. Each fact comes from trying it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np


def _succeeds(attempt: Callable[[], Any]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            attempt()
    except (IndexError, OverflowError, ValueError):
        return False
    return True


_BYTE = np.zeros(1, np.uint8)

CROSSES_PAIRS = _succeeds(lambda: np.cross([1, 0], [0, 1]))
EIGENVALUES_MAY_BE_REAL = np.linalg.eigvals(np.ones((1, 1))).dtype.kind == "f"
RANKS_NO_LANES = _succeeds(lambda: np.median(np.zeros((0, 1, 1)), axis=(1, 2)))
RFFTN_TAKES_NO_AXES = _succeeds(lambda: np.fft.rfftn(1.0))
UNWRAPS_IN_FLOATS = bool(np.unwrap(np.array([1, 0], np.uint8))[1] == 0)
with np.errstate(invalid="ignore"):
    SPACES_EQUAL_INFINITIES = bool(np.linspace(np.inf, np.inf, 2)[0] == np.inf)

# Whether a Python int that does not fit the other operand's dtype wraps, or raises.
WHERE_WRAPS = _succeeds(lambda: np.where(True, _BYTE, -1))
CHOOSE_WRAPS = _succeeds(lambda: np.choose([0], [_BYTE, -1]))
CONCATENATE_WRAPS = _succeeds(lambda: np.concatenate([_BYTE, -1], axis=None))
SELECT_WRAPS = _succeeds(lambda: np.select([[True]], [_BYTE], -1))

# Whether a ufunc's method makes an array of a Python number, which then has a dtype of its own.
AT_CONVERTS_NUMBERS = _succeeds(lambda: np.add.at(_BYTE.copy(), 0, -1))
OUTER_CONVERTS_NUMBERS = _succeeds(lambda: np.add.outer(_BYTE, -1))
