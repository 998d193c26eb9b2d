"""CUDA code is built with no GPU, and every kernel in it is on the device's threads."""

import numpy as np
import pytest
import torch
from conformance import seeded
from networks import Gpt2, resnet18
from relax_programs import each_program
from tvm import tirx

import tensorscript as ts
from tensorscript.backends.relax import gpu
from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.relax.cuda import (
    CudaRunner,
    DeviceMarshal,
    DeviceTensor,
    require_device,
)
from tensorscript.frontend.core.calls.devices import building_for
from tensorscript.ir.signature.marshal import Marshal

needs_nvcc = pytest.mark.skipif(not cuda.has_nvcc(), reason="nvcc is not on the PATH")
without_gpu = pytest.mark.skipif(bool(cuda.capabilities()), reason="this machine has a GPU")


def code_of(compiled):
    (build,) = compiled.methods["forward"]._contents.builds
    return build.code


@pytest.fixture
def check_build(monkeypatch):
    """Builds a program, and looks at the module that was scheduled for it."""
    modules, schedule = [], gpu.schedule
    monkeypatch.setattr(gpu, "schedule", lambda *it: modules.append(schedule(*it)) or modules[-1])

    def check(program, examples):
        with torch.no_grad():
            code = code_of(ts.compile(program, examples, target="sm_90"))
        functions = [f for f in modules[-1].functions.values() if isinstance(f, tirx.PrimFunc)]
        kernels = [f for f in functions if "tirx.is_host_func" not in f.attrs]
        assert all(map(gpu.is_on_threads, kernels))
        for function in (f for f in functions if "tirx.is_host_func" in f.attrs):
            # The host sees only single elements, and the VM's own table of sizes.
            buffers = filter(tirx.is_buffer_var, function.params)
            is_sizes = "shape_func" in function.attrs["global_symbol"]
            assert is_sizes or not any(len(buffer.shape) for buffer in buffers)
        cubin = code.constants[cuda.DEVICE_CODE].tobytes()
        assert cubin.startswith(b"\x7fELF") == bool(kernels)
        for kernel in kernels:
            # A kernel whose result has a fixed size of 0 has nothing to launch.
            result = list(filter(tirx.is_buffer_var, kernel.params))[-1]
            is_empty = any(isinstance(n, tirx.IntImm) and int(n) == 0 for n in result.shape)
            assert is_empty or f"{kernel.attrs['global_symbol']}_kernel".encode() in cubin

    return check


@needs_nvcc
@pytest.mark.slow
@each_program
def test_conformance_programs(case, check_build):
    check_build(seeded(case.build), seeded(case.calls)[:2])


@needs_nvcc
@pytest.mark.slow
def test_resnet18(check_build):
    check_build(resnet18(), [(torch.ones(n, 3, 224, 224),) for n in (1, 2)])


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_gpt2_generation(dtype, check_build):
    check_build(
        Gpt2(layers=1, vocabulary=1000).eval().to(dtype), [(torch.arange(n), n) for n in (8, 3)]
    )


@needs_nvcc
def test_sorting_scanning_and_scattering(check_build):
    def program(x):
        return x.sort().values.cumsum(0)[x > 0]

    check_build(program, [(torch.ones(3),), (torch.ones(4),)])


@pytest.fixture(scope="module")
def doubling():
    return ts.compile(lambda x: x * 2, [(torch.ones(3),)], target="sm_90")


@without_gpu
def test_with_no_gpu_it_can_be_saved_but_not_called(doubling, tmp_path):
    with pytest.raises(ts.Error, match="no NVIDIA GPU, or no driver"):
        doubling(torch.ones(3))
    doubling.save(tmp_path / "gpu.tsa")
    with pytest.raises(ts.Error, match=r"cannot load on cuda:0: .*no NVIDIA GPU"):
        ts.load(tmp_path / "gpu.tsa", device="cuda:0")
    with pytest.warns(UserWarning, match="sm_90"):
        assert ts.load(tmp_path / "gpu.tsa")(torch.ones(3)).tolist() == [2, 2, 2]


@without_gpu
def test_with_no_gpu_the_architecture_must_be_named():
    with pytest.raises(ts.CompileError, match='target="sm_90"'):
        ts.compile(lambda x: x * 2, [(np.ones(3),)], target="cuda")


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_tensor_on_another_device_is_refused(doubling, device):
    leaves = doubling.schema.flatten(DeviceMarshal(), [torch.ones(3, device=device)], {})
    with pytest.raises(ts.ArgumentError, match=f"runs on cuda:0, but got a tensor on {device}"):
        require_device(code_of(doubling), leaves, "cuda:0")


def test_a_negation_that_was_put_off_crosses_dlpack():
    runner, negated = object.__new__(CudaRunner), torch.tensor([2j]).conj().imag
    runner._taken = set()
    assert np.from_dlpack(runner._upload(DeviceTensor(negated))).tolist() == [-2]


@pytest.mark.parametrize("marshal", [Marshal, DeviceMarshal])
def test_a_device_tensor_is_checked_against_the_signature(doubling, marshal):
    with pytest.raises(ts.ArgumentError, match="argument 'x'"):
        doubling.schema.flatten(marshal(), [torch.ones(4, device="meta")], {})


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x * 2 if x.is_cuda else x,
        lambda x: x * 2 if x.device.type == "cuda" else x,
        lambda x: x.get_device(),
        lambda x: (x, x.device),
        lambda x: str(x.device),
        lambda x: f"on {x.device}",
        lambda x: "{} {}".format(1, x.device),  # noqa: UP032
        lambda x: repr([x.device]),
        lambda x: x * 2 if x.device == torch.device("cpu") else x,
        lambda x: x.device in [torch.device("cuda"), torch.device("cpu")],
    ],
)
def test_the_program_is_never_told_that_it_is_on_the_cpu(program):
    x = torch.ones(2)
    assert str(ts.script(program)(x)) == str(program(x))
    with pytest.raises(ts.CompileError, match="built for a GPU cannot"):
        ts.compile(program, [(x,)], target="sm_90")
    script = ts.script(program)
    script(x)
    with pytest.raises(ts.CompileError, match="built for a GPU cannot"):
        ts.compile(script.graph, target="sm_90")


def test_an_archive_remembers_that_its_program_asked(tmp_path):
    def doubled(x):
        return x * 2 if x.is_cuda else x

    x = torch.ones(2)
    ts.compile(doubled, [(x,)]).save(tmp_path / "a.tsa")
    loaded = ts.load(tmp_path / "a.tsa")
    with pytest.raises(ts.CompileError, match=r"cannot read \.is_cuda \(.*, line \d+\)"):
        ts.compile(loaded, target="sm_90")
    graph = loaded.graph
    with pytest.raises(ts.CompileError, match="asks for its device"):
        ts.compile(lambda x: graph(x), [(x,)], target="sm_90")


def test_a_device_may_be_handed_on_and_a_library_may_ask():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    with building_for(gpu=True):
        script = ts.script(lambda x: layer(x) + torch.ones(4, device=x.device))
        assert script(torch.ones(1, 2, 4)).shape == (1, 2, 4)

        def moved(x, y, device=None):
            assert x.device == y.device, f"{x.device} is not {y.device}"
            return x.to(y.device) + torch.zeros(2).to(device or x.device or "cpu", x.dtype)

        assert ts.script(moved)(torch.ones(2), torch.ones(2)).tolist() == [1, 1]
