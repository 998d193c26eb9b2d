import gc
import os
import threading

import numpy as np
import pytest
from native_kernels import build

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import threads
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.runtime.threads import THREADS_VARIABLE


def count_visits(visits, count, cycles):
    step = tir.broadcast(count, 2)

    def part(start, stop):
        with tir.loop(start, stop) as i:
            visits[i] = visits[i] + tir.extract(step, 1)

    parallel_for(count, part, cycles)


def covers(native, count, cycles=10**7):
    visits = np.zeros(count + 1, "int64")
    native(visits, count, cycles)
    return (visits[:-1] == count).all() and visits[-1] == 0


def thread_ids():
    return set(os.listdir("/proc/self/task"))


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "3")
    return build(count_visits, np.zeros(1, "int64"), 0, 0)


def test_each_index_is_visited_once(native):
    affinity = os.sched_getaffinity(0)
    for count in (0, 1, 2, 3, 5, 47, 48, 49, 100_000):
        assert all(covers(native, count, cycles) for cycles in (0, 9000, 10**5, 2**62))
    assert os.sched_getaffinity(0) == affinity


def test_workers_start_for_large_work_and_stop_with_the_module(monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "3")
    native, before = build(count_visits, np.zeros(1, "int64"), 0, 0), thread_ids()
    assert covers(native, 100, cycles=100) and not thread_ids() - before
    assert covers(native, 100)
    workers = thread_ids() - before
    assert len(workers) == 2
    del native
    gc.collect()
    for _ in range(10_000):  # the kernel lists a thread for a moment after it is joined
        if not workers & thread_ids():
            break
        os.sched_yield()
    assert not workers & thread_ids()


@pytest.mark.parametrize(
    ("quota", "most"), [("50000 100000", 1), ("150000 100000", 2), ("max 100000", 256)]
)
def test_the_default_is_the_cores_that_may_be_used(quota, most, monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    monkeypatch.setattr(threads, "QUOTA_FILE", str(tmp_path / "cpu.max"))
    monkeypatch.delenv(THREADS_VARIABLE, raising=False)
    native, before = build(count_visits, np.zeros(1, "int64"), 0, 0), thread_ids()
    assert covers(native, 1000)
    assert len(thread_ids() - before) + 1 == min(most, len(os.sched_getaffinity(0)))


def test_several_callers_at_once(native):
    results = []

    def call():
        results.append(all(covers(native, 3000) for _ in range(300)))

    callers = [threading.Thread(target=call) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert results == [True] * 4


def test_loops_nest(monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "3")

    def body(visits):
        def rows(start, stop):
            with tir.loop(start, stop) as row:
                count_visits(visits + row * 50, 50, 10**6)

        parallel_for(20, rows, 10**7)

    visits = np.zeros(1000, "int64")
    build(body, visits)(visits)
    assert (visits == 50).all()


def test_a_forked_child_starts_its_own_workers(native):
    assert covers(native, 1000)
    child = os.fork()
    if child == 0:
        right = covers(native, 1000) and covers(native, 1000) and len(thread_ids()) == 3
        os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
