import gc
import os
import threading

import numpy as np
import pytest
import torch
from native_kernels import build, fresh_routines, in_child

import tensorscript as ts
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.runtime.abi import LEAVE_POOL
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


def threads_after(native, cycles=10**7):
    # The first loop after a fork may be the one that finds the workers gone.
    assert covers(native, 1000, cycles) and covers(native, 1000, cycles)
    return len(thread_ids())


def test_programs_share_one_pool_that_outlives_them(monkeypatch):
    def counts():
        found = []
        for setting, cycles in ("3", 100), ("3", 10**7), ("3", 10**7), ("2", 10**7), ("5", 10**7):
            monkeypatch.setenv(THREADS_VARIABLE, setting)
            found.append(threads_after(build(count_visits, np.zeros(1, "int64"), 0, 0), cycles))
            gc.collect()
        return found

    assert in_child(counts) == [1, 3, 3, 3, 5]


def test_a_program_uses_no_more_of_the_pool_than_its_setting(native, monkeypatch):
    def note_threads(seen):
        def part(start, stop):
            platform.sleep(1000)
            with tir.loop(start, stop) as i:
                seen[i] = platform.thread_handle()

        parallel_for(64, part, 10**9)

    assert covers(native, 1000)
    monkeypatch.setenv(THREADS_VARIABLE, "2")
    seen = np.zeros(64, "int64")
    build(note_threads, seen)(seen)
    assert seen.all() and len(set(seen)) <= 2


@pytest.mark.parametrize(
    ("quota", "most"), [("50000 100000", 1), ("150000 100000", 2), ("max 100000", 256)]
)
def test_the_default_is_the_cores_that_may_be_used(quota, most, monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    monkeypatch.setattr(platform, "QUOTA_FILE", str(tmp_path / "cpu.max"))
    monkeypatch.delenv(THREADS_VARIABLE, raising=False)
    with fresh_routines():
        native = build(count_visits, np.zeros(1, "int64"), 0, 0)
    assert in_child(lambda: threads_after(native)) == min(most, len(os.sched_getaffinity(0)))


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
    assert in_child(lambda: threads_after(native)) == 3


def doubled_by_forks(x):
    futures = [torch.jit.fork(torch.add, row, row) for row in (x, x + 1, x + 2)]
    return sum(torch.jit.wait(future).sum() for future in futures)


def test_programs_that_fork_come_and_go_while_another_uses_the_pool(native, tmp_path):
    x = torch.ones(100_000)
    ts.compile(doubled_by_forks, [(x,)]).save(tmp_path / "forks.tsa")
    is_over, results = threading.Event(), []

    def call():
        while not is_over.wait(0.001):
            results.append(covers(native, 3000))

    other = threading.Thread(target=call)
    other.start()
    try:
        for _ in range(20):
            loaded = ts.load(tmp_path / "forks.tsa")
            assert [loaded(x).item() for _ in range(5)] == [1_200_000] * 5
            assert loaded.methods["forward"]._runner.module.implements_function(LEAVE_POOL)
    finally:
        is_over.set()
        other.join()
    assert all(results)
