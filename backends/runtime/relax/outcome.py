"""Turns the values that Relax's code gives into Python's, sharing memory where Python would."""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorscript.backends.runtime.relax.aliases import NO_TAG, Table

# A number's dtype, a dict that describes a tensor, or a list of the layout of a list's items.
Layout = Any
# By the number of lists around it: the tag of a value, a list of its items' tags, and so on.
Tags = dict[int, Any]

_NUMBERS = {"bool": bool, "int64": int, "float64": float}


def _overwrite(leaf: Any, tensor: Any) -> None:
    values = tensor.numpy()
    # A write on a path that was not taken must not trouble a read-only array.
    if leaf.flags.writeable or leaf.tobytes() != values.tobytes():
        leaf[...] = values


class Outcome:
    """One call's results and writes. `leaves` are the caller's inputs, and `given` the code's."""

    def __init__(self, metadata: dict[str, Any], leaves: list[Any], given: list[Any]) -> None:
        self._metadata, self._leaves, self._given = metadata, leaves, given
        self._aliases = metadata["aliases"] or {}
        self._before = _snapshot(leaves if self._aliases else [])
        self._table: Table | None = None
        # By tag: what has been handed out, and the new memory behind that.
        self._made: dict[int, Any] = {}
        self._roots: dict[int, Any] = {}

    def finish(self, outputs: Sequence[Any]) -> list[Any]:
        """Carry out the writes, and give the results."""
        metadata = self._metadata
        count, end = len(metadata["origins"]), len(outputs) - len(metadata["written"])
        extras = iter(outputs[count:end])
        self._write_old_tensors(extras)
        tags = _tags(self._aliases.get("results", [[]] * count), extras)
        self._write_back(outputs[end:], extras)
        results: list[Any] = []
        for at, (source, position) in enumerate(metadata["origins"]):
            if source == "input" or position < at:
                results.append((self._leaves if source == "input" else results)[position])
            else:
                results.append(self.decode(metadata["outputs"][at], outputs[at], tags[at]))
        return results

    def after_failure(self, saved: Sequence[Any]) -> None:
        count = len(self._metadata["written"])
        extras = iter(saved[count:])
        self._write_old_tensors(extras)
        self._write_back(saved[:count], extras)

    def _write_old_tensors(self, extras: Iterator[Any]) -> None:
        """Those that the state held before the call, of which the caller may have aliases."""
        for at in self._metadata["held"]:
            tensors = _tensors_in(self._metadata["inputs"][at], self._leaves[at])
            for leaf, new in zip(tensors, _items(next(extras)), strict=True):
                if leaf is not None:
                    _overwrite(leaf, new)

    def _write_back(self, last: Sequence[Any], extras: Iterator[Any]) -> None:
        metadata = self._metadata
        if self._aliases:
            self._table = Table(self._aliases["events"], next(extras)[0], self._input)
        all_tags = _tags(self._aliases.get("written", [[]] * len(last)), extras)
        for (at, (depth, *_)), new, tags in zip(metadata["written"], last, all_tags, strict=True):
            trio = self._leaves[at], self._given[at], new
            self._update(metadata["inputs"][at], trio, tags, depth)

    def _input(self, *place: int) -> Any:
        """An input, or an item of one, as it was before the call."""
        return reduce(lambda found, at: found[1][at], place, self._before)[0]

    def _update(self, layout: Layout, trio: Sequence[Any], tags: Tags, depth: int) -> None:
        """Change in place what lies `depth` lists deep in a leaf, from its old value to its new."""
        leaf, old, new = trio
        if leaf is None or (old.same_as(new) and not tags):
            return
        if not isinstance(layout, list):
            _overwrite(leaf, new)
        elif depth:
            for at, inner in enumerate(zip(leaf, _items(old), _items(new), strict=True)):
                self._update(layout[0], inner, _of_item(tags, at), depth - 1)
        else:
            leaf[:] = self._decode_items(layout, new, tags)

    def _decode_items(self, layout: Layout, value: Any, tags: Tags) -> list[Any]:
        return [
            self.decode(layout[0], item, _of_item(tags, at))
            for at, item in enumerate(_items(value))
        ]

    def decode(self, layout: Layout, value: Any, tags: Tags | None = None) -> Any:
        if isinstance(layout, str):
            return _NUMBERS[layout](value)
        tags = tags or {}
        tag = tags.get(0, NO_TAG)
        if isinstance(layout, list):
            return self._list(layout, value, tags)
        return value.numpy() if tag == NO_TAG else self._tensor(tag, value, layout["dtype"])

    def _list(self, layout: Layout, value: Any, tags: Tags) -> Any:
        tag = tags.get(0, NO_TAG)
        if tag in self._made:
            return self._made[tag]
        found, is_stale = self._callers(tag)
        if found is None or is_stale:
            found = [] if found is None else found
            found[:] = self._decode_items(layout, value, tags)
        if tag != NO_TAG:
            self._made[tag] = found
        return found

    def _callers(self, tag: int) -> tuple[Any, bool]:
        """The caller's own memory, if it is, and whether it may lack a write.

        Where both a list and its items are written, `_update` changes only the list.
        """
        place = self._table.input_at(tag) if self._table else None
        if place is None:
            return None, False
        deeper = dict(self._metadata["written"]).get(place[0], ())[1:]
        return self._input(*place), len(place) - 1 in deeper

    def _tensor(self, tag: int, value: Any, dtype: str) -> Any:
        """Shared memory that is new has only the elements that some result shows."""
        if tag in self._made:
            return self._made[tag]
        assert self._table is not None
        view = self._table.view_at(tag, np.dtype(dtype).itemsize)
        root_tag = view.root if view else tag
        root, is_stale = self._callers(root_tag)
        if root is None and view is None and tag not in self._roots:
            root = self._roots[tag] = value.numpy()
        elif root is None:
            if root_tag not in self._roots:
                assert view is not None
                self._roots[root_tag] = np.empty(view.root_shape, dtype)
            root, is_stale = self._roots[root_tag], True
        found = self._made[tag] = view.of(root) if view else root
        if is_stale:
            _overwrite(found, value)
        return found


def _snapshot(leaf: Any) -> tuple[Any, Sequence[Any]]:
    """A leaf, and the same for each of its items."""
    holds_memory = isinstance(leaf, list) and not all(isinstance(it, int | float) for it in leaf)
    return leaf, [*map(_snapshot, leaf)] if holds_memory else ()


def _tensors_in(layout: Layout, leaf: Any) -> list[Any]:
    if not isinstance(layout, list):
        return [leaf]
    return [tensor for item in leaf or () for tensor in _tensors_in(layout[0], item)]


def _items(encoded: Any) -> list[Any]:
    store, length = encoded
    return list(itertools.islice(store, length))


def _tags(depths: Sequence[Sequence[int]], values: Iterator[Any]) -> list[Tags]:
    def nested(value: Any, depth: int) -> Any:
        return [nested(item, depth - 1) for item in _items(value)] if depth else int(value)

    return [{depth: nested(next(values), depth) for depth in group} for group in depths]


def _of_item(tags: Tags, index: int) -> Tags:
    return {depth - 1: found[index] for depth, found in tags.items() if depth}
