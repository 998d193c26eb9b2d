"""The Python objects that exist before the call: modules, weights, globals and configuration.

They are constants, and each read leaves a guard. What the program turns out to assign or
change becomes state instead: evaluation starts again, with it as a hidden argument.
"""

import builtins
import collections
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute, Block, SSAValue

from tensorscript.frontend.core.objects import containers, foreign_arrays, set_order
from tensorscript.frontend.core.objects.compounds import COMPOUNDS
from tensorscript.frontend.core.state import guards, reads, restarts
from tensorscript.frontend.core.state.gradients import Gradients
from tensorscript.frontend.core.state.places import Guard, Place, StateEntry
from tensorscript.frontend.core.state.readings import as_array
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    CROSSING_BUNDLES,
    UNBOUND,
    Boxed,
    DictObject,
    HeapObject,
    Instance,
    ListObject,
    Unusable,
    Value,
    expect,
    map_tuple,
    unwrap_script,
)
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor, from_parts
from tensorscript.ir import ops
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects import wrapped_containers
from tensorscript.ir.objects.compound_arrays import columns_of, is_compound
from tensorscript.ir.objects.quantized import QUANTIZED, is_quantized, quantized_parts
from tensorscript.ir.objects.sparse import SPARSE, is_sparse, sparse_parts
from tensorscript.ir.signature import placement
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.inference import is_module, tensor_spec
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.signature.specs import LITERALS
from tensorscript.ir.types import tensor_type

if TYPE_CHECKING:
    import torch

_DICTS = (dict, collections.OrderedDict, collections.Counter)
_CONTAINERS = (ListObject, DictObject)
_IMMUTABLE_TYPE = 1 << 8  # among a class's `__flags__`
# By a library's class, what makes the evaluator's value for an object of it.
# The entry for `nn.Module` serves all modules.
LIFTERS: dict[type, Callable[..., Value]] = {}


def _address(part: object) -> object:
    return (part.data_ptr(), part.numel()) if is_torch_tensor(part) else part


