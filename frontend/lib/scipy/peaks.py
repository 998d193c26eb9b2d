"""The native parts of `signal.find_peaks`."""

from typing import Any

import numpy as np
from scipy.signal import _peak_finding_utils as native

from tensorscript.frontend.lib.scipy.arguments import twin


@twin(native._local_maxima_1d)
def _local_maxima(x: Any) -> tuple[Any, Any, Any]:
    """The middles and the edges of the plateaus."""
    edges, count, start = np.empty((2, len(x) // 2), np.intp), 0, 0
    for place in range(1, len(x)):
        if x[place] != x[place - 1]:
            if start and x[place] < x[place - 1]:
                edges[0, count], edges[1, count] = start, place - 1
                count += 1
            start = place if x[place] > x[place - 1] else 0
    left, right = edges[0, :count].copy(), edges[1, :count].copy()
    return (left + right) // 2, left, right


@twin(native._select_by_peak_distance)
def _select_by_distance(peaks: Any, priority: Any, distance: Any) -> Any:
    kept = np.ones(len(peaks), bool)
    for peak in np.argsort(priority)[::-1]:
        if kept[peak]:
            for step in (-1, 1):
                other = peak + step
                while 0 <= other < len(peaks) and abs(peaks[other] - peaks[peak]) < distance:
                    kept[other] = False
                    other += step
    return kept


@twin(native._peak_prominences)
def _prominences(x: Any, peaks: Any, wlen: Any) -> tuple[Any, Any, Any]:
    bases, reach = np.empty((2, len(peaks)), np.intp), wlen // 2 if wlen >= 2 else len(x)
    for number, peak in enumerate(peaks):
        if not 0 <= peak < len(x):
            raise ValueError("a peak is not a valid index for `x`")
        for side, step in enumerate((-1, 1)):
            lowest = place = int(peak)
            while 0 <= place < len(x) and abs(place - peak) <= reach and x[place] <= x[peak]:
                lowest = place if x[place] < x[lowest] else lowest
                place += step
            bases[side, number] = lowest
    return x[peaks] - np.maximum(x[bases[0]], x[bases[1]]), bases[0].copy(), bases[1].copy()
