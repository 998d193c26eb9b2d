"""One method that is ready to call, whichever executor runs it and whoever owns its state."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tensorscript.backends.runtime.fast_path.fast_call import Binder, direct_calls
from tensorscript.backends.runtime.fast_path.shared_outputs import OwnedWeight
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.objects import futures
from tensorscript.ir.signature import calling, specs
from tensorscript.ir.signature.arguments import flatten_arguments
from tensorscript.ir.signature.gradients.recording import Differentiator
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.marshal.streaming import StreamMarshal
from tensorscript.ir.signature.schema import Call, Executor, Signature
from tensorscript.runtime.state import State


def fast_calls(executor: Executor, signature: Signature) -> Binder | None:
    """What makes the fast path into this executor, if it has one for the signature."""
    return direct_calls(executor, signature) if isinstance(executor, NativeRunner) else None


@dataclass(frozen=True, eq=False)
class Executable:
    """An executor behind a Python signature, with the state and weights that it runs on."""

    signature: Signature
    executor: Executor
    state: State
    # The weights that are not frozen.
    weights: Sequence[OwnedWeight] = ()
    # Whether the executor takes those after the state. Otherwise it knows where they are.
    passes_weights: bool = False
    marshal_class: type[Marshal] = Marshal
    differentiator: Differentiator | None = None
    # Of a live program: gives a function that tells whether it is still as it is now.
    watch: Callable[[], Callable[[], bool]] | None = None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call by the general convention, which takes all arguments that the signature does."""
        signature, state = self.signature, self.state
        if not (signature.state.keys or self.weights):
            return calling.call_with(signature, self._marshal({}), self._execute, args, kwargs, {})
        if self._takes_futures:
            # The work behind one may need the lock.
            futures.wait_for_arguments(args, kwargs)
        with state.lock:
            before = state.read()
            after = before.copy()
            try:
                marshal = self._marshal(after)
                return calling.call_with(signature, marshal, self._run, args, kwargs, after)
            finally:
                state.write_changes(before, after)

    def prepare(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
        """Prepare a call without running it. This raises ArgumentError if the arguments do not fit.

        If there is state, the caller holds its lock from now until the call has run.
        """
        before = self.state.read()
        marshal = self._marshal(after := before.copy())
        leaves = flatten_arguments(
            self.signature, marshal, self.signature.bind(args, kwargs), after
        )

        def run() -> Any:
            try:
                return calling.run_flat(self.signature, marshal, self._run, leaves)
            finally:
                self.state.write_changes(before, after)

        return run

    def fast_call(self, bind: Binder | None, otherwise: Call) -> Call:
        """The fast path that `bind` makes, which hands on the calls that it does not take."""
        return bind(self.weights, self.state, otherwise) if bind else otherwise

    @cached_property
    def _marshal_class(self) -> type[Marshal]:
        return calling.marshal_class(self.signature, self.marshal_class)

    def _marshal(self, values: dict[str, Any]) -> Marshal:
        """The marshal of a call that has these values of the state."""
        marshal = self._marshal_class(arrays_for_tensors=self.state.arrays_for_tensors)
        if isinstance(marshal, StreamMarshal) and (values or self.watch):
            marshal.turn = partial(self._turn, values, self.watch and self.watch())
        marshal.differentiator = self.differentiator
        if isinstance(self.executor, NativeRunner):
            marshal.packer = self.executor.packer
        if self.weights:
            marshal.add_weights(self.weights)
        return marshal

    @contextmanager
    def _turn(self, values: dict[str, Any], is_same: Callable[[], bool] | None) -> Iterator[None]:
        """Around a later step of a stream, which takes turns with other calls as a call does."""
        with self.state.lock if values else nullcontext():
            if is_same is not None and not is_same():
                raise UnsupportedLimitError(
                    f"{self.signature.name}() cannot go on, since a global, an attribute or a "
                    "setting that it reads has changed while it was suspended. Pass what changes "
                    "in an argument, write it into a tensor in place, or start a new stream."
                )
            values.update(before := self.state.read())
            try:
                yield
            finally:
                self.state.write_changes(before, values)

    def _run(self, leaves: list[Any]) -> Sequence[Any]:
        if self.passes_weights:
            leaves = [*leaves, *(array for array, _ in self.weights)]
        return self._execute(leaves)

    @cached_property
    def _execute(self) -> Executor:
        """The code must be pointwise too, since its graph may have been edited."""
        run = self.executor
        is_pointwise = isinstance(run, NativeRunner) and "is_pointwise" in run.code.metadata
        return self.signature.result_orders.relabelling(run) if is_pointwise else run

    @cached_property
    def _takes_futures(self) -> bool:
        parts = (part for it in self.signature.parameters for part in specs.walk(it.spec))
        return any(getattr(part, "cls", None) == futures.FUTURE for part in parts)
