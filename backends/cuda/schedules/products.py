"""Computes a nest that is built around a matrix product, in tiles.

It sees only a sum of products of two formulas, so a convolution is one too. The rest of the nest
is the kernel's epilogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cuda.launches import Launcher, count_of, is_small, work_of
from tensorscript.backends.cuda.printer import Printer
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.costs import usual_size
from tensorscript.backends.native.plan.expressions import (
    Axis,
    Expr,
    Load,
    Reduce,
    walk,
)
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.reductions import factors_of

TILE = 32
_LEAST_SIDE, _LEAST_DEPTH = 5, 8  # below these, most of a tile's work would be wasted


@dataclass(frozen=True)
class MatrixProduct:
    """A nest's sum of products. Only `lhs` moves with the rows, and only `rhs` with the columns."""

    nest: Nest
    node: Reduce
    lhs: Expr
    rhs: Expr
    batch: list[Axis]
    rows: list[Axis]
    columns: list[Axis]

    @property
    def groups(self) -> tuple[Sequence[Axis], ...]:
        return self.batch, self.rows, self.columns, self.node.bound


def match_product(nest: Nest) -> MatrixProduct | None:
    if (found := factors_of(nest.value)) is None or found[0].axes != set(nest.axes):
        return None
    node, lhs, rhs = found
    unshared = [axis for axis in nest.axes if axis not in lhs.axes & rhs.axes]
    if unshared and unshared[-1] in lhs.axes:
        lhs, rhs = rhs, lhs  # the results are stored along the columns
    rows, columns = ([axis for axis in unshared if axis in it.axes] for it in (lhs, rhs))
    batch = [axis for axis in nest.axes if axis not in unshared]
    return MatrixProduct(nest, node, lhs, rhs, batch, rows, columns) if rows and columns else None


def repays_tiles(frame: FunctionLowering, found: MatrixProduct) -> tir.Value:
    _, rows, columns, depth = (frame.evaluate(count_of(axes)) for axes in found.groups)
    small = is_small(frame, work_of(found.nest.axes, [found.nest.value]))
    is_wide: tir.Value = (rows >= _LEAST_SIDE) & (columns >= _LEAST_SIDE) & (depth >= _LEAST_DEPTH)
    return is_wide & ~small


def _is_deep(factor: Expr, depth: Sequence[Axis], side: Sequence[Axis]) -> str:
    """Whether a factor's items lie closer along the depth than along its side of the result."""
    load = next((node for node in walk([factor]) if isinstance(node, Load) and node.axes), None)
    along, across = (load.offset.step(axes[-1]) if load else None for axes in (depth, side))
    is_deep = along is not None and (across is None or usual_size(along) < usual_size(across))
    return str(is_deep).lower()


def run_in_tiles(launcher: Launcher, found: MatrixProduct) -> None:
    body, nest, (batch, rows, columns, depth) = Printer(), found.nest, found.groups
    functions = [
        body.function([batch, rows, depth], lambda: body.value(found.lhs)),
        body.function([batch, columns, depth], lambda: body.value(found.rhs)),
        body.function(
            [batch, rows, columns], lambda: body.store(nest.place, nest.value), [found.node]
        ),
    ]
    settings = (
        found.node.dtype,
        _is_deep(found.lhs, depth, rows),
        _is_deep(found.rhs, depth, columns),
    )
    arguments = [*map(body.count, found.groups), *functions]
    body.line(f"multiply<{', '.join(settings)}>({', '.join(arguments)});")
    batches, height, width, _ = (launcher.frame.evaluate(count_of(axes)) for axes in found.groups)
    launcher.source.include("products")
    launcher.kernel("product", body, batches * ceil_div(height, TILE) * ceil_div(width, TILE))
