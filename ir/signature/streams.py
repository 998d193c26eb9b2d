"""The Python generator over a suspended call."""

import atexit
import copy
import inspect
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorscript.ir.errors import ArgumentError, UnsupportedLimitError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.coroutines import Coroutine, Point
from tensorscript.ir.signature.gradients import autograd
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch
from tensorscript.ir.signature.marshal.streaming import Changed, StreamMarshal
from tensorscript.ir.signature.schema import Executor, Signature
from tensorscript.ir.signature.stream_settings import ANY_SETTING, LeftSettings, Modes

# The calling convention for one run of an executor.
RunFlat = Callable[[Signature, Marshal, Executor, list[Any]], Any]

# In the place of a leaf that a step has not given.
_ABSENT = np.empty(0)
# The calls whose generators have begun. When Python collects a cycle it finalises the objects in
# any order, and a generator's `finally` clause needs its call to be whole.
_UNDER_WAY: dict[Coroutine, "weakref.ref[Any] | None"] = {}
_MOST_ITEMS = 10_000


def start_stream(
    signature: Signature, marshal: Marshal, run: Executor, leaves: list[Any], run_flat: RunFlat
) -> Any:
    """Run a call until it returns its generator, or some other result, and give that."""
    assert isinstance(marshal, StreamMarshal)
    (coroutine,) = run(leaves)
    steps = _Steps(signature, marshal, coroutine, leaves, run_flat)
    result = steps.run((), ())
    if steps.point is None:
        return result
    generator: Any = steps.items()
    steps.generator = weakref.ref(generator)
    generator.__name__ = generator.__qualname__ = signature.name
    return generator


def run_out(result: Any) -> Any:
    """For tools that look at a whole call: a generator's items and its value, or any other result.

    Each item is copied as it comes. An endless generator is left after some.
    """
    if not inspect.isgenerator(result):
        return result
    items: list[Any] = []
    with closing(result):
        try:
            while len(items) < _MOST_ITEMS:
                items.append(copy.deepcopy(next(result)))
        except StopIteration as end:
            return {"items": items, "value": end.value}
    return {"items": items, "value": None}


def _signature_of_a_step(signature: Signature, stream: specs.Stream) -> Signature:
    """A step is a call whose results are the return value and then an item."""
    count, masks = len(stream.leaves), signature.gradient_masks
    items = stream.gradient_sources or (0,) * len(stream.item.leaves)
    return replace(
        signature,
        result=specs.Tuple((stream.value, stream.item)),
        gradient_sources=(*masks[:count], *items, *masks[count:]),
        read_only=(*signature.read_only, *(count + at for at in stream.read_only)),
        view_bases=(),
        sets_grad_mode=(),
    )


