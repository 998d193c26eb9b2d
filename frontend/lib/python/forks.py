"""`fork`, and the methods of its future.

The callee is evaluated in place, as any call is, and its operations become the body of a
`ts.fork`. A future is a cell that holds the outcome, so it goes wherever a list can.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar, NoReturn

from xdsl.ir import Block

from tensorscript.frontend.core.control import exceptions, outcomes, paths, tree, unions
from tensorscript.frontend.core.joins import slots
from tensorscript.frontend.core.joins.leaves import Flattener, defined, leaf_types
from tensorscript.frontend.core.joins.slots import Layout, Slot
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Label, invoke, session
from tensorscript.frontend.core.state.values import DEAD, Boxed, Bundle, RunTimeDict
from tensorscript.frontend.staging.exceptions import PathEnded
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import Node, check, stage
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.objects import futures
from tensorscript.ir.objects.futures import FUTURE, Future, Raised
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.marshal import object_fields

_REFERENCES = (RunTimeList, RunTimeDict, Boxed)


@dataclass(frozen=True, eq=False)
class Forked(Bundle):
    """The future that `fork` gives in compiled code: a cell that holds the outcome."""

    STANDS_FOR: ClassVar[type] = Future
    CROSSES_AS: ClassVar[ClassRef] = FUTURE
    outcome: Boxed


class _ConvertFirst(Exception):
    """The callee has given run-time form to containers of its caller's, who can do that itself."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout


@implements(futures.fork)
@raw
def fork(function: Any, /, *args: Any, **kwargs: Any) -> Forked:
    session().library.makes_own_futures |= not session().frames[-1].definition.is_ours
    call = partial(invoke, function, *args, **kwargs)
    return _forked(lambda: outcomes.outcome(call, (Exception,), outcomes.ForkHandler))


@raw
def raising_fork(function: Any, /, *args: Any, **kwargs: Any) -> Forked:
    """PyTorch's `fork`, which raises the callee's exception at once and not at the wait."""
    session().library.makes_torch_futures = True
    return _forked(lambda: paths.joined(lambda _: invoke(function, *args, **kwargs)))


def _forked(outcome: Callable[[], Any]) -> Forked:
    while True:
        try:
            return Forked(Boxed(_attempt(outcome)))
        except _ConvertFirst as wanted:
            leaves = list(chain(*slots.flatten_slots(wanted.layout, Flattener()).values()))
            types = leaf_types(slots.layout_spec(wanted.layout))
            slots.restore_slots(wanted.layout, iter(defined(leaves, types)))


def _attempt(outcome: Callable[[], Any]) -> RunTimeList:
    start, origin = Label(), (session().site(), "outcome")
    with tree.trial() as inner:
        try:
            found = outcome()
        except PathEnded:
            found = DEAD
        if found is not DEAD:
            cell = containers.run_time_items(containers.new_list([found], origin=origin))
            if stage().node is inner and _changes_nothing(inner, start):
                cell = _enclose(inner, cell, start)
    if found is DEAD:
        raise PathEnded
    return cell


def _changes_nothing(inner: Node, start: Label) -> bool:
    """A callee that assigns its caller's variables or objects stays a part of the caller."""
    written = slots.written_slots([inner], start.node, start.born, start)
    if written and all(_is_converted(slot, inner, start.node) for slot in written):
        raise _ConvertFirst({slot: slots.join_slot(slot, [inner], 0) for slot in written})
    return not written


def _is_converted(slot: Slot, inner: Node, outer: Node) -> bool:
    stage().node = outer
    before = heap.read(*slot)
    stage().node = inner
    return isinstance(heap.read(*slot), _REFERENCES) and not isinstance(before, _REFERENCES)


def _enclose(inner: Node, cell: RunTimeList, start: Label) -> RunTimeList:
    """Move what the node has emitted into a `ts.fork`, and forget its values."""
    builder = stage().builder
    builder.add(ops.YieldOp, *cell.columns)
    body = Block([inner.block.detach_op(op) for op in list(inner.block.ops)])
    moved = slots.moves_below([inner], start.node, start.born)
    inner.known = {("moved", target): target for target in moved}
    inner.writes = {}
    types = [column.type for column in cell.columns]
    return RunTimeList(cell.spec, tuple(builder.add(ops.ForkOp, types=types, blocks=[body])))


def _outcome(future: Any) -> Any:
    if isinstance(future, Forked):
        return containers.load(future.outcome.box, 0)
    if not future.done():
        raise CompileError(
            "this future is in a global or an attribute, and is not done when compiling",
            "Pass the future as an argument.",
        )
    lift = session().outside.lift
    if (error := future.exception()) is None:
        return lift(future.result())
    fields = {name: lift(value) for name, value in object_fields(error).items()}
    return Raised(exceptions.new_exception(type(error), **fields))


@method(Future, "wait", "value", "result")
@raw
def _result(future: Any) -> Any:
    return outcomes.result(_outcome(future))


@method(Future, "exception")
@raw
def _exception(future: Any) -> Any:
    return unions.split(_outcome(future), lambda it: it.error if isinstance(it, Raised) else None)


@method(Future, "done")
@raw
def _done(future: Any) -> bool:
    """No result may depend on timing, so it is as if the call had run at the fork."""
    _outcome(future)
    return True


@method(Future, "then")
@from_source
def _then(future: Any, callback: Any) -> Any:
    if _may_be_torchs():
        return futures.fork(_as_torch_calls_back, callback, future)
    return futures.fork(callback, future)


@raw
def _may_be_torchs() -> bool:
    return session().library.makes_torch_futures


@raw
def _require_torchs() -> None:
    message = (
        "a callback of `then` raised, in a program with futures of both `ts.fork` and "
        "`torch.jit.fork`, which report that differently. Use one of the two."
    )
    check(not session().library.makes_own_futures, UnsupportedLimitError, message)


@from_source
def _as_torch_calls_back(callback: Any, future: Any) -> Any:
    try:
        return callback(future)
    except Exception as error:
        _require_torchs()
        cause = f"{type(error).__name__}: {error}"
        raise RuntimeError(f"Got the following error when running the callback: {cause}") from None


@implements(Future)
@method(Future, "add_done_callback", "set_result", "set_exception")
@raw
def _refuse(*args: Any) -> NoReturn:
    raise CompileError(
        "compiled code cannot make a future, complete one or add a callback to it",
        "Use `fork` and `then`, or return the future and do this in Python.",
    )


@implements(futures.wait)
@from_source
def wait(future: Any) -> Any:
    return future.wait()
