"""The threads and the memory that a compiled program takes, as its caller sees them."""

import os
import weakref

import numpy as np
import pytest
import torch
from native_kernels import in_child

import tensorscript as ts
from tensorscript.archive.reader import read_archive

SMALL, LARGE = np.ones(100), np.linspace(-3, 3, 1_000_000)


def total(x):
    return np.tanh(x).sum()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("resources") / "total.tsa"
    ts.compile(total, [(SMALL,), (LARGE,)]).save(path)
    return path


def thread_ids():
    return set(os.listdir("/proc/self/task"))


@pytest.mark.parametrize("threads", [1, 4])
def test_only_large_work_starts_as_many_threads_as_the_setting_says(archive, threads, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_NUM_THREADS", str(threads))
    loaded, affinity = ts.load(archive), os.sched_getaffinity(0)

    def counts():
        assert loaded(SMALL) == pytest.approx(total(SMALL))
        before = len(thread_ids())
        # The first loop after a fork may be the one that finds the workers gone.
        assert loaded(LARGE + 1) == loaded(LARGE + 1) == pytest.approx(total(LARGE + 1))
        return before, len(thread_ids()), os.sched_getaffinity(0)

    assert in_child(counts) == (1, threads, affinity)


def test_a_caller_on_one_core_gets_no_workers(archive, monkeypatch):
    monkeypatch.delenv("TENSORSCRIPT_NUM_THREADS", raising=False)
    loaded, affinity = ts.load(archive), os.sched_getaffinity(0)
    before = thread_ids()
    os.sched_setaffinity(0, {min(affinity)})
    try:
        loaded(LARGE)
        assert os.sched_getaffinity(0) == {min(affinity)}
    finally:
        os.sched_setaffinity(0, affinity)
    assert not thread_ids() - before


def test_a_dropped_program_goes_without_a_collection(archive):
    loaded = ts.load(archive)
    loaded(LARGE)
    runner = weakref.ref(loaded.methods["forward"]._runner)
    del loaded
    assert runner() is None


@torch.no_grad()
def test_reserve_filters_are_still_read_for_an_infinity(tmp_path):
    layer, x = torch.nn.Conv2d(32, 32, 3), torch.rand(1, 32, 30, 30)
    ts.compile(layer, [(x,)]).save(tmp_path / "a.tsa")
    (build,) = read_archive(tmp_path / "a.tsa").methods["forward"].builds
    assert list(build.code.metadata["reserves"].values()) == [layer.weight.numel()]
    x[0, 3, 9, 9] = torch.inf
    torch.testing.assert_close(ts.load(tmp_path / "a.tsa")(x), layer(x), atol=1e-4, rtol=1e-4)
