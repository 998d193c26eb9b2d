"""Traces a call, in as many versions as its branches need."""

import contextvars
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap, reads
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import Label, session
from tensorscript.frontend.core.state.values import (
    BoundMethod,
    DictObject,
    HeapObject,
    ListObject,
    Text,
    expect,
    is_static,
)
from tensorscript.frontend.lib.python.stdlib.contexts import current_values
from tensorscript.frontend.staging.exceptions import Raises, Restart, Untraceable
from tensorscript.frontend.staging.numbers import Number
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.tracing.effect_guard import Surroundings
from tensorscript.frontend.tracing.proxies import TRACER, Proxy, TensorProxy, tracer
from tensorscript.frontend.tracing.recorder import Recorder, Unwind, Version
from tensorscript.ir.errors import CompileError, SourcePlace
from tensorscript.ir.signature.examples import Example

_MOST_VERSIONS = 32
_RUNS: list["_Run"] = []


def is_recording() -> bool:
    """Whether the code that asks is running under a trace."""
    return TRACER.get() is not None


def call_compiled(program: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
    """From under a trace, compile a call from its source, so that it keeps its control flow."""
    run = _RUNS[-1]
    run.store_state()
    result = tracer().apply(program, *args, **kwargs)
    run.load_state()
    return result


@contextmanager
def _modules_from_source(*, every_module: bool) -> Iterator[None]:
    """A package's modules go back to the evaluator, so that their branches join at their ends."""
    before = torch.nn.Module.__call__

    def call(module: torch.nn.Module, /, *args: object, **kwargs: object) -> object:
        if is_recording() and (every_module or installed.is_packaged_class(type(module))):
            return call_compiled(module, args, kwargs)
        return module._wrapped_call_impl(*args, **kwargs)  # type: ignore[no-untyped-call]

    torch.nn.Module.__call__ = call  # type: ignore[method-assign]
    try:
        yield
    finally:
        torch.nn.Module.__call__ = before  # type: ignore[method-assign]


@contextmanager
def _scripts_from_graphs() -> Iterator[None]:
    """TorchScript's interpreter cannot run on proxies, so its functions are compiled instead."""

    def compiling(run: Callable[..., object]) -> Callable[..., object]:
        def call(function: object, /, *args: object, **kwargs: object) -> object:
            if is_recording():
                return call_compiled(function, args, kwargs)
            return run(function, *args, **kwargs)

        return call

    with ExitStack() as patches:
        for cls in (torch.jit.ScriptFunction, torch.ScriptMethod):
            before = vars(cls)["__call__"]
            patches.callback(setattr, cls, "__call__", before)
            setattr(cls, "__call__", compiling(cls.__call__))  # noqa: B010
        yield


@from_source
def _log(logger: logging.Logger, level: int, message: object, args: tuple[object, ...]) -> None:
    logger.log(level, message, *args)


@contextmanager
def _messages_at_run_time() -> Iterator[None]:
    """A run may be down a path that no call will take, so its messages go into the graph."""

    def is_the_programs() -> bool:
        homes = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe(2)))
        home = next(it for it in homes if not installed.is_standard(it))
        return is_recording() and not installed.is_built_in(home)

    def warn(message: Warning | str, category: type[Warning], *_: object) -> None:
        if is_the_programs():
            call_compiled(warnings.warn, (str(message), category), {})

    def log(logger: logging.Logger, level: int, message: object, args: object, **_: object) -> None:
        if is_the_programs():
            call_compiled(_log, (logger, level, message, args), {})

    with ExitStack() as patches:
        patches.enter_context(warnings.catch_warnings(action="always"))
        patches.callback(setattr, logging.Logger, "_log", logging.Logger._log)
        setattr(logging.Logger, "_log", log)  # noqa: B010
        setattr(warnings, "showwarning", warn)  # noqa: B010
        yield


