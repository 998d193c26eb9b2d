"""Runs a library's pure function when compiling, if its arguments are constant data.

An array is constant if NumPy made it from constants and nothing writes it. Only the finished graph
shows that, so evaluation assumes it, and starts again where that proves wrong.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.calls.stand_ins import Arguments, Keywords
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Session, session
from tensorscript.frontend.core.state.values import ListObject, Value
from tensorscript.frontend.staging.assumptions import AliasReview
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.stage import MISSING, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.objects.compound_arrays import is_compound
from tensorscript.ir.signature.inference import tensor_spec
from tensorscript.ir.signature.specs import LITERALS

# A larger array is better made at run time than kept in the graph.
_MOST_ELEMENTS = 1 << 18
_MOST_STEPS = 64


class _NotConstant(Exception):
    pass


@dataclass(frozen=True)
class _Recipe:
    """The call that made an array, with the recipes of the arrays that it took."""

    function: Callable[..., Value]
    args: tuple[Value, ...]
    kwargs: tuple[tuple[str, Value], ...]
    # The graph's values that must not be written, each with the site that made it.
    sources: tuple[tuple[Tensor, Hashable], ...]


def _recipes() -> dict[int, _Recipe]:
    """By the id of each array, which is the last of its recipe's sources."""
    return _RECIPES.setdefault(session(), {})


_RECIPES: WeakKeyDictionary[Session, dict[int, _Recipe]] = WeakKeyDictionary()


def _plan(value: Value, sources: list[tuple[Tensor, Hashable]]) -> Value:
    """Plain data, with a recipe for each array."""
    value = heap.resolve(value)
    if type(value) in LITERALS or isinstance(value, np.dtype):
        return value
    if isinstance(value, Tensor):
        if value.known is not None:
            return value.known
        if (recipe := _recipes().get(id(value))) is None:
            raise _NotConstant
        sources += [it for it in recipe.sources if not any(it[0] is old for old, _ in sources)]
        return recipe
    if isinstance(value, ListObject) and isinstance(items := containers.content(value), tuple):
        return (tuple if value.cls is tuple else list)(_plan(item, sources) for item in items)
    if isinstance(value, tuple):
        return tuple(_plan(item, sources) for item in value)
    found = stand_ins.concrete_arguments([value], {})
    if found and isinstance(known := found[0][0], complex | range | slice | np.generic):
        return known
    if isinstance(value, type) and (value in LITERALS or issubclass(value, np.generic)):
        return value
    raise _NotConstant


def _recipe(function: Callable[..., Value], args: Arguments, kwargs: Keywords) -> _Recipe | None:
    sources: list[tuple[Tensor, Hashable]] = []
    try:
        planned = tuple(_plan(value, sources) for value in args)
        named = tuple((name, _plan(value, sources)) for name, value in kwargs.items())
    except _NotConstant:
        return None
    return _Recipe(function, planned, named, tuple(sources))


def note(result: Value, function: Callable[..., Value], args: Arguments, kwargs: Keywords) -> None:
    """Remember how a call that changes nothing made an array, if that was from constants."""
    if not isinstance(result, Tensor) or result.known is not None or id(result) in _recipes():
        return
    if not isinstance(size := result.numel(), int) or size > _MOST_ELEMENTS:
        return
    if (found := _recipe(function, args, kwargs)) is not None:
        _remember(result, found)


def _remember(result: Tensor, recipe: _Recipe) -> None:
    site = session().site()
    if site not in session().speculation.written_constants and len(recipe.sources) < _MOST_STEPS:
        _recipes()[id(result)] = replace(recipe, sources=(*recipe.sources, (result, site)))


def _computed(value: Value, done: dict[int, Value]) -> Value:
    if type(value) in (tuple, list):
        assert isinstance(value, tuple | list)
        return type(value)(_computed(item, done) for item in value)
    if not isinstance(value, _Recipe):
        return value
    if id(value) not in done:
        args = [_computed(item, done) for item in value.args]
        kwargs = {name: _computed(item, done) for name, item in value.kwargs}
        done[id(value)] = stand_ins.run_now(value.function, args, kwargs)
    return done[id(value)]


def _is_data(value: Value) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_data, value))
    if isinstance(value, dict):
        return type(value) is dict and all(map(_is_data, value.items()))
    if isinstance(value, np.ndarray | np.generic):
        return value.size <= _MOST_ELEMENTS and bool(tensor_spec(value) or is_compound(value))
    return value is not None and type(value) in (*LITERALS, complex)


def fold(function: Callable[..., Value], args: Arguments, kwargs: Keywords) -> Value:
    """The result of the call, or MISSING if that has to wait for run time."""
    if (recipe := _recipe(function, args, kwargs)) is None:
        return MISSING
    if any(_is_written(part.value) for tensor, _ in recipe.sources for part in tensor.parts()):
        return MISSING
    _assume_unwritten(recipe)
    arrays: dict[int, Value] = {}
    _computed((recipe.args, recipe.kwargs), arrays)
    given = [it for it in arrays.values() if isinstance(it, np.ndarray)]
    before = [it.tobytes() for it in given]
    result = _computed(recipe, arrays)
    if not _is_data(result) or before != [it.tobytes() for it in given]:
        return MISSING
    parts = result if isinstance(result, tuple | list) else [result]
    if any(
        isinstance(it, np.ndarray) and np.may_share_memory(it, x) for it in parts for x in given
    ):
        return MISSING
    return _as_constant(stand_ins.from_library(result), result)


def _as_constant(value: Value, known: Value) -> Value:
    if isinstance(value, tuple) and isinstance(known, tuple):
        for pair in zip(value, known, strict=True):
            _as_constant(*pair)
    elif isinstance(value, Tensor) and isinstance(known, np.ndarray):
        _remember(value, _Recipe(np.array, (known,), (), ()))
    return value


def _is_written(value: SSAValue) -> bool:
    """Whether a write is in plain sight already, which saves starting again."""
    for op in (use.operation for use in value.uses if use.index == 0):
        is_view = isinstance(op, ops.ViewOp | ops.ViewOrCopyOp)
        if isinstance(op, ops.WriteOp | ops.ScatterOp) or (is_view and _is_written(op.results[0])):
            return True
    return False


def _assume_unwritten(recipe: _Recipe) -> None:
    written = session().speculation.written_constants

    def review(aliases: AliasDb) -> None:
        for tensor, site in recipe.sources:
            values = (part.value for part in tensor.parts())
            if any(aliases.knows(it) and aliases.has_writers(it) for it in values):
                written.add(site)
                raise Restart(None)

    if recipe.sources:
        stage().spoil_records()
        stage().assumptions.append(AliasReview(review))
