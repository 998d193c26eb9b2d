"""A call of compiled code as one node of PyTorch's autograd graph.

A program's first calls run its plain code and keep their inputs, so nothing is compiled for a
backward pass that never comes. The first `backward` has both passes compiled, and runs the forward
one again for its tape. Later calls make the tape at once.

Positions are those of flat values: `inputs` among the arguments, the state and the weights, and
`outputs` among the results and then the inputs, of which they mean the last contents.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorscript.ir.objects import generator_loans
from tensorscript.ir.signature.autograd import GradientError
from tensorscript.ir.signature.torch_arrays import memory_of, tensor_of

Run = Callable[[list[Any]], Sequence[Any]]


class Selection(NamedTuple):
    """The inputs that need a gradient, and the outputs that have a cotangent."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Passes:
    """The code for one selection.

    Attributes:
        forward: gives the results, whether the outputs depend on each input, and the tape.
        backward: takes the inputs at `kept`, the tape and the cotangents, and gives the gradients.
    """

    selection: Selection
    forward: Run
    backward: Run
    kept: tuple[int, ...]


class Source(Protocol):
    """What supplies the code of a program's derivatives."""

    def passes(self, selection: Selection) -> Passes:
        """The passes for at least this selection."""

    def gradients(self, selection: Selection) -> tuple[Run, "Source"]:
        """One function of the inputs and the cotangents, with the source of its own derivatives.

        It gives whether the outputs depend on each input, and then the gradients.
        """


@dataclass(frozen=True)
class Effects:
    """What a call does besides giving results, which to run it again must not repeat."""

    written: frozenset[int] = frozenset()
    draws: bool = False
    prints: bool = False


class Differentiator:
    """Keeps the derivatives of one program, which it gets when they are first needed."""

    def __init__(self, source: Callable[[], Source], check: Callable[[], object] = bool) -> None:
        """`check` raises if a backward pass would not be PyTorch's."""
        self._source, self.check = functools.cache(source), check
        self._passes: dict[Selection, Passes] = {}
        self._higher: dict[Selection, tuple[Run, Differentiator]] = {}
        # By the inputs that need gradients, the passes that the last `backward` used.
        self.likely: dict[tuple[int, ...], Passes] = {}

    def through(self, wrap: Callable[[Source], Source]) -> "Differentiator":
        return Differentiator(lambda: wrap(self._source()), self.check)

    def passes(self, selection: Selection) -> Passes:
        if selection not in self._passes:
            self._passes[selection] = self._source().passes(selection)
        self.likely[selection.inputs] = self._passes[selection]
        return self._passes[selection]

    def higher(self, selection: Selection) -> "tuple[Run, Differentiator]":
        if selection not in self._higher:
            run, source = self._source().gradients(selection)
            self._higher[selection] = run, Differentiator(lambda: source)
        return self._higher[selection]


def each(function: Callable[..., Any], leaf: Any, *others: Any) -> Any:
    """Apply a function to a flat value, or to each item of a list of them, beside the others."""
    if isinstance(leaf, list):
        return [each(function, *items) for items in zip(leaf, *others, strict=True)]
    return function(leaf, *others)


def items_of(leaves: Sequence[Any]) -> Iterator[Any]:
    for leaf in leaves:
        if isinstance(leaf, list):
            yield from items_of(leaf)
        else:
            yield leaf


def _is_tracked(tensor: Any) -> bool:
    return tensor is not None and tensor.requires_grad


def _beside(gradient: Any, tensor: Any) -> Any:
    """The gradient on its tensor's device, since a program for a GPU takes the host's too."""
    return gradient if gradient is None or tensor is None else gradient.to(tensor.device)


def _copy(leaf: Any) -> Any:
    return leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf


