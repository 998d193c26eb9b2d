import errno
import io
import platform
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from api_programs import (
    WEIGHT,
    Summary,
    Watcher,
    halve_until,
    project,
    projection_examples,
    rewrite_archive,
    run_python,
)
from numpy.testing import assert_allclose, assert_equal

import tensorscript as ts
from tensorscript.archive import flat_values
from tensorscript.archive.reader import read_archive
from tensorscript.backends.runtime import processor
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.runtime.compiled import Method

X = np.arange(6.0)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.twin = torch.nn.Linear(128, 1000)
        self.head = torch.nn.Linear(128, 1000, bias=False)
        self.head.weight = self.twin.weight

    def forward(self, x):
        return self.head(x) * self.twin(x.relu())

    def score(self, hidden):
        return self.head(hidden)


class Pipe(io.RawIOBase):
    def __init__(self):
        self.written = b""

    def write(self, data):
        self.written += bytes(data)
        return len(data)


def test_a_loaded_program_gives_pythons_results_and_exceptions(halving_archive):
    loaded = ts.load(halving_archive)
    assert_equal(loaded(X, 0.3), halve_until(X, 0.3))
    with pytest.raises(ValueError, match="the limit must be positive"):
        loaded(X, -1.0)


def test_paths_and_file_objects_get_the_same_bytes(halving, halving_archive):
    midway, pipe = io.BytesIO(), Pipe()
    midway.write(b"header")
    for file in (midway, pipe):
        halving.save(file, extra_files={"notes.txt": "halves"})
    assert midway.getvalue()[6:] == pipe.written == halving_archive.read_bytes()
    midway.seek(6)
    assert_equal(ts.load(midway)(X, 0.3), halve_until(X, 0.3))


def test_saving_what_was_loaded_gives_the_same_bytes(projection_archive, tmp_path):
    ts.load(projection_archive).save(tmp_path / "again.tsa")
    assert (tmp_path / "again.tsa").read_bytes() == projection_archive.read_bytes()


@pytest.mark.slow
def test_another_process_compiles_the_same_bytes(halving_archive, tmp_path):
    source = (
        "import tensorscript as ts, api_programs as p\n"
        "fast = ts.compile(p.halve_until, p.halving_examples())\n"
        "fast.save('again.tsa', {'notes.txt': b'halves'})"
    )
    tests = str(Path(__file__).parents[2] / "support")
    run_python(source, tmp_path, ["torch"], PYTHONPATH=tests, PYTHONHASHSEED="123")
    assert (tmp_path / "again.tsa").read_bytes() == halving_archive.read_bytes()


def test_extra_files_keep_their_names_which_never_become_paths(halving, tmp_path):
    files = {"../../up.txt": b"1", "/root.txt": b"", "é ü": b"\0\xff", "manifest.json": b"2"}
    halving.save(tmp_path / "a.tsa", files)
    assert ts.load(tmp_path / "a.tsa").extra_files == files
    with zipfile.ZipFile(tmp_path / "a.tsa") as archive:
        assert archive.testzip() is None
        assert all(name.count("/") <= 1 and name[0].isalpha() for name in archive.namelist())
    with pytest.raises(ts.ArgumentError, match="bytes or text"):
        halving.save(tmp_path / "a.tsa", {"count": 3})


def test_the_current_state_is_saved(tally, tmp_path):
    tally(np.arange(4.0))
    tally.save(tmp_path / "a.tsa")
    loaded = ts.load(tmp_path / "a.tsa")
    assert loaded(np.ones(4)) == tally(np.ones(4))
    assert_equal(dict(loaded.state), dict(tally.state))
    assert_equal(loaded.mean(2.0), tally.mean(2.0))


def test_a_copy_of_flat_values_shares_what_they_shared():
    base, items = np.arange(12.0), [1.5, float("nan")]
    leaves = [base[2:8], base[::-2], base[2:8], np.empty((0, 3)), items, [items], None, True]
    window, backwards, same_window, _, numbers, (nested,), _, _ = made = flat_values.copied(leaves)
    assert_equal(made, leaves)
    assert window is same_window
    assert numbers is nested is not items
    window[1] = -1
    assert (backwards[4], base[3]) == (-1, 3)


