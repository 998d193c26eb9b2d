"""A graph's Python signature, and the one calling convention that all back ends share."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.objects import futures
from tensorscript.ir.signature import autograd, specs
from tensorscript.ir.signature.class_refs import DICT
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch, arrays_in, is_torch_tensor
from tensorscript.ir.signature.recording import Effects, Recording, each, items_of, overwrite
from tensorscript.ir.signature.spec_json import checked, from_json, to_json
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.signature.torch_arrays import storage_offset

# From the positional and the keyword arguments to the result.
Call = Callable[[tuple[Any, ...], dict[str, Any]], Any]

NO_DEFAULT = inspect.Parameter.empty
# Of a signature's fields after its parameters. The later ones are left out if they are empty.
_ALWAYS_WRITTEN = 4
# The fields of a signature that hold positions among the input leaves.
INPUT_POSITIONS = (
    *("contiguous", "at_start", "written", "recorded_writes", "gradient_free"),
    *("read_only_stores", "watched_writes", "gradient_needed", "sets_requires_grad"),
    *("unversioned_writes", "uses_grad", "apart"),
)
NO_STATE = specs.Record(DICT, "dict", (), ())


class Executor(Protocol):
    """What runs one graph on flat values (see `marshal`): the interpreter, native code or Relax.

    It writes to arrays and lists in place, even when it then raises, and a list that it was given
    comes back as that same object.
    """

    def __call__(self, leaves: list[Any], /) -> Sequence[Any]: ...


@dataclass(frozen=True)
class Parameter:
    """One parameter of a program: its name, spec, kind and default.

    `kind` names an `inspect.Parameter` kind. `*args` is a tuple, and `**kwargs` a dict.
    """

    name: str
    spec: Spec
    kind: str = "POSITIONAL_OR_KEYWORD"
    default: Any = NO_DEFAULT
    # For each leaf that holds PyTorch's tensors, whether the example's require gradients.
    requires_grad: tuple[bool, ...] = ()

    def __str__(self) -> str:
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(self.kind, "")
        default = "" if self.default is NO_DEFAULT else f" = {self.default!r}"
        return f"{stars}{self.name}: {self.spec}{default}"


@dataclass(frozen=True)
class Signature:
    """The types of a program's parameters, result and state.

    The entry function takes the parameters' leaves and then the state's.

    State is what a program keeps between calls, as a dict by attribute path. An entry that
    the program assigns is a `Cell`; the others it only changes in place.
    """

    name: str
    parameters: tuple[Parameter, ...]
    result: Spec
    state: specs.Record = NO_STATE
    # The input leaves whose strides would decide, in Python, what the program does.
    contiguous: tuple[int, ...] = ()
    # Those of them whose offset in their storage would too.
    at_start: tuple[int, ...] = ()
    # The result's leaves that NumPy marks read-only. At a list's position, its arrays are.
    read_only: tuple[int, ...] = ()
    # The input leaves whose PyTorch tensors the program may write.
    written: tuple[int, ...] = ()
    # Those of them that each call writes while autograd records.
    recorded_writes: tuple[int, ...] = ()
    # For each result leaf, and then for what is stored into each input leaf, the mask of where
    # its gradient would go (see `autograd`). If there are none, each result's goes everywhere.
    gradient_sources: tuple[int, ...] = ()
    # The input leaves whose `requires_grad` the program takes to be false.
    gradient_free: tuple[int, ...] = ()
    # The parameters whose objects and dicts the result may hold. The state is named "".
    passed_back: tuple[str, ...] = ()
    # The dict parameters whose order the program never sees.
    unordered: tuple[str, ...] = ()
    # The float parameters for which an int gives the same, and those for which `np.float64` does.
    takes_int: tuple[str, ...] = ()
    takes_float64: tuple[str, ...] = ()
    # Whether the program does something else while PyTorch's gradient mode is on.
    needs_no_grad: bool = False
    # The attributes that the program looks for on PyTorch's tensors, and takes to be missing.
    absent_attributes: tuple[str, ...] = ()
    # The input leaves that are lists into which the program stores only read-only arrays.
    read_only_stores: tuple[int, ...] = ()
    # The result's leaves that are views, so new objects even where they show all of an input.
    views: tuple[int, ...] = ()
    # The least and the greatest int that the parameters of `takes_int` take.
    int_range: tuple[int, ...] = ()
    # The input leaves that only some calls write, and then while autograd records.
    watched_writes: tuple[int, ...] = ()
    # Whether Python callbacks give it tensors, which may require gradients.
    calls_python: bool = False
    # Whether a PyTorch tensor of the result may be a view of an input or a weight.
    may_return_views: bool = False
    # The gradient mode that a call leaves, if it sets one.
    sets_grad_mode: tuple[bool, ...] = ()
    # The input leaves whose `requires_grad` the program takes to be true, and those that it sets.
    gradient_needed: tuple[int, ...] = ()
    sets_requires_grad: tuple[int, ...] = ()
    # The input leaves that the program writes only through `.data`, so that no version moves.
    unversioned_writes: tuple[int, ...] = ()
    # Whether the graph says all that a derivative of it needs. Optimising may lose that.
    is_differentiable: bool = False
    # Those of "draws", "prints" and "takes gradients" that it does.
    traits: tuple[str, ...] = ()
    # The result's leaves that may be the memory of another value, with a gradient of their own.
    custom_results: tuple[int, ...] = ()
    # The input leaves whose `grad` it uses, and the state that brings and returns each.
    uses_grad: tuple[int, ...] = ()
    grad_cells: tuple[str, ...] = ()
    # Whether the program takes gradients in its caller's mode, which it takes to be on.
    needs_recording: bool = False
    # The written input leaves that its derivatives take to overlap no other.
    apart: tuple[int, ...] = ()
    # In turn: a result leaf that is a view for autograd, and its base among results and inputs.
    view_bases: tuple[int, ...] = ()
    # The result's leaves that require gradients, and the state that returns each one's `grad`.
    leaf_results: tuple[int, ...] = ()
    leaf_cells: tuple[str, ...] = ()

    @cached_property
    def input_leaves(self) -> list[Spec]:
        return specs.leaves_of([*(parameter.spec for parameter in self.parameters), self.state])

    @cached_property
    def python(self) -> inspect.Signature:
        return inspect.Signature(
            [
                inspect.Parameter(p.name, getattr(inspect.Parameter, p.kind), default=p.default)
                for p in self.parameters
            ]
        )

    @cached_property
    def _all_positional(self) -> bool:
        return all(parameter.kind.startswith("POSITIONAL") for parameter in self.parameters)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """One value for each parameter."""
        if not kwargs and len(args) == len(self.parameters) and self._all_positional:
            return args
        return bind_arguments(self.name, self.python, args, kwargs)

    def flatten(self, marshal: Marshal, values: Sequence[Any], state: dict[str, Any]) -> list[Any]:
        leaves: list[Any] = []
        for parameter, value in zip(self.parameters, values, strict=True):
            name = parameter.name
            marshal.may_pass_back = name in self.passed_back
            marshal.unordered = value if name in self.unordered else None
            if type(value) is int and name in self.takes_int and self.int_range:
                value = float(value) if self.int_range[0] <= value <= self.int_range[-1] else value
            elif type(value) is np.float64 and name in self.takes_float64:
                value, marshal.float64_argument = value.item(), name
            leaves += self._checked(marshal, f"argument '{name}", parameter.spec, value)
        for at, position in enumerate(self.uses_grad):
            for tensor in marshal.tensors_in(leaves[position]):
                cells = self.grad_cells[2 * at : 2 * at + 2]
                marshal.afterwards.append(autograd.lend_grad(tensor, state, *cells))
        for cell in filter(None, self.leaf_cells):
            marshal.afterwards.append(partial(autograd.take_grad, marshal.new_grads, state, cell))
        if self.state.keys:
            marshal.may_pass_back = "" in self.passed_back
            leaves += self._checked(marshal, "'state", self.state, state)
        for position in self.contiguous:
            self._require_contiguous(position, marshal.whole_of(leaves[position]))
        for position in self.gradient_free + self.gradient_needed:
            self._require_tracking(position, marshal.tensors_in(leaves[position]))
        for position in self.apart:
            self._require_apart(position, leaves)
        return leaves

    def _require_apart(self, position: int, leaves: list[Any]) -> None:
        for at, leaf in enumerate(leaves if leaves[position] is not None else ()):
            others = arrays_in([leaf]) if at != position else ()
            if any(np.shares_memory(leaves[position], it) for it in others):
                raise ArgumentError(
                    f"{self._argument_at(position)}: it overlaps {self._argument_at(at)}. The "
                    "program writes it, and its gradients cannot follow that write into the other. "
                    "Pass a copy, or pass one tensor and take the views inside the program."
                )

    def _require_tracking(self, position: int, tensors: Sequence[Any]) -> None:
        is_needed = position in self.gradient_needed
        if any(tensor.requires_grad != is_needed for tensor in tensors):
            kind = "requires" if is_needed else "does not require"
            raise ArgumentError(
                f"{self._argument_at(position)}: expected a tensor that {kind} gradients, since "
                "the program asks whether it does. Compile with an example like it, or pass "
                f"`x.{'requires_grad_' if is_needed else 'detach'}()`."
            )

    def _require_contiguous(self, position: int, leaf: Any) -> None:
        if isinstance(leaf, list):
            for item in leaf:
                self._require_contiguous(position, item)
        elif hasattr(leaf, "flags") and not leaf.flags.c_contiguous:
            raise ArgumentError(
                f"{self._argument_at(position)}: expected a contiguous tensor, but got one with "
                "other strides. The program reads its strides, or writes through a reshaped copy "
                "of it. Pass `x.contiguous()` or `np.ascontiguousarray(x)`."
            )
        elif position in self.at_start and storage_offset(leaf):
            raise ArgumentError(
                f"{self._argument_at(position)}: expected a tensor that starts its storage, since "
                "the program uses offsets in that storage. Pass `x.clone()`."
            )

    def _argument_at(self, position: int) -> str:
        names = [p.name for p in self.parameters for _ in p.spec.leaves]
        return f"{self.name}() argument '{names[position] if position < len(names) else 'state'}'"

    def _checked(self, marshal: Marshal, what: str, spec: Spec, value: Any) -> list[Any]:
        try:
            return marshal.flatten(spec, value)
        except Mismatch as mismatch:
            raise ArgumentError(
                f"{self.name}() {what}{mismatch.path}': expected {mismatch.expected}, but got "
                f"{_describe(mismatch.value)}. {_advice(mismatch.value)}"
            ) from futures.error_in(mismatch.value)

    def call(
        self, run: Executor, args: Sequence[Any], kwargs: dict[str, Any], state: dict[str, Any]
    ) -> Any:
        """Call `run` as Python would call the program. `state` has this signature's keys."""
        return self.call_with(Marshal(), run, args, kwargs, state)

    def call_with(
        self,
        marshal: Marshal,
        run: Executor,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        state: dict[str, Any],
    ) -> Any:
        try:
            leaves = self.flatten(marshal, self.bind(args, kwargs), state)
        except ArgumentError as refusal:
            if (failure := refusal.__cause__) is None:
                raise
            # A future has failed in a way that the program has no type for.
            if str(refusal) not in getattr(failure, "__notes__", ()):
                failure.add_note(str(refusal))
            raise failure from None
        return self.run_flat(marshal, run, leaves)

    def run_flat(self, marshal: Marshal, run: Executor, leaves: list[Any]) -> Any:
        """Finish a call whose arguments `marshal` has already flattened into `leaves`."""
        if self.needs_no_grad and autograd.is_recording():
            raise ArgumentError(
                f"{self.name}() was compiled for gradients being off, and in Python it does "
                "something else while they are on. Call it under `torch.no_grad()`, or use ts.jit."
            )
        if self.needs_recording and autograd.is_switched_off():
            raise autograd.GradientError(
                f"{self.name}() takes the gradient of a tensor that does not require grad under "
                "`torch.no_grad()`. Call it under `torch.enable_grad()`, or put that inside it."
            )
        for name in self.absent_attributes:
            self._require_absent(name, marshal, leaves)
        sources = self._tracked_inputs(marshal, leaves) if marshal.tensors else {}
        results: Sequence[Any] = ()
        held = [(leaves[at], list(leaves[at] or ())) for at in self.read_only_stores]
        watched: list[tuple[Any, Any]] = []
        for position in self.watched_writes if sources else ():
            watched += autograd.watch_leaves(sources.get(autograd.input_bit(position), ()))
        if self.calls_python and autograd.is_recording():
            run = partial(autograd.collecting, run, sources.setdefault(autograd.WEIGHTS, []))
        recording = self._recording(marshal, leaves) if sources else None
        if recording is not None:
            run = partial(recording.run, run, len(self.result.leaves))
        try:
            results = marshal.generators.lent_to(run)(leaves)
            if self.leaf_results:
                results = self._with_own_leaves(marshal, results)
            if self.view_bases and autograd.is_recording():
                for view, base in self._views(marshal, [*results, *leaves]):
                    marshal.adopt_view(view, base)
            if recording is not None:
                results, sources = self._attach(recording, marshal, sources, leaves, results), {}
        except (ZeroDivisionError, OverflowError) as error:
            if marshal.float64_argument is None:
                raise
            raise ArgumentError(
                f"{self.name}() argument '{marshal.float64_argument}': an np.float64 was taken "
                f"for a float, and arithmetic failed ({error}) where NumPy may give inf or NaN. "
                "To accept it, compile with an example like it."
            ) from error
        finally:
            for position in self.written:
                tensors = marshal.tensors_in(leaves[position])
                if watched:
                    tensors = [it for it in tensors if all(it is not leaf for leaf, _ in watched)]
                autograd.bump_versions(tensors)
            if sources:
                results = self._track(marshal, sources, leaves, results)
            for items, before in held:
                _lock_new_items(items or [], before)
            marshal.write_back()
            if watched:
                autograd.require_unwritten(watched)
        if self.sets_grad_mode:
            autograd.set_recording(self.sets_grad_mode[0])
        marshal.may_return_views = self.may_return_views
        if self.views:
            results = [
                marshal.view_of(it) if at in self.views and id(it) in map(id, leaves) else it
                for at, it in enumerate(results)
            ]
        if self.read_only:
            results = [_locked(it) if at in self.read_only else it for at, it in enumerate(results)]
        return marshal.rebuild(self.result, iter(results))

    def _with_own_leaves(self, marshal: Marshal, results: Sequence[Any]) -> list[Any]:
        """The results, with a new name for each leaf that the program has made."""
        found = list(results)
        renamed: dict[int, Any] = {}

        def make_leaf(cell: str, tensor: Any) -> None:
            autograd.make_leaf(marshal.new_grads.get(cell), tensor)

        for at, cell in zip(self.leaf_results, self.leaf_cells, strict=True):
            if found[at] is not None:
                found[at] = renamed.setdefault(id(found[at]), found[at][...])
                marshal.on_new_tensors(found[at], partial(make_leaf, cell))
        return found

    def _views(self, marshal: Marshal, values: list[Any]) -> list[tuple[Any, Any]]:
        """The results that are views and have no tensor yet, each with its base."""
        places = zip(self.view_bases[::2], self.view_bases[1::2], strict=True)
        pairs = [(values[at], values[base]) for at, base in places]
        return [pair for pair in pairs if marshal.is_view_of(*pair)]

    def _require_absent(self, name: str, marshal: Marshal, leaves: list[Any]) -> None:
        for position, leaf in enumerate(leaves):
            if any(hasattr(tensor, name) for tensor in marshal.tensors_in(leaf)):
                raise ArgumentError(
                    f"{self._argument_at(position)}: this tensor has the attribute {name!r}, which "
                    "the program looks for and compiled code cannot see. Pass its value as an "
                    "argument of its own, and `x.detach()` for the tensor."
                )

    def _tracked_inputs(self, marshal: Marshal, leaves: list[Any]) -> dict[int, list[Any]]:
        """The tensors that autograd follows into this call, by their bit in a mask of sources."""
        for position in self.sets_requires_grad:
            for tensor in marshal.tensors_in(leaves[position]):
                tensor.requires_grad_()
        if not (
            self.concerns_autograd
            and autograd.is_recording()
            and any(it.requires_grad for _, it in marshal.tensors.values())
        ):
            return {}
        given = {autograd.input_bit(at): marshal.tensors_in(it) for at, it in enumerate(leaves)}
        for position in self.recorded_writes:
            for tensor in given[autograd.input_bit(position)]:
                autograd.require_writable(tensor)
        given[autograd.WEIGHTS] = marshal.weights
        tracked = {
            bit: [it for it in tensors if it.requires_grad] for bit, tensors in given.items()
        }
        return {bit: tensors for bit, tensors in tracked.items() if tensors}

    @cached_property
    def _masks(self) -> tuple[int, ...]:
        results, inputs = len(self.result.leaves), len(self.input_leaves)
        is_given = len(self.gradient_sources) == results + inputs
        return self.gradient_sources if is_given else (-1,) * results + (0,) * inputs

    @cached_property
    def concerns_autograd(self) -> bool:
        """Whether a call needs more than its version counters moved, if autograd records it."""
        leaves = *self.result.leaves, *self.input_leaves
        tensors = [at for at, leaf in enumerate(leaves) if _may_require_grad(leaf)]
        has_gradients = any(self._masks[at] for at in tensors)
        may_pass_back = self.may_return_views and any(
            at < len(self.result.leaves) for at in tensors
        )
        return has_gradients or may_pass_back or bool(self.recorded_writes or self.watched_writes)

    def differentiable_positions(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The inputs and the outputs that may have gradients, as `recording` counts them."""
        count, leaves = len(self.result.leaves), (*self.result.leaves, *self.input_leaves)
        found = [at for at, leaf in enumerate(leaves) if _may_require_grad(leaf)]
        outputs = (at for at in found if self._masks[at] or at - count in self.written)
        return tuple(at - count for at in found if at >= count), tuple(outputs)

    @cached_property
    def _effects(self) -> Effects:
        written = {*self.written, *self.unversioned_writes}
        written |= {at for at, it in enumerate(self.input_leaves) if not _is_of_torch(it)}
        return Effects(frozenset(written), "draws" in self.traits, "prints" in self.traits)

    @cached_property
    def _outputs(self) -> tuple[int, ...]:
        return self.differentiable_positions()[1]

    def _recording(self, marshal: Marshal, leaves: list[Any]) -> Recording | None:
        """The call as autograd is to record it, or None if its results must refuse `backward`."""
        if marshal.differentiator is None or self.calls_python or not self._outputs:
            return None
        written = [it for at in self.written for it in marshal.tensors_in(leaves[at])]
        if "takes gradients" in self.traits and any(it.requires_grad for it in written):
            return None  # A training step, whose graph PyTorch has freed.
        if written and self._writes_shared_memory(leaves):
            return None
        inputs = [*leaves, *marshal.weight_leaves]
        tensors = [each(marshal.tensor_at, leaf) for leaf in inputs]
        return Recording(marshal.differentiator, self._effects, inputs, tensors, len(leaves))

    def _writes_shared_memory(self, leaves: list[Any]) -> bool:
        """Whether an argument that it writes may overlap another, which its derivative ignores."""
        count = len(leaves) - len(self.state.leaves)
        arguments = list(arrays_in(leaves[:count]))
        written = arrays_in([leaves[at] for at in self.written if at < count])
        return any(sum(np.may_share_memory(x, it) for it in arguments) > 1 for x in written)

    def _attach(
        self,
        recording: Recording,
        marshal: Marshal,
        sources: dict[int, list[Any]],
        leaves: list[Any],
        results: Sequence[Any],
    ) -> list[Any]:
        """Put the call into autograd's graph. It gives the results to rebuild."""
        count, bits, values = len(results), sum(sources), [*results, *leaves]
        is_tracked = [bool(mask & bits) for mask in self._masks]
        for at in self.custom_results:
            if at in self._outputs and is_tracked[at]:
                values[at] = each(lambda it: it if it is None else it[...], values[at])
        overwritten, views = {}, self._views(marshal, values) if self.view_bases else []

        def is_wanted(position: int, array: Any) -> bool:
            if (tensor := marshal.tensor_at(array)) is None:
                return is_tracked[position] and all(array is not it for it, _ in views)
            is_changed = position - count in self.written and not autograd.is_leaf_memory(tensor)
            if is_changed and (is_tracked[position] or tensor.requires_grad):
                overwritten[id(array)] = tensor
            return id(array) in overwritten and position >= count

        wanted = {
            at: (values[at], each(partial(is_wanted, at), values[at])) for at in self._outputs
        }
        lent = [it for it, _ in marshal.tensors.values()] if self.may_return_views else []
        made = recording.attach(wanted, lent)
        for array in items_of([values[at] for at in self._outputs]):
            if id(array) in overwritten:
                overwrite(overwritten.pop(id(array)), made.pop(id(array)))
            elif id(array) in made:
                marshal.adopt(array, made[id(array)])
        for view, base in views:
            marshal.adopt_view(view, base)
        return [
            it if is_tracked[at] or at in self.leaf_results else marshal.detached(it)
            for at, it in enumerate(values[:count])
        ]

    def _track(
        self,
        marshal: Marshal,
        sources: dict[int, list[Any]],
        leaves: list[Any],
        results: Sequence[Any],
    ) -> list[Any]:
        """Have what depends on the sources refuse `backward`. It gives the results to rebuild."""
        count, masks = len(self.result.leaves), self._masks

        def refusal(mask: int) -> Callable[[Any], None] | None:
            found = [it for bit, tensors in sources.items() if mask & bit for it in tensors]
            return partial(autograd.refuse_backward, self.name, found) if found else None

        for position, leaf in enumerate(leaves):
            if refuse := refusal(masks[count + position]):
                marshal.on_new_tensors(leaf, refuse)
                for tensor in marshal.tensors_in(leaf) if position in self.written else ():
                    refuse(tensor)
        refusals = list(map(refusal, masks[: len(results)]))
        for leaf, refuse in zip(results, refusals, strict=True):
            if refuse:
                marshal.on_new_tensors(leaf, refuse)
        return [
            it if refusals[at] or at in self.leaf_results else marshal.detached(it)
            for at, it in enumerate(results)
        ]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))}) -> {self.result}"

    def to_json(self) -> Any:
        parameters = tuple((p.name, p.spec, p.kind, p.default) for p in self.parameters)
        rest = [getattr(self, field.name) for field in fields(self)[2:]]
        while not rest[-1] and len(rest) > _ALWAYS_WRITTEN:
            rest.pop()
        return to_json((self.name, parameters, *rest))

    @classmethod
    def from_json(cls, data: Any) -> "Signature":
        """Read a signature from JSON data. Malformed data raises ValueError or TypeError."""
        name, parameters, *rest = from_json(data)
        made = checked(cls(name, tuple(checked(Parameter(*it)) for it in parameters), *rest))
        for field in INPUT_POSITIONS:
            if not all(0 <= position < len(made.input_leaves) for position in getattr(made, field)):
                raise ValueError(f"a {field} input is not among the inputs")
        count = len(made.result.leaves)
        limits = (made.leaf_results, count), (made.view_bases, count + len(made.input_leaves))
        if not all(0 <= at < limit for positions, limit in limits for at in positions):
            raise ValueError("a view or a leaf is not among the results")
        return made


