"""Reads which inputs of a call its outputs depend on, so that the others get no gradient at all.

The forward pass gives a *mask* for each output, or a list of them for a list. It gives them once
for each `BITS` inputs, with a bit for each input. Then come a list of pairs and the masks once
more, for the items of the inputs that are lists. Such a mask is 0, or the place of a pair. That
holds two masks, or else stands for the next item of the input `-1 - pair[0]`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

# So many sources fit in one int.
BITS = 62


def count_of_masks(inputs: int, outputs: int) -> int:
    return (-(-inputs // BITS) + 1) * outputs + 1


def reached_inputs(found: Sequence[Any], inputs: int, seeds: Sequence[Any]) -> list[Any]:
    """For each input, whether a cotangent gets to it, or a list of that for all of its items.

    `seeds` has a cotangent or None for each output, or a list of those.
    """
    count, bits = len(seeds), 0
    for word, start in enumerate(range(0, len(found) - count - 1, count)):
        for mask in _of_given(found[start : start + count], seeds):
            bits |= mask << word * BITS
    flags: list[Any] = [bool(bits >> at & 1) for at in range(inputs)]
    if pairs := found[-count - 1]:
        live = set(_of_given(found[-count:], seeds))
        items: dict[int, list[bool]] = {}
        for place in range(len(pairs) - 2, 0, -2):
            if pairs[place] < 0:
                items.setdefault(-1 - pairs[place], []).append(place in live)
            elif place in live:
                live.update(pairs[place : place + 2])
        for at, backwards in items.items():
            flags[at] = backwards[::-1]
    return flags


def tracked_outputs(found: Sequence[Any], count: int, inputs: Sequence[list[bool]]) -> list[Any]:
    """For each of `count` outputs, or each of its items, whether it depends on a tracked input.

    `inputs` says of each item of each input whether it is tracked.
    """
    pairs, items = found[-count - 1] or (), dict[int, Iterator[bool]]()
    is_live = [False] * len(pairs)
    for place in range(1, len(pairs), 2):
        if (at := -1 - pairs[place]) >= 0:
            is_live[place] = next(items.setdefault(at, iter(inputs[at])))
        else:
            is_live[place] = is_live[pairs[place]] or is_live[pairs[place + 1]]
    bits = sum(any(flags) << at for at, flags in enumerate(inputs) if at not in items)

    def is_tracked(*masks: Any) -> Any:
        if isinstance(masks[0], list):
            return list(map(is_tracked, *masks))
        words = masks[:-1] if pairs else masks
        is_reached = any(mask and mask << word * BITS & bits for word, mask in enumerate(words))
        return is_reached or bool(pairs and masks[-1] and is_live[masks[-1]])

    rows = [found[start : start + count] for start in range(0, len(found) - count - 1, count)]
    return list(map(is_tracked, *rows, *[found[-count:]] * bool(pairs)))


def _of_given(masks: Sequence[Any], seeds: Sequence[Any]) -> Iterator[int]:
    for mask, seed in zip(masks, seeds, strict=True):
        if isinstance(seed, list):
            yield from _of_given(mask, seed)
        elif seed is not None:
            yield mask
