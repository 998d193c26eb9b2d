"""`torch.utils.checkpoint`, whose function the backward pass computes again."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import Mode, gradients
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.lib.algorithms.trees import map_floats
from tensorscript.frontend.lib.torch.autograd.custom import may_need_gradient
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.stage import Node, stage, tick
from tensorscript.frontend.staging.stop_gradients import refusing
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.ops.derivatives import RECOMPUTED

FAMILY = StandInFamily(may_be_probed=False)


@implements(torch.utils.checkpoint.checkpoint)
@from_source
def _checkpoint(
    function: Any,
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Any = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    if use_reentrant is not False and not any(may_need_gradient(x) for x in args):
        with torch.no_grad():
            return function(*args, **kwargs)
    return _repeatable(lambda: function(*args, **kwargs), preserve_rng_state)


@raw
def _repeatable(function: Value, repeats_draws: Value) -> Value:
    """Call what PyTorch calls again in the backward pass, which must then repeat no effect."""
    if gradients().mode is Mode.OFF:
        return invoke(function)
    logs, start, since = gradients().emitted.values(), stage().node, tick()
    stage().spoil_records()
    before, assigned = set[Operation]().union(*logs), dict(start.writes)
    result = invoke(function)
    added = set[Operation]().union(*logs) - before
    effects = sorted(_effects(added, repeats_draws=repeats_draws is True))
    effects += ["assign to an object"] * _has_assigned(start, assigned, since)
    kept: set[Operation | Block] = set()

    def leaving(value: SSAValue) -> SSAValue:
        kept.add(viewed(value)[-1].owner)
        if not effects:
            return value
        reason = f"`checkpoint` would {effects[0]} a second time in the backward pass"
        hint = "Call the function directly, or do that outside it."
        return refusing(reason, hint, [value], [value], stage().builder)[0]

    refused = map_floats(leaving, result)
    for op in added - kept:
        if isinstance(op, ops.TensorOp | ops.ElementwiseOp | ops.CompositeOp):
            op.attributes[RECOMPUTED] = UnitAttr()
    return refused if effects else result


def _effects(added: Collection[Operation], *, repeats_draws: bool) -> Iterator[str]:
    outside = session().outside
    for op in (it for it in added if it.parent is not None):
        if isinstance(op, ops.PrintOp):
            yield "print"
        elif isinstance(op, ops.DrawingOp):
            yield from () if repeats_draws else ["draw random numbers"]
        elif isinstance(op, ops.WriteOp | ops.ScatterOp | ops.ListWriteOp):
            root = viewed(op.target)[-1]
            maker = root.owner.parent_op() if isinstance(root.owner, Block) else root.owner
            if (held := outside.source_tensor(root)) is not None:
                yield f"update {outside.name(held, 'a tensor')}"
            elif maker not in added:
                yield "change a tensor, a list or an attribute"


def _has_assigned(start: Node, before: dict[Any, Any], since: int) -> bool:
    """Whether the path has changed an object that is older than `since`."""
    for node in stage().node.chain():
        old = before if node is start else {}
        changed = (
            slot for slot, it in node.writes.items() if slot not in old or old[slot] is not it
        )
        if any(slot[0].born < since for slot in changed):
            return True
        if node is start:
            break
    return False
