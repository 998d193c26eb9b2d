"""A call of compiled code as one node of PyTorch's autograd graph.

A program's first calls run its plain code and keep their inputs, so nothing is compiled for a
backward pass that never comes. The first `backward` has both passes compiled, and runs the forward
one again for its tape. Later calls make the tape at once.

Positions are those of flat values: `inputs` among the arguments, the state and the weights, and
`outputs` among the results and then the inputs, of which they mean the last contents.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorscript.ir.objects import generator_loans
from tensorscript.ir.signature.gradients.autograd import FREED, MODIFIED, GradientError
from tensorscript.ir.signature.gradients.fingerprints import Watch
from tensorscript.ir.signature.gradients.reached import (
    count_of_masks,
    reached_inputs,
    tracked_outputs,
)
from tensorscript.ir.signature.torch_arrays import memory_of, tensor_of

Run = Callable[[list[Any]], Sequence[Any]]

_NOTHING = Watch(())


class Selection(NamedTuple):
    """The inputs that need a gradient, and the outputs that have a cotangent.

    The `unsure` outputs depend on those inputs on only some calls.
    """

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    unsure: tuple[int, ...] = ()

    @property
    def masked(self) -> tuple[int, ...]:
        """The outputs for which the forward pass gives masks."""
        return tuple(sorted({*self.outputs, *self.unsure})) if self.unsure else self.outputs


@dataclass(frozen=True)
class Passes:
    """The code for one selection.

    Attributes:
        forward: gives the results, the masks of `reached.py`, and the tape.
        backward: takes the inputs at `kept`, the tape, the cotangents and whether each is real.
            It gives the gradients.
    """

    selection: Selection
    forward: Run
    backward: Run
    kept: tuple[int, ...]


class Source(Protocol):
    """What supplies the code of a program's derivatives."""

    def passes(self, selection: Selection) -> Passes:
        """The passes for at least this selection. With no outputs, only `forward` may be run."""

    def gradients(self, selection: Selection) -> tuple[Run, "Source"]:
        """One function of the inputs and the cotangents, with the source of its own derivatives.

        It gives the masks of `reached.py`, the gradients, and whether they depend on the inputs.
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
        # By a selection's inputs and unsure outputs, the passes that the last `backward` used.
        self.likely: dict[tuple[tuple[int, ...], tuple[int, ...]], Passes] = {}

    def through(self, wrap: Callable[[Source], Source]) -> "Differentiator":
        return Differentiator(lambda: wrap(self._source()), self.check)

    def passes(self, selection: Selection) -> Passes:
        if selection not in self._passes:
            self._passes[selection] = self._source().passes(selection)
        found = self.likely[selection.inputs, selection.unsure] = self._passes[selection]
        return found

    def higher(self, selection: Selection) -> "tuple[Run, Differentiator]":
        if selection not in self._higher:
            run, source = self._source().gradients(selection)
            self._higher[selection] = run, Differentiator(lambda: source)
        return self._higher[selection]


def each(function: Callable[..., Any], leaf: Any, *others: Any) -> Any:
    """Apply a function to a flat value, or to each item of a list of them, beside the others.

    One of those that is no list goes with every item.
    """
    if not isinstance(leaf, list):
        return function(leaf, *others)
    columns = [it if isinstance(it, list) else itertools.repeat(it) for it in others]
    return [each(function, *items) for items in zip(leaf, *columns, strict=False)]


def items_of(leaves: Sequence[Any]) -> Iterator[Any]:
    for leaf in leaves:
        if isinstance(leaf, list):
            yield from items_of(leaf)
        else:
            yield leaf


def _is_tracked(tensor: Any) -> bool:
    if isinstance(tensor, list):
        return any(map(_is_tracked, tensor))
    return tensor is not None and tensor.requires_grad


def _beside(gradient: Any, tensor: Any) -> Any:
    """The gradient on its tensor's device, since a program for a GPU takes the host's too."""
    is_there = gradient is None or tensor is None or gradient.is_cuda == tensor.is_cuda
    return gradient if is_there else gradient.to(tensor.device)


def _copy(leaf: Any) -> Any:
    return leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf


def overlapping(arrays: Sequence[Any], lent: Sequence[Any] = ()) -> set[int]:
    """The positions of the arrays that share memory with another, or with one that is lent."""
    found = {
        at
        for at, array in enumerate(arrays if lent else ())
        if any(it is not array and np.may_share_memory(array, it) for it in lent)
    }
    if len(arrays) < 2:
        return found
    started: list[tuple[int, int]] = []
    for (start, end), at in sorted((byte_bounds(it), at) for at, it in enumerate(arrays)):
        started = [pair for pair in started if pair[0] > start]
        shared = [it for _, it in started if np.shares_memory(arrays[it], arrays[at])]
        found.update([at, *shared] if shared else ())
        started.append((end, at))
    return found


def _where(flags: Any, gradient: Any, convert: Callable[[Any], Any]) -> Any:
    """An input's gradient, with None where no cotangent has got to. See `reached_inputs`."""
    if not isinstance(gradient, list):
        return convert(gradient) if flags else None
    each_flag = iter(flags) if isinstance(flags, list) else itertools.repeat(flags)
    return each(lambda it: convert(it) if next(each_flag) else None, gradient)


