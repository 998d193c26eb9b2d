"""Names in the header, the choice of target, and what cannot be a library."""

import platform
import shutil

import numpy as np
import pytest
import tvm
from c_programs import STRICT, build_caller, needs_c, run

import tensorscript as ts

pytestmark = needs_c
HOSTILE = '*/ "\\\n#error escaped ??/'
CALLER = """
#include <stdio.h>
#include "total.h"

int main(void) {
    total_model *model;
    total_error *error = total_open(NULL, &model);
    double sum = 0;
    total_float64_1d ones = {(const double[]){1}, {100}, (const int64_t[]){0}};
    if (error || (error = total_forward(model, ones, &sum))) puts(error->message);
    else printf("%g\\n", sum);
    return 0;
}
"""
OVERWRITER = """
#include <stdio.h>
#include "table.h"

int main(int count, char **paths) {
    table_model *first, *second, *mapped, *third;
    if (count != 2 || table_open(NULL, &first) || table_open(paths[1], &second)) return 1;
    if (table_open_mapped(NULL, &mapped)) return 1;
    table_close(first);
    FILE *file = fopen(paths[1], "r+");
    for (int i = 0; i < 40000; i++) fputc(0, file);
    fclose(file);
    double kept, changed;
    if (table_forward(second, 4000, &kept) || table_forward(mapped, 4000, &changed)) return 1;
    printf("%g %g %s\\n", kept, changed, table_open(NULL, &third)->type);
    return 0;
}
"""
DESCENDER = """
#include <pthread.h>
#include <stdio.h>
#include "deep.h"

static void *descend(void *model) {
    double found;
    if (!deep_forward(model, 20, &found))
        printf("%g %s\\n", found, deep_forward(model, 990, NULL)->type);
    return NULL;
}

int main(void) {
    deep_model *model;
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    if (deep_open(NULL, &model) || deep_forward(model, 990, NULL)) return 1;
    return pthread_create(&thread, &small, descend, model) || pthread_join(thread, NULL);
}
"""


class Awkward:
    def open(self, int, model, result, größe, I, errno, _Bool, int64_t, text=HOSTILE):  # noqa: E741
        if int < 0:
            raise ValueError(HOSTILE)
        total = int + model + result + größe + I + errno + _Bool + int64_t
        return {HOSTILE: total, "a b": 1, "a-b": 2, "class": text, "": None, "NULL": 3}


def total(x):
    return float((x * x).sum())


def descend(depth):
    held = np.cumsum(np.arange(60.0) * depth)
    return 0.0 if depth == 0 else descend(depth - 1) % 7 + float(held[depth % 60])


def append_to(items):
    items.append(1)


@pytest.fixture(scope="module")
def totalling():
    return ts.compile(total, [(np.ones(2),), (np.ones(3),)])


@pytest.fixture(scope="module")
def total_library(totalling, tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries") / "total"
    totalling.save_library(folder)
    return folder


@pytest.mark.slow
def test_users_names_and_strings_stay_text(tmp_path):
    fast = ts.compile(Awkward(), methods={"open": [tuple(range(8))]})
    fast.save_library(tmp_path / "3 odd-näme")
    (header,) = (tmp_path / "3 odd-näme").glob("*.h")
    assert f"*{header.stem}_open_2({header.stem}_model *model, int64_t int_," in header.read_text()
    earlier = [part for name in ("errno.h", "stdio.h", "complex.h") for part in ("-include", name)]
    for language, standard in (("c", "c99"), ("c++", "c++11")):
        run("cc", f"-x{language}", f"-std={standard}", *STRICT, *earlier, "-fsyntax-only", header)
    module = tvm.runtime.load_module(header.with_name(f"lib{header.stem}.so"))
    assert dict(module["open"](*range(8), "text")) == Awkward().open(*range(8), "text")
    with pytest.raises(ValueError) as raised:
        module["open"](-1, *range(7), "")
    assert str(raised.value) == HOSTILE


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_the_library_picks_code_that_the_processor_runs(totalling, tmp_path):
    ts.compile(totalling, target=["x86-64-v3", "x86-64-v4"]).save_library(tmp_path / "total")
    (tmp_path / "caller.c").write_text(CALLER)
    caller = build_caller(tmp_path / "caller.c", tmp_path / "total")
    assert run("qemu-x86_64", "-cpu", "Haswell", caller).stdout == "100\n"
    for older in ("SandyBridge", "Haswell,-xsave"):
        assert (
            "needs a processor with x86-64-v3" in run("qemu-x86_64", "-cpu", older, caller).stdout
        )


def test_what_a_c_caller_would_not_see_is_refused(tmp_path):
    with pytest.raises(ts.CompileError, match=r"changes a list.*forward_items"):
        ts.compile(append_to, [([1],)]).save_library(tmp_path / "items")
    assert not list(tmp_path.iterdir())


def test_a_library_has_one_architecture_and_a_c_name(totalling, tmp_path):
    with pytest.raises(ts.ArgumentError, match="one architecture"):
        ts.compile(append_to, [([1],)], target=["x86-64-v2", "aarch64"]).save_library(tmp_path)
    with pytest.raises(ts.ArgumentError, match="must be a C identifier"):
        totalling.save_library(tmp_path, "../up")


@pytest.mark.parametrize(("compiler", "message"), [("no-cc", "cannot run"), ("false", "failed")])
def test_without_a_compiler_nothing_is_written(totalling, tmp_path, monkeypatch, compiler, message):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(ts.Error, match=f"{message}.*install one, or set CC"):
        totalling.save_library(tmp_path / "total")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["total.h", "totalConfig.cmake", "total.safetensors", "libtotal.so"]
)
def test_a_file_of_the_users_is_not_replaced(totalling, total_library, tmp_path, name):
    folder = shutil.copytree(total_library, tmp_path / "total")
    header = b'{"weight":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}}'
    (folder / name).write_bytes(len(header).to_bytes(8, "little") + header)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(FileExistsError, match=f"did not write this file.*{name}"):
        totalling.save_library(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_library_replaces_its_own_files(totalling, total_library):
    before = (total_library / "total.h").stat().st_ino
    totalling.save_library(total_library)
    assert (total_library / "total.h").stat().st_ino != before


def test_only_a_mapped_model_depends_on_its_file(tmp_path):
    table = np.arange(5000.0)
    ts.compile(lambda i: float(table[i]), [(0,)]).save_library(tmp_path / "table")
    (tmp_path / "caller.c").write_text(OVERWRITER)
    caller = build_caller(tmp_path / "caller.c", tmp_path / "table")
    assert run(caller, tmp_path / "table/table.safetensors").stdout == "4000 0 ArchiveError\n"


def test_a_deep_recursion_on_a_small_stack_is_an_error(tmp_path):
    ts.compile(descend, [(3,)]).save_library(tmp_path / "deep")
    (tmp_path / "caller.c").write_text(DESCENDER)
    caller = build_caller(tmp_path / "caller.c", tmp_path / "deep")
    assert run(caller).stdout == f"{descend(20):g} RecursionError\n"
