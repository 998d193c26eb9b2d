"""Uses of a union: one branch for each option."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

from tensorscript.frontend.core.control import paths, tree
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Label, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    Bundle,
    DictObject,
    ListObject,
    Union,
    Value,
    expect,
)
from tensorscript.frontend.staging.exceptions import Misfit, NeedsStatic, Raises
from tensorscript.frontend.staging.numbers import Bool, BoolLike, is_number
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir.errors import CompileError, UnsupportedLimitError

T = TypeVar("T")
U = TypeVar("U")


def split(value: Value, use: Callable[[Value], T]) -> T:
    """`use(value)`, where a union gives each of its options in turn.

    A variable often starts as None or 0, and a test that we cannot follow keeps that value
    from its later uses. So where only such an option is refused, the refusal waits for run time.
    So does a `Misfit` of any option, such as the type of another of a dict's values.
    """
    value = heap.resolve(value)
    if not isinstance(value, Union):
        return use(value)
    label, location = Label(), stage().builder.location
    refusals: list[CompileError] = []
    for tag, option in heap.live_options(value).items():
        test = paths.decided(paths.tag_test(value, [tag]))
        if test is False:
            stage().node.known.update(heap.narrowing(value, set(heap.live_options(value)) - {tag}))
            continue
        rest = None
        if isinstance(test, Bool):
            stage().node, rest = tree.fork(test)
        stage().node.known.update(heap.narrowing(value, [tag]))
        stage().builder.location = location
        _use_option(label, option, use, refusals)
        if rest is None:
            break
        stage().node = rest
    if refusals and not paths.has_arrivals(label):
        raise refusals[0]
    return paths.resume_with(label, use)


def split_as(cls: type[U], value: Value, use: Callable[[U], T]) -> T:
    """`split`, for a value whose options the evaluator has all made as objects of this class."""
    return split(value, lambda option: use(expect(cls, option)))


def _use_option(
    label: Label, option: Value, use: Callable[[Value], Value], refusals: list[CompileError]
) -> None:
    is_first_value = option is None or is_number(option)
    try:
        with tree.trial():
            paths.arrive(label, lambda: split(option, use))
    except CompileError as error:
        if isinstance(error, NeedsStatic) or not (is_first_value or isinstance(error, Misfit)):
            raise
        session().note_chain(error)
        refusals.append(error)
        paths.arrive(label, lambda: refuse_at_run_time(refusals[-1]))


def refuse_at_run_time(error: CompileError) -> NoReturn:
    """Raise a refusal as a limit, if this path is ever taken."""
    raise Raises(UnsupportedLimitError, f"{error.reason}. {error.hint}".rstrip())


def first_union(value: Value) -> Union | None:
    """A union that the value is, or holds in its tuples and containers of fixed structure."""
    value = heap.resolve(value)
    if isinstance(value, Union):
        return value
    if isinstance(value, ListObject | DictObject):
        value = heap.read(value, CONTENT)
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, Bundle) and value.IS_TENSOR:
        value = value.parts()
    if isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if (found := first_union(item)) is not None:
                return found
    return None


def ask(value: Value, question: Callable[[Value], bool]) -> BoolLike:
    """A static yes or no about each option, as one bool that narrows the union."""
    value = heap.resolve(value)
    if not isinstance(value, Union):
        return question(value)
    options = heap.live_options(value)
    if any(isinstance(option, Union) for option in options.values()):
        return split(value, question)
    return paths.tag_test(value, [tag for tag, option in options.items() if question(option)])
