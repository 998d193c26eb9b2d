"""Calling a class: its metaclass's `__call__`, then `__new__`, then `__init__`."""

import abc
import enum
import sys
from typing import NamedTuple

import pytest
from python_tables import each, same_as_python

import tensorscript as ts


class Grid:
    def __init__(self, spacing):
        self.spacing = spacing


class Factory:
    def __new__(cls, n):
        return Grid(n * 2) if n > 0 else super().__new__(cls)

    def __init__(self, n):
        self.spacing = -100


class Steps:
    def __new__(cls, n):
        return range(n)


class Shape(abc.ABC):
    def __new__(cls, n):
        return super().__new__(Square if n else cls)

    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    def __init__(self, n):
        self.side = n

    def area(self):
        return self.side**2


class Doubling(type):
    def __call__(cls, n):
        made = super().__call__(2 * n)
        made.spacing += 1
        return made


class Doubled(Grid, metaclass=Doubling):
    pass


class Returning:
    def __init__(self, n):
        return n or None


class Point(NamedTuple):
    x: int
    y: int = 7


class Checked(Point):
    def __init__(self, x):
        if x < 0:
            raise ValueError


class Pair(tuple):
    def __new__(cls, n):
        return super().__new__(cls, (n, n + 1))


class Failure(ValueError):
    def __new__(cls, n):
        return KeyError(n) if n < 0 else super().__new__(cls, n)


class Level(enum.Enum):
    LOW, HIGH = 0, 1

    @classmethod
    def _missing_(cls, value):
        return cls.HIGH if value > 1 else None


@each(
    lambda n: Factory(n).spacing,
    lambda n: list(Steps(n)),
    lambda n: Shape(n).area(),
    lambda n: Doubled(n).spacing,
    lambda n: type(Returning(n)).__name__,
    lambda n: Checked(n).y,
    lambda n: Pair(n)[1],
    lambda n: (isinstance(Failure(n), KeyError), Failure(n).args),
    lambda n: Level(n).name,
)
def test_an_instance_is_made_as_python_makes_it(program):
    same_as_python(program, [3, 0, -1])


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14 on")
def test_annotations_may_name_what_does_not_exist():
    names = ts.define(
        """
        import dataclasses

        @dataclasses.dataclass
        class Box:
            size: Missing

        def helper(n: Missing) -> Missing:
            return Box(n).size + 1

        def program(n: Missing, m: int) -> Missing:
            return helper(*[n][:m])
        """
    )
    assert names.program(2, 1) == 3