class Recording:
    """One call that autograd records. `tensors` has the caller's tensor, or None, for each input.

    The inputs from `fixed` on are weights, which are never copied.
    """

    def __init__(
        self,
        differentiator: Differentiator,
        effects: Effects,
        leaves: Sequence[Any],
        tensors: Sequence[Any],
        fixed: int,
    ) -> None:
        self._differentiator, self._effects = differentiator, effects
        self._leaves, self._tensors, self._fixed = list(leaves), list(tensors), fixed
        self._inputs = tuple(
            at for at, it in enumerate(tensors) if any(map(_is_tracked, items_of([it])))
        )
        self._passes = None if effects.prints else differentiator.likely.get(self._inputs)
        # The inputs as they were, and the version of each tensor that may still change.
        self._first: list[Any] = []
        self._first_tensors: list[Any] = []
        self._input_versions: list[tuple[Any, int]] = []
        self._output_versions: list[tuple[Any, int]] = []
        self._tape: Sequence[Any] = ()
        self._generators: generator_loans.States = {}
        self._count = 0
        # By output position: the index of each item's tensor among the node's, and its zeros.
        self._outputs: dict[int, Any] = {}
        self._is_freed = False

    def run(self, plain: Run, count: int, given: list[Any]) -> Sequence[Any]:
        """Make the call, which has `count` results. `plain` takes the `given` inputs."""
        self._count = count
        self._keep_inputs()
        if self._effects.draws:
            self._generators = generator_loans.global_states()
        if self._passes is None:
            return plain(given)
        found = self._passes.forward(self._leaves)
        self._tape = found[count:]
        return found[:count]

    def _keep_inputs(self) -> None:
        for at, (leaf, tensors) in enumerate(zip(self._leaves, self._tensors, strict=True)):
            kept = each(functools.partial(self._kept_tensor, at), tensors)
            self._first_tensors.append(kept)
            self._first.append(each(functools.partial(self._kept_leaf, at), leaf, tensors, kept))

    def _kept_tensor(self, position: int, tensor: Any) -> Any:
        if tensor is None:
            return None
        # With no tape, this needs more of the arguments than PyTorch would have kept.
        is_needed = position < self._fixed and self._passes is None
        is_variable = not (tensor.requires_grad and tensor.is_leaf)
        if position in self._effects.written or (is_needed and is_variable):
            return tensor.clone()
        self._input_versions.append((tensor, tensor._version))
        return tensor

    def _kept_leaf(self, position: int, leaf: Any, given: Any, kept: Any) -> Any:
        if given is not None:
            return leaf if kept is given else memory_of(kept)
        return _copy(leaf) if position < self._fixed or position in self._effects.written else leaf

    def attach(self, outputs: dict[int, Any], lent: Sequence[Any] = ()) -> dict[int, Any]:
        """Make the node, and give a tensor for each array that is wanted, by the array's id.

        `outputs` has a flat value and whether each of its items is wanted, by position. An array
        gets its cotangent at the first place that has it. PyTorch will refuse a write to one that
        shows the memory of a `lent` array, since it could not follow that write.
        """
        arrays: dict[int, Any] = {}

        def numbered(array: Any, wanted: Any) -> tuple[int | None, Any, Any] | None:
            if array is None:
                return None
            is_new = wanted and id(array) not in arrays
            if is_new:
                arrays[id(array)] = array
            return len(arrays) - 1 if is_new else None, array.shape, array.dtype

        self._outputs = {at: each(numbered, *pair) for at, pair in outputs.items()}
        sources = items_of([self._tensors[at] for at in self._inputs])
        made = _node().apply(self, (list(arrays.values()), lent), *sources) if arrays else ()
        self._output_versions = [(it.detach(), it._version) for it in made if self._passes]
        self._leaves = self._tensors = []
        return dict(zip(arrays, made, strict=True))

    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        """The gradient of each item of the inputs that need one."""
        torch = sys.modules["torch"]
        if self._is_freed:
            raise RuntimeError(
                "Trying to backward through the graph a second time. Specify retain_graph=True "
                "if you need to backward through the graph a second time."
            )
        self._differentiator.check()

        def given(slot: Any) -> Any:
            return None if slot is None or slot[0] is None else cotangents[slot[0]]

        seeds = {at: each(given, slots) for at, slots in self._outputs.items()}
        used = tuple(at for at, it in seeds.items() if any(x is not None for x in items_of([it])))
        compute = self._differentiable if torch.is_grad_enabled() else self._plain
        found = compute(Selection(self._inputs, used), seeds) if used else {}
        nothing = functools.partial(each, lambda _: None)
        gradients = [found[at] if at in found else nothing(self._first[at]) for at in self._inputs]
        gradients = each(_beside, gradients, [self._first_tensors[at] for at in self._inputs])
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self._is_freed, self._tape = True, ()
            self._first = self._first_tensors = self._input_versions = self._output_versions = []
        return list(items_of(gradients))

    def _seed_arrays(self, outputs: Sequence[int], seeds: dict[int, Any]) -> list[Any]:
        def array(slot: Any, tensor: Any) -> Any:
            if tensor is None:
                return None if slot is None else np.zeros(slot[1], slot[2])
            return memory_of(tensor.resolve_neg().contiguous())

        return [each(array, self._outputs[at], seeds[at]) for at in outputs]

    def _plain(self, selection: Selection, seeds: dict[int, Any]) -> dict[int, Any]:
        passes = self._differentiator.passes(selection)
        if passes is not self._passes or self._is_tape_changed():
            with self._as_at_first() as leaves:
                self._passes, self._tape = passes, passes.forward(leaves)[self._count :]
            self._output_versions = []
        inputs, outputs = passes.selection
        reached, tape = self._tape[: len(inputs)], self._tape[len(inputs) :]
        kept = [self._first[at] for at in passes.kept]
        found = passes.backward([*kept, *tape, *self._seed_arrays(outputs, seeds)])
        convert = functools.partial(each, functools.partial(tensor_of, sys.modules["torch"]))
        rows = zip(inputs, found, reached, strict=True)
        return {at: convert(it) for at, it, is_reached in rows if is_reached and at in self._inputs}

    def _differentiable(self, selection: Selection, seeds: dict[int, Any]) -> dict[int, Any]:
        """The gradients as the results of another recorded call, for `create_graph=True`."""
        run, differentiator = self._differentiator.higher(selection)
        count, given = len(selection.inputs), [seeds[at] for at in selection.outputs]
        with self._as_at_first() as first:
            leaves = [*first, *self._seed_arrays(selection.outputs, seeds)]
            tensors = [*self._first_tensors, *given]
            inner = Recording(differentiator, self._effects, leaves, tensors, 0)
            found = inner.run(run, 2 * count, leaves)
        chosen = {at: found[at] for at in range(count, 2 * count) if found[at - count]}
        made = inner.attach({at: (it, each(lambda _: True, it)) for at, it in chosen.items()})
        convert = functools.partial(each, lambda array: made[id(array)])
        return {selection.inputs[at - count]: convert(it) for at, it in chosen.items()}

    def _is_tape_changed(self) -> bool:
        assert self._passes is not None
        versions = (*self._input_versions, *self._output_versions)
        changed = [memory_of(it) for it, version in versions if it._version != version]
        read = [*self._tape, *(self._first[at] for at in self._passes.kept)] if changed else []
        arrays = (it for it in items_of(read) if isinstance(it, np.ndarray))
        return any(np.may_share_memory(array, it) for array in arrays for it in changed)

    @contextmanager
    def _as_at_first(self) -> Iterator[list[Any]]:
        """A context for running the call again. It gives inputs that may be written."""
        if any(tensor._version != version for tensor, version in self._input_versions):
            raise GradientError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation: an argument or a weight of a compiled call has changed since."
            )
        written = self._effects.written
        with generator_loans.rewinding(self._generators) if self._generators else nullcontext():
            pairs = enumerate(self._first)
            yield [each(_copy if at in written else lambda it: it, leaf) for at, leaf in pairs]


