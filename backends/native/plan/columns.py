"""Several values for one nest to store, as the parts of a complex number or of a point."""

from collections.abc import Sequence

from tensorscript.backends.native.plan.expressions import Expr


class Columns(Expr):
    """The values that a nest stores side by side, from its place on. Only its root may be one."""

    def __init__(self, values: Sequence[Expr]) -> None:
        super().__init__(values[0].dtype, values)

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        return Columns(children)
