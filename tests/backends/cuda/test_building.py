"""Real cubins, and a machine that has no GPU. The mock is not loaded in these processes."""

import os
import shutil
import subprocess
import sys

import pytest
from conformance import seeded
from gpu_programs import CASES

import tensorscript as ts
from tensorscript.backends.cuda import compiler, nvrtc

_WITHOUT_A_GPU = """
import io, warnings
import numpy as np, pytest, tensorscript as ts
from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.cuda import libraries

def normalized(x):
    return np.sort(x / x.sum())

def build(target):
    return ts.compile(normalized, [(np.ones(4),)], target=target)

libraries.DRIVER = libraries.Library(("libcuda.so.absent",), ())
compiled = build("sm_90")
(made,) = compiled.methods["forward"]._contents.builds
assert made.code.constants[cuda.DEVICE_CODE][18] == 190, "the ELF file is not CUDA's"
with pytest.raises(ts.Error, match="no NVIDIA driver .libcuda.so"):
    compiled(np.ones(4))
compiled.save(archive := io.BytesIO())
with pytest.raises(ts.Error, match="cannot load on cuda:0: .*no NVIDIA driver"):
    ts.load(io.BytesIO(archive.getvalue()), device="cuda:0")
with pytest.warns(UserWarning, match="sm_90"):
    assert ts.load(io.BytesIO(archive.getvalue()))(np.ones(4)).tolist() == [0.25] * 4
with pytest.raises(ts.CompileError, match='target="sm_90"'):
    build("cuda")
with pytest.raises(ts.CompileError, match="does not know sm_12"):
    build("sm_12")
libraries.NVRTC = libraries.Library(("libnvrtc.so.absent",), ())
with pytest.raises(ts.CompileError, match=r"(?s)libnvrtc.so.*tensorscript\\[cuda\\]"):
    build("sm_90")
"""


@pytest.mark.slow
def test_nvrtc_builds_with_no_gpu_and_what_is_missing_is_named(tmp_path):
    (script := tmp_path / "script.py").write_text(_WITHOUT_A_GPU)
    environment = {**os.environ, "LD_PRELOAD": "", "PATH": ""}
    subprocess.run([sys.executable, script], env=environment, check=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
def test_nvcc_builds_the_kernels_too(tmp_path, monkeypatch):
    def nvcc(source, target):
        (code := tmp_path / "kernels.cu").write_text(source)
        subprocess.run(["nvcc", "-cubin", f"-arch={target}", "-o", cubin, code], check=True)
        return cubin.read_bytes()

    cubin = tmp_path / "kernels.cubin"
    monkeypatch.setattr(nvrtc, "compile_source", nvcc)
    program, make_calls = CASES["rows_read_twice"]
    compiler.compile_graph(ts.script(program).graph_for(*seeded(make_calls)[0]), "sm_90")
    assert b"k0" in cubin.read_bytes()
