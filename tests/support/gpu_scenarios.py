"""What a program on a GPU must do around a call. The tests run these on the mock, and the kit
runs them on a real GPU.

A check takes a function that loads the compiled program, and takes `ts.load`'s `device`.
"""

import array
import contextlib
import enum
import gc
import threading

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tensorscript as ts
from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.cuda.arrays import DeviceArray, DeviceTensor
from tensorscript.backends.runtime.cuda.gpus import gpu_at

# By the name of its check: a program, a function that gives its examples, and the check.
SCENARIOS = {}


def scenario(program, examples):
    def register(check):
        SCENARIOS[check.__name__] = program, examples, check
        return check

    return register


def vectors(count=1):
    return lambda: [tuple(torch.rand(n) for _ in range(count)) for n in (3, 5)]


def used_bytes():
    gpu, sizes = gpu_at(0), array.array("q", [0, 0])
    with gpu.current():
        gpu.call("cuCtxSynchronize")
        gpu.call("cuMemGetInfo_v2", sizes.buffer_info()[0], sizes.buffer_info()[0] + 8)
    return sizes[1] - sizes[0]


def current_context():
    return gpu_at(0).ask("cuCtxGetCurrent")


class Foreign:
    """An array of a library whose DLPack is too old to say that it may be written."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        return torch.to_dlpack(self.tensor)


def normalized(x):
    y = (x * 2).exp()
    return y / y.sum()


@scenario(normalized, vectors())
def results_are_where_the_arguments_are(load):
    compiled, x = load(), torch.rand(5000)
    assert_close(compiled(x), normalized(x))
    for given in (x.cuda(), x.cuda()[7::3], x.cuda()[:0]):
        for got in (compiled(given), compiled(x=given)):
            assert_close(got, normalized(given))


@scenario(normalized, vectors())
def results_outlive_later_calls_and_the_program(load):
    compiled, given = load(), [torch.rand(300).cuda() for _ in range(6)]
    results = [compiled(x) for x in given * 2][6:]
    del compiled
    gc.collect()
    for x, got in zip(given, results, strict=True):
        assert_close(got, normalized(x))


@scenario(normalized, vectors())
def other_libraries_arrays_go_in_place(load):
    compiled, x = load(), torch.rand(40)
    once = compiled(Foreign(x.cuda()))
    assert isinstance(once, DeviceTensor)
    np.testing.assert_allclose(compiled(once).numpy(), normalized(normalized(x)), rtol=1e-5)
    assert_close(torch.from_dlpack(once.__dlpack__()).cpu(), normalized(x))


@scenario(normalized, vectors())
def streams_and_threads_share_no_memory(load):
    compiled, failures = load(), []

    def work(seed):
        try:
            x = torch.rand(20_000, generator=torch.Generator().manual_seed(seed))
            streams, given = [torch.cuda.Stream() for _ in range(2)], x.cuda()
            torch.cuda.synchronize()
            results = []
            for turn in range(6):
                with torch.cuda.stream(streams[turn % 2]):
                    results.append(compiled(compiled(given[turn:])))
            for turn in reversed(range(6)):
                with torch.cuda.stream(streams[turn % 2]):
                    assert_close(results[turn].cpu(), normalized(normalized(x[turn:])))
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures, failures


@scenario(normalized, vectors())
def the_current_device_stays(load):
    last, x = len(cuda.capabilities()) - 1, torch.rand(9)
    before = current_context()
    compiled = load(device=f"cuda:{last}")
    assert_close(compiled(x), normalized(x))
    assert current_context() == before
    with gpu_at(0).current():
        assert compiled(x.to(f"cuda:{last}")).device.index == last
        assert current_context() == gpu_at(0).context


def shifted(x, y):
    x += 1
    y *= 2
    return x[1:], y + 0


@scenario(shifted, vectors(2))
def writes_and_views_reach_the_arguments(load):
    compiled = load()
    for device in ("cpu", "cuda"):
        ours, theirs = (torch.arange(20.0).to(device) for _ in range(2))
        got, want = compiled(ours[2:14:2], ours[4:10]), shifted(theirs[2:14:2], theirs[4:10])
        assert_close(got, want)
        got[0].zero_(), want[0].zero_()
        assert_close(ours, theirs)
        assert ours._version > 0


@scenario(shifted, vectors(2))
def another_librarys_array_is_written_only_if_it_may_be(load):
    compiled, x, y = load(), torch.zeros(3).cuda(), torch.ones(3).cuda()
    with pytest.raises((RuntimeError, ValueError), match="read-only"):
        compiled(Foreign(x), Foreign(y))
    compiled(*(DeviceTensor(DeviceArray.of_tensor(it)) for it in (x, y)))
    assert (x.tolist(), y.tolist()) == ([1] * 3, [2] * 3)


def looked_up(table, positions):
    if table.sum() < 0:
        raise ValueError(f"a total of {table.sum().item()}")
    return table[positions] * 2


@scenario(looked_up, lambda: [(torch.rand(n), torch.arange(n - 1)) for n in (3, 5)])
def a_failed_call_leaves_the_program_usable(load):
    compiled, table = load(), torch.arange(4.0)
    for device in ("cpu", "cuda"):
        with pytest.raises(IndexError):
            compiled(table.to(device), torch.tensor([1, 9]).to(device))
        with pytest.raises(ValueError, match=r"a total of -6\.0"):
            compiled(-table.to(device), torch.tensor([1, 2]).to(device))
        assert compiled(table.to(device), torch.tensor([3, 1]).to(device)).tolist() == [6, 2]


def mixed(x):
    z = torch.complex(x, x * 2)
    return (x * 2).cpu().numpy(), x.flip(0), x.bfloat16(), z, x > 0.5, x.sum(), str(len(x)), [x + 1]


@scenario(mixed, vectors())
def each_kind_of_result_comes_back(load):
    compiled = load()
    for x in (torch.rand(7), torch.rand(7).cuda()):
        got, want = list(compiled(x)), list(mixed(x))
        assert got.pop(6) == want.pop(6)
        assert type(got[0]) is np.ndarray
        assert_close(got, want)


class Streamer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.history, self.count = torch.zeros(0, 4), 0

    def forward(self, x, scale: float = 2.0):
        self.total += x
        self.history = torch.cat([self.history[-2:], x[None] * scale])
        self.count += 1
        if self.count == 3:
            raise ValueError(f"call {self.count}")
        return self.history, self.history[-1], self.total[1:], x.bfloat16()


@scenario(Streamer, lambda: [(torch.rand(4),)])
def state_stays_on_the_gpu(load):
    compiled, plain = load(), Streamer().cuda()
    plain.history = plain.history.cuda()
    for count in range(1, 7):
        x = torch.rand(4).cuda()
        if count == 3:
            for program in (compiled, plain):
                with pytest.raises(ValueError, match="call 3"):
                    program(x)
            continue
        got, want = compiled(x), plain(x)
        assert got[0] is compiled.history
        for results in (got, want):
            results[1].add_(1), results[2].mul_(2)
        assert_close((got, compiled.total, compiled.count), (want, plain.total, count))


def grown(row, steps: int):
    rows = row[None]
    for _ in range(steps):
        rows = torch.cat([rows[:1] + 1, rows])
    return rows


@scenario(grown, lambda: [(torch.rand(n).double(), n) for n in (3, 5)])
def memory_is_bounded_and_goes_back(load):
    row = torch.zeros(1500).double().cuda()
    load()(row, 1)  # which may set the driver up
    gc.collect()
    before = used_bytes()
    compiled = load()
    assert compiled(row, 120)[0, 0] == 120
    assert used_bytes() - before <= 64 << 20
    del compiled
    gc.collect()
    assert used_bytes() - before <= 2 << 20


def filled(x, count: int):
    return x.new_ones(count).cumsum(0)


@scenario(filled, lambda: [(torch.rand(n), n) for n in (3, 5)])
def running_out_of_memory_is_a_memory_error(load):
    compiled = load()
    for x in (torch.rand(3), torch.rand(3).cuda()):
        with pytest.raises(MemoryError):
            compiled(x, 2**40)
        assert compiled(x, 3).tolist() == [1, 2, 3]


class Layers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = torch.nn.Conv2d(64, 64, 3, 1, 1), torch.nn.Linear(256, 4096)

    def forward(self, x):
        """Both layers are just large enough for NVIDIA's libraries."""
        return self.second(self.first(x).view(-1, 256))[:, ::64].sin()


