"""Every kind of value, state and error, through the C interface and through stock TVM."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
import tvm
from c_programs import Mode, Sampler, build_caller, needs_c, run, sampler_examples
from numpy.testing import assert_allclose, assert_equal

import tensorscript as ts
from tensorscript.archive.reader import read_archive

pytestmark = [pytest.mark.slow, needs_c]
CALLER = Path(__file__).with_name("sampler.c")
ON_X86 = platform.machine() == "x86_64"


@pytest.fixture(scope="module")
def sampler():
    # Valgrind does not know the newest vector instructions.
    target, dynamic = "x86-64-v2" if ON_X86 else "cpu", {"total": {0: "n"}, "x": {0: "n"}}
    return ts.compile(Sampler(), dynamic=dynamic, methods=sampler_examples(), target=target)


@pytest.fixture(scope="module")
def folder(sampler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library") / "sampler"
    sampler.save_library(folder)
    return folder


@pytest.fixture
def module(folder, tmp_path):
    """A copy has a state of its own."""
    return tvm.runtime.load_module(shutil.copytree(folder, tmp_path / "copy") / "libsampler.so")


def plain(value):
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, tvm.ir.Array) else value


def test_a_c_caller_gets_every_kind_of_value_and_leaks_nothing(folder):
    # The pool's workers live until the process ends, and so does what libc keeps for each.
    known = folder / "workers.supp"
    known.write_text(
        "{\nworkers\nMemcheck:Leak\nmatch-leak-kinds: possible\n...\nfun:_dl_allocate_tls\n}\n"
    )
    checker = [
        "valgrind",
        "-q",
        "--error-exitcode=9",
        "--leak-check=full",
        f"--suppressions={known}",
    ]
    done = run(*(checker if shutil.which("valgrind") else []), build_caller(CALLER, folder))
    assert done.stdout == "half of 2 😀\n"


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")),
    reason="needs qemu-user and gcc-aarch64-linux-gnu",
)
def test_an_archives_aarch64_code_runs(sampler, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    ts.compile(sampler, target="aarch64").save(tmp_path / "arm.tsa")
    ts.Compiled(read_archive(tmp_path / "arm.tsa")).save_library(tmp_path / "sampler")
    caller = build_caller(CALLER, tmp_path / "sampler", "aarch64-linux-gnu-gcc")
    assert run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", caller).stdout == "half of 2 😀\n"


def test_the_state_follows_pythons_through_calls_that_raise(module):
    python = Sampler()
    for step, key in enumerate([7, 3, -1, 3, -2, *range(20)]):
        x = np.arange(float(step % 5))
        if key >= 0:
            assert_equal(plain(module["remember"](x, key)), python.remember(x, key))
            continue
        for remember in (module["remember"], python.remember):
            with pytest.raises(KeyError, match=str(key)):
                remember(x, key)


def test_tvm_passes_containers_enums_and_strided_tensors(module):
    x, label = np.arange(6.0)[::-2], "a label that is too long to be inline"
    assert Sampler().describe(x, Mode.HIGH, label, None).span == (5, 3)
    report = plain(module["describe"](x, "HIGH", label, None))
    assert report == {"span": [5, 3], "mode": "LOW", "label": f"{label}é"}
    for choice in (0, 1, "text"):
        arguments = [[], [4, 5]], {1: "one", 2: "two"}, choice
        assert plain(module["pick"](*arguments)) == list(Sampler().pick(*arguments))
    total = np.ones((2, 3)).T
    assert plain(module["accumulate"](total, np.full((3, 2), 2.0))).item() is True
    assert_equal(total, np.full((3, 2), 3.0))


def test_a_change_to_the_callers_dict_is_not_lost_silently(module):
    with pytest.raises(RuntimeError, match="changed a dict or set in the argument 'table'"):
        module["pick"]([], {1: "one"}, "forget")


def test_a_large_result_outlives_later_calls(module):
    x = np.random.default_rng(0).random((300, 64), np.float32)
    first = module["project"](x)
    module["project"](x * 0)
    assert_allclose(first.numpy(), Sampler().project(x), rtol=1e-5)


@pytest.mark.parametrize(
    "number", [0.1, -0.0, 100.0, 1234.5678, 1e-4, 1.5e-5, 1e15, 1e16, 2.5e300, 1 / 3, float("nan")]
)
def test_messages_are_pythons(folder, number):
    module = tvm.runtime.load_module(folder / "libsampler.so")
    for how in (0, 1):
        with pytest.raises(ValueError) as expected:
            Sampler().fail(how, number)
        with pytest.raises(ValueError if how else RuntimeError) as found:
            module["fail"](how, number)
        assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "takes 2 arguments, but got 0"),
        ((np.ones(2, np.float32), 1), r"'x': expected ndarray\[float64"),
        ((np.ones((2, 1)), 1), "'x': expected"),
        ((np.ones(2), 1.0), "'key': expected int"),
    ],
)
def test_a_wrong_argument_from_tvm_is_named(module, arguments, message):
    with pytest.raises(TypeError, match=message):
        module["remember"](*arguments)


@pytest.mark.parametrize(
    ("damage", "what"),
    [(lambda data: data[:-1], "size"), (lambda data: data[:999] + b"?" + data[1000:], "checksum")],
)
def test_damaged_weights_are_refused(module, tmp_path, damage, what):
    weights = tmp_path / "copy" / "sampler.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(RuntimeError, match=f"sampler.safetensors is damaged.*its {what} differs"):
        module["fail"](4, 1.0)
