"""A graph's Python signature: its types, and what a call must know of the program."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Protocol

from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature import specs, structured_results
from tensorscript.ir.signature.class_refs import DICT
from tensorscript.ir.signature.complex_results import complex_leaves
from tensorscript.ir.signature.gradients.recording import Effects
from tensorscript.ir.signature.result_orders import ResultOrders
from tensorscript.ir.signature.spec_json import checked, from_json, to_json
from tensorscript.ir.signature.specs import Spec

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
# The trait of a program whose exceptions may show a tensor that requires gradients.
SHOWS_TENSORS = "shows tensors"
# That of a program with state, two of whose results may share memory.
OVERLAPS = "overlaps"
# It assigns a module a new parameter, which no backward pass of its caller can reach.
REPLACES_PARAMETERS = "replaces parameters"
NO_STATE = specs.Record(DICT, "dict", (), ())


class Executor(Protocol):
    """What runs one graph on flat values (see `marshal`): the interpreter, native code or Relax.

    It writes to arrays and lists in place, even when it then raises, and a list that it was given
    comes back as that same object. For a stream, its one result is a `Coroutine` of the call.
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
    # Those of "draws", "prints", "takes gradients" and the traits named above that it does.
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
    # As `gradient_sources`, but those that count on every call. If there are none, all do.
    certain_sources: tuple[int, ...] = ()
    # Among results and inputs, those that require gradients through leaves that the program makes,
    # and the state that says so of each input, and of a result if that differs from call to call.
    own_results: tuple[int, ...] = ()
    own_cells: tuple[str, ...] = ()
    # Those of them that do under the caller's `no_grad` too, and those that refuse `backward`.
    enabled_results: tuple[int, ...] = ()
    spent_results: tuple[int, ...] = ()
    # In turn: a written input leaf that PyTorch saves, and the mask of sources for which it does.
    saved_writes: tuple[int, ...] = ()
    # The devices whose autocast would change a custom `backward`, which is compiled without it.
    autocast_backward: tuple[str, ...] = ()
    # Of a live program: the parameters, state and weights that autocast may convert and cache, and
    # whether the program empties that cache.
    cached_casts: tuple[str, ...] = ()
    clears_casts: bool = False
    # The table of `order_rules` by which new results take their order in memory.
    orders: tuple[str, ...] = ()
    # The result's leaves from which the program may compute others that require gradients.
    inner_results: tuple[int, ...] = ()

    @cached_property
    def result_orders(self) -> ResultOrders:
        return ResultOrders(self.orders, len(self.input_leaves), len(self.result.leaves))

    @cached_property
    def complex_results(self) -> tuple[int, ...]:
        return tuple(complex_leaves(self.result))

    @cached_property
    def returns_structured(self) -> bool:
        return any(structured_results.dtype_of(it) is not None for it in specs.walk(self.result))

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

    @cached_property
    def gradient_masks(self) -> tuple[int, ...]:
        results, inputs = len(self.result.leaves), len(self.input_leaves)
        is_given = len(self.gradient_sources) == results + inputs
        return self.gradient_sources if is_given else (-1,) * results + (0,) * inputs

    @cached_property
    def concerns_autograd(self) -> bool:
        """Whether a call needs more than its version counters moved, if autograd records it."""
        leaves = *self.result.leaves, *self.input_leaves
        tensors = [at for at, leaf in enumerate(leaves) if _may_require_grad(leaf)]
        has_gradients = any(self.gradient_masks[at] for at in tensors)
        may_pass_back = self.may_return_views and any(
            at < len(self.result.leaves) for at in tensors
        )
        has_gradients |= SHOWS_TENSORS in self.traits
        return has_gradients or may_pass_back or bool(self.recorded_writes or self.watched_writes)

    def differentiable_positions(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The inputs and the outputs that may have gradients, as `recording` counts them."""
        count, leaves = len(self.result.leaves), (*self.result.leaves, *self.input_leaves)
        found = [at for at, leaf in enumerate(leaves) if _may_require_grad(leaf)]
        outputs = (at for at in found if self.gradient_masks[at] or at - count in self.written)
        return tuple(at - count for at in found if at >= count), tuple(outputs)

    @cached_property
    def float_results(self) -> tuple[int, ...]:
        """The result's leaves that hold tensors which may require gradients."""
        return tuple(at for at, leaf in enumerate(self.result.leaves) if _may_require_grad(leaf))

    @cached_property
    def effects(self) -> Effects:
        written = {*self.written, *self.unversioned_writes}
        written |= {at for at, it in enumerate(self.input_leaves) if not _is_of_torch(it)}
        return Effects(frozenset(written), "draws" in self.traits, "prints" in self.traits)

    @cached_property
    def gradient_outputs(self) -> tuple[int, ...]:
        return self.differentiable_positions()[1]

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
        limits = (
            (made.leaf_results + made.inner_results, count),
            (made.view_bases + made.own_results, count + len(made.input_leaves)),
            (made.saved_writes[::2], len(made.input_leaves)),
        )
        if not all(0 <= at < limit for positions, limit in limits for at in positions):
            raise ValueError("a view or a leaf is not among the results")
        _ = made.result_orders  # It checks the table.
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