def _is_ours(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of a stand-in, which never change."""
    return is_front_end(namespace.get("__name__"))


class Outside:
    """Reads and assigns the live objects for one evaluation, and collects the guards on them."""

    def __init__(self) -> None:
        self.gradients = Gradients()
        # Whether the program will run on these very objects, and not on a snapshot of them.
        self.is_live = False
        # What the program was told of its surroundings, as attributes of its module.
        self.assumptions: dict[str, Attribute] = {}
        self.weights: dict[str, NDArray[np.generic]] = {}
        # For each weight: the condition whose subject is its tensor, and its key's suffix.
        self.weight_sources: dict[str, tuple[guards.Condition, str]] = {}
        self._conditions: dict[Hashable, guards.Condition] = {}
        # By id: the tensors and containers that were lifted, and those found with no condition.
        self._passed: set[int] = set()
        self._pinned: set[int] = set()
        # Each `ts.weight`, with the tensor that it stands for.
        self.weight_values: dict[SSAValue, object] = {}
        # The tensors whose devices the program has chosen, in a program for a GPU. Each has a
        # place, or follows another tensor. None is for one that was made with no device.
        self.places: dict[SSAValue, placement.Place | SSAValue | None] = {}
        # By id, each device object that was read from a tensor that follows the arguments.
        self.read_devices: dict[int, tuple[object, SSAValue]] = {}
        # Those that it has asked the devices of, with the answers.
        self.told_places: dict[SSAValue, placement.Place] = {}
        # The evaluator's value for each key of `Speculation.state`.
        self.state: dict[Hashable, Value] = {}
        self.in_entry_function = True
        self._names: dict[int, tuple[object, str]] = {}
        self._weight_keys: dict[tuple[int, str], str] = {}
        self._lifted: dict[int, tuple[object, Value]] = {}
        self._containers: dict[Hashable, object] = {}
        # By a class's id and a name, each class whose member has been watched.
        self._members: dict[tuple[int, str], type] = {}
        self._root = Block()

    def enter_function(self, root: Block, *, is_entry: bool) -> Callable[[], None]:
        """Lift values into this function from here on. Returns a function that undoes that."""
        saved = self._root, self._lifted, self.in_entry_function
        self._root, self._lifted, self.in_entry_function = root, {}, is_entry

        def leave() -> None:
            self._root, self._lifted, self.in_entry_function = saved

        return leave

    def name(self, value: object, name: str) -> str:
        """Give an object its dotted path, unless it has one. A module names all that it holds."""
        if id(value) not in self._names:
            self._names[id(value)] = value, name
            if is_module(value):
                for table in ("_modules", "_parameters", "_buffers"):
                    # A traced module has no tables of its own.
                    for key, member in vars(value).get(table, {}).items():
                        if member is not None:
                            self.name(member, f"{name}.{key}".lstrip("."))
        return self._names[id(value)][1]

    def _path(self, place: Place) -> str:
        return f"{self._names.get(id(place.owner), (None, ''))[1]}.{place.name}".lstrip(".")

    def guard(self, key: Hashable, read: Callable[[], list[object]]) -> None:
        """Make the graph depend on what `read` gives. Each call runs it: prefer those below.

        The cache can keep the graph only if `read` is a partial of a function in `readings`.
        """
        if key not in self._conditions:
            self._conditions[key] = guards.SameReading(Guard(read, read()))
            reads.note_condition(self._conditions[key])

    def require(self, kind: type[guards.Condition], subject: object) -> guards.Condition:
        key: Hashable = id(kind), subject.key if isinstance(subject, Place) else id(subject)
        if key not in self._conditions:
            self._conditions[key] = kind(subject)
            reads.note_condition(self._conditions[key])
        return self._conditions[key]

    def ask(self, setting: Callable[[], object]) -> object:
        """The value of one of the process's settings, on which the graph then depends."""
        return self.require(guards.SameAnswer, setting).seen[0]

    def watch(self, place: Place) -> None:
        owner = place.owner
        if place.key in self.state or (isinstance(owner, dict) and _is_ours(owner)):
            return
        if not issubclass(type(owner), (dict, type, types.CellType, types.ModuleType)):
            self.require(guards.SameClass, owner)
        self.require(guards.SameBinding, place)

    def watch_member(self, cls: type, name: str) -> None:
        """Make the graph depend on what this class itself defines under the name, if anything."""
        if cls.__flags__ & _IMMUTABLE_TYPE or (id(cls), name) in self._members:
            return
        self._members[id(cls), name] = cls
        if not cls.__module__.startswith("tensorscript."):
            self.watch(Place(cls, name))

    def watch_function(self, function: types.FunctionType) -> None:
        if not _is_ours(function.__globals__):
            self.require(guards.SameCode, function)
            if function.__kwdefaults__:
                self.require(guards.SameItems, function.__kwdefaults__)

    def watch_table(self, owner: object, name: str) -> dict[Hashable, object]:
        """The dict under this attribute, on whose items the graph then depends."""
        self.watch(place := Place(owner, name))
        return expect(dict, self.require(guards.SameItems, place.get()).subject)

    def functions(self) -> list[types.FunctionType]:
        """The functions that have been compiled from their source, apart from stand-ins."""
        found = (it.subject for it in self._conditions.values() if isinstance(it, guards.SameCode))
        return [expect(types.FunctionType, function) for function in found]

    def modules(self) -> list[object]:
        """The modules whose attributes the program has read."""
        found = (it.subject for it in self._conditions.values() if isinstance(it, guards.SameClass))
        return list(filter(is_module, found))

    def finished_guards(self) -> guards.Guards:
        return guards.Guards(list(self._conditions.values()), self._passed - self._pinned)

    def source_tensor(self, value: SSAValue) -> "torch.Tensor | None":
        """The PyTorch tensor that a weight, or an argument for state changed in place, is."""
        source = self.weight_values.get(value)
        for key, held in self.state.items():
            if isinstance(held, Tensor) and any(part.value is value for part in held.parts()):
                source = session().speculation.state[key].get()
                break
        return source if is_torch_tensor(source) else None

    def may_track_gradients(self) -> bool:
        """Whether any tensor that the program has read from outside requires gradients."""
        subjects = (condition.subject for condition in self._conditions.values())
        return any(is_torch_tensor(it) and it.requires_grad for it in subjects)

    def read(self, place: Place) -> Value:
        if (scout := session().scout) and place.key in scout.values:
            stage().spoil_records()
            return scout.values[place.key]
        if place.key in self.state:
            return containers.load(expect(Boxed, self._state_value(place.key)).box, 0)
        self.watch(place)
        return self.lift(place.get(), self._path(place), is_watched=True)

    def read_global(self, namespace: dict[str, Value], name: str) -> Value:
        if (value := self.read(Place(namespace, name))) is not UNBOUND:
            return value
        if _is_ours(namespace):
            return vars(builtins).get(name, UNBOUND)
        return self.read(Place(vars(builtins), name))

    def assign(self, place: Place, value: Value) -> None:
        if place.key not in self.state and is_module(value) and self.read(place) is value:
            return
        if place.key not in self.state:
            session().speculation.state.pop(id(place.get()), None)
            session().speculation.state[place.key] = StateEntry(self._path(place), place)
            if type(place) is not Place:
                raise Restart(None)
            restarts.restart_or_scout(self._path(place)).values[place.key] = value
            return
        containers.store(expect(Boxed, self._state_value(place.key)).box, 0, value)

    def _state_value(self, key: Hashable) -> Value:
        if not self.in_entry_function:
            raise CompileError(
                f"a recursive function cannot use {session().speculation.state[key].name}, "
                "which the program changes",
                "Pass the value as an argument, and return the new one.",
            )
        return self.state[key]

    def make_state(self, value: object) -> None:
        """Make a tensor or container state, since the program changes it in place."""
        name = self.name(value, "state")
        session().speculation.state[id(value)] = StateEntry(name, fixed=value)

    def owns(self, container: HeapObject) -> bool:
        return container.origin in self._containers

    def note_change(self, origin: Hashable) -> None:
        if origin in self._containers:
            name = self.name(changed := self._containers[origin], "state")
            if not restarts.is_inside_found(name):
                self.make_state(changed)
                restarts.restart_or_scout(name)

    @overload
    def lift(
        self, value: tuple[object, ...], name: str = "", *, is_watched: bool = False
    ) -> tuple[Value, ...]: ...
    @overload
    def lift(self, value: object, name: str = "", *, is_watched: bool = False) -> Value: ...
    def lift(self, value: object, name: str = "", *, is_watched: bool = False) -> Value:
        """The evaluator's value for a Python object.

        It `is_watched` if a condition finds it, so that another can take its place between calls.
        """
        if type(value) in LITERALS:
            return value
        value = unwrap_script(value)
        if not is_watched:
            self._pinned.add(id(value))
        if id(value) in self._lifted:
            return self._lifted[id(value)][1]
        if id(value) in self.state:
            self._passed.add(id(value))
            self.require(guards.Passed, value)
            return self._state_value(id(value))
        name = self.name(value, name)
        kind = find_imported("torch.nn:Module") if is_module(value) else type(value)
        if kind in LIFTERS:
            return self.bind(value, LIFTERS[kind](value))
        if isinstance(value, tuple):
            names = (f"{name}.{position}" for position in range(len(value)))
            return map_tuple(lambda it: self.lift(it, next(names), is_watched=is_watched), value)
        if is_quantized(value):
            self.guard(id(value), lambda: [*map(_address, quantized_parts(value))])
            return self.bind(
                value, CROSSING_BUNDLES[QUANTIZED](*self.lift(quantized_parts(value), name))
            )
        if is_sparse(value):
            self.guard(id(value), lambda: [*map(_address, sparse_parts(value))])
            return CROSSING_BUNDLES[SPARSE](*self.lift(sparse_parts(value), name))
        if isinstance(value, np.generic | np.ndarray) or is_torch_tensor(value):
            return self._tensor(value, name)
        cls = type(value)
        if cls in (list, set, frozenset, *_DICTS) or wrapped_containers.is_wrapped(cls):
            return self._container(value, name)
        return value

    def bind(self, value: object, lifted: Value) -> Value:
        """Let `lifted` stand for the object in the function that is being built."""
        self._lifted[id(value)] = value, lifted
        return lifted

    @contextmanager
    def rebound(self, pairs: Sequence[tuple[object, Value]]) -> Iterator[None]:
        """A context in which other values stand for these tensors, also inside containers."""

        def plain(lifted: dict[int, tuple[object, Value]]) -> dict[int, tuple[object, Value]]:
            return {k: it for k, it in lifted.items() if not isinstance(it[1], _CONTAINERS)}

        before, replaced = self._lifted, {id(pair[0]): pair for pair in pairs}
        self._lifted = plain(before) | replaced
        try:
            yield
        finally:
            new = {k: it for k, it in plain(self._lifted).items() if k not in replaced}
            before.update(new)
            self._lifted = before

    def _tensor(self, value: "NDArray[np.generic] | np.generic | torch.Tensor", name: str) -> Value:
        spec = tensor_spec(value)
        if spec is None and is_compound(value):
            return self.bind(value, self._compound(value, name))
        if spec is None and isinstance(value, np.ndarray) and type(value) is not np.ndarray:
            refusal = foreign_arrays.refusal(type(value))
            return Unusable(refusal.reason, refusal.hint)
        if spec is None:
            return Unusable(
                f"{name or 'this value'} is not a dense tensor of a supported dtype "
                f"(it has {value.dtype})",
                "Convert it to a bool, integer, float or complex tensor on the CPU or a CUDA GPU.",
            )
        is_on_gpu = is_torch_tensor(value) and placement.stays_on_gpu(value, name or "a tensor")
        array = np.asarray(as_array(value))
        parts = (
            {".real": array.real, ".imag": array.imag} if array.dtype.kind == "c" else {"": array}
        )
        if isinstance(value, np.generic):
            constants = (ops.ConstantOp.of_array(part, "scalar") for part in parts.values())
            tensor = from_parts(list(map(self.at_root, constants)))
            tensor.known = value
        else:
            tensor = from_parts([self._weight(value, spec.kind, name, *p) for p in parts.items()])
        self.places.update({it.value: placement.Place.GPU for it in tensor.parts() if is_on_gpu})
        tensor.born = 0
        self._lifted[id(value)] = value, tensor
        return tensor

    def _compound(self, value: Any, name: str) -> Value:
        """A column is a new view each time, so one that is state is found by its memory."""
        fixed = (entry.fixed for entry in session().speculation.state.values())
        state = {repr(it.__array_interface__): it for it in fixed if type(it) is np.ndarray}
        columns = (state.get(repr(it.__array_interface__), it) for it in columns_of(value))
        return COMPOUNDS[type(value)](value.dtype, self.lift(tuple(columns), name))

    def _weight(
        self, value: Value, kind: Kind, name: str, suffix: str, part: NDArray[np.generic]
    ) -> Tensor:
        if (id(value), suffix) not in self._weight_keys:
            key = (name or "weight") + suffix
            key += f"#{len(self.weights)}" if key in self.weights else ""
            self._weight_keys[id(value), suffix], self.weights[key] = key, part
            self.weight_sources[key] = self.require(guards.SameLayout, value), suffix
            self._passed.add(id(value))
        found = tensor_type(kind, part.dtype.name, part.shape)
        tensor = self.at_root(
            ops.WeightOp.of([], [found], key=self._weight_keys[id(value), suffix])
        )
        self.weight_values[tensor.value] = value
        return tensor

    def at_root(self, op: ops.ValueOp) -> Tensor:
        """Emit a tensor's operation at the start of the function, where every path can read it."""
        op.location = stage().builder.location
        if self._root.first_op is None:
            self._root.add_op(op)
        else:
            self._root.insert_op_before(op, self._root.first_op)
        tensor = Tensor(op.result)
        tensor.born = 0
        return tensor

    def _container(self, value: object, name: str) -> HeapObject:
        origin = "outside", id(value)
        self._containers[origin] = value
        self.require(guards.SameItems, value)
        self._passed.add(id(value))
        is_list = isinstance(value, list | collections.deque)
        is_wrapped = wrapped_containers.is_wrapped(type(value))
        cls = (list if is_list else dict) if is_wrapped else type(value)
        made = (ListObject if is_list else DictObject)(cls, origin, born=0)
        whole: HeapObject = made
        if is_wrapped:
            fields = wrapped_containers.fields_of(value)
            whole = Instance(type(value), origin, {**fields, next(iter(fields)): made}, born=0)
        self._lifted[id(value)] = value, whole
        if isinstance(value, list | collections.deque):
            made.initial[CONTENT] = self.lift(tuple(value), name, is_watched=True)
        elif isinstance(value, set | frozenset):
            made.initial[CONTENT] = set_order.entries_of(value)
        else:
            entries = value
            if is_wrapped:
                entries = fields.pop(wrapped_containers.ENTRIES)
                whole.initial |= {k: self.lift(v, f"{name}.{k}") for k, v in fields.items()}
            made.initial[CONTENT] = {
                k: self.lift(v, f"{name}.{k}", is_watched=True)
                for k, v in expect(dict, entries).items()
            }
        return whole

    def source_of(self, container: HeapObject) -> object:
        """The Python container that this one was lifted from, or None."""
        return self._containers.get(container.origin)
