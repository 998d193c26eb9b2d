"""The programs in examples/c, built as their CMake file says, against plain Python."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from c_programs import STRICT, needs_c, run
from numpy.testing import assert_allclose

from tensorscript.cli import main

EXAMPLES = Path(__file__).parents[3] / "examples" / "c"
pytestmark = [
    pytest.mark.slow,
    needs_c,
    pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake"),
]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    build = tmp_path_factory.mktemp("with a space")
    commands = {
        "lowpass": ["lowpass.py:Lowpass", "--input", "float32[n]", "--method", "reset"],
        "gpt2": ["gpt2.py:tiny()", "--input", "int64[n]", "--input", "8"],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(EXAMPLES)
        patch.setattr(sys, "path", list(sys.path))
        for name, arguments in commands.items():
            assert main(["compile", *arguments, "--library", str(build / name)]) == 0
    flags = [f"-DCMAKE_{language}_FLAGS={' '.join(STRICT)}" for language in ("C", "CXX")]
    run("cmake", "-S", EXAMPLES, "-B", build, *flags)
    run("cmake", "--build", build)
    return build


def test_the_stream_goes_on_after_a_chunk_that_raises(build):
    lowpass = runpy.run_path(str(EXAMPLES / "lowpass.py"))["Lowpass"]()
    samples = np.sin(np.arange(14, dtype=np.float32))
    samples[5] = np.inf
    expected = np.concatenate([lowpass(samples[start : start + 4]) for start in (0, 8, 12)])
    done = run(build / "stream", input=" ".join(map(str, samples)))
    assert_allclose(np.array(done.stdout.split(), float), expected, atol=1e-5)
    message, place = done.stderr.splitlines()
    assert message == "ValueError: sample 5 is not finite"
    file, line = place.removeprefix("  at ").split(":")
    assert "raise ValueError" in Path(file).read_text().splitlines()[int(line) - 1]


@torch.no_grad()
def test_gpt2_generates_pytorchs_tokens(build):
    expected = runpy.run_path(str(EXAMPLES / "gpt2.py"))["tiny"]()(torch.tensor([5, 60, 7]), 20)
    assert len(set(expected)) > 5
    assert run(build / "generate", 20, 5, 60, 7).stdout.split() == list(map(str, expected))


def test_the_programs_errors_reach_cpp(build):
    too_long = run(build / "generate", 40, 1, status=1).stderr
    assert too_long == "ValueError: 41 tokens do not fit in a context of 32\n"
    assert run(build / "generate", 1, 100, status=1).stderr.startswith("IndexError: ")


def test_the_library_needs_only_the_c_library(build):
    needed = run("ldd", build / "gpt2" / "libgpt2.so").stdout
    assert "libc.so" in needed
    assert not any(name in needed for name in ("python", "tvm", "torch", "stdc++"))
