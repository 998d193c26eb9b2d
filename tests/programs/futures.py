"""Forks and awaitables. In Python a fork runs at once, and every back end must agree with that."""

import numpy as np
import torch
from case import case
from torch import nn, randn

import tensorscript as ts


def _counts():
    return [(5,), (8,), (0,), (13,)]


def _vectors():
    return [(np.arange(n, dtype=np.float64),) for n in (4, 6, 1, 9)]


class Rejected(Exception):
    def __init__(self, number):
        super().__init__("rejected")
        self.number = number


def _screen(n):
    if n % 4 == 3:
        raise Rejected(n)
    if n % 6 == 4:
        raise ValueError(f"{n} is no good")
    return 60 // (n % 5)


@case(_counts, reach="native")
def exceptions_are_caught_at_the_wait(n):
    pending, log = [ts.fork(_screen, i) for i in range(n)], []
    for future in pending:
        try:
            log.append(str(ts.wait(future)))
        except Rejected as error:
            log.append(f"rejected {error.number}")
        except ValueError as error:
            log.append(str(error))
        except ZeroDivisionError:
            log.append("zero")
    return log


@case(lambda: [(1, [0]), (2, []), (3, [0]), (4, [0]), (5, [0])], reach="native")
def an_exception_waits_for_the_wait(n, steps):
    ts.fork(_screen, 3)
    future = ts.fork(_screen, n)
    steps.append(1)
    steps.append(future.wait())
    return steps


@case(lambda: [(2,), (3,), (5,)], reach="native")
def futures_have_identity(n):
    pending = [ts.fork(sum, range(n)) for _ in range(n)]
    numbers = {future: i for i, future in enumerate(pending)}
    same = pending[0] is pending[0], pending[0] is pending[1], pending[-1] in pending
    return same, pending.index(pending[1]), numbers[pending[-1]]


def _fibonacci(n):
    if n < 2:
        return n
    first = ts.fork(_fibonacci, n - 1)
    return _fibonacci(n - 2) + ts.wait(first)


@case(_counts, reach="native")
def forks_nest_under_recursion(n):
    return _fibonacci(n)


def _descend(n):
    if n == 3:
        raise KeyError(n)
    return 0 if n <= 0 else 1 + _descend(n - 2)


@case(_counts, reach="native")
def recursion_inside_try(n):
    try:
        return _descend(n)
    except KeyError as error:
        return -error.args[0]


def _start(x, scale):
    return ts.fork(lambda: (x * scale, x.sum()))


def _finish(future):
    scaled, total = future.wait()
    return scaled + total


@case(_vectors)
def futures_are_returned_passed_and_chained(x):
    future = _start(x, 2.0) if len(x) % 2 else ts.fork(lambda: (x[::-1], x.max()))
    chained = ts.fork(_finish, future).then(lambda done: done.value() - 1)
    return chained.wait(), future.done(), future.wait()[1]


@case(_vectors)
def a_later_write_is_not_seen(x):
    y = x.copy()
    future = ts.fork(np.cumsum, y, axis=0)
    y[0] = 100.0
    return ts.wait(future), y


def _fill(part, value):
    for i in range(len(part)):
        part[i] = part[i] * 2 + value


@case(_vectors)
def forks_write_parts_that_may_overlap(x):
    x, half = x.copy(), len(x) // 2
    pending = [ts.fork(_fill, x[:half], 1.0), ts.fork(_fill, x[half:], 2.0)]
    pending.append(ts.fork(_fill, x[::2], 3.0))
    total = x.sum()
    for future in pending:
        future.wait()
    return total, x


@case(_counts, reach="native")
def forks_change_lists_and_variables(n):
    seen, last = [], -1

    def visit(i):
        nonlocal last
        last = i

    for i in range(n):
        ts.fork(seen.append, i)
        ts.fork(visit, i)
    return seen, last


@case(_counts, reach="native")
def a_fork_reads_and_returns_its_callers_list(n):
    table = [n + i for i in range(20)] + [n]
    fixed = [n * k for k in (*range(1, 19),)]
    picked = ts.fork(lambda: (fixed[n], table))
    number, same = picked.wait()
    same.append(number)
    fixed[n] = 0
    return table, fixed, picked.wait()[0]


@case(lambda: [(randn(n, 4),) for n in (2, 3, 1, 5)])
class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.towers = nn.ModuleList(nn.Sequential(nn.Linear(4, 8), nn.ReLU()) for _ in range(3))

    def forward(self, x):
        pending = [torch.jit.fork(tower, x) for tower in self.towers]
        return torch.stack(torch.futures.wait_all(pending)).sum(0)


@case(_counts, reach="native")
class ForksChangeState:
    def __init__(self):
        self.calls, self.totals = 0, np.zeros(2)

    def add(self, n):
        self.totals[n % 2] += n

    def count(self):
        self.calls += 1

    def __call__(self, n):
        ts.fork(self.add, n)
        ts.fork(self.count)
        return self.totals * self.calls


def _logged(log, x, *, power):
    log.append(power)
    return x**power


@case(lambda: [(randn(n), n) for n in (2, 3, 1, 5)], reach="native")
def awaitables_run_once_and_only_if_used(x, n):
    log = []
    square, cube = ts.awaitable(_logged, log, x, power=2), ts.awaitable(_logged, log, x, power=3)
    log.append(0)
    total = ts.awaitable_nowait(x) + 1
    for _ in range(n - 1):
        total = total + ts.wait(square) + square.sum()
    if n > 2:
        total = torch.add(total, cube) - 2 * cube + torch.cat([cube, x])[0]
    return total, log
