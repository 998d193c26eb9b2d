"""Futures and awaitables in Python, and as the arguments and results of programs."""

import asyncio
import concurrent.futures
import copy
import io
import threading

import numpy as np
import pytest
import torch

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")
SECONDS = 60  # only a test that hangs would take so long


def divide_later(x, n):
    def divide():
        if n < 0:
            raise ValueError(f"{n} is negative")
        return {"parts": x * (12 // n)}

    return ts.fork(divide)


def add_one(future):
    return future.wait() + 1


def add_one_or_give_up(future):
    try:
        return ts.wait(future) + 1
    except KeyError as error:
        return -len(error.args[0])


def finished(cls, outcome):
    future = cls()
    (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
    return future


def test_a_future_is_completed_once():
    future = ts.Future()
    assert not future.done()
    with pytest.raises(RuntimeError, match="not done"):
        future.value()
    threading.Timer(0.01, future.set_result, [3]).start()
    assert (future.wait(), future.value(), future.done()) == (3, 3, True)
    with pytest.raises(concurrent.futures.InvalidStateError):
        future.set_result(4)
    assert copy.deepcopy(future).wait() == 3


def test_then_passes_an_error_on_and_a_callback_logs_it(caplog):
    first = ts.Future()
    second = first.then(lambda done: 1 // done.value()).then(lambda done: done.wait() + 1)
    seen = []
    first.add_done_callback(lambda done: [][done.value()])
    first.add_done_callback(seen.append)
    first.set_result(0)
    with pytest.raises(ZeroDivisionError):
        second.wait()
    assert seen == [first]
    assert "IndexError" in caplog.text


def test_futures_work_with_asyncio_and_outlast_a_timeout():
    future = ts.Future()

    async def read():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, 0.001)
        threading.Thread(target=future.set_result, args=[5]).start()
        return await asyncio.gather(future, ts.fork(abs, -2))

    assert asyncio.run(read()) == [5, 2]


@pytest.mark.parametrize(("fork", "where"), [(torch.jit.fork, "fork"), (ts.fork, "wait")])
def test_pytorch_raises_at_the_fork_and_we_at_the_wait(fork, where):
    def program(n):
        try:
            future = fork(divmod, 1, n)
        except ZeroDivisionError:
            return "fork"
        try:
            future.wait()
        except ZeroDivisionError:
            return "wait"
        return "neither"

    for run in program, ts.script(program):
        assert (run(0), run(1)) == (where, "neither")


def test_pytorchs_dropped_future_still_raises():
    def program(n):
        torch.jit.fork(divmod, 1, n)
        return n

    with pytest.raises(ZeroDivisionError):
        ts.compile(program, [(1,)])(0)


def through_an_archive(program, examples):
    file = io.BytesIO()
    ts.compile(program, examples).save(file)
    return ts.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("build", [lambda program, _: ts.script(program), through_an_archive])
def test_a_program_returns_a_future(build):
    x = np.arange(3.0)
    run = build(divide_later, [(x, 1)])
    good, negative, zero = (run(x, n) for n in (4, -2, 0))
    assert isinstance(good, ts.Future)
    assert not concurrent.futures.wait([good, negative, zero], SECONDS).not_done
    assert good.then(lambda done: done.value()["parts"].tolist()).wait() == [0, 3, 6]
    with pytest.raises(ValueError, match="-2 is negative"):
        negative.wait()
    assert type(zero.exception()) is ZeroDivisionError


@pytest.mark.parametrize("cls", [ts.Future, torch.futures.Future, concurrent.futures.Future])
def test_a_program_takes_a_future_that_is_not_done(cls):
    fast, pending = ts.compile(add_one, [(finished(cls, 1),)]), cls()
    threading.Timer(0.01, pending.set_result, [41]).start()
    assert fast(pending) == ts.script(add_one)(pending) == 42
    with pytest.raises(ts.ArgumentError, match=r"'future.wait\(\)': expected int, but got str"):
        fast(finished(cls, "one"))
    with pytest.raises(KeyError, match="lost") as raised:
        fast(finished(cls, KeyError("lost")))
    assert "compile with an example like it" in raised.value.__notes__[-1]
    with pytest.raises(ts.ArgumentError, match="must be done"):
        ts.compile(add_one, [(cls(),)])


def test_a_program_catches_the_exception_of_a_future_that_it_takes():
    examples = [(finished(ts.Future, outcome),) for outcome in (1, KeyError("a"))]
    for run in ts.script(add_one_or_give_up), ts.compile(add_one_or_give_up, examples):
        assert run(finished(torch.futures.Future, KeyError("lost"))) == -4
        assert run(finished(ts.Future, 4)) == 5


def test_a_future_keeps_its_identity():
    def keep(future):
        started = ts.fork(add_one, future)
        return future, [started, started]

    given = finished(ts.Future, 1)
    same, (first, second) = ts.compile(keep, [(given,)])(given)
    assert (same is given, first is second, first.wait()) == (True, True, 2)


class Delay:
    def __init__(self):
        self.pending = ts.fork(float, 0)

    def __call__(self, future):
        last, self.pending = self.pending.wait(), ts.fork(add_one, future)
        return last


@pytest.mark.parametrize("build", [lambda program, _: ts.script(program), ts.compile])
def test_state_holds_a_future_and_no_lock_is_held_while_waiting(build):
    run, pending = build(Delay(), [(finished(ts.Future, 1.0),)]), ts.Future()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(run, pending)
        try:
            assert not concurrent.futures.wait([waiting], 0.05).done
            assert pool.submit(run, finished(ts.Future, 1.0)).result(SECONDS) == 0.0
        finally:
            pending.set_result(5.0)
        assert waiting.result(SECONDS) == 2.0
    assert run(pending) == 6.0


def test_verify_compares_futures():
    x = np.arange(3.0)
    assert ts.verify(divide_later, [(x, 4), (x, -1)], backends=["interpreter"]).ok


GLOBAL_FUTURE, FAILED_FUTURE = ts.Future(), finished(ts.Future, KeyError("gone"))


def test_a_global_future_that_is_done_is_a_constant():
    assert ts.script(lambda n: n + add_one_or_give_up(FAILED_FUTURE))(1) == -3


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        (lambda n: GLOBAL_FUTURE.wait() + n, "Pass the future as an argument"),
        (lambda n: ts.Future(), "Use `fork` and `then`"),
        (lambda n: ts.fork(abs, n).add_done_callback(print), "Use `fork` and `then`"),
    ],
)
def test_what_only_python_can_do_is_refused(program, advice):
    with pytest.raises(ts.CompileError, match=advice):
        ts.script(program)(1)


def test_an_exception_from_python_comes_out_of_the_wait():
    @ts.ignore
    def look_up(key: int) -> int:
        return {1: 10}[key]

    def program(key, log):
        future = ts.fork(look_up, key)
        log.append(key)
        return future.wait()

    script, log = ts.script(program), [0]
    assert script(1, log) == 10
    with pytest.raises(KeyError):
        script(2, log)
    assert log == [0, 1, 2]


def test_an_awaitable_runs_at_its_first_use():
    calls = []
    delayed = ts.awaitable(lambda n: calls.append(n) or np.arange(n), 3)
    copy.copy(delayed)
    assert not calls
    assert (delayed.shape, np.dot(delayed, delayed), (1 + delayed)[2]) == ((3,), 5, 3)
    assert ts.wait(delayed) is delayed.wait()
    assert calls == [3]


def test_an_awaitable_crosses_the_boundary_without_running():
    def use_if(delayed, wanted):
        return ts.wait(delayed) if wanted else 0, ts.awaitable_nowait(7)

    def share(n):
        return 12 // n

    script = ts.script(use_if)
    unused, ready = script(ts.awaitable(share, 0), False)
    assert (unused, ready.wait(), script(ts.awaitable(share, 4), True)[0]) == (0, 7, 3)
