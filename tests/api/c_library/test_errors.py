"""What a C library says of repeated keys, and of exceptions that have a text of their own."""

import pytest
import tvm
from c_programs import build_caller, needs_c, run

import tensorscript as ts

pytestmark = [pytest.mark.slow, needs_c]


class TooLarge(ValueError):
    def __init__(self, size, unit):
        super().__init__(size)
        self.unit = unit

    def __str__(self):
        return f"{self.args[0]} {self.unit!r} is over 100%"


class Counted(ValueError):
    def __str__(self):
        return "one item" if self.args[0] == 1 else "many items"


class Padded(ValueError):
    def __str__(self):
        return f"{self.args[0]!s:>40}"


def measure(size, unit):
    if size == 1:
        raise Counted(size)
    if size == 2:
        raise Padded(size)
    if size > 9:
        raise TooLarge(size, unit)


def test_an_exception_has_its_own_text(tmp_path):
    ts.compile(measure, [(0, "m")]).save_library(tmp_path / "measure")
    forward = tvm.runtime.load_module(tmp_path / "measure/libmeasure.so")["forward"]
    with pytest.raises(Exception, match=str(TooLarge(12, "km"))):
        forward(12, "km")
    for size in 1, 2:
        with pytest.raises(Exception, match=f"__str__ needs Python. Its arguments are: {size}"):
            forward(size, "km")


def count(floats, mixed):
    return len(floats) + len(mixed)


KEYS = """
#include <stdio.h>
#include "keys.h"

static void show(double first, double second, int64_t whole, double real) {
    keys_model *model;
    int64_t total = 0;
    if (keys_open(NULL, &model)) return;
    keys_int64_or_float64 mixed[] = {{keys_int64_or_float64_is_int64, {.int64 = whole}},
                                    {keys_int64_or_float64_is_float64, {.float64 = real}}};
    keys_error *error = keys_forward(model, (keys_float64_set){2, (double[]){first, second}},
                                     (keys_int64_or_float64_set){2, mixed}, &total);
    puts(error ? error->message : total == 4 ? "distinct" : "lost");
}

int main(void) {
    show(0.0, -0.0, 1, 1.5);
    show(0.0, 1.0, 1, 1.0);
    show(0.0, 1.0, 9007199254740993, 9007199254740992.0);
}
"""


def test_keys_that_python_takes_to_be_equal_are_refused(tmp_path):
    ts.compile(count, [({0.5}, {1, 2.5})]).save_library(tmp_path / "keys")
    (tmp_path / "main.c").write_text(KEYS)
    assert run(build_caller(tmp_path / "main.c", tmp_path / "keys")).stdout.splitlines() == [
        "argument 'floats': the keys at 0 and 1 are equal",
        "argument 'mixed': the keys at 0 and 1 are equal",
        "distinct",
    ]
