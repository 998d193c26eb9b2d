"""How accurately the libraries add, for back ends whose kernels add one term after another."""

from tensorscript.ir import ops
from tensorscript.ir.types import type_of_tensor


def is_summed_in_blocks(op: ops.MatmulOp) -> bool:
    """Whether it is a product of narrow floats with a vector, whose terms the library groups.

    PyTorch does that only for two vectors.
    """
    result = type_of_tensor(op.result)
    vectors = result.dims[-2:].count(1)
    return result.dtype in ("float16", "float32") and vectors >= (
        2 if result.kind == "torch" else 1
    )
