"""Calls with `*items`, whose number may be known only at run time."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import iteration, paths, unions
from tensorscript.frontend.core.objects import containers, sequences
from tensorscript.frontend.core.state.session import Label, invoke, session
from tensorscript.frontend.core.state.values import (
    BoundMethod,
    Closure,
    ListObject,
    Value,
)
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.registry import SPREAD
from tensorscript.frontend.syntax import star_keywords
from tensorscript.frontend.syntax.star_keywords import keywords as keywords
from tensorscript.ir.signature.annotations import signature_of


@dataclass(frozen=True)
class _Uncounted:
    items: ListObject


def spread(iterable: Value) -> list[Value]:
    """What `*iterable` adds to a call's arguments."""
    value = stand_ins.usable(iterable)
    if sequences.is_sequence(value) and isinstance(count := sequences.length(value), int):
        return [sequences.item_at(value, position) for position in range(count)]
    items = iteration.collect(value)
    return spread(items) if isinstance(containers.length(items), int) else [_Uncounted(items)]


def call(callee: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    uncounted = [(i, arg.items) for i, arg in enumerate(args) if isinstance(arg, _Uncounted)]
    if not uncounted and star_keywords.has_unnamed(kwargs):
        return unions.split(
            callee,
            lambda it: invoke(it, *args, **star_keywords.by_parameter(it, len(args), kwargs)),
        )
    if not uncounted:
        return invoke(callee, *args, **kwargs)
    at, items = uncounted[0]
    if id(callee) in SPREAD:
        return invoke(SPREAD[id(callee)], items if len(args) == 1 else _in_one_list(args), **kwargs)
    counts = _possible_counts(callee, len(args) - len(uncounted))

    def with_count(count: int, called: Label) -> None:
        known = [containers.get_item(items, position) for position in range(count)]
        paths.park(called, call(callee, [*args[:at], *known, *args[at + 1 :]], kwargs))

    def each_count(called: Label) -> None:
        for count in counts:
            paths.leave_if(sequences.length(items) == count, partial(with_count, count, called))
        raise Raises(TypeError, "`*` gives the wrong number of arguments")

    return paths.joined(each_count)


def _possible_counts(callee: Value, others: int) -> range:
    """How many more positional arguments the callee could take."""
    if isinstance(callee, BoundMethod):
        return _possible_counts(callee.function, others + 1)
    if isinstance(callee, Closure) and callee.definition.node.args.vararg is None:
        listed = callee.definition.node.args
        return range(len(listed.posonlyargs) + len(listed.args) - others + 1)
    if inspect.isfunction(callee) or inspect.isclass(callee):
        kinds = [parameter.kind.name for parameter in _parameters(callee)]
        if kinds and "VAR_POSITIONAL" not in kinds:
            return range(sum(kind.startswith("POSITIONAL") for kind in kinds) - others + 1)
    raise NeedsStatic("the number of items after `*`")


def _parameters(callee: Callable[..., Value]) -> list[inspect.Parameter]:
    try:
        return list(signature_of(callee).parameters.values())
    except ValueError:
        return []


def _in_one_list(args: Sequence[Value]) -> ListObject:
    made = containers.new_list((), origin=(session().site(), "arguments"))
    for arg in args:
        source = arg.items if isinstance(arg, _Uncounted) else (arg,)
        iteration.iterate(source, partial(containers.append, made))
    return made
