"""The mock notices the faults that it is there to notice."""

import ctypes
import subprocess
import sys

import mock_gpu
import numpy as np
import pytest

import tensorscript as ts
from tensorscript.backends.cuda import nvrtc
from tensorscript.backends.runtime.cuda.gpus import gpu_at

BODIES = {
    "right": "shared[t] = t; __syncthreads(); out[t] = shared[63 - t];",
    "no_barrier": "shared[t] = t; out[t] = shared[63 - t];",
    "race": "out[0] = t;",
    "divergent": "if (t) __syncthreads();",
    "lone_shuffle": "if (t) __shfl_xor_sync(~0u, t, 1); else __syncthreads();",
    "just_past": "out[t + 1] = 0;",
    "far_past": "out[t + 128] = 0;",
    "misaligned": "*(int*)((char*)out + 1) = 0;",
}
SOURCE = "struct P { long long w[1]; };\n" + "".join(
    f'extern "C" __global__ void __launch_bounds__(64) {name}(const P p) {{\n'
    f"  __shared__ int shared[64]; int t = threadIdx.x, *out = (int*)p.w[0] + 1;\n  {body}\n}}\n"
    for name, body in BODIES.items()
)


@pytest.fixture(scope="module")
def launch():
    mock_gpu.install()
    gpu, cubin = gpu_at(0), ctypes.create_string_buffer(nvrtc.compile_source(SOURCE, "sm_90"))

    def launch(name, blocks=1, threads=64, address=None, waits=True):
        text = ctypes.create_string_buffer(name.encode())
        kernel = gpu.ask("cuModuleGetFunction", module, ctypes.addressof(text))
        word = ctypes.c_int64(address or gpu.ask("cuMemAlloc_v2", 260))
        given = ctypes.pointer(word)
        shape = blocks, 1, 1, threads, 1, 1
        gpu.call("cuLaunchKernel", kernel, *shape, 0, 0, ctypes.addressof(given), 0)
        out = gpu.start_download(word.value + 4, 256, 0)
        out.fill(0)
        early = out.view("int32").tolist()
        gpu.wait(0)
        return out.view("int32").tolist() if waits else early

    with gpu.current():
        module = gpu.ask("cuModuleLoadData", ctypes.addressof(cubin))
        yield launch


def test_a_missing_barrier_or_wait_and_a_race_give_other_numbers(launch):
    assert launch("right") == [*range(63, -1, -1)]
    assert launch("right") not in (launch("no_barrier"), launch("right", waits=False))
    with mock_gpu.install().set_to(backwards=1):
        assert launch("race")[0] == 0
    assert launch("race")[0] == 63


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("divergent", {}, "a barrier that only some threads reach"),
        ("lone_shuffle", {}, "a shuffle that only some lanes reach"),
        ("just_past", {}, "past the end"),
        ("far_past", {}, "outside its GPU's memory"),
        ("misaligned", {}, "a misaligned access"),
        ("right", {"threads": 65}, "cannot have 1 blocks of 65"),
        ("right", {"blocks": 2**31}, "cannot have 2147483648 blocks"),
    ],
)
def test_a_fault_is_an_error(launch, name, options, message):
    with pytest.raises(ts.Error, match=message):
        launch(name, **options)


def test_a_kernel_is_given_no_address_of_the_hosts(launch):
    host = np.zeros(1 << 23)
    with pytest.raises(ts.Error, match="an address of the host's"):
        launch("right", address=host.ctypes.data)


def test_the_host_faults_on_device_memory_in_a_command_that_is_run_on_the_mock():
    script = (
        "from ctypes import *; cuda, it = CDLL('libcuda.so.1'), c_void_p()\n"
        "cuda.cuDevicePrimaryCtxRetain(byref(it), 0); cuda.cuCtxPushCurrent_v2(it)\n"
        "print(cuda.cuMemAlloc_v2(byref(it), c_size_t(8)), flush=True); string_at(it, 8)"
    )
    command = [sys.executable, mock_gpu.HERE / "run", sys.executable, "-S", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.stdout, done.returncode) == ("0\n", -11)
