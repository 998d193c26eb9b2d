"""Puts a tape into the form in which it crosses cheaply from one call to another.

Each tensor that crosses costs microseconds, and must be in C order. So a loop's list crosses as one
vector, and what a convolution has computed crosses with its channels last, as it lies in memory.
"""

from collections.abc import Callable

from xdsl.ir import Block, BlockArgument, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.edit import structure
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import INT, TensorType, dims_of
from tensorscript.passes.autodiff.expressions import Expr, new_list, product

# Hands a forward value to the backward pass, and gives it there.
Cross = Callable[[Expr], SSAValue]

# In elements. So large an item takes longer to copy than to hand over.
_LARGE = 1 << 14


def is_worth_joining(item: SSAValue) -> bool:
    """Whether each trip makes a tensor of its own, so that a copy of them all is no larger."""
    if isinstance(item, BlockArgument):
        item = structure.terminator(item.block).operands[item.index]
    op, dims = item.owner, dims_of(item)
    is_new = isinstance(op, ops.ValueOp) and op.ALIASING is ops.Aliasing.FRESH
    is_new |= isinstance(op, ops.CompositeOp) and op.function.data != "stop_gradient"
    known = product([dim for dim in dims if isinstance(dim, int)])
    return (
        is_new and isinstance(item.type, TensorType) and isinstance(known, int) and known < _LARGE
    )


def cross_joined(items: Expr, backward: SSAValue, cross: Cross) -> None:
    """Hand over a list of tensors as one. `backward` stands for it, and is only indexed."""
    build, found = items.build, item_type(items.value)
    assert isinstance(found, TensorType)
    flat = new_list(build, found.with_dims([None]))
    flat.append(Expr(build, build.add(ops.FullOp, 0, 0, types=[found.with_dims([0])])[0]))
    open_axes = [axis for axis, dim in enumerate(found.dims) if not isinstance(dim, int)]
    starts, *sizes = (new_list(build, INT) for _ in range(1 + len(open_axes)))
    with build.inside(loop_body([INT])) as body:
        item, start = items.get(Expr(build, body.args[0])), Expr(build, body.args[1])
        flat.append(item.flatten(0, item.rank))
        starts.append(start)
        for column, axis in zip(sizes, open_axes, strict=True):
            column.append(item.emit(ops.SizeOp, axis=axis))
        build.add(ops.YieldOp, True, (start + product(item.shape)).value)
    build.add(ops.LoopOp, items.length().value, True, 0, types=[INT], blocks=[body])
    whole, *columns = map(cross, (flat.emit(ops.ConcatListOp, axis=0, stack=False), starts, *sizes))
    for op in [use.operation for use in backward.uses]:
        assert isinstance(op, ops.GetOp)
        here = Builder.before(op)
        start, *known = (Expr(here, it).get(Expr(here, op.index)) for it in columns)
        shape = [dim if isinstance(dim, int) else known.pop(0) for dim in found.dims]
        item = Expr(here, whole).narrow(0, start, product(shape)).reshape(shape)
        op.result.replace_all_uses_with(item.value)
        structure.erase(op)


def has_channels_last(value: SSAValue) -> bool:
    """Whether it is a convolution's result, or is computed from one position by position."""
    rank = len(dims_of(value))

    def sources(value: SSAValue) -> list[SSAValue]:
        op = value.owner
        if not isinstance(op, ops.ElementwiseOp | ops.CopyOp | ops.PoolOp | ops.CompositeOp):
            return []
        return [it for it in op.operands if len(dims_of(it)) == rank]

    if rank < 3 or set(dims_of(value)[2:]) == {1} or isinstance(value.owner, Block):
        return False
    return any(isinstance(it.owner, ops.ConvOp) for it in traverse([value], sources))