def call_traced(
    callee: object,
    args: Sequence[object],
    kwargs: dict[str, object],
    examples: Sequence[Example] = (),
    *,
    follows_data: bool = False,
) -> object:
    """Compile a call by running it. The arguments and the result are the evaluator's values.

    Args:
        examples: real calls in the form of this one. Where the code needs a plain number, string
            or length of a list, it gets a version for each value that they have.
        follows_data: whether a branch on a tensor's values is traced both ways, or refused.
    """
    reads.note_unrepeatable("a call is traced")
    hints: dict[int, list[object]] = {}
    for example in examples:
        _collect_hints(tuple(args), example.args, hints)
        for name, given in example.kwargs.items():
            _collect_hints(kwargs.get(name), given, hints)
    done, location = Label(), stage().builder.location
    pending, failures, returned = [Version(stage().node)], [], 0
    while pending:
        version = pending.pop()
        stage().node, stage().builder.location = version.node, location
        run = _Run(
            callee,
            args,
            kwargs,
            partial(Recorder, version, pending, hints, follows_data=follows_data),
        )
        with (
            _modules_from_source(every_module=follows_data),
            _scripts_from_graphs(),
            _messages_at_run_time(),
        ):
            paths.arrive(done, partial(run.finish, may_warm_up=follows_data))
        if run.failure is not None and "Proxy" in str(run.failure):
            # The code has met a proxy where it needs the real thing, which Python would give it.
            raise _always_raises(run.failure)
        failures += [run.failure] if run.failure else []
        returned += stage().node.label is done
        if returned >= _MOST_VERSIONS and pending:
            raise CompileError(
                f"this call branches in so many ways that a trace needs over {returned} versions",
                "Give its arguments fixed sizes, or compile it with `ts.script`.",
            )
    if failures and not returned:
        raise _always_raises(failures[0])
    return paths.resume(done)


def _collect_hints(value: object, example: object, hints: dict[int, list[object]]) -> None:
    value = heap.resolve(value)
    content = containers.content(value) if isinstance(value, ListObject | DictObject) else value
    if isinstance(value, Number | Text | ListObject) and isinstance(
        example, int | float | str | list
    ):
        found = len(example) if isinstance(example, list) else example
        hints[id(value)] = list(dict.fromkeys([*hints.get(id(value), ()), found]))
    if isinstance(content, tuple) and isinstance(example, tuple | list):
        for item, given in zip(content, example, strict=False):
            _collect_hints(item, given, hints)
    elif isinstance(content, dict) and isinstance(example, dict):
        for key, item in content.items():
            _collect_hints(item, example.get(key), hints)


