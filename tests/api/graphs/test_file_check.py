import pytest

import tensorscript as ts

TEXT = "one two\nthree two\nfour\n"


@pytest.mark.parametrize(
    "checks",
    [
        "CHECK: one\nCHECK-SAME: two\nCHECK-NEXT: three\nCHECK-NOT: one",
        "// CHECK-DAG: three\n// CHECK-DAG: one\n// CHECK: four",
        "CHECK-COUNT-EXACTLY-2: two",
        "CHECK-COUNT-1: two",
        "CHECK-COUNT-EXACTLY-0: five",
        "CHECK: one\nCHECK-NOT: four\nCHECK: three",
    ],
)
def test_checks_that_pass(checks):
    assert ts.FileCheck().checks_from(checks).run(TEXT) is None


@pytest.mark.parametrize(
    "checks",
    [
        "CHECK: three\nCHECK: one",
        "CHECK: one\nCHECK-SAME: three",
        "CHECK: one\nCHECK-NEXT: four",
        "CHECK: one\nCHECK-NOT: three\nCHECK: four",
        "CHECK-DAG: one\nCHECK-DAG: one",
        "CHECK-COUNT-3: two",
        "CHECK-COUNT-EXACTLY-1: two",
        "CHECK-NXET: one",
        "nothing to check",
    ],
)
def test_checks_that_fail(checks):
    with pytest.raises(AssertionError):
        ts.FileCheck().checks_from(checks).run(TEXT)


def test_a_failure_shows_its_place():
    with pytest.raises(ts.Error) as failure:
        ts.FileCheck().check("three").check_not("two").run(TEXT)
    assert "line 2, column 7" in str(failure.value)
    assert "three two\n      ^^^\n" in str(failure.value)
