import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pytest
from api_programs import WEIGHT, project, projection_examples
from numpy.testing import assert_allclose

import tensorscript as ts
from tensorscript.archive.contents import Build, MethodContents
from tensorscript.backends.cpu import compiler
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.cache import builds as cache
from tensorscript.cache import fingerprints


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "1")
    monkeypatch.setattr(cache, "compiler_fingerprint", lambda: "sources")
    return tmp_path / "cache"


def is_hit(text, weight=WEIGHT):
    """Look up an entry of 300 kB."""
    generated = []

    def generate():
        generated.append(text)
        build = Build("tir", NativeCode("any", (), text.encode() * 300_000, {}, {}), "runtime")
        return {"f": MethodContents(None, "", {}, (build,))}

    methods, _ = cache.cached([text], [weight], generate)
    assert methods["f"].builds[0].code.object_code == text.encode() * 300_000
    return not generated


def test_a_second_compile_generates_no_code(monkeypatch):
    ts.compile(project, projection_examples())
    monkeypatch.delattr(compiler, "compile_graph")
    (x,) = projection_examples()[0]
    assert_allclose(ts.compile(project, projection_examples())(x), project(x), rtol=1e-5)
    with pytest.raises(AttributeError, match="compile_graph"):
        ts.compile(project, projection_examples(), target="x86-64-v2")


def test_the_key_covers_the_graph_the_weights_and_the_compiler(monkeypatch):
    assert [is_hit("a"), is_hit("a"), is_hit("b")] == [False, True, False]
    assert not is_hit("a", np.nextafter(WEIGHT, 2))
    monkeypatch.setattr(cache, "compiler_fingerprint", lambda: "edited sources")
    assert not is_hit("a")


def test_sources_edited_under_a_running_process_have_no_fingerprint(monkeypatch):
    monkeypatch.setattr(fingerprints, "_IMPORTED_AT", float("inf"))
    assert len(fingerprints.compiler_fingerprint()) == 64
    monkeypatch.setattr(fingerprints, "_IMPORTED_AT", -1)
    assert fingerprints.compiler_fingerprint() is None


def test_the_entry_used_longest_ago_goes_first(folder):
    for text in "abc":
        is_hit(text)
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    (folder / "notes.txt").write_text("not the cache's")
    assert [is_hit("a"), is_hit("d")] == [True, False]
    assert [is_hit(text) for text in "acdb"] == [True, True, True, False]
    assert (folder / "notes.txt").exists()


def test_a_damaged_entry_is_made_again(folder):
    is_hit("a")
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:1000])
    assert [is_hit("a"), is_hit("a")] == [False, True]


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize(
    "executor", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=get_context("fork"))]
)
def test_writers_and_evictions_may_race(folder, executor):
    with executor(4) as pool:
        assert not all(list(pool.map(is_hit, "abcde" * 8)))
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    assert [is_hit("a"), is_hit("a")] == [False, False]


def test_it_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "0")
    assert [is_hit("a"), is_hit("a"), folder.exists()] == [False, False, False]
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "lots")
    with pytest.raises(ts.Error, match="must be a whole number"):
        is_hit("a")
