"""Graphs, libraries and the host's arrays, in programs that run on the mock GPU."""

import copy
from pathlib import Path

import mock_gpu
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tensorscript as ts


@pytest.fixture(scope="module")
def gpu():
    return mock_gpu.install()


def relaxed(x, steps: int):
    for _ in range(steps):
        x = (x + x.roll(1)) / 2
    return x


def test_a_loop_is_replayed_as_graphs_with_the_same_results(gpu, monkeypatch):
    x = torch.rand(70_000)
    compiled = ts.compile(relaxed, [(x, 1)], target="cuda")
    with gpu.set_to(dry=1), gpu.counting() as counted:
        compiled(x, 1000)
    assert counted["graph_launches"] * 48 > 0.6 * counted["launches"] >= 600
    assert counted["allocations"] < 10
    for turn in range(4):
        with gpu.counting() as counted:
            assert_close(compiled(x + turn, 4), relaxed(x + turn, 4))
    assert counted["graph_launches"] == 1
    monkeypatch.setenv("TENSORSCRIPT_CUDA_GRAPHS", "0")
    plain = copy.deepcopy(compiled)
    with gpu.set_to(dry=1), gpu.counting() as counted:
        plain(x, 1000)
    assert not counted["graph_launches"]


def layers(images, filters, a, b):
    return torch.conv2d(images, filters, padding=1), a @ b, b.T @ a.T


@pytest.mark.slow
def test_our_own_kernels_stand_in_where_a_library_has_no_algorithm(gpu):
    shapes = (1, 64, 24, 24), (64, 64, 3, 3), (128, 100), (100, 96)
    given = tuple(torch.randn(shape).half() / 8 for shape in shapes)
    compiled = ts.compile(layers, [given], target="cuda")
    for refuses in (0, 1):
        with gpu.set_to(refuses_libraries=refuses), gpu.counting() as counted:
            assert_close(copy.deepcopy(compiled)(*given), layers(*given), rtol=1e-2, atol=1e-2)
        assert counted["library_calls"] == (0 if refuses else 3)


def added(x, y):
    x += y
    return x[::-1], y


def test_arrays_of_any_layout_are_written_and_viewed_in_place(gpu):
    compiled = ts.compile(added, [(np.ones(n), np.ones(n)) for n in (2, 3)], target="cuda")

    def layouts():
        whole, record = np.arange(12.0), np.ones(4, "i1,f8")
        unaligned = np.zeros(33, "u1")[1:].view("f8")
        yield whole, whole[::3], whole[:7:-1]
        yield record, record["f1"], np.broadcast_to(2.0, 4)
        yield unaligned, unaligned, whole[:4]

    for (ours, x, y), (theirs, *plain) in zip(layouts(), layouts(), strict=True):
        got, want = compiled(x, y), added(*plain)
        assert (ours.tolist(), got[0].tolist()) == (theirs.tolist(), want[0].tolist())
        assert got[1] is y
    x = np.ones(3)
    assert np.shares_memory(compiled(x, np.ones(3))[0], x)
    with pytest.raises(ValueError, match="read-only"):
        compiled(np.broadcast_to(2.0, 4), np.ones(4))


def test_the_cache_of_memory_has_a_setting(gpu, monkeypatch):
    given = np.ones(1 << 17), np.ones(1 << 17)
    monkeypatch.setenv("TENSORSCRIPT_CUDA_CACHE_MB", "0")
    compiled = ts.compile(added, [(np.ones(n), np.ones(n)) for n in (2, 3)], target="cuda")
    for _ in range(2):
        with gpu.counting() as counted:
            compiled(*given)
        assert counted["allocations"] >= 2
    monkeypatch.setenv("TENSORSCRIPT_CUDA_CACHE_MB", "lots")
    with pytest.raises(ts.ArgumentError, match="TENSORSCRIPT_CUDA_CACHE_MB"):
        copy.deepcopy(compiled)(*given)


def test_an_archive_of_relax_code_for_a_gpu_is_compiled_again(gpu):
    with pytest.warns(UserWarning, match="another version"):
        loaded = ts.load(Path(__file__).with_name("relax_sm_90.tsa"))
    assert loaded.target == "sm_90"
    assert loaded(torch.ones(3)).tolist() == [2, 2, 2]