@torch.no_grad()
def test_a_weight_is_stored_once(tmp_path):
    module, x, hidden = Tied(), torch.randn(4, 128), torch.randn(5, 128)
    fast = ts.compile(module, [(x,)], methods={"score": [(hidden,)]}, target=["cpu", "aarch64"])
    fast.save(tmp_path / "a.tsa")
    with zipfile.ZipFile(tmp_path / "a.tsa") as archive:
        assert archive.getinfo("weights.safetensors").file_size < 1.2 * module.head.weight.nbytes
    loaded = ts.load(tmp_path / "a.tsa")
    for run in (loaded, loaded.graph):
        torch.testing.assert_close(run(x), module(x), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(loaded.score(hidden.numpy()), fast.score(hidden))


def test_weights_are_aligned_views_of_the_mapped_file(projection_archive):
    (build,) = read_archive(projection_archive, mmap=True).methods["forward"].builds
    owner = largest = max(build.code.constants.values(), key=np.size)
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert owner.obj.size() == projection_archive.stat().st_size
    assert largest.ctypes.data % 64 == 0


def test_the_safetensors_package_reads_the_weights(projection_archive):
    with zipfile.ZipFile(projection_archive) as archive:
        tensors = safetensors.numpy.load(archive.read("weights.safetensors"))
    assert_equal(np.unique(max(tensors.values(), key=np.size)), WEIGHT.ravel())


def test_an_archive_survives_being_zipped_again(projection_archive, tmp_path):
    loaded = ts.load(rewrite_archive(projection_archive, tmp_path / "a.tsa", lambda *_: None))
    (x,) = projection_examples()[0]
    assert_allclose(loaded(x), project(x), rtol=1e-5)


def test_a_loaded_program_outlives_its_file(projection_archive, halving, tmp_path):
    path = tmp_path / "a.tsa"
    path.write_bytes(projection_archive.read_bytes())
    loaded = ts.load(path)
    halving.save(path)
    (x,) = projection_examples()[0]
    assert_allclose(loaded(x), project(x), rtol=1e-5)


def test_the_first_call_links_nothing(halving_archive, monkeypatch):
    loaded = ts.load(halving_archive)
    monkeypatch.delattr(NativeRunner, "__init__")
    assert_equal(loaded(X, 0.3), halve_until(X, 0.3))


def test_loading_imports_no_compiler_and_no_pytorch(halving_archive):
    source = (
        "import tensorscript as ts; ts.load('halving.tsa')\n"
        "print({'xdsl', 'tvm', 'torch', 'onnx'} & set(sys.modules))"
    )
    assert run_python(source, halving_archive.parent) == "set()"


@torch.no_grad()
def test_without_pytorch_a_module_takes_and_gives_arrays(tmp_path):
    module = torch.nn.Linear(3, 1)
    ts.compile(module, [(torch.ones(3),)]).save(tmp_path / "a.tsa")
    source = (
        "import numpy as np, tensorscript as ts\n"
        "result = ts.load('a.tsa')(np.ones(3, np.float32))\n"
        "print(type(result).__name__, result[0])"
    )
    kind, value = run_python(source, tmp_path, without=["torch", "xdsl", "tvm"]).split()
    assert kind == "ndarray"
    assert float(value) == pytest.approx(module(torch.ones(3)).item(), abs=1e-5)


def test_without_their_source_objects_are_plain_records(tmp_path):
    ts.compile(Watcher(), [(X,)]).save(tmp_path / "a.tsa")
    assert isinstance(ts.load(tmp_path / "a.tsa")(X), Summary)
    source = (
        "import numpy as np, tensorscript as ts\n"
        "watcher = ts.load('a.tsa')\n"
        "for scale in (2, 1):\n"
        "    summary = watcher(np.arange(6.0) * scale)\n"
        "    print(summary.span.high, summary.trend.name)\n"
        "print('api_programs' in sys.modules)"
    )
    tests = str(Path(__file__).parents[2] / "support")
    printed = run_python(source, tmp_path, ["torch"], PYTHONPATH=tests)
    assert printed.splitlines() == ["10.0 RISING", "5.0 FALLING", "False"]


def test_a_graph_is_saved_with_no_code_and_compiled_when_loaded(tmp_path):
    (x,) = projection_examples()[0]
    ts.script(project).graph_for(x).save(tmp_path / "a.tsa", {"notes.txt": b"graph"})
    assert read_archive(tmp_path / "a.tsa").methods["forward"].builds == ()
    loaded = ts.load(tmp_path / "a.tsa")
    assert_allclose(loaded(x), project(x), rtol=1e-5)
    assert loaded.extra_files == {"notes.txt": b"graph"}


@on_x86
def test_the_loader_picks_the_best_code_that_the_processor_runs(halving, tmp_path, monkeypatch):
    targets = ["aarch64", "x86-64-v2", "x86-64-v4", "x86-64-v3"]
    ts.compile(halving, target=targets).save(tmp_path / "a.tsa")
    assert_equal(ts.load(tmp_path / "a.tsa")(X, 0.3), halve_until(X, 0.3))
    v2 = ["SSE2", "SSE3", "SSSE3", "SSE41", "SSE42", "POPCNT", "CX16", "LAHF"]
    v3 = [*v2, "AVX", "AVX2", "BMI", "BMI2", "F16C", "FMA3", "LZCNT", "MOVBE"]
    v4 = [*v3, "AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL"]
    monkeypatch.setattr(Method, "link", lambda self: None)  # the processors are not real
    for features, expected in [
        (v4, "x86-64-v4"),
        (v4[:-1], "x86-64-v3"),
        (v3[:-1], "x86-64-v2"),
        (["ASIMD"], "aarch64"),
    ]:
        monkeypatch.setattr(processor, "present_features", features.copy)
        assert ts.load(tmp_path / "a.tsa").target == expected


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"features": ["avx9000"], "target": "x86-64-v9"}, "its code is for x86-64-v9"),
        ({"runtime": "0"}, "another version of tensorscript"),
    ],
)
def test_code_that_does_not_fit_is_rebuilt_aloud(projection_archive, tmp_path, change, reason):
    def edit(manifest, entries):
        manifest["methods"]["forward"]["builds"][0].update(change)

    with pytest.warns(UserWarning, match=f"compiling forward from its IR: .*{reason}"):
        loaded = ts.load(rewrite_archive(projection_archive, tmp_path / "a.tsa", edit))
    (x,) = projection_examples()[0]
    assert_allclose(loaded(x), project(x), rtol=1e-5)


