"""`**` and `except` raise Python's TypeError for what they cannot take, and only when reached."""

import pytest

import tensorscript as ts


def count(**named):
    return len(named)


def keys_that_are_numbers(n):
    return count(**{1: 2}) if n > 0 else count(**{"a": n})


def a_set_of_names(n):
    return count(**{"a", "b"}) if n > 0 else 0


def a_list_of_pairs(n):
    return count(**[("a", n)]) if n > 0 else 0


def a_handler_of_a_number(n):
    try:
        return 10 // (n - 1)
    except 5:  # noqa: B030
        return 0


def a_handler_of_another_class(n):
    try:
        return 10 // (n - 1)
    except (ZeroDivisionError, int):
        return 0


@pytest.mark.parametrize(
    "function",
    [
        keys_that_are_numbers,
        a_set_of_names,
        a_list_of_pairs,
        a_handler_of_a_number,
        a_handler_of_another_class,
    ],
)
def test_the_type_error_is_pythons(function):
    script = ts.script(function)
    assert script(0) == function(0)
    with pytest.raises(TypeError) as plain:
        function(1)
    with pytest.raises(TypeError) as compiled:
        script(1)
    assert str(compiled.value).splitlines()[0] in str(plain.value)