class _Steps:
    """One call of a stream. Each of its steps goes through the usual calling convention."""

    def __init__(
        self,
        signature: Signature,
        marshal: StreamMarshal,
        coroutine: Coroutine,
        leaves: list[Any],
        run_flat: RunFlat,
    ) -> None:
        assert isinstance(signature.result, specs.Stream)
        self._signature, self._stream = signature, signature.result
        self._marshal, self._coroutine = marshal, coroutine
        step = _signature_of_a_step(signature, signature.result)
        assert isinstance(step.result, specs.Tuple)
        marshal.step_spec = step.result
        marshal.begin()
        self._run_flat: Callable[[Executor], Any] = lambda run: run_flat(step, marshal, run, leaves)
        self._nothing = marshal.flatten(self._stream.sent, None)
        self.point: int | None = None
        # Of PyTorch's settings, those that the program has left in force.
        self._settings: LeftSettings | None = None
        self._other_modes: Modes | None = None
        self.generator: weakref.ref[Any] | None = None

    def items(self) -> Generator[Any, Any, Any]:
        try:
            # Python never closes what a daemon thread holds.
            is_daemons = threading.current_thread().daemon
            _UNDER_WAY[self._coroutine] = None if is_daemons else self.generator
            # The list keeps this frame from holding on to an item.
            given = [self._resume(None)]
            while self.point is not None:
                try:
                    sent = yield given.pop()
                except BaseException as error:
                    if not (given := self._throw(error)):
                        raise
                else:
                    given.append(self._resume(sent))
            return given[0]
        finally:
            _UNDER_WAY.pop(self._coroutine, None)
            self._coroutine.abandon()
            self._restore_settings()
            if self.point is None and self._signature.sets_grad_mode:
                autograd.set_recording(self._signature.sets_grad_mode[0])

    def _throw(self, error: BaseException) -> list[Any]:
        """What the call gives next, or nothing if the error passes through it.

        The program knows only `GeneratorExit`, which a `finally` cannot tell from others.
        """
        assert self.point is not None
        if self.point & Point.SEES_ERRORS and not isinstance(error, GeneratorExit):
            raise UnsupportedLimitError(
                f"{self._signature.name}() cannot have a {type(error).__name__} thrown into it "
                "while it is inside `except` or `with`. Use close(), or send() it a value."
            ) from error
        if self.point & Point.CLEANS_UP:
            with suppress(GeneratorExit):
                return [self._resume(None, is_closing=True)]
        return []

    def _resume(self, sent: Any, *, is_closing: bool = False) -> Any:
        self._take_settings_back()
        marshal, name = self._marshal, self._signature.name
        with marshal.turn():
            try:
                edited = marshal.read_again(self._coroutine.holds, self._stream.unread)
            except Changed as change:
                raise UnsupportedLimitError(
                    f"{name}() cannot go on, since {change.what} has changed while it was "
                    "suspended. Write into tensors and lists in place, or start a new stream."
                ) from None
            except Mismatch as mismatch:
                raise ArgumentError(
                    f"{name}() cannot go on, since a value that it shares with its caller has "
                    f"changed its type: expected {mismatch.expected} at '{mismatch.path}', but "
                    f"got {spec_of(mismatch.value)}"
                ) from None
            return self.run([is_closing, *self._sent_leaves(sent)], edited)

    def _sent_leaves(self, sent: Any) -> list[Any]:
        if sent is None or not Point.RECEIVES & (self.point or 0):
            return self._nothing
        try:
            return self._marshal.flatten(self._stream.sent, sent)
        except Mismatch:
            raise ArgumentError(
                f"{self._signature.name}() can be sent {self._stream.sent}, but got "
                f"{spec_of(sent)}. Annotate its result as `Generator[Item, Sent, Result]`."
            ) from None

    def run(self, given: Sequence[Any], edited: Sequence[list[Any]]) -> Any:
        """Take one step, and give its item or the result."""
        result = self._run_flat(partial(self._step, given, edited))
        self._marshal.sweep(self._coroutine.holds)
        if self.point is not None and self.point & ANY_SETTING and "torch" in sys.modules:
            modes = self._other_modes if self.point & Point.SAME_BLOCK else None
            self._settings = LeftSettings(self.point, modes)
        return result

    def _step(
        self, given: Sequence[Any], edited: Sequence[list[Any]], _: list[Any]
    ) -> Sequence[Any]:
        marshal, stream = self._marshal, self._stream
        try:
            self.point, leaves = self._coroutine.step(given, edited)
        finally:
            marshal.changed = self._coroutine.changed
            if stream.writes_items:
                autograd.bump_versions(marshal.later_tensors())
        if self.point is None:
            marshal.taken = 0
            return [*leaves, *[_ABSENT] * len(stream.item.leaves)]
        is_start = self.point & Point.START
        marshal.taken = None if is_start else 1
        items = [_ABSENT] * len(stream.item.leaves) if is_start else leaves
        return [*[_ABSENT] * len(stream.leaves), *items]

    def _restore_settings(self) -> None:
        if self._settings is not None:
            self._settings.restore()
            self._settings = None

    def _take_settings_back(self) -> None:
        """Note how the caller has changed the settings, and refuse if the program would show it."""
        if (settings := self._settings) is None:
            return
        self._other_modes = settings.other_modes()
        if settings.has_other_autocast() or (self._other_modes and self._depends_on_modes()):
            raise UnsupportedLimitError(
                f"{self._signature.name}() cannot go on, since PyTorch's gradient mode or autocast "
                "has changed while it was suspended inside a `with` that sets it. Yield outside "
                "that `with`, or decorate the function with `@torch.no_grad()`."
            )
        self._restore_settings()

    def _depends_on_modes(self) -> bool:
        """With gradients on again, only the tensors that it hands out would differ."""
        signature, plain = self._signature, Point.ONE_BLOCK | Point.GRADIENTS_OFF
        asks = self._stream.asks_mode or "takes gradients" in signature.traits
        if asks or (self.point or 0) & plain != plain:
            return True
        handed = specs.walk(specs.Tuple((self._stream, signature.state)))
        has_floats = any("float" in getattr(it, "dtype", "") for it in handed)
        is_tracked = any(it.requires_grad for _, it in self._marshal.tensors.values())
        return is_tracked and (has_floats or bool(signature.written))


class _Closer:
    """Closes the streams that are left when Python exits, while our modules are still whole.

    It does so as it is dropped, which is after all of `atexit`'s functions have run.
    """

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        for reference in list(_UNDER_WAY.values()):
            if (generator := reference and reference()) and not generator.gi_running:
                try:
                    generator.close()
                except Exception:
                    print(f"Exception ignored in: {generator!r}", file=sys.stderr)
                    traceback.print_exc()


atexit.register(_Closer())