@contextlib.contextmanager
def tf32(is_allowed):
    flags = torch.backends.cuda.matmul, torch.backends.cudnn
    before = [it.allow_tf32 for it in flags]
    try:
        for it in flags:
            it.allow_tf32 = is_allowed
        yield
    finally:
        for it, was_allowed in zip(flags, before, strict=True):
            it.allow_tf32 = was_allowed


@scenario(Layers, lambda: [(torch.rand(n, 64, 16, 16),) for n in (2, 3)])
def replayed_calls_see_new_values_and_pytorchs_precision(load):
    compiled, model, given = load(), Layers(), torch.empty(2, 64, 16, 16).cuda()
    for turn in range(6):
        x, is_allowed = torch.randn(2, 64, 16, 16), turn == 4
        with tf32(is_allowed), torch.no_grad():
            got, tolerance = compiled(given.copy_(x)).cpu(), 2e-2 if is_allowed else 2e-5
            assert_close(got, model(x), rtol=0, atol=tolerance)


@scenario(normalized, vectors())
def a_capture_is_refused(load):
    compiled, gpu, x = load(), gpu_at(0), torch.rand(4).cuda()
    stream, graph = torch.cuda.Stream(), array.array("q", [0])
    torch.cuda.synchronize()
    with gpu.current(), torch.cuda.stream(stream):
        compiled(x)
        gpu.call("cuStreamBeginCapture_v2", stream.cuda_stream, 2)
        try:
            with pytest.raises(ts.Error, match="CUDA graph"):
                compiled(x)
        finally:
            gpu.call("cuStreamEndCapture", stream.cuda_stream, graph.buffer_info()[0])
        assert_close(compiled(x), normalized(x))