def overwrite(tensor: Any, contents: Any) -> None:
    """Have the gradient of a tensor that a call has written go to that call's node."""
    _overwriting().apply(tensor, contents)


@functools.cache
def _node() -> Any:
    torch = sys.modules["torch"]

    def forward(context: Any, recording: Recording, arrays: Any, *sources: Any) -> Any:
        context.recording = recording
        context.set_materialize_grads(False)
        own, lent = arrays
        made = [tensor_of(torch, array) for array in own]
        for at, array in enumerate(own if lent else ()):
            if any(it is not array and np.may_share_memory(array, it) for it in lent):
                made[at] = made[at].view_as(made[at])
        return tuple(made)

    def backward(context: Any, *cotangents: Any) -> Any:
        found = context.recording.backward(cotangents)
        needed = context.needs_input_grad[2:]
        return None, None, *(it if needed[at] else None for at, it in enumerate(found))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Compiled", (torch.autograd.Function,), methods)


@functools.cache
def _overwriting() -> Any:
    torch = sys.modules["torch"]

    def forward(context: Any, tensor: Any, contents: Any) -> Any:
        context.mark_dirty(tensor)
        return tensor

    def backward(context: Any, cotangent: Any) -> Any:
        return torch.zeros_like(cotangent), cotangent

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Overwritten", (torch.autograd.Function,), methods)
