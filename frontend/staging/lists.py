"""Lists whose length comes at run time."""

from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from tensorscript.frontend.staging.numbers import IntLike, Staged, size_of
from tensorscript.frontend.staging.stage import stage, tick
from tensorscript.ir import ops
from tensorscript.ir.signature import specs


@dataclass(frozen=True, eq=False)
class RunTimeList(Staged):
    """A list of run-time length, as stand-ins get it: one `!ts.list` for each leaf of the item.

    For anything beyond its length and the functions in `prims`, pass it to a `@from_source`
    function, where it is an ordinary list.
    """

    spec: specs.List
    columns: tuple[SSAValue, ...]
    born: int = field(default_factory=tick)

    @property
    def item(self) -> specs.Spec:
        return self.spec.item

    def length(self) -> IntLike:
        return size_of(stage().builder.value(ops.LengthOp, self.columns[0]))
