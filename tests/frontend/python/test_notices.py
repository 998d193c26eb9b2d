"""Warnings and log records, which a program gives when it runs."""

import logging
import warnings

import pytest

import tensorscript as ts

LOG = logging.getLogger("tensorscript_tests")


class Clipped(UserWarning):
    pass


def clip(n):
    if n > 2:
        warnings.warn(f"clipping {n}", Clipped, stacklevel=1)
        LOG.warning("clipped %d to %s", n, "two")
    LOG.debug("left %d", n)
    return min(n, 2)


@pytest.mark.parametrize("route", [ts.script, lambda program: ts.compile(program, [(1,)])])
def test_they_are_given_only_on_their_path_and_name_its_line(route, caplog):
    run, first = route(clip), clip.__code__.co_firstlineno
    with warnings.catch_warnings(record=True, action="always") as seen:
        assert [run(1), run(5)] == [1, 2]
    assert [(str(it.message), it.category, it.filename, it.lineno) for it in seen] == [
        ("clipping 5", Clipped, __file__, first + 2)
    ]
    assert [(it.name, it.levelname, it.getMessage(), it.lineno) for it in caplog.records] == [
        (LOG.name, "WARNING", "clipped 5 to two", first + 3)
    ]
    with warnings.catch_warnings(action="error"), pytest.raises(Clipped, match="clipping 7"):
        run(7)


def test_a_script_follows_the_level_of_a_logger(caplog):
    run = ts.script(clip)
    run(1)
    with caplog.at_level(logging.DEBUG, LOG.name):
        run(2)
    assert caplog.messages == ["left 2"]


def quiet(n):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=Clipped)
        return clip(n)


def strict(n):
    with warnings.catch_warnings(action="error"):
        return caught(n)


def caught(n):
    try:
        return clip(n)
    except Clipped as warning:
        return len(str(warning))


def test_the_programs_own_filters_and_handlers():
    with warnings.catch_warnings(action="error"):
        assert ts.script(quiet)(5) == 2
        assert ts.script(caught)(5) == caught(5)
    with warnings.catch_warnings(action="ignore"):
        assert ts.script(strict)(5) == strict(5)


def test_printed_text_is_never_taken_for_a_warning(capsys):
    ts.script(lambda text: print(text))(text := '\U0010ffff["warning"]\U0010ffff')
    assert capsys.readouterr().out == text + "\n"
