"""Each function is compiled once, and no state of the cache changes the code."""

import threading

import numpy as np
import pytest
from native_kernels import HOST, build, fresh_routines

import tensorscript as ts
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementary
from tensorscript.backends.native.support import blocks
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import cache, llvm
from tensorscript.backends.runtime.threads import THREADS_VARIABLE

CALLS = [(np.ones((3, 5)),), (np.ones((4, 7)),)]


def before(x):
    return np.tanh(x).sum(0), np.cumsum(x, 1), x * 2.0 + 1.0


def after(x):
    return np.tanh(x).sum(0), np.cumsum(x, 1), x * 2.0 + 7.0


@pytest.fixture
def compiled(monkeypatch):
    """The texts that LLVM has made code for."""
    texts, machine_code = [], llvm.machine_code

    def counted(text, *rest):
        texts.append(text)
        return machine_code(text, *rest)

    monkeypatch.setattr(llvm, "machine_code", counted)
    return texts


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.delenv(cache.FOLDER_VARIABLE)
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "100")
    return tmp_path


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def as_a_new_process(number, target=HOST):
    with pytest.MonkeyPatch.context() as patch, tir.Module(target) as module:
        patch.setattr(cache, "_MEMORY", cache._Memory())
        tir.export("main", 1, lambda n: n * number)
        return tir.object_code(module)


def test_changing_one_line_builds_only_its_kernel(compiled, monkeypatch):
    ts.compile(before, CALLS)
    monkeypatch.delenv(cache.FOLDER_VARIABLE)
    compiled.clear()
    edited = ts.compile(after, CALLS)
    assert len(compiled) == 1 and "7.000000e+00" in compiled[0]
    np.testing.assert_array_equal(edited(*CALLS[1])[2], after(*CALLS[1])[2])


def test_a_routine_is_built_once_for_each_target_and_options():
    built = []

    @tir.routine([])
    def routine():
        built.append((tir.current_target().name, blocks.are_shared()))

    for name, is_shared in [("aarch64", False), ("x86-64-v2", False), ("aarch64", True)] * 2:
        with tir.Module(tir.TARGETS[name]) as module:
            if is_shared:
                blocks.share_between_threads()
            tir.export("main", 0, lambda: routine() or 0)
        assert "routine" in tir.listing(module, "tir")
    assert built == [("aarch64", False), ("x86-64-v2", False), ("aarch64", True)]


def test_another_process_builds_nothing_for_the_same_code_and_target(compiled, folder):
    code = as_a_new_process(3)
    compiled.clear()
    assert as_a_new_process(3) == code and not compiled
    assert as_a_new_process(5) != code and len(compiled) == 1
    assert as_a_new_process(3, tir.TARGETS["aarch64"]) != code
    assert (folder / "kernels").stat().st_mode & 0o077 == 0


def test_another_compiler_builds_again(compiled, folder, monkeypatch):
    as_a_new_process(3)
    count = len(compiled)
    monkeypatch.setattr(cache, "_compiler_identity", lambda: b"another")
    as_a_new_process(3)
    assert len(compiled) == 2 * count


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[98:-1]])
def test_a_damaged_entry_is_made_again(folder, damage):
    code = as_a_new_process(3)
    whole = {path: path.read_bytes() for path in entries(folder)}
    for path, entry in whole.items():
        path.write_bytes(damage(entry))
    assert as_a_new_process(3) == code
    assert {path: path.read_bytes() for path in entries(folder)} == whole


def test_the_cache_may_be_off_or_unwritable(folder, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "0")
    code = as_a_new_process(3)
    assert not list(folder.iterdir())
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "100")
    (folder / "kernels").write_text("a file")
    assert as_a_new_process(3) == code