def _always_raises(error: Exception) -> CompileError:
    inside = [
        SourcePlace(frame.f_code.co_filename, line, 0, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not installed.is_library(frame.f_globals)
    ]
    reason = f"the traced call raises {type(error).__name__}: {error}"
    return CompileError(reason, "", [*session().chain(), *inside])


class _Run:
    def __init__(
        self,
        callee: object,
        args: Sequence[object],
        kwargs: dict[str, object],
        recorder: Callable[[Callable[[object], bool]], Recorder],
    ) -> None:
        self._call = callee, tuple(args), tuple(kwargs.items())
        self._recorder = recorder(self._existed)
        self._around = Surroundings(())
        # The places of the program's state, each with its real value and the one that it shows.
        self._state: dict[Place, object] = {}
        self._shown: dict[Place, object] = {}
        self.failure: Exception | None = None

    def _existed(self, value: object) -> bool:
        return value in self._around

    def load_state(self) -> None:
        for place in self._state:
            read = partial(session().outside.read, place)
            self._shown[place] = self._recorder.evaluate("load", read)
            place.put(self._shown[place])

    def store_state(self) -> None:
        for place in self._state:
            if place.get() is not self._shown[place]:
                self._recorder.evaluate("store", partial(self._assign, place, place.get()))

    def _assign(self, place: Place, real: object) -> None:
        session().outside.assign(place, self._recorder.mirror.value(real))

    def finish(self, *, may_warm_up: bool) -> object:
        """The result of this version, with its changes made on the evaluator's side."""
        mirror = self._recorder.mirror
        callee, args, named = expect(tuple, mirror.real(self._call))
        self._around = Surroundings([*self._static_roots(self._call, set())])
        if (stale := self._around.stale()) is not None:
            raise Untraceable(
                f"a trace cannot read a {type(stale).__name__} that the program changes",
                "Keep it in a tensor, or pass it as an argument.",
            )
        self._state = {place: place.get() for place in self._around.state()}
        context = contextvars.copy_context()
        for variable, value in current_values().items():
            context.run(variable.set, mirror.real(value))

        def run() -> object:
            return context.run(self._run, callee, args, dict(named))

        try:
            result = run()
        except BaseException:
            self._undo()
            raise
        found = self._around.state()
        if len(found) > len(self._state) or self._around.stale() is not None:
            # It has come upon state that it took for a constant.
            self._undo()
            raise Restart(None)
        if may_warm_up and is_static(self._call) and not self._state:
            self._keep_a_lazy_start(run)
        elif may_warm_up and not self._around.assigned():
            self._keep_filled_tables(run)
        changed, assigned = self._around.changed(), self._undo()
        if changed:
            raise Untraceable(
                f"the traced call changes a {type(changed[0]).__name__} that is not its argument",
                "Compile it with `ts.script`, or keep what changes in a tensor.",
            )
        for place, new in assigned:
            self._assign(place, new)
        self._around.leave_guards()
        value = mirror.value(result)
        mirror.write_back()
        if self.failure is not None:
            raise Raises.like(self.failure)
        return value

    def _static_roots(self, value: object, seen: set[HeapObject]) -> Iterator[object]:
        """The objects from outside that the arguments hold."""
        value = heap.resolve(value)
        if isinstance(value, BoundMethod):
            value = value.parts()
        if isinstance(value, tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from self._static_roots(item, seen)
        elif is_static(value):
            yield value
        elif isinstance(value, HeapObject) and value not in seen:
            seen.add(value)
            if (source := session().outside.source_of(value)) is not None:
                yield source
            yield from self._static_roots(tuple(heap.read(value, k) for k in value.initial), seen)

    def _run(
        self, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
        _RUNS.append(self)
        try:
            with torch.no_grad(), self._recorder.running(self._around):
                self.load_state()
                try:
                    result = callee(*args, **kwargs)
                except Exception as error:
                    self.failure, result = error, None
                self.store_state()
                return result
        except Unwind as unwinding:
            raise unwinding.args[0] from None
        finally:
            _RUNS.pop()

    def _undo(self) -> list[tuple[Place, object]]:
        """Put back all that the run has changed, and give what it assigned."""
        for place, real in self._state.items():
            place.put(real)
        assigned = self._around.assigned()
        new = [(place, place.get()) for place, _ in assigned]
        for place, old in assigned:
            place.put(old)
        self._around.restore_containers()
        return new

    def _keep_a_lazy_start(self, run: Callable[[], object]) -> None:
        """A change that a second call does not repeat is a library setting itself up."""
        assigned = self._around.assigned()
        if not (assigned or self._around.changed()) or self._recorder.proxies:
            return
        after = Surroundings(self._static_roots(self._call, set()))
        run()
        if not after.assigned() and not after.changed():
            raise Restart(None)

    def _keep_filled_tables(self, run: Callable[[], object]) -> None:
        """The same for a call on tensors, if it only fills a library's global tables by class."""
        tables = self._around.changed()
        if not tables or not all(map(self._around.is_library_table, tables)):
            return
        after = Surroundings([*self._static_roots(self._call, set())])
        filled = Surroundings(tables)
        run()
        if after.assigned() or after.changed() or filled.holds(Proxy):
            return
        for table in map(partial(expect, dict), tables):
            if TensorProxy in table:
                table.setdefault(torch.Tensor, table[TensorProxy])
        raise Restart(None)
