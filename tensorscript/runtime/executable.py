"""One method that is ready to call, whichever executor runs it and whoever owns its state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tensorscript.backends.runtime.fast_call import Binder, direct_calls
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.backends.runtime.shared_outputs import OwnedWeight
from tensorscript.ir.objects import futures
from tensorscript.ir.signature import calling, specs
from tensorscript.ir.signature.arguments import flatten_arguments
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.recording import Differentiator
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

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call by the general convention, which takes all arguments that the signature does."""
        signature, state = self.signature, self.state
        if not (signature.state.keys or self.weights):
            return calling.call_with(signature, self._marshal(), self.executor, args, kwargs, {})
        if self._takes_futures:
            # The work behind one may need the lock.
            futures.wait_for_arguments(args, kwargs)
        with state.lock:
            before = state.read()
            after = before.copy()
            try:
                return calling.call_with(signature, self._marshal(), self._run, args, kwargs, after)
            finally:
                state.write_changes(before, after)

    def prepare(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
        """Prepare a call without running it. This raises ArgumentError if the arguments do not fit.

        If there is state, the caller holds its lock from now until the call has run.
        """
        marshal, before = self._marshal(), self.state.read()
        after = before.copy()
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

    def _marshal(self) -> Marshal:
        marshal = self.marshal_class(arrays_for_tensors=self.state.arrays_for_tensors)
        marshal.differentiator = self.differentiator
        if self.weights:
            marshal.add_weights(self.weights)
        return marshal

    def _run(self, leaves: list[Any]) -> Sequence[Any]:
        if self.passes_weights:
            leaves = [*leaves, *(array for array, _ in self.weights)]
        return self.executor(leaves)

    @cached_property
    def _takes_futures(self) -> bool:
        parts = (part for it in self.signature.parameters for part in specs.walk(it.spec))
        return any(getattr(part, "cls", None) == futures.FUTURE for part in parts)