def test_the_folder_and_the_memory_are_bounded(folder, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "16")
    monkeypatch.setattr(cache, "_MEMORY", memory := cache._Memory())
    monkeypatch.setattr(cache, "_GENERATION_BYTES", 100_000)
    keys = [f"{number % 256:02x}{number}" for number in range(300)]
    for key in keys:
        cache.Cache().put(key, bytes(10_000))
    assert 1 << 19 < sum(path.stat().st_size for path in entries(folder)) <= 1 << 20
    assert sum(memory.get(key) is not None for key in keys) < 25


def test_the_object_depends_neither_on_threads_nor_on_earlier_programs(monkeypatch):
    def code_of(*bodies):
        with fresh_routines():
            modules = [build(body, np.zeros(1, "int64")).module for body in bodies]
        return tir.object_code(modules[-1])

    def releasing(context):
        blocks.release(context, context[0])

    monkeypatch.setenv(THREADS_VARIABLE, "1")
    alone = code_of(releasing)
    monkeypatch.setenv(THREADS_VARIABLE, "4")
    assert code_of(lambda context: blocks.allocate(context, 8), releasing) == alone


def test_functions_are_compiled_side_by_side(folder, monkeypatch):
    meeting, machine_code, met = threading.Barrier(2, timeout=60), llvm.machine_code, []

    def waiting(*arguments):
        if not met:
            met.append(meeting.wait())
        return machine_code(*arguments)

    monkeypatch.setenv(THREADS_VARIABLE, "2")
    monkeypatch.setattr(llvm, "machine_code", waiting)
    as_a_new_process(3)
    assert met


def test_an_error_on_a_helper_thread_reaches_the_caller():
    with pytest.raises(RuntimeError, match="no_such"):
        build(lambda n: tir.intrinsic("llvm.no_such", "int64", n), 0)


def test_constant_bytes_that_look_like_llvm_are_kept():
    text = b"\n@__truncsfhf2 = x\ndefine , !dbg !5 = !DIFile #dbg_value\n"

    def body(out, n):
        tir.copy_bytes(out, tir.constant_data(text), n)

    out = np.zeros(len(text), "uint8")
    build(body, out, 0)(out, len(text))
    assert out.tobytes() == text


@pytest.mark.parametrize(
    ("cycles", "has_own_loop", "is_cold"),
    [(10**7, False, True), (10**7, True, False), (1, False, False)],
)
def test_only_code_that_large_loops_hide_is_cold(cycles, has_own_loop, is_cold):
    def fill(items, start, stop):
        with tir.loop(start, stop) as i:
            items[i] = items[i] + 1

    def host(items, n):
        parallel_for(n, lambda start, stop: fill(items, start, stop), n * cycles)
        if has_own_loop:
            fill(items, 0, n)

    items = np.zeros(100, "int64")
    native = build(
        lambda *given: tir.function("host", ["int64*", "int64"], [], host)(*given), items, 0
    )
    native(items, 100)
    assert (items == 1 + has_own_loop).all()
    text = tir.listing(native.module, "tir")
    assert ("cold function ts_host" in text) == is_cold and "cold function ts_part" not in text


def test_a_math_function_rounds_alike_in_cold_code():
    def results(is_cold):
        def body(items):
            if is_cold:
                tir.mark_cold()
            with tir.loop(0, 4000, 4) as i:
                items.store(i, elementary.exp(items.load(i, 4)))

        items = np.linspace(-9, 9, 4000, dtype="float32")
        build(body, items)(items)
        return items

    np.testing.assert_array_equal(results(True), results(False))


def test_a_loop_that_was_first_made_for_an_unused_function_is_linked():
    def count_up(items, n):
        def part(start, stop):
            with tir.loop(start, stop) as i:
                items[i] = i

        parallel_for(n, part, n)

    def body(items, n):
        tir.function("unused", ["int64*", "int64"], [], count_up)
        count_up(items, n)

    items = np.zeros(5, "int64")
    build(body, items, 0)(items, 5)
    assert items.tolist() == [0, 1, 2, 3, 4]