def test_native_false_uses_none_of_the_archives_code(halving_archive, tmp_path):
    def edit(manifest, entries):
        entries[manifest["methods"]["forward"]["builds"][0]["code"]] = b"\x7fELF and no more"

    loaded = ts.load(rewrite_archive(halving_archive, tmp_path / "a.tsa", edit), native=False)
    assert_equal(loaded(X, 0.3), halve_until(X, 0.3))


def test_a_full_disk_leaves_the_earlier_file_whole(halving_archive, tmp_path):
    """A limit on the size of files makes the same writes fail as a full disk does."""
    (tmp_path / "a.tsa").write_bytes(b"earlier")
    size = halving_archive.stat().st_size
    source = (
        "import resource, sys, tensorscript as ts\n"
        "sys.dont_write_bytecode = True\n"
        f"loaded = ts.load({str(halving_archive)!r})\n"
        f"for room in ({size - 1}, {size // 2}, 0):\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))\n"
        "    try:\n"
        "        loaded.save('a.tsa')\n"
        "    except OSError as error:\n"
        "        print(error.errno)"
    )
    assert run_python(source, tmp_path, ["torch"]).split() == [str(errno.EFBIG)] * 3
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_kill_during_a_save_leaves_the_earlier_file_whole(halving_archive, tmp_path):
    (tmp_path / "a.tsa").write_bytes(b"earlier")
    source = (
        "import os, signal, zipfile, tensorscript as ts\n"
        f"loaded = ts.load({str(halving_archive)!r})\n"
        "if os.fork() == 0:\n"
        "    zipfile.ZipFile.close = lambda self: signal.raise_signal(signal.SIGKILL)\n"
        "    loaded.save('a.tsa')\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]))"
    )
    assert run_python(source, tmp_path, ["torch"]) == "-9"
    assert (tmp_path / "a.tsa").read_bytes() == b"earlier"


def test_saving_follows_a_link_and_keeps_the_files_mode(halving, tmp_path):
    real, link = tmp_path / "real.tsa", tmp_path / "link.tsa"
    real.touch(0o600)
    link.symlink_to(real)
    halving.save(link)
    assert link.is_symlink()
    assert (real.stat().st_mode & 0o777, zipfile.is_zipfile(real)) == (0o600, True)


def test_a_wrong_destination_is_explained(halving, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/a\.tsa"):
        halving.save(tmp_path / "missing" / "a.tsa")
    with pytest.raises(FileExistsError, match="not a regular file"):
        halving.save(tmp_path)
    with pytest.raises(ts.ArgumentError, match="a path or a binary file object"):
        halving.save(io.StringIO())


@on_x86
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize(
    ("model", "target"), [("SandyBridge", "x86-64-v2"), ("Haswell", "x86-64-v3")]
)
def test_an_older_processor_gets_code_that_it_can_run(projection_archive, tmp_path, model, target):
    targets = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
    ts.compile(ts.load(projection_archive), target=targets).save(tmp_path / "a.tsa")
    source = (
        "import numpy as np, tensorscript as ts\n"
        "loaded = ts.load('a.tsa')\n"
        "print(loaded.target, loaded(np.ones((5, 64), np.float32)).sum())"
    )
    emulator = ["qemu-x86_64", "-cpu", model]
    chosen, total = run_python(source, tmp_path, ["torch"], emulator).split()
    assert (chosen, float(total)) == (target, pytest.approx(5 * WEIGHT.sum()))
