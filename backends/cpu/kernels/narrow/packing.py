"""The layout of narrow weights: the panels of `matmul.packing`, with a word for each item."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.cpu.kernels.matmul.packing import Steps, pack_matrix
from tensorscript.backends.native import tir


def pack_rows(rows: NDArray[Any], per_word: int) -> tuple[NDArray[Any], Steps]:
    """[matrices, columns, taps, items] as [matrices, panels, lines, columns, per_word].

    Zeros fill each tap's last word. The steps give the rows back.
    """
    matrices, _, taps, items = rows.shape
    padded = np.pad(rows, [(0, 0)] * 3 + [(0, -items % per_word)]) if items % per_word else rows
    words = np.ascontiguousarray(padded).view(f"uint{8 * per_word * rows.itemsize}")
    matrix = words.reshape(matrices, -1, taps * words.shape[-1]).swapaxes(1, 2)
    steps: Steps = [
        ["transpose", [0, 1, 3, 2, 4]],
        ["reshape", [matrices, -1, taps, padded.shape[-1]]],
        ["crop", list(rows.shape)],
    ]
    return pack_matrix(matrix, "int32", tir.in_background)[..., None].view(rows.dtype), steps