def program_of(name):
    program, examples, _ = SCENARIOS[name]
    return program() if isinstance(program, type) else program, examples()


def behind_copies(compiled):
    """A function that moves the tensors among its arguments to the GPU, and its results back."""

    def call(*arguments):
        tensors = [it for it in arguments if type(it) is torch.Tensor and not it.is_sparse]
        storages = {it.untyped_storage().data_ptr() for it in tensors}
        # A copy would not share memory as its original does.
        if len(storages) < len(tensors) or not all(it.is_contiguous() for it in tensors):
            return compiled(*arguments)
        moved = {id(it): it.cuda() for it in tensors}
        try:
            return _on_host(compiled(*(moved.get(id(it), it) for it in arguments)))
        except ts.ArgumentError as error:
            if "as in the examples" not in str(error):
                raise
            return compiled(*arguments)  # it has been told that they are on the host
        finally:
            for tensor in tensors:
                tensor.detach().copy_(moved[id(tensor)].detach())
            _on_host([it for it in arguments if not torch.is_tensor(it)])

    return call


def _on_host(value):
    """The value, with each tensor in it moved. What can be changed in place is."""
    if torch.is_tensor(value):
        return value.cpu()
    if isinstance(value, tuple):
        items = list(map(_on_host, value))
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if isinstance(value, list):
        value[:] = map(_on_host, value)
    elif isinstance(value, dict):
        for key, item in value.items():
            value[key] = _on_host(item)
    elif hasattr(value, "__dict__") and not isinstance(value, type | enum.Enum):
        _on_host(vars(value))
    return value
