"""Calls such as `zip(*rows)`, where the number of arguments comes at run time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.core.objects import containers, sequences
from tensorscript.frontend.core.objects.sequences import Counted
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import ListObject
from tensorscript.frontend.lib.python.numeric import reals
from tensorscript.frontend.lib.python.primitives import at
from tensorscript.frontend.staging.numbers import select
from tensorscript.frontend.staging.registry import from_source, raw, spread
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.signature import specs


@dataclass(frozen=True, eq=False)
class _Columns(Counted):
    """Each may have a type of its own. With no rows there are none."""

    columns: tuple[Any, ...]
    count: Any

    def container(self) -> Any:
        return self.columns

    def length(self) -> Any:
        return self.count

    def item_at(self, position: Any) -> Any:
        return containers.pick(self.columns, position)


@from_source
def _column(rows: list[Any], position: int) -> tuple[Any, ...]:
    return tuple([at(row, position) for row in rows])


@from_source
def _columns(rows: list[Any], strict: bool) -> Iterator[Any]:
    copies = [list(row) for row in rows]
    width = min([len(row) for row in copies], default=0)
    is_even = all(len(row) == width for row in copies) if strict else True
    check(is_even, ValueError, "zip() arguments have different lengths")
    return (_column(copies, position) for position in range(width))


@spread(zip)
@raw
def transposed(rows: ListObject, *, strict: Any = False) -> Any:
    row = containers.run_time_items(rows).item
    if not (isinstance(row, specs.Tuple) and issubclass(row.cls.resolve() or object, tuple)):
        return invoke(_columns, rows, strict)
    columns = tuple(invoke(_column, rows, position) for position in range(len(row.items)))
    count = select(containers.length(rows) > 0, len(columns), 0)
    return sequences.new_iterator(_Columns(columns, count))


def _register_extreme(original: Any) -> None:
    @spread(original)
    @from_source
    def extreme(values: list[Any], *, key: Any = None) -> Any:
        check(len(values) > 1, TypeError, "expected an iterable, or at least two arguments")
        return original(values, key=key)


_register_extreme(min)
_register_extreme(max)
spread(itertools.chain)(from_source(lambda parts: itertools.chain.from_iterable(parts)))
spread(math.hypot)(from_source(lambda values: reals.norm([reals.real(x) for x in values])))


@spread(print)
@from_source
def print_all(values: list[Any], *, sep: str | None = " ", **settings: Any) -> None:
    print((" " if sep is None else sep).join([str(value) for value in values]), **settings)
