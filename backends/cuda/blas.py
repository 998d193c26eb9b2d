"""Matrix products through cuBLASLt."""

from tensorscript.backends.cuda import library_calls
from tensorscript.backends.native import tir
from tensorscript.backends.runtime.cuda.abi import LIBRARY_DTYPES, Routine

# Its address, and its strides between batches, rows and columns, in elements.
Matrix = tuple[tir.Index | tir.Pointer, tir.Index, tir.Index, tir.Index]

_MOST_BATCHES = 65535  # which some of its kernels put on a grid's last axis


def matmul(
    context: tir.Pointer,
    dtype: str,
    batches: tir.Index,
    m: tir.Index,
    n: tir.Index,
    k: tir.Index,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    bias: tir.Index | tir.Pointer | None = None,
    *,
    result_dtype: str | None = None,
) -> tir.Value:
    """Whether the library computes `c = a @ b + bias`. If not, the caller must compute all of it.

    `bias` is the address of `n` consecutive items of the result's dtype. That may be float32
    where the operands are narrower.
    """
    dtypes = dtype, dtype, result_dtype or dtype
    if not set(dtypes) <= set(LIBRARY_DTYPES):
        return tir.as_value(False)
    kinds = *map(LIBRARY_DTYPES.index, dtypes[1:]), int(bias is not None)
    strides = [stride for _, *rest in (a, b, c) for stride in rest]
    is_done = tir.Variable(True)
    with tir.loop(0, batches, _MOST_BATCHES) as first:
        addresses = [
            (start.address if isinstance(start, tir.Pointer) else start)
            + first * step * tir.item_size(kind)
            for (start, step, _, _), kind in zip((a, b, c), dtypes, strict=True)
        ]
        sizes = tir.minimum(batches - first, _MOST_BATCHES), m, n, k
        operands = [*addresses, 0 if bias is None else bias]
        numbers = [*kinds, *sizes, *strides]
        is_done.set(library_calls.call(context, Routine.MATMUL, numbers, operands))
        tir.break_if(~is_done.get())
    return is_done.get()
