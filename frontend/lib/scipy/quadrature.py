"""The adaptive quadrature under `integrate.quad`: QUADPACK's QAGS and QAGI, step for step."""

import math
import sys
from typing import Any

import numpy as np
import scipy.integrate
from scipy.integrate import _quadpack_py, _rules

from tensorscript.frontend.lib.scipy.arguments import twin, unsupported
from tensorscript.frontend.staging.registry import foldable, from_source

foldable(scipy.integrate)

_EPSILON, _TINY, _HUGE = sys.float_info.epsilon, sys.float_info.min, sys.float_info.max
_LONGEST_TABLE = 50
# SciPy's codes for why the tolerance was not reached.
_TOO_MANY, _ROUNDING, _BAD_POINT, _NO_CONVERGENCE, _DIVERGENT, _INVALID = range(1, 7)


def _kronrod_rule(count: int) -> Any:
    """Rows of the nodes, Kronrod's weights, and Gauss's for every second node."""
    nodes, weights = _rules.GaussKronrodQuadrature(count).nodes_and_weights
    coarse = np.zeros(count)
    coarse[1::2] = np.polynomial.legendre.leggauss(count // 2)[1]
    return np.stack([nodes, weights, coarse])


@from_source
def _samples(f: Any, rule: Any, edges: Any) -> Any:
    """A row of values for each piece, from one loop, so that `f` is compiled less often."""
    centres, halves = (edges[1:] + edges[:-1]) * 0.5, (edges[1:] - edges[:-1]) * 0.5
    values = (centres[:, None] + halves[:, None] * rule[0]).ravel()
    for k in range(len(values)):
        values[k] = f(float(values[k]))
    return values.reshape(len(centres), -1)


@from_source
def _estimate(values: Any, rule: Any, a: float, b: float) -> tuple[float, float, float, float]:
    """The integral, its error, and the integrals of |f| and of its distance from its mean."""
    half = (b - a) * 0.5
    fine = float((rule[1] * values).sum())
    error = abs((fine - float((rule[2] * values).sum())) * half)
    size = float((rule[1] * np.abs(values)).sum()) * abs(half)
    spread = float((rule[1] * np.abs(values - fine * 0.5)).sum()) * abs(half)
    if spread != 0 and error != 0:
        error = spread * min(1.0, 200 * error / spread) ** 1.5
    if size > _TINY / (50 * _EPSILON):
        error = max(50 * _EPSILON * size, error)
    return fine * half, error, size, spread


class _Extrapolation:
    """Wynn's epsilon algorithm. `table` has the last diagonals, from position 1 to `count`."""

    def __init__(self, first: float) -> None:
        self.table, self.count, self.calls = np.zeros(_LONGEST_TABLE + 4), 1, 0
        self.table[1], self.latest = first, (0.0, 0.0, 0.0)

    def append(self, value: float) -> None:
        self.count += 1
        self.table[self.count] = value

    def limit(self) -> tuple[float, float]:
        """The limit of the sequence, and its error."""
        e, count = self.table, self.count
        self.calls += 1
        found, least = float(e[count]), _HUGE
        if count < 3:
            return found, least
        e[count + 2], e[count] = e[count], _HUGE
        for step in range((count - 1) // 2):
            k = count - 2 * step
            e0, e1, e2, e3 = float(e[k - 2]), float(e[k - 1]), float(e[k + 2]), float(e[k])
            if _are_close(e1, e2) and _are_close(e0, e1):
                return e2, max(abs(e2 - e1) + abs(e1 - e0), 5 * _EPSILON * abs(e2))
            e[k] = e1
            is_stuck = _are_close(e1, e3) or _are_close(e1, e2) or _are_close(e0, e1)
            inverse = 0.0 if is_stuck else 1 / (e1 - e3) + 1 / (e2 - e1) - 1 / (e1 - e0)
            if not abs(inverse * e1) > 1e-4:
                self.count = 2 * step + 1
                break
            e[k] = better = e1 + 1 / inverse
            if (error := abs(e2 - e1) + abs(better - e2) + abs(e1 - e0)) <= least:
                found, least = better, error
        self.count -= self.count == _LONGEST_TABLE
        for k in range(2 - count % 2, count + 1, 2):
            e[k] = e[k + 2]
        for k in range(1, self.count + 1):
            e[k] = e[k + count - self.count]
        a, b, c = self.latest
        self.latest = b, c, found
        error = _HUGE if self.calls < 4 else abs(found - a) + abs(found - b) + abs(found - c)
        return found, max(error, 5 * _EPSILON * abs(found))


@from_source
def _are_close(a: float, b: float) -> bool:
    return abs(a - b) <= max(abs(a), abs(b)) * _EPSILON


@from_source
def _rank(order: Any, errors: Any, place: int, newest: int, kept: int) -> int:
    """Sort in the piece at `place`, which has changed, and the newest, whose error is smaller.

    Only the `kept` largest stay in order. It gives the place of the next piece to halve.
    """
    changed = order[place]
    while place > 0 and errors[changed] > errors[order[place - 1]]:
        order[place] = order[place - 1]
        place -= 1
    slot = min(place, kept - 2)
    while slot < kept - 2 and errors[changed] < errors[order[slot + 1]]:
        order[slot] = order[slot + 1]
        slot += 1
    order[slot], end = changed, kept - 1
    while end > slot + 1 and errors[newest] >= errors[order[end - 1]]:
        order[end] = order[end - 1]
        end -= 1
    order[end] = newest
    return place


@from_source
def _adaptive(f: Any, rule: Any, a: float, b: float, tolerances: Any, most: int) -> Any:
    """Halve the worst piece, and extrapolate each time that the worst is also the shortest."""
    absolute, relative = float(tolerances[0]), float(tolerances[1])
    if most < 1 or (absolute <= 0 and relative < 50 * _EPSILON):
        return 0.0, 0.0, _INVALID
    area, total_error, size, spread = _estimate(_samples(f, rule, np.array([a, b]))[0], rule, a, b)
    bound = max(absolute, relative * abs(area))
    status = _TOO_MANY if most == 1 else _ROUNDING * (bound < total_error <= 100 * _EPSILON * size)
    if status or (total_error <= bound and total_error != spread) or total_error == 0:
        return area, total_error, status
    # A row for each piece: its error, its integral and its ends.
    pieces, order, count = np.zeros((most, 4)), np.zeros(most, int), 1
    pieces[0], sequence = (total_error, area, a, b), _Extrapolation(area)
    has_one_sign, found, error = abs(area) >= (1 - 50 * _EPSILON) * size, area, _HUGE
    chosen = stalls = late_stalls = setbacks = misses = 0
    is_extrapolating = has_given_up = False
    short = long_error = goal = correction = 0.0
    while not status:
        old_error, old_area, left, right = map(float, pieces[order[chosen]])
        middle, new_area, new_error, is_flat = (left + right) * 0.5, 0.0, 0.0, False
        samples = _samples(f, rule, np.array([left, middle, right]))
        for side in range(2):
            start, end = (middle, right) if side else (left, middle)
            part, part_error, _, spread = _estimate(samples[side], rule, start, end)
            new_area, new_error = new_area + part, new_error + part_error
            is_flat |= spread == part_error
            pieces[count if side else order[chosen]] = part_error, part, start, end
        if pieces[count, 0] > pieces[order[chosen], 0]:
            pieces[order[chosen]], pieces[count] = (
                pieces[count].copy(),
                pieces[order[chosen]].copy(),
            )
        count += 1
        kept = count if count <= 2 + most // 2 else most + 3 - count
        chosen = _rank(order, pieces[:, 0], chosen, count - 1, kept)
        total_error, area = total_error + new_error - old_error, area + new_area - old_area
        if not is_flat:
            if abs(old_area - new_area) <= 1e-5 * abs(new_area) and new_error >= 0.99 * old_error:
                stalls, late_stalls = stalls + 1, late_stalls + is_extrapolating
            setbacks += count > 10 and new_error > old_error
        bound = max(absolute, relative * abs(area))
        status = _TOO_MANY if count == most else _ROUNDING * (stalls >= 10 or setbacks >= 20)
        if max(abs(left), abs(right)) <= (1 + 100 * _EPSILON) * (abs(middle) + 1000 * _TINY):
            status = _BAD_POINT
        if total_error <= bound:
            return float(pieces[:count, 1].sum()), total_error, status
        if count == 2:
            short, long_error, goal = abs(b - a) * 0.375, total_error, bound
            sequence.append(area)
        if status or has_given_up or count == 2:
            continue
        long_error += new_error * (abs(middle - left) > short) - old_error
        if not is_extrapolating:
            if np.ptp(pieces[order[chosen], 2:]) > short:
                continue
            is_extrapolating, chosen = True, 1
        if late_stalls < 5 and long_error > goal:
            while chosen < kept and np.ptp(pieces[order[chosen], 2:]) <= short:
                chosen += 1
            if chosen < kept:
                continue
        sequence.append(area)
        limit, limit_error = sequence.limit()
        misses += 1
        status = _NO_CONVERGENCE * (misses > 5 and error < 1e-3 * total_error)
        if limit_error < error:
            found, error, correction, misses = limit, limit_error, long_error, 0
            goal = max(absolute, relative * abs(limit))
            if error <= goal:
                break
        has_given_up = sequence.count == 1
        chosen, is_extrapolating, short, long_error = 0, False, short * 0.5, total_error
    is_worse = error == _HUGE
    if not is_worse and (status or late_stalls >= 5):
        error, status = error + correction * (late_stalls >= 5), status or _ROUNDING
        has_ratio = found != 0 and area != 0
        is_worse = (
            error / abs(found) > total_error / abs(area) if has_ratio else error > total_error
        )
        if not is_worse and area == 0:
            return found, error, status
    if is_worse:
        return float(pieces[:count, 1].sum()), total_error, status
    if has_one_sign or max(abs(found), abs(area)) > size * 0.01:
        ratio = np.float64(found) / area
        status = _DIVERGENT if ratio < 0.01 or ratio > 100 or total_error > abs(area) else status
    return found, error, status


@twin(_quadpack_py._quad)
def _integrate(
    f: Any,
    a: Any,
    b: Any,
    args: Any,
    full_output: Any,
    epsabs: Any,
    epsrel: Any,
    limit: int,
    points: Any,
) -> Any:
    """An infinite range is mapped onto (0, 1], and the whole line is first folded at 0."""
    if full_output or points is not None:
        unsupported("`full_output` or `points`")
    low, high = float(a), float(b)
    is_open_below, is_open_above = low == -math.inf, high == math.inf
    is_open = is_open_below | is_open_above
    start = (0.0 if is_open_below else low) if is_open_above else high

    def integrand(t: float) -> float:
        x = start + (1 if is_open_above else -1) * (1 - t) / t if is_open else t
        total = 0.0
        for side in range(1 + (is_open_below & is_open_above)):
            total += float(f(-x if side else x, *args))
        return total / t / t if is_open else total

    rule, *ends = (_kronrod_rule(15), 0.0, 1.0) if is_open else (_kronrod_rule(21), low, high)
    return _adaptive(integrand, rule, ends[0], ends[1], (epsabs, epsrel), limit)
