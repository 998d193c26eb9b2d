"""Source and arrays, saved as people's editors and machines save them."""

import ast
import importlib.machinery
import importlib.util
import linecache
import os
import py_compile
import runpy
import sys
import zipfile

import numpy as np
import pytest

import tensorscript as ts
from tensorscript.cli import main
from tensorscript.frontend.syntax.source.definitions import remember_source

CLEAN = '''\
def program(x, n):
    """Sums é."""
    label = """one
    two é"""
    total, double = 0.0, (lambda v: v * 2, lambda v: v * 3)[1]
    for i in range(n):
        if i > 1: total += len("éé") + x[i] \\
            * double(i)
    return total, label.split()
'''
X = np.arange(4.0)
SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "latin-1": f"# -*- coding: latin-1 -*-\n{CLEAN}".encode("latin-1"),
    "cp1252": f"#!/usr/bin/python\r\n# coding=cp1252\r\n# €\r\n{CLEAN}".encode("cp1252"),
    "no last newline": CLEAN.rstrip().encode(),
    "form feeds and separators": f"\f\n# a\u2028b\x85c\x1cd\n\f\n{CLEAN}".encode(),
    "non-ASCII names": CLEAN.replace("total", "合計").replace("double", "ﬁµ").encode(),
}


def imported(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    spec = importlib.util.spec_from_file_location("saved", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_gives_the_result_and_the_line_of_clean_source(data, tmp_path):
    program = imported(tmp_path / "my données" / 'a "b" 模型.py', data).program
    script = ts.script(program)
    assert script(X, 4) == program(X, 4) == (43.0, ["one", "two", "é"])
    assert ts.Graph.parse(script.graph.text(locations=True))(X, 4) == program(X, 4)
    with pytest.raises(IndexError) as raised:
        script(X, 5)
    assert 'len("éé") + x[i]' in raised.value.__notes__[0]


@pytest.mark.parametrize("name", [name for name in SAVED if name not in ("latin-1", "cp1252")])
def test_text_gives_it_too(name):
    script = ts.define(SAVED[name].decode()).program
    assert script(X, 4) == (43.0, ["one", "two", "é"])
    with pytest.raises(IndexError) as raised:
        script(X, 5)
    assert 'len("éé") + x[i]' in raised.value.__notes__[0]


@pytest.mark.parametrize("name", ["BOM and CRLF", "latin-1", "form feeds and separators"])
def test_source_in_a_zip_file(name, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("zipped_source.py", SAVED[name])
    monkeypatch.syspath_prepend(tmp_path / "code.zip")
    program = importlib.import_module("zipped_source").program
    del sys.modules["zipped_source"]
    assert ts.script(program)(X, 4) == program(X, 4)


@pytest.mark.parametrize(
    "edited",
    [CLEAN.replace("v * 3", "v * 4"), CLEAN.replace("i > 1", "i > 2"), "\n" + CLEAN, "def (", ""],
    ids=["an inner function", "a constant", "moved", "broken", "emptied"],
)
def test_source_that_changed_after_its_import_is_refused(edited, tmp_path):
    program = imported(tmp_path / "edited.py", CLEAN.encode()).program
    (tmp_path / "edited.py").write_text(edited, "utf-8")
    with pytest.raises(ts.CompileError, match=r"has changed since|is not available"):
        ts.script(program)(X, 4)


def test_a_changed_set_of_constants_is_refused(tmp_path):
    program = imported(tmp_path / "edited.py", b"def f(n):\n    return n in {1, 2}\n").f
    (tmp_path / "edited.py").write_text("def f(n):\n    return n in {1, 3}\n")
    with pytest.raises(ts.CompileError, match="has changed since"):
        ts.script(program)(2)


def executed(path):
    names = {}
    exec(compile(path.read_text(), str(path), "exec"), names)
    return names


@pytest.mark.parametrize("folder", ["project", "site-packages"])
@pytest.mark.parametrize("run", [executed, lambda path: runpy.run_path(str(path))])
def test_a_file_that_runs_again_after_an_edit_gives_its_new_code(run, folder, tmp_path):
    path = tmp_path / folder / "edited.py"
    path.parent.mkdir()
    for step in (1, 9):
        path.write_text(f"def f(n):\n    return n + {step}\n")
        os.utime(path, (0, 0))
        assert ts.script(run(path)["f"])(1) == 1 + step
    unseen = run(path)["f"]
    path.write_text("def f(n):\n    return n + 5\n")
    linecache.clearcache()
    with pytest.raises(ts.CompileError, match="has changed since"):
        ts.script(unseen)(1)


@pytest.mark.parametrize("folder", ["project", "site-packages"])
def test_bytecode_from_before_an_edit_in_the_same_second_is_refused(folder, tmp_path):
    path = tmp_path / folder / "edited.py"
    path.parent.mkdir()
    path.write_text("def f(n):\n    return n + 1\n")
    os.utime(path, (1, 1))
    cached = py_compile.compile(
        str(path), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP
    )
    os.utime(cached, (1.25, 1.25))
    path.write_text("def f(n):\n    return n + 2\n")
    os.utime(path, (1.5, 1.5))
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.f(0) == 1
    with pytest.raises(ts.CompileError, match="has changed since"):
        ts.script(module.f)(0)


def test_lambdas_that_swapped_places_are_refused(tmp_path):
    program = imported(tmp_path / "edited.py", b"f, g = lambda n: n + 1, lambda n: n + 2\n").f
    (tmp_path / "edited.py").write_text("f, g = lambda n: n + 2, lambda n: n + 1\n")
    with pytest.raises(ts.CompileError, match="has changed since"):
        ts.script(program)(2)


def test_a_notebook_cell_is_checked_too():
    cell, names = "import math\ndef f(x):\n    return math.sqrt(x) + 1\n", {}
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), names)
    remember_source("<cell>", cell.replace("+ 1", "+ 2"))
    with pytest.raises(ts.CompileError, match="has changed since"):
        ts.script(names["f"])(4.0)
    remember_source("<cell>", cell)
    assert ts.script(names["f"])(4.0) == 3.0


def test_code_that_an_import_hook_rewrote_compiles(tmp_path):
    class Instrumenting(importlib.machinery.SourceFileLoader):
        def source_to_code(self, data, path):
            tree = ast.parse(data)
            tree.body[0].body.insert(0, ast.parse("id(n)").body[0])
            return compile(tree, path, "exec")

    def checked(n):
        assert n > 0
        return n

    (tmp_path / "hooked.py").write_text("def f(n):\n    return n + 1\n")
    loader = Instrumenting("hooked", str(tmp_path / "hooked.py"))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("hooked", loader))
    loader.exec_module(module)
    assert ts.script(module.f)(1) == ts.script(checked)(2) == 2


