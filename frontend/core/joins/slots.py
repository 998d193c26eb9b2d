"""The heap locations that a join carries, and how their values become SSA values and back."""

from collections.abc import Iterable, Iterator, Sequence

from xdsl.ir import SSAValue

from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.joins.leaves import Flattener, Leaves, rebuild
from tensorscript.frontend.core.joins.value_specs import Describer, Indescribable, settled
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Label, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    HeapObject,
    Unusable,
    Value,
    Variables,
    expect,
)
from tensorscript.frontend.staging.stage import Node, stage
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.specs import Spec

# A heap location, or PAYLOAD: the value that a path takes to its label.
Slot = heap.Location
Layout = dict[Slot, Spec]
PAYLOAD: Slot = (HeapObject(object, None, born=0), "<payload>")
MOST_STRING_TAGS = 4


def written_slots(paths: Iterable[Node], top: Node, since: int, label: Label) -> list[Slot]:
    """What the paths wrote below `top`, to objects that are still there at the label."""
    found: dict[Slot, None] = {}
    seen = {top}
    for path in paths:
        for node in path.chain():
            if node in seen:
                break
            seen.add(node)
            for slot in node.writes:
                limit = min(since, label.born) if isinstance(slot[0], Variables) else since
                if slot[0].born < limit:
                    found[slot] = None
    return list(found)


def slot_value(slot: Slot) -> Value:
    return stage().node.payload if slot is PAYLOAD else heap.resolve(heap.read(*slot))


def is_unusable(spec: Spec) -> bool:
    return isinstance(spec, specs.Constant) and isinstance(spec.value, Unusable)


def join_slot(slot: Slot, paths: Sequence[Node], since: int, start: Spec = specs.NEVER) -> Spec:
    """The spec that holds the slot's value on each path, and what `start` holds."""
    if is_unusable(start):
        return start
    describer, found = Describer(since), []
    try:
        for path in paths:
            stage().node = path
            is_content = slot[1] is CONTENT
            found.append(
                describer.describe_object(slot[0])
                if is_content
                else describer.describe(slot_value(slot))
            )
        return settled(specs.join_all([start, *found]))
    except Indescribable as error:
        if slot is PAYLOAD or slot[1] is CONTENT:
            session().speculation.pool(error.unusable.ring_origins)
            raise
        return specs.Constant(error.unusable)


def join_branches(slot: Slot, paths: Sequence[Node], since: int) -> Spec:
    """As `join_slot`, but a choice between a few strings stays static behind a tag."""
    values = []
    for path in paths if slot[1] is not CONTENT else ():
        stage().node = path
        values.append(slot_value(slot))
    if all(type(value) is str for value in values) and 1 < len(set(values)) <= MOST_STRING_TAGS:
        return specs.Union(tuple(map(specs.Constant, dict.fromkeys(values))))
    return join_slot(slot, paths, since)


def flatten_slots(layout: Layout, flattener: Flattener) -> dict[Slot, Leaves]:
    """The leaves of each slot on the current path."""
    return {
        slot: flattener.flatten_object(slot[0], spec, move=False)
        if slot[1] is CONTENT
        else flattener.flatten(slot_value(slot), spec)
        for slot, spec in layout.items()
    }


def commit_moves(flattener: Flattener) -> None:
    for target in flattener.moved:
        identity.mark_moved(target)


def moves_below(paths: Iterable[Node], top: Node, since: int) -> list[HeapObject]:
    """The older objects that some path has replaced by a copy."""
    found: dict[HeapObject, None] = {}
    for path in paths:
        for node in path.chain():
            if node is top:
                break
            for key, target in node.known.items():
                if (
                    isinstance(target, HeapObject)
                    and key == ("moved", target)
                    and target.born < since
                ):
                    found[target] = None
    return list(found)


def restore_slots(layout: Layout, leaves: Iterator[SSAValue]) -> Value:
    """Write the slots' rebuilt values on the current path, and give the payload."""
    payload: Value = None
    for slot, spec in layout.items():
        value = rebuild(spec, leaves)
        if slot is PAYLOAD:
            payload = value
        elif slot[1] is CONTENT:
            heap.write(*slot, expect(HeapObject, value).initial[CONTENT])
        else:
            heap.write(*slot, value)
    return payload


def layout_spec(layout: Layout) -> Spec:
    return specs.Tuple(tuple(layout.values()))
