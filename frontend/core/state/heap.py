"""The virtual heap as the current path sees it."""

from collections.abc import Hashable, Iterable

from tensorscript.frontend.core.state.values import UNBOUND, HeapObject, Union, Value
from tensorscript.frontend.staging.stage import MISSING, Node, stage

Location = tuple[HeapObject, str]
# The locations read and written so far, for each piece of code that is being watched.
READS: list[set[Location]] = []
WRITES: list[set[Location]] = []


def read(owner: HeapObject, key: str) -> Value:
    location, here = (owner, key), stage()
    for seen in READS:
        seen.add(location)
    for recorder in here.recorders:
        recorder.read_heap(owner, key)
    return held_at(here.node, location)


def held_at(start: Node, location: Location) -> Value:
    """What a location holds on the path to this node. No watcher is told."""
    node: Node | None = start
    while node is not None:
        if location in node.writes:
            return node.writes[location]
        node = node.parent
    return location[0].initial.get(location[1], UNBOUND)


def write(owner: HeapObject, key: str, value: Value) -> None:
    # `initial` thereby lists each key that any path has set, in order.
    owner.initial.setdefault(key, UNBOUND)
    for written in WRITES:
        written.add((owner, key))
    stage().node.writes[owner, key] = value


def live_options(union: Union) -> dict[int, Value]:
    """The options, by tag, that this path has not ruled out."""
    tags = stage().recall(("tags", union))
    return {
        tag: union.options[tag] for tag in (range(len(union.options)) if tags is MISSING else tags)
    }


def narrowing(union: Union, tags: Iterable[int]) -> dict[Hashable, object]:
    """The entry of a node's `known` that narrows a union to these options."""
    return {("tags", union): tuple(tags)}


def resolve(value: Value) -> Value:
    """The value itself, or a union's one remaining option."""
    while type(value) is Union and len(options := live_options(value)) == 1:
        (value,) = options.values()
    return value