def test_source_that_is_gone_is_refused(tmp_path):
    program = imported(tmp_path / "gone.py", CLEAN.encode()).program
    (tmp_path / "gone.py").unlink()
    linecache.checkcache()
    with pytest.raises(ts.CompileError, match=r"is not available \(.*gone.py"):
        ts.script(program)(X, 4)


def test_arrays_in_another_order_give_the_same_result(tmp_path):
    values = np.arange(6.0).reshape(2, 3)
    archive, given, result = (str(tmp_path / name) for name in ("a b.tsa", "é x.npy", "out.npy"))
    ts.compile(lambda x: x.reshape(-1).cumsum(), [(values,)]).save(archive)
    swapped = values.astype(values.dtype.newbyteorder())
    for saved in (np.asfortranarray(values), swapped, np.asfortranarray(swapped)):
        np.save(given, saved)
        assert main(["run", archive, given, "-o", result]) == 0
        assert np.load(result).tolist() == [0, 1, 3, 6, 10, 15]


DECEIVING = '''\
"""A docstring that starts a line with
def looks_like_code(): pass
"""
import math
def margin(x):
    text = """
on the margin"""
    return x + len(text)
class Outer:
    __hidden = 2
    class Inner:
        @staticmethod
        def method(x): return math.floor(x)
    @staticmethod
    def private(x):
        def inner(): return Outer.__hidden
        return inner
import operator
def imported_late(x): return operator.neg(x)
def ends_early(x):
    y = (x,
1)
    return y
held = Outer.private(0)
def program(x): return margin(x), Outer.Inner.method(x), held(), imported_late(x), ends_early(x)
'''


@pytest.mark.parametrize("start", [0, DECEIVING.index("import math")])
def test_a_function_is_found_whatever_the_indentation_suggests(start, tmp_path):
    (path := tmp_path / "deceiving.py").write_text(DECEIVING[start:])
    program = runpy.run_path(str(path))["program"]
    assert ts.script(program)(1.5) == program(1.5)
