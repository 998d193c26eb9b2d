"""Places in the Python process that a program reads or assigns, and whether they have changed."""

import enum
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import is_torch_tensor

MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_PROGRAM = "__tensorscript_program__"


class Marker(enum.Enum):
    """What a variable or attribute holds in the place of a value."""

    UNBOUND = "a variable or attribute that has no value"
    DEAD = "a variable that nothing will read"


UNBOUND, DEAD = Marker.UNBOUND, Marker.DEAD


def unwrap_script(value: object) -> object:
    """The program behind a script, which a caller compiles as a part of itself."""
    return getattr(value, _PROGRAM) if hasattr(type(value), _PROGRAM) else value


@dataclass(frozen=True, eq=False)
class Place:
    """An object's own attribute, an entry of a module's globals, or a closure cell."""

    owner: object
    name: str

    @property
    def key(self) -> tuple[int, str]:
        return id(self.owner), "" if type(self.owner) is types.CellType else self.name

    def is_in_own_dict(self) -> bool:
        slot = getattr(type(self.owner), self.name, None)
        return hasattr(self.owner, "__dict__") and not isinstance(slot, types.MemberDescriptorType)

    def inner_tables(self) -> list[str]:
        """The attributes in which a module keeps more of its attributes."""
        own = getattr(self.owner, "__dict__", {})
        return [table for table in MODULE_TABLES if isinstance(own.get(table), dict)]

    def _table(self) -> dict[str, object]:
        if isinstance(self.owner, dict):
            return self.owner
        if self.name in (own := getattr(self.owner, "__dict__", {})):
            return own
        tables = (own[table] for table in self.inner_tables())
        return next((table for table in tables if self.name in table), own)

    def get(self) -> object:
        slot = getattr(type(self.owner), self.name, None)
        try:
            if type(self.owner) is types.CellType:
                return self.owner.cell_contents
            if isinstance(slot, types.MemberDescriptorType):
                return slot.__get__(self.owner)
        except (ValueError, AttributeError):
            return UNBOUND
        return self._table().get(self.name, UNBOUND)

    def put(self, value: object) -> None:
        """As `set`, but without running the owner's own `__setattr__`."""
        slot = getattr(type(self.owner), self.name, None)
        if isinstance(self.owner, types.CellType | type):
            self.set(value)
        elif isinstance(slot, types.MemberDescriptorType):
            slot.__set__(self.owner, value)
        elif value is UNBOUND:
            self._table().pop(self.name, None)
        else:
            self._table()[self.name] = value

    def set(self, value: object) -> None:
        if isinstance(self.owner, types.CellType):
            self.owner.cell_contents = value
        elif isinstance(self.owner, dict):
            self.owner[self.name] = value
        elif value is UNBOUND:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self._as_held(value))

    def parameter(self) -> object:
        """The parameter of a module that is here, or None."""
        return getattr(self.owner, "__dict__", {}).get("_parameters", {}).get(self.name)

    def _as_held(self, value: object) -> object:
        """Compiled code gives back a parameter that it has made as a plain tensor."""
        old = self.parameter()
        if is_torch_tensor(old) and is_torch_tensor(value) and type(value) is not type(old):
            return sys.modules["torch"].nn.Parameter(value, old.requires_grad)
        return value


@dataclass(frozen=True)
class StateEntry:
    """Something that the program assigns (a place) or changes in place (`fixed`)."""

    name: str
    place: Place | None = None
    fixed: object = None

    def get(self) -> object:
        return self.fixed if self.place is None else self.place.get()


def fingerprint(value: object) -> list[object]:
    """What must stay the same about a value for a graph that read it to stay right."""
    if is_torch_tensor(value):
        return [value, value.data_ptr(), value.dtype, *value.shape, *value.stride()]
    if isinstance(value, dict):
        attributes = getattr(value, "__dict__", {})
        factory = [value.default_factory] if isinstance(value, defaultdict) else []
        return [*value, *dict.values(value), *attributes, *attributes.values(), *factory]
    return list(value) if isinstance(value, list | set | tuple | deque) else [value]


@dataclass(frozen=True)
class Guard:
    """A reading of the outside world, which holds while `read` gives what was `seen`."""

    read: Callable[[], list[object]]
    seen: list[object]

    def holds(self) -> bool:
        now = self.read()
        return len(now) == len(self.seen) and all(map(_same, now, self.seen))


def _same(first: object, second: object) -> bool:
    if type(first) is tuple and type(second) is tuple:
        return len(first) == len(second) and all(map(_same, first, second))
    return specs.same_constant(first, second)