class Recording:
    """One call that autograd records. `tensors` has the caller's tensor, or None, for each input.

    The inputs from `fixed` on are weights, which are never copied.
    """

    _unsure: tuple[int, ...] = ()
    _watch = _NOTHING
    # One for each tensor that the call has written and PyTorch would have saved.
    _written: tuple[Watch, ...] = ()
    _generators: generator_loans.States | None = None
    _is_freed = False

    def __init__(
        self,
        differentiator: Differentiator,
        effects: Effects,
        leaves: Sequence[Any],
        tensors: Sequence[Any],
        fixed: int,
        unsure: tuple[int, ...] = (),
    ) -> None:
        self._differentiator, self._effects = differentiator, effects
        self._leaves, self._tensors, self._fixed = list(leaves), list(tensors), fixed
        self._inputs = tuple([at for at, it in enumerate(tensors) if _is_tracked(it)])
        self._unsure, self._masked = unsure, differentiator.likely.get((self._inputs, unsure))
        if unsure and self._masked is None:
            # Without derivatives, it takes them to be tracked, and any `backward` raises.
            with suppress(GradientError):
                self._masked = differentiator.passes(Selection(self._inputs, (), unsure))
        # Those that have made the tape.
        self._passes = None if effects.prints else self._masked
        # The inputs as they were.
        self._first: list[Any] = []
        self._first_tensors: list[Any] = []
        # Each tensor that the caller may change, its array, its position, and if it was copied.
        self._given: list[tuple[Any, Any, int, bool]] = []
        self._results: Sequence[Any] = ()
        self._tape: Sequence[Any] = ()
        self._count = 0
        # By output position: the index of each item's tensor among the node's, and its zeros.
        self._outputs: dict[int, Any] = {}

    def run(self, plain: Run, count: int, given: list[Any]) -> Sequence[Any]:
        """Make the call, which has `count` results. `plain` takes the `given` inputs."""
        self._count = count
        for at, (leaf, tensor) in enumerate(zip(self._leaves, self._tensors, strict=True)):
            first, kept = self._kept(at, leaf, tensor)
            self._first.append(first)
            self._first_tensors.append(kept)
        if self._effects.draws:
            self._generators = generator_loans.global_states()
        if self._passes is None:
            return plain(given)
        found = self._passes.forward(self._leaves)
        self._results, self._tape = found[:count], found[count:]
        return self._results

    def tracked(self) -> dict[int, Any]:
        """Whether each unsure output, or each of its items, requires gradients on this call."""
        if not self._unsure or (passes := self._masked) is None:
            return {}
        tape, selection = self._tape, passes.selection
        if self._passes is None:
            with self._as_at_first(()) as leaves:
                tape = passes.forward(leaves)[self._count :]
        masks = tape[: count_of_masks(len(selection.inputs), len(selection.masked))]
        inputs = [list(map(_is_tracked, items_of([self._tensors[at]]))) for at in selection.inputs]
        found = zip(
            selection.masked, tracked_outputs(masks, len(selection.masked), inputs), strict=True
        )
        return {at: flags for at, flags in found if at in self._unsure}

    def watch_written(self, tensor: Any) -> None:
        """The call has written it, and PyTorch would have saved what it has left there."""
        self._written += (Watch([(tensor.detach(), memory_of(tensor))]),)

    def _kept(self, position: int, leaf: Any, tensor: Any) -> tuple[Any, Any]:
        """An input and its tensor, as a backward pass can have them."""
        if isinstance(leaf, list):
            pairs = [self._kept(position, *pair) for pair in zip(leaf, tensor, strict=True)]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        is_written = position in self._effects.written
        if tensor is None:
            return _copy(leaf) if position < self._fixed or is_written else leaf, None
        # With no tape, this needs more of the arguments than PyTorch would have kept.
        is_needed = not (self._passes and self._passes.selection.outputs) and position < self._fixed
        is_copied = is_needed and not (tensor.requires_grad and tensor.is_leaf)
        if not is_written:
            self._given.append((tensor, leaf, position, is_copied))
        if is_written or is_copied:
            return memory_of(copy := tensor.clone()), copy
        return leaf, tensor

    def attach(self, outputs: dict[int, Any], lent: Sequence[Any] = ()) -> dict[int, Any]:
        """Make the node, and give a tensor for each array that is wanted, by the array's id.

        `outputs` has a flat value and whether each of its items is wanted, by position. An array
        gets its cotangent at the first place that has it. PyTorch will refuse a write to one that
        shares memory with another or with a `lent` array, since it could not follow that write.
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
        sources, own = items_of([self._tensors[at] for at in self._inputs]), list(arrays.values())
        made = node().apply(self, (own, overlapping(own, lent)), *sources) if own else ()
        self._leaves = self._tensors = []
        watched = [it[:2] for it in self._given]
        watched += [(it.detach(), array) for it, array in zip(made, own, strict=True)]
        self._watch = Watch(watched)
        return dict(zip(arrays, made, strict=True))

    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        """The gradient of each item of the inputs that need one."""
        torch = sys.modules["torch"]
        if self._is_freed:
            raise RuntimeError(f"{FREED}.")
        self._differentiator.check()
        if self._written and any(it.changed() for it in self._written):
            raise GradientError(f"{MODIFIED}.")

        def given(slot: Any) -> Any:
            return None if slot is None or slot[0] is None else cotangents[slot[0]]

        seeds = {at: each(given, slots) for at, slots in self._outputs.items()}
        used = tuple(at for at, it in seeds.items() if any(x is not None for x in items_of([it])))
        compute = self._differentiable if torch.is_grad_enabled() else self._plain
        found = compute(Selection(self._inputs, used, self._unsure), seeds) if used else {}
        gradients: list[Any] = []
        for at in self._inputs:
            if not isinstance(tensors := self._first_tensors[at], list):
                gradients.append(_beside(found.get(at), tensors))
            elif at in found:
                gradients += items_of(each(_beside, found[at], tensors))
            else:
                gradients += [None for _ in items_of(tensors)]
        self._free_unless_retained()
        return gradients

    def _free_unless_retained(self) -> None:
        if not sys.modules["torch"]._C._autograd._get_current_graph_task_keep_graph():
            self._is_freed, self._watch, self._written = True, _NOTHING, ()
            self._first = self._first_tensors = self._given = self._results = self._tape = []

    def _seed_arrays(self, outputs: Sequence[int], seeds: dict[int, Any]) -> list[Any]:
        def array(slot: Any, tensor: Any) -> Any:
            if tensor is None:
                return None if slot is None else np.zeros(slot[1], slot[2])
            return memory_of(tensor.resolve_neg().contiguous())

        arrays = [each(array, self._outputs[at], seeds[at]) for at in outputs]
        return [*arrays, *(each(lambda it: it is not None, seeds[at]) for at in outputs)]

    def _plain(self, selection: Selection, seeds: dict[int, Any]) -> dict[int, Any]:
        passes = self._ready(selection)
        (inputs, outputs, _), masked = passes.selection, passes.selection.masked
        count = count_of_masks(len(inputs), len(masked))
        reached = reached_inputs(self._tape[:count], len(inputs), [seeds[at] for at in masked])
        kept = [self._first[at] for at in passes.kept]
        found = passes.backward([*kept, *self._tape[count:], *self._seed_arrays(outputs, seeds)])
        convert = functools.partial(tensor_of, sys.modules["torch"])
        rows = zip(inputs, found, reached, strict=True)
        return {at: _where(flags, it, convert) for at, it, flags in rows if flags}

    def _ready(self, selection: Selection) -> Passes:
        """The passes, with a tape for them that the caller has not changed."""
        passes, changed = self._differentiator.passes(selection), self._watch.changed()
        if passes is not self._passes:
            with self._as_at_first(changed) as leaves:
                found = passes.forward(leaves)
            self._passes, self._results, self._tape = (
                passes,
                found[: self._count],
                found[self._count :],
            )
        if changed and self._is_needed(changed, passes):
            raise GradientError(f"{MODIFIED}.")
        return passes

    def _is_needed(self, changed: Sequence[int], passes: Passes) -> bool:
        """Whether the backward pass reads one of these watched tensors."""
        given = [self._given[at] for at in changed if at < len(self._given)]
        if any(position in passes.kept for _, _, position, _ in given):
            return True
        arrays = [array for _, array, _, _ in given]
        for at in filter(self._count.__gt__, self._outputs):
            pairs = zip(items_of([self._outputs[at]]), items_of([self._results[at]]), strict=False)
            numbered = ((slot[0], array) for slot, array in pairs if slot and slot[0] is not None)
            arrays += [array for number, array in numbered if number + len(self._given) in changed]
        read = (it for it in items_of(self._tape) if isinstance(it, np.ndarray))
        return any(np.may_share_memory(array, it) for it in read for array in arrays)

    def _differentiable(self, selection: Selection, seeds: dict[int, Any]) -> dict[int, Any]:
        """The gradients as the results of another recorded call, for `create_graph=True`."""
        if changed := self._watch.changed():
            self._ready(selection)
        inputs, outputs, _ = selection
        run, differentiator = self._differentiator.higher(Selection(inputs, outputs))
        count, given = count_of_masks(len(inputs), len(outputs)), [seeds[at] for at in outputs]
        with self._as_at_first(changed) as first:
            leaves = [*first, *self._seed_arrays(outputs, seeds)]
            tensors = [*self._first_tensors, *given, *each(lambda _: None, given)]
            inner = Recording(differentiator, self._effects, leaves, tensors, 0)
            found = inner.run(run, count + len(inputs) + 1, leaves)
        flags = reached_inputs(found[:count], len(inputs), given)
        chosen = {at: it for at, it in enumerate(flags, count) if it}
        if not found[-1] and not _is_tracked(given):
            convert = functools.partial(tensor_of, sys.modules["torch"])
            return {inputs[at - count]: _where(it, found[at], convert) for at, it in chosen.items()}
        wanted = {
            at: (found[at], _where(it, found[at], lambda _: True)) for at, it in chosen.items()
        }
        made = inner.attach(wanted)
        return {
            inputs[at - count]: _where(it, found[at], lambda array: made[id(array)])
            for at, it in chosen.items()
        }

    @contextmanager
    def _as_at_first(self, changed: Sequence[int]) -> Iterator[list[Any]]:
        """A context for running the call again. It gives inputs that may be written."""
        if any(at < len(self._given) and not self._given[at][3] for at in changed):
            raise GradientError(
                "an argument or a weight of a compiled call has been modified by an inplace "
                "operation, or through `.data`, and this backward pass has to run the call again. "
                "Write to a `clone()` of it, or after the backward pass."
            )
        written = self._effects.written
        with generator_loans.rewinding(self._generators) if self._generators else nullcontext():
            pairs = enumerate(self._first)
            yield [each(_copy if at in written else lambda it: it, leaf) for at, leaf in pairs]


def overwrite(tensor: Any, contents: Any) -> None:
    """Have the gradient of a tensor that a call has written go to that call's node."""
    _overwriting().apply(tensor, contents)


@functools.cache
def node() -> Any:
    """The `autograd.Function` of a recording, its results' arrays and its tracked inputs."""
    torch = sys.modules["torch"]

    def forward(context: Any, recording: Recording, arrays: Any, *sources: Any) -> Any:
        context.recording = recording
        context.set_materialize_grads(False)
        own, shared = arrays
        made = [tensor_of(torch, array) for array in own]
        for at in shared:
            made[at] = made[at].view_as(made[at])
        return tuple(made)

    def backward(context: Any, *cotangents: Any) -> Any:
        found = context.recording.backward(cotangents)
        needed = context.needs_input_grad[2:]
        return None, None, *[it if needed[at] else None for at, it in enumerate(found)]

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
