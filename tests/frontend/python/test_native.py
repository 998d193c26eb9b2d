"""The run-time algorithms as native code, where ints wrap and the C library writes floats."""

import heapq
from collections import Counter, deque

import pytest
from python_tables import each, same_as_python

import tensorscript as ts


def containers(numbers):
    recent, heap, last_seen = deque(maxlen=3), [], {}
    for position, n in enumerate(numbers):
        recent.append(n)
        heapq.heappush(heap, (-n, position))
        if last_seen.pop((n, "key"), None) is None:
            last_seen[n, "key"] = position
    return recent, heap, last_seen, sorted(numbers, reverse=True), hash(tuple(numbers))


def text(numbers):
    words = " ".join(f"Ä{n}:{n / 7}:{n / 3:,.2f}" for n in numbers).lower().split()
    return Counter(words), [float(word.split(":")[1]) for word in words]


@pytest.mark.slow
@each(containers, text)
def test_native_code_gives_pythons_results(program):
    calls = [[5, 2**52, -7, 5, 0, 5, 12345], [], [1]]
    same_as_python(program, calls, compiled=ts.compile(program, [(calls[0],)]))
