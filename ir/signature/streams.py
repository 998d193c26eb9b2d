"""The Python generator over a suspended call."""

import copy
import inspect
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorscript.ir.errors import ArgumentError, UnsupportedLimitError
from tensorscript.ir.signature import autograd, specs
from tensorscript.ir.signature.coroutines import AUTOCAST_BITS, Coroutine, Point
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch
from tensorscript.ir.signature.marshal.streaming import Changed, StreamMarshal
from tensorscript.ir.signature.schema import Executor, Signature

# The calling convention for one run of an executor.
RunFlat = Callable[[Signature, Marshal, Executor, list[Any]], Any]

# In the place of a leaf that a step has not given.
_ABSENT = np.empty(0)
# The calls whose generators have begun. When Python collects a cycle it finalises the objects in
# any order, and a generator's `finally` clause needs its call to be whole.
_UNDER_WAY: set[Coroutine] = set()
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
        self._settings: ExitStack | None = None

    def items(self) -> Generator[Any, Any, Any]:
        # As Python exits it empties the modules, and may close this generator afterwards.
        under_way, is_finalizing = _UNDER_WAY, sys.is_finalizing
        try:
            under_way.add(self._coroutine)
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
        except Exception:
            if not is_finalizing():
                raise
        finally:
            under_way.discard(self._coroutine)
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
        self._restore_settings()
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
        if self.point is not None and self.point >= Point.GRADIENTS_ON:
            self._settings = _entered_settings(self.point)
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
            self._settings.close()
            self._settings = None


def _entered_settings(point: int) -> ExitStack | None:
    """In Python, a `with` around a yield stays in force for the generator's consumer too."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    stack = ExitStack()
    if point & Point.INFERENCE_MODE:
        stack.enter_context(torch.inference_mode())
    if point & (Point.GRADIENTS_ON | Point.GRADIENTS_OFF):
        stack.enter_context(torch.set_grad_enabled(bool(point & Point.GRADIENTS_ON)))
    for (device, dtype), bit in AUTOCAST_BITS.items():
        if point & bit:
            stack.enter_context(
                torch.autocast(device, dtype and getattr(torch, dtype), bool(dtype))
            )
    return stack