def bind_arguments(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{name}{signature}: {error}") from None
    bound.apply_defaults()
    return list(bound.arguments.values())


def _is_of_torch(leaf: Spec) -> bool:
    return any(isinstance(it, specs.Tensor) and it.kind == "torch" for it in specs.walk(leaf))


def _may_require_grad(leaf: Spec) -> bool:
    return _is_of_torch(leaf) and any(
        "float" in getattr(it, "dtype", "") for it in specs.walk(leaf)
    )


def _locked(leaf: Any) -> Any:
    """A read-only view of an array, or of each that a list holds."""
    if isinstance(leaf, list):
        return [_locked(item) for item in leaf]
    if leaf is not None:
        leaf = leaf.view()
        leaf.flags.writeable = False
    return leaf


def _lock_new_items(items: list[Any], before: list[Any]) -> None:
    old = Counter(map(id, before))
    for at, item in enumerate(items):
        old[id(item)] -= 1
        if old[id(item)] < 0:
            items[at] = _locked(item)


def _advice(value: Any) -> str:
    if not getattr(getattr(value, "dtype", None), "isnative", True):
        return "Convert it to this machine's byte order: `x.astype(x.dtype.newbyteorder())`."
    return "To accept it, compile with an example like it."


def _describe(value: Any) -> str:
    if value is None or type(value) in specs.SCALARS:
        return f"{type(value).__name__} {value!r:.40}"
    if is_torch_tensor(value) and value.is_neg():
        return "a tensor whose negation is put off, which `x.resolve_neg()` carries out"
    spec = spec_of(value)
    if isinstance(spec, specs.Opaque) and hasattr(value, "dtype"):
        return f"{spec} of dtype {value.dtype}"
    return str(spec)
