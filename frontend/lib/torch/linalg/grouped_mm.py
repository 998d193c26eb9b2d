"""Grouped matrix products, with which a mixture of experts gives each expert its rows."""

from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.torch.binding.axes import require, require_rank
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.parameters import DType, unsupported
from tensorscript.frontend.lib.torch.linalg import products
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import max_int, select
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(may_be_probed=False, saves_operands=True)


@define("_grouped_mm")
def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: DType | None = None,
) -> Tensor:
    """Multiply each group of rows by its own matrix.

    `offs` has the end of each group. PyTorch leaves any later rows unset.
    """
    if mat2.ndim != 3 or bias is not None or out_dtype not in (None, input.dtype):
        raise unsupported("this form of grouped_mm", "Give it one matrix for each group.")
    require((offs is None) == (input.ndim == 3), "offsets go with a 2D input, and only with it")
    if offs is None:
        return products.bmm(input, mat2)
    require_rank(input, 2)
    require_rank(offs, 1)
    require(offs.shape[0] == mat2.shape[0], "there must be one offset for each matrix")
    result = prims.full((input.shape[0], mat2.shape[2]), 0, input.dtype, "torch")

    def multiply(group: Any) -> None:
        before = prims.item(prims.select(offs, 0, max_int(group - 1, 0)))
        rows = slice(select(group > 0, before, 0), prims.item(prims.select(offs, 0, group)))
        product = products.mm(prims.slice_axis(input, 0, rows), prims.select(mat2, 0, group))
        prims.write(prims.slice_axis(result, 0, rows), product)

    for_range(mat2.shape[0], multiply)
    return result
