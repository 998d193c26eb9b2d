"""Vectors of elements that lie a few apart, as the x of points do. Shuffles beat gathers."""

from collections.abc import Sequence

from tensorscript.backends.native import tir

MOST_APART = 4
MOST_SINGLES = 16  # lanes; one load for each is quicker than a gather, but takes more code


def is_short(step: int | None) -> bool:
    return step is not None and 0 < abs(step) <= MOST_APART


def reversed_lanes(vector: tir.Value) -> tir.Value:
    return tir.shuffle(vector, range(vector.lanes)[::-1])


def interleaved(vectors: Sequence[tir.Value]) -> tir.Value:
    """The first lane of each of up to four vectors, then the second, and so on."""
    count, lanes = len(vectors), vectors[0].lanes
    if lanes == 1:
        return tir.pack(vectors)
    low, high = (
        tir.shuffle(a, range(2 * lanes), b)
        for a, b in ((vectors[0], vectors[1]), (vectors[min(2, count - 1)], vectors[-1]))
    )
    return tir.shuffle(low, [n * lanes + lane for lane in range(lanes) for n in range(count)], high)


def load_spaced(start: tir.Pointer, step: int, lanes: int) -> tir.Value:
    """Load a vector of items that are `step` apart.

    It reads from both ends towards the middle, and so nothing beyond the first and last.
    """
    lowest, span = min(0, (lanes - 1) * step), (lanes - 1) * abs(step) + 1
    places = [lane * step - lowest for lane in range(lanes)]
    if abs(step) == 1:
        return tir.shuffle(start.load(lowest, lanes), places)
    half = 1 << (span - 1).bit_length() - 1
    low, high = start.load(lowest, half), start.load(lowest + span - half, half)
    return tir.shuffle(low, [at if at < half else at + 2 * half - span for at in places], high)


def load_singly(start: tir.Pointer, step: tir.Index, lanes: int) -> tir.Value:
    return tir.pack([start[lane * step] for lane in range(lanes)])


def store_singly(start: tir.Pointer, step: tir.Index, value: tir.Value) -> None:
    for lane in range(value.lanes):
        start[lane * step] = tir.extract(value, lane)


def can_store_spaced(step: int | None, dtype: str) -> bool:
    """Whether the target can store a vector to items that are `step` apart.

    It takes a masked store, since the elements between may be another thread's.
    """
    target = tir.current_target()
    has_masks = "avx512bw" in target.features or (target.has_masks and tir.item_size(dtype) >= 4)
    return step == -1 or (is_short(step) and has_masks)


def store_spaced(start: tir.Pointer, step: int, value: tir.Value) -> None:
    lanes, gap = value.lanes, abs(step)
    sources = [place // gap for place in range(lanes * gap)]
    spread = tir.shuffle(value, sources if step > 0 else [lanes - 1 - lane for lane in sources])
    mask = None if gap == 1 else tir.ramp(0, 1, lanes * gap, "int32") % gap == 0
    start.store(min(0, (lanes - 1) * step), spread, mask)
