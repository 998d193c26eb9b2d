"""The conditions under which a graph still means what its live program does.

They are checked in two steps. `Guards.hold` is one generated function that compares by identity.
Where that fails, `Guards.rebind` compares by value, and lets a tensor or a container take the
place of another of its type.
"""

import functools
import operator
import types
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tensorscript.frontend.core.state.places import UNBOUND, Guard, Place, fingerprint
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import tensor_spec
from tensorscript.ir.signature.marshal import is_torch_tensor

if TYPE_CHECKING:
    import torch

# Gives the variable that stands for an object in generated code. No other text goes in.
Namer = Callable[[object], str]
_CODE_AND_DEFAULTS = "__code__", "__defaults__", "__kwdefaults__"


class Condition:
    """One thing that a graph depends on: what was `seen` on reading a `subject`."""

    def __init__(self, subject: object) -> None:
        self.subject = subject
        self.seen = self.read(subject)

    def read(self, subject: object) -> list[object]:
        """Read the subject again. Only a tensor or a container can differ from `self.subject`."""
        raise NotImplementedError

    def expression(self, name: Namer) -> str:
        """Python code that is true only if nothing has changed."""
        raise NotImplementedError


class SameClass(Condition):
    """The condition that an object's class is the same."""

    def read(self, subject: object) -> list[object]:
        return [type(subject)]

    def expression(self, name: Namer) -> str:
        return f"type({name(self.subject)}) is {name(self.seen[0])}"


class SameCode(Condition):
    """The condition that a function's code and defaults, which a reloader assigns, are the same."""

    def read(self, subject: object) -> list[object]:
        return [getattr(subject, key) for key in _CODE_AND_DEFAULTS]

    def expression(self, name: Namer) -> str:
        pairs = zip(_CODE_AND_DEFAULTS, self.seen, strict=True)
        return " and ".join(f"{name(self.subject)}.{key} is {name(it)}" for key, it in pairs)


class SameBinding(Condition):
    """The condition that a `Place` holds the same value."""

    subject: Place

    def read(self, subject: object) -> list[object]:
        return [self.subject.get()]

    def expression(self, name: Namer) -> str:
        owner, key, (value,) = self.subject.owner, name(self.subject.name), self.seen
        if isinstance(owner, types.CellType) and value is not UNBOUND:
            return f"{name(owner)}.cell_contents is {name(value)}"
        if isinstance(owner, dict | type | types.ModuleType):
            tables = [name(owner if isinstance(owner, dict) else vars(owner))]
        elif inner := self.subject.inner_tables():
            own = f"{name(owner)}.__dict__"
            tables = [own, *(f"{own}[{name(table)}]" for table in inner)]
            if value is not UNBOUND and self.subject.name not in vars(owner):
                holds = (self.subject.name in vars(owner)[table] for table in inner)
                tables = [next(table for table, it in zip(tables[1:], holds, strict=True) if it)]
        elif self.subject.is_in_own_dict():
            tables = [f"{name(owner)}.__dict__"]
        else:
            return f"{name(self.subject.get)}() is {name(value)}"
        if value is UNBOUND:
            return " and ".join(f"{key} not in {table}" for table in tables)
        return f"{tables[0]}[{key}] is {name(value)}"


class SameItems(Condition):
    """The condition that a container has the same items."""

    def read(self, subject: object) -> list[object]:
        return fingerprint(subject)

    def expression(self, name: Namer) -> str:
        if not self.seen:
            return f"not {name(self.subject)}"
        is_list = type(self.subject) is list
        items = name(self.subject) if is_list else f"{name(fingerprint)}({name(self.subject)})"
        return f"{name(_identical)}({items}, {name(self.seen)})"


class SameLayout(Condition):
    """The condition that all about a tensor but its elements is the same.

    Its memory may move, which `rebind` allows.
    """

    subject: "NDArray[np.generic] | torch.Tensor"

    def read(self, subject: object) -> list[object]:
        if isinstance(subject, np.ndarray):
            return [subject.dtype, subject.shape, subject.strides, subject.flags.writeable]
        if not is_torch_tensor(subject) or tensor_spec(subject) is None:
            return []
        layout = tuple(subject.shape), subject.stride(), subject.storage_offset()
        return [subject.dtype, *layout, subject.get_device(), subject.requires_grad]

    def expression(self, name: Namer) -> str:
        x, (dtype, shape, strides) = name(self.subject), map(name, self.seen[:3])
        if isinstance(self.subject, np.ndarray):
            return f"{x}.dtype is {dtype} and {x}.shape == {shape} and {x}.strides == {strides}"
        if self.subject.is_conj() or self.subject.is_neg():
            return "False"  # the graph reads a copy, which each call must make again
        return (
            f"{x}.data_ptr() == {name(self.subject.data_ptr())} and {x}.dtype is {dtype} "
            f"and {x}.shape == {shape} and {x}.stride() == {strides} "
            f"and {x}.requires_grad is {name(self.seen[-1])}"
        )


