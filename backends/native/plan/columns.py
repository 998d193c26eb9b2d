"""Several values for one nest to store, as the parts of a complex number or of a point."""

from collections.abc import Sequence

from tensorscript.backends.native.plan.expressions import Expr, Loop, Reduce


class Columns(Expr):
    """The values that a nest stores side by side, from its place on."""

    def __init__(self, values: Sequence[Expr]) -> None:
        super().__init__(values[0].dtype, values)

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        return Columns(children)


class JointReduce(Loop):
    """Reductions over the same axes, done in one loop. It is a nest's root, and gives columns."""

    def __init__(self, dtype: str, members: Sequence[Reduce]) -> None:
        super().__init__(dtype, members[0].bound, Columns([member.body for member in members]))
        self.members = members

    def rebuilt(self, children: Sequence[Expr]) -> Expr:
        pairs = zip(self.members, children[-1].children, strict=True)
        return JointReduce(self.dtype, [type(it)(it.combine, it.bound, body) for it, body in pairs])
