"""Closes an inlined generator when its consumer leaves the loop early.

Python drops the generator then, which throws `GeneratorExit` in at its yield. So a path that leaves
the consumer's loop makes that detour, and goes on to its own label once the generator has ended.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tensorscript.frontend.core.control import exceptions, paths, tree, unions
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import CallFrame, Handler, Label, session
from tensorscript.frontend.core.state.values import (
    UNBOUND,
    Bundle,
    Closure,
    HeapObject,
    Instance,
    Union,
    Value,
)
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import Bool
from tensorscript.ir.errors import CompileError, UnsupportedLimitError

OnYield = Callable[[Value], Value]

CLEANUP_REFUSAL = (
    "a generator that yields inside `with` or `try ... finally` cannot be kept in a variable and "
    "left unfinished",
    "Call it in the `for` statement that uses it, or move the `with` or `try` around that loop.",
)
_RAISED = "raised"


def generator_exit() -> Instance:
    return exceptions.new_exception(GeneratorExit, ())


def run_body(closure: Closure, arguments: tuple[Value, ...], on_yield: OnYield) -> Value:
    """Inline a generator. No handler may see a `StopIteration` of its own as such (PEP 479)."""
    here = session()
    classes = tuple(cls for it in here.handlers for cls in it.catches)
    is_seen = issubclass(StopIteration, classes) != issubclass(RuntimeError, classes)
    if closure.definition.stands_for_an_iterator or not is_seen:
        return here.run_generator(closure, arguments, on_yield)
    returned, stopped = Label(), Label()
    handler = Handler(stopped, (StopIteration,), is_finally=True)
    with here.switched(here.frames, [*here.handlers, handler]):
        paths.arrive(returned, lambda: here.run_generator(closure, arguments, on_yield))

    def replace() -> None:
        paths.resume(stopped)
        raise Raises(RuntimeError, "generator raised StopIteration")

    paths.arrive(returned, replace)
    return paths.resume(returned)


def is_in_cleanup(frames: Sequence[CallFrame], handlers: Sequence[Handler]) -> bool:
    """Whether closing the generator that these frames and handlers have called runs its code."""
    here = session()
    return any("cleanup" in it.labels for it in here.frames[len(frames) :]) or any(
        issubclass(GeneratorExit, it.catches) for it in here.handlers[len(handlers) :]
    )


def _reaches(value: Value, generator: Instance, seen: set[int]) -> bool:
    if value is generator or id(value) in seen:
        return value is generator
    seen.add(id(value))
    parts: Sequence[Value] = ()
    if isinstance(value, HeapObject):
        # A generator that is running has given up its call.
        parts = [*(heap.read(value, key) for key in value.initial), value.initial.get("call")]
    elif isinstance(value, Union | Bundle):
        parts = value.options if isinstance(value, Union) else value.parts()
    elif isinstance(value, tuple | dict):
        parts = list(value.values() if isinstance(value, dict) else value)
    return any(_reaches(part, generator, seen) for part in parts)


class Closing:
    """One run of a generator that has something to clean up, around its consumer."""

    def __init__(self, generator: Instance, visit: Callable[[Value], Value]) -> None:
        self._generator, self._visit = generator, visit
        self._frames, self._handlers = list(session().frames), list(session().handlers)
        # For each way out, the payload that a path is taking there, in a tuple.
        self._pending = Instance(Closing, (generator.origin, Closing))
        self._labels: dict[str, Label | None] = {}

    def run(self, run_generator: Callable[[OnYield], Value]) -> None:
        ended, raised, done = Label(), Label(), Label()
        handler = Handler(raised, (BaseException,), is_finally=True)
        with session().switched(self._frames, [*self._handlers, handler]):
            paths.arrive(ended, lambda: run_generator(self._on_yield))

        def after_end() -> None:
            paths.resume(ended)
            self._leave_if_pending()

        def after_error() -> None:
            # Python ignores what a generator raises as it is dropped.
            exception = paths.resume(raised)
            self._leave_if_pending()
            _throw(exception)

        paths.arrive(done, after_end)
        paths.arrive(done, after_error)
        paths.resume(done)

    def _on_yield(self, item: Value) -> None:
        for key in list(self._labels):
            unions.split(heap.read(self._pending, key), _require_open)
        visited, raised = Label(), Label()
        handler = Handler(raised, (BaseException,), is_finally=True)
        with session().switched(self._frames, [*self._handlers, handler]):
            paths.arrive(visited, partial(self._visit, item))
        leaving = paths.by_label(tree.live_paths(visited.node))
        leaving.pop(visited, None)
        detours = {}
        for label, found in leaving.items():
            self._require_dropped(None if label is raised else label)
            detours[label] = detour = Label()
            detour.node, detour.born = visited.node, visited.born
            for path in found:
                path.label = detour
        for label, detour in detours.items():
            key = _RAISED if label is raised else str(label.born)
            self._labels[key] = None if label is raised else label
            paths.arrive(visited, partial(self._close, key, detour))
        paths.resume(visited)

    def _close(self, key: str, detour: Label) -> None:
        payload = paths.resume(detour)
        heap.write(self._pending, key, (payload,))
        exceptions.throw(generator_exit())

    def _require_dropped(self, label: Label | None) -> None:
        """No variable that outlasts the jump may hold the generator."""
        labels = [it.label for it in self._handlers] if label is None else [label]
        latest = max((it.born for it in labels), default=0)
        lasting = [it for it in self._frames if it.variables.born < latest]
        held = [(it.variables, it.cells) for it in lasting if not it.definition.is_ours]
        if _reaches(tuple(held), self._generator, set()):
            raise CompileError(*CLEANUP_REFUSAL)

    def _leave_if_pending(self) -> None:
        def leave(label: Label | None, pending: Value) -> None:
            if isinstance(pending, tuple):
                _throw(pending[0]) if label is None else paths.park(label, pending[0])

        for key, label in self._labels.items():
            unions.split(heap.read(self._pending, key), partial(leave, label))


def _throw(exception: Value) -> None:
    unions.split_as(Instance, exception, exceptions.throw)


def _require_open(pending: Value) -> None:
    if pending is not UNBOUND:
        raise Raises(UnsupportedLimitError, "generator ignored GeneratorExit")


def delegated(run_generator: Callable[[OnYield], Value], on_yield: OnYield) -> Value:
    """`yield from` an inlined generator. If that swallows `GeneratorExit`, it is raised again."""
    count, state = len(session().handlers), Instance(Closing, session().site(), {"closed": False})

    def pass_on(item: Value) -> Value:
        here = session()
        if not any(issubclass(GeneratorExit, it.catches) for it in here.handlers[count:]):
            return on_yield(item)
        resumed, closed = Label(), Label()
        handler = Handler(closed, (GeneratorExit,), is_finally=True)
        with here.switched(here.frames, [*here.handlers, handler]):
            paths.arrive(resumed, partial(on_yield, item))

        def close() -> None:
            paths.resume(closed)
            heap.write(state, "closed", True)
            exceptions.throw(generator_exit())

        paths.arrive(resumed, close)
        return paths.resume(resumed)

    value = run_generator(pass_on)
    is_closed: Value = heap.read(state, "closed")
    assert isinstance(is_closed, bool | Bool)
    paths.leave_if(is_closed, lambda: exceptions.throw(generator_exit()))
    return value
