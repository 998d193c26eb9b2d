"""What a function that stays in Python raises, and compiled code catches."""

import contextlib

import pytest

import tensorscript as ts


class OwnError(KeyError):
    pass


ERRORS = [None, OwnError("a"), IndexError("b"), ValueError("c", 2), OSError("d")]


@ts.ignore
def risky(n: int) -> float:
    if ERRORS[n] is not None:
        raise ERRORS[n]
    return 1.5


def nested(n: int, log: list[str]):
    try:
        try:
            return str(risky(n))
        except ValueError as error:
            return f"value {error} {error!r}"
        finally:
            log.append("finally")
    except KeyError:
        return "key"
    except LookupError as error:
        return f"lookup {isinstance(error, IndexError)} {isinstance(error, KeyError)}"


def kept_and_raised_again(n: int, log: list[str]):
    kept = None
    for i in range(n + 1):
        try:
            log.append(str(risky(i)))
        except Exception as error:
            kept = error
    try:
        if kept is not None:
            raise kept
    except OwnError:
        return "own"
    return "none"


def outcome(program, n):
    log = ["start"]
    try:
        return program(n, log), log
    except Exception as error:
        return error, log


@pytest.mark.parametrize("program", [nested, kept_and_raised_again])
def test_it_reaches_the_clause_that_it_does_in_python(program):
    script = ts.script(program)
    for n in range(len(ERRORS)):
        assert outcome(script, n) == outcome(program, n)


def test_what_only_its_class_tells_is_refused():
    def looking(look):
        try:
            return risky(1)
        except Exception as error:
            return look(error)

    def inside_with():
        with contextlib.suppress(KeyError):
            risky(1)

    for look in (type, lambda e: e.args, lambda e: e.errno, lambda e: e.__class__):
        with pytest.raises(ts.CompileError, match="not known when compiling"):
            ts.script(looking)(look)
    with pytest.raises(ts.CompileError, match="not known when compiling"):
        ts.script(inside_with)()


def test_an_opaque_argument_does_not_stand_for_another_class():
    script = ts.script(lambda value: isinstance(value, int))
    assert [script(iter(())), script(3)] == [False, True]
