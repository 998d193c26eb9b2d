"""The programs behind the pickles, printed code and later IR text in api/format_1.

Never change what they compute.
"""

import numpy as np

import tensorscript as ts


def double(x):
    return x * 2


class Tally:
    def __init__(self):
        self.total = 0.0

    def __call__(self, x):
        self.total += float(x.sum())
        return self.total


def _inverse(n):
    return 1 / n


def futures(future, n):
    """Its signature names the classes of futures and of their failures."""
    return ts.fork(_inverse, n), ts.wait(future) + 1


def awaitables(ready, x):
    return ts.awaitable_nowait(x + ts.wait(ready))


def on_a_side_stream(x):
    side = ts.cuda.Stream()
    side.wait_stream(ts.cuda.current_stream())
    with ts.cuda.stream(side):
        y = x * 2
    ts.cuda.current_stream().wait_stream(side)
    return y, ts.cuda.current_device()


def writes(x, n):
    """It is stored after `ts-functionalize`, which has an operation for each of these writes."""
    y, items = x.copy(), [i * i for i in range(n)]
    y[np.arange(2)] = 7.0
    items[0] = -1
    items.pop()
    return y, items


@ts.ignore
def in_python(x: np.ndarray) -> np.ndarray:
    return x + 1


def calls_python(x):
    return in_python(x) * 2


def halve(x, limit):
    steps = []
    while x.sum() > limit:
        x = x / 2
        x[0] = 0
        steps.append(len(steps))
    return x, steps


def labelled(pair):
    """Its printed code holds its signature, since a dict is no flat value."""
    return {"sum": pair["a"] + pair["b"]}