class SameAnswer(Condition):
    """The condition that a function of no arguments gives the same one of a few objects."""

    subject: Callable[[], object]

    def read(self, subject: object) -> list[object]:
        return [self.subject()]

    def expression(self, name: Namer) -> str:
        return f"{name(self.subject)}() is {name(self.seen[0])}"


class SameReading(Condition):
    """The condition that a `Guard` holds, for what no other condition covers."""

    subject: Guard

    def read(self, subject: object) -> list[object]:
        return [self.subject.holds()]

    def expression(self, name: Namer) -> str:
        return f"{name(self.subject.holds)}()"


class Passed(Condition):
    """The condition on an object that is passed as state, whose type each call checks."""

    def read(self, subject: object) -> list[object]:
        return [subject.requires_grad] if is_torch_tensor(subject) else []

    def expression(self, name: Namer) -> str:
        return f"{name(self.subject)}.requires_grad is {name(self.seen[0])}" if self.seen else ""


def _identical(now: Sequence[object], seen: Sequence[object]) -> bool:
    return len(now) == len(seen) and all(map(operator.is_, now, seen))


@functools.lru_cache(maxsize=64)
def _function_of(expression: str) -> types.CodeType:
    lines = [
        "def hold():",
        " try:",
        f"  return {expression}",
        " except Exception:",
        "  return False",
    ]
    return compile("\n".join(lines), "<guards>", "exec")


class Guards:
    """The conditions of one graph. One on an object comes after the one that finds the object.

    `replaceable` has the ids of the tensors and containers that the program reaches only by way
    of other conditions.
    """

    def __init__(self, conditions: Sequence[Condition], replaceable: Collection[int]) -> None:
        self.conditions, self.replaceable = conditions, set(replaceable)
        # True only if nothing has changed since `arm`. If it is false, `rebind` may succeed.
        self.hold: Callable[[], bool] = bool

    def arm(self) -> None:
        """Generate `hold`, for the objects and the memory that are there now."""
        namespace: dict[str, object] = {}

        def name(value: object) -> str:
            namespace[variable := f"v{len(namespace)}"] = value
            return variable

        parts = filter(None, (condition.expression(name) for condition in self.conditions))
        made: dict[str, Callable[[], bool]] = {}
        exec(_function_of(" and ".join(parts) or "True"), namespace, made)
        self.hold = made["hold"]

    def watch(self) -> Callable[[], bool]:
        """A function that tells whether all is as it is now, whatever is rebound meanwhile."""
        subjects = [(it, it.subject) for it in self.conditions]
        tensors = [subject for _, subject in subjects if is_torch_tensor(subject)]
        addresses = [it.data_ptr() for it in tensors if not it.is_sparse]
        # Compiling may itself have changed what it read, as by a lazy import.
        hold = self.hold if self.hold() else bool
        seen = [it.read(subject) if hold is bool else it.seen for it, subject in subjects]

        def read() -> list[object]:
            now = [it.data_ptr() for it in tensors if not it.is_sparse]
            return [*now, *(tuple(it.read(subject)) for it, subject in subjects)]

        return lambda: hold() or Guard(read, [*addresses, *map(tuple, seen)]).holds()

    def could_hold(self) -> bool:
        return self._follow() is not None

    def rebind(self) -> bool:
        """Take the objects that are there now, if the graph is as right for them."""
        if (found := self._follow()) is None:
            return False
        moved, readings = found
        self.hold = bool
        for condition, seen in zip(self.conditions, readings, strict=True):
            condition.subject = moved.get(id(condition.subject), condition.subject)
            condition.seen = seen
        self.replaceable = {id(moved[key]) if key in moved else key for key in self.replaceable}
        return True

    def _follow(self) -> tuple[dict[int, object], list[list[object]]] | None:
        """What has taken each replaceable object's place, and what each condition reads now."""
        moved: dict[int, object] = {}

        def matches(old: object, new: object) -> bool:
            if id(old) in self.replaceable:
                return type(new) is type(old) and moved.setdefault(id(old), new) is new
            if isinstance(old, tuple) and isinstance(new, tuple) and type(old) is type(new):
                return len(old) == len(new) and all(map(matches, old, new))
            if isinstance(old, np.generic) and type(new) is type(old):
                return bool(old.dtype == new.dtype and old.tobytes() == new.tobytes())
            return specs.same_constant(old, new)

        readings = []
        subjects: dict[int, object] = {}
        for condition in self.conditions:
            old = condition.subject
            subject = moved.get(id(old), old)
            readings.append(condition.read(subject))
            # Two objects must not become one.
            is_apart = subjects.setdefault(id(subject), old) is old
            if not (is_apart and matches(tuple(condition.seen), tuple(readings[-1]))):
                return None
        return moved, readings

    def changed_numbers(self) -> list[Place]:
        """The places that held an int or a float, and hold another now."""
        return [
            it.subject
            for it in self.conditions
            if isinstance(it, SameBinding) and type(old := it.seen[0]) in (int, float)
            if type(new := it.subject.get()) is type(old) and not specs.same_constant(old, new)
        ]
