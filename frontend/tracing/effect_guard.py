"""Refuses the side effects of a traced function, which would happen once and not on each call."""

import _ctypes
import array
import ctypes
import enum
import inspect
import operator
import sys
import traceback
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import NoReturn

import numpy as np

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.state.guards import SameItems
from tensorscript.frontend.core.state.places import Guard, Place, fingerprint
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.inference import is_module, is_plain_class
from tensorscript.ir.signature.marshal import is_torch_tensor, object_fields
from tensorscript.ir.signature.specs import LITERALS

# The modules whose C functions touch the world, with what a message says that they do.
_EFFECTS = {
    **dict.fromkeys(["posix", "nt", "_posixsubprocess"], "calls the operating system"),
    **dict.fromkeys(["io", "_io", "_sqlite3"], "reads or writes a file"),
    **dict.fromkeys(["_socket", "select"], "uses the network"),
    **dict.fromkeys(["time", "datetime"], "reads the clock"),
    "_random": "draws from Python's random numbers",
}
_HARMLESS = {"fspath", "stat", "lstat", "getcwd", "getpid", "listdir"}
# The C functions of these only compute.
_NUMERICAL = {"scipy", "ml_dtypes", "optree", "torchvision"}
# What these do on the way changes no result.
_BYSTANDERS = {"importlib", "_frozen_importlib", "logging", "warnings", "linecache"}
# The objects of these standard modules hold the program's data.
_HOLDERS = {"argparse", "collections", "queue"}
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_FOREIGN = (ctypes.CDLL, ctypes.LibraryLoader, _ctypes.CFuncPtr)
_CONTAINERS = (list, dict, set, deque)
_BUFFERS = (np.ndarray, bytearray, array.array)


def _effect_of(function: types.BuiltinFunctionType) -> str | None:
    if function in (print, input):
        return "prints or asks for input"
    owner = getattr(function, "__self__", None)
    modules = (
        [function.__module__]
        if function.__module__
        else [c.__module__ for c in type(owner).__mro__]
    )
    found = next((_EFFECTS[module] for module in modules if module in _EFFECTS), None)
    home = function.__module__ or _definer(type(owner), function.__name__).__module__
    if found is None and _is_unknown_extension(home):
        return f"calls the extension module {home}"
    return None if function.__name__ in _HARMLESS else found


def _definer(cls: type, method: str) -> type:
    is_in_c = (c for c in cls.__mro__ if inspect.ismethoddescriptor(vars(c).get(method)))
    return next(is_in_c, object)


@cache
def _is_unknown_extension(module: str) -> bool:
    package = module.partition(".")[0]
    if package in _NUMERICAL or package in sys.stdlib_module_names or package not in sys.modules:
        return False
    return not installed.is_built_in(vars(sys.modules[package]))


def _is_foreign(value: object) -> bool:
    """Whether it is of ctypes, or a Cython function, class or object of an unknown package."""
    cls = value if isinstance(value, type) else type(value)
    if "cython_function" in cls.__name__:
        return _is_unknown_extension(str(getattr(value, "__module__", "")))
    if "__pyx_vtable__" in vars(cls) or "__reduce_cython__" in vars(cls):
        return _is_unknown_extension(cls.__module__)
    return isinstance(value, _FOREIGN)


def _shows_its_state(iterator: object) -> bool:
    """A file's methods are seen by the profiler, and an object of Python's has attributes."""
    return hasattr(type(iterator), "write") or is_object(iterator)


def _items_of(value: object) -> Iterable[object]:
    if type(value) is dict:
        return value.values()
    return value if type(value) in (list, tuple) and isinstance(value, Iterable) else ()


@contextmanager
def watching(
    refuse: Callable[[str], NoReturn] | None, around: "Surroundings | None" = None
) -> Iterator[None]:
    """A context that calls `refuse` before a function with an effect runs. None suspends that."""

    def on_event(frame: types.FrameType, event: str, function: types.BuiltinFunctionType) -> None:
        if event == "call" and around is not None:
            around.enter(frame.f_code, frame.f_globals)
            if refuse and (unseen := around.unseen_effect(frame.f_code, frame.f_globals)):
                refuse(unseen)
        elif event == "c_call" and (effect := _effect_of(function)) is not None:
            for caller, _ in traceback.walk_stack(frame):
                if (package := installed.package_of(caller.f_globals)) == "tensorscript":
                    break
                if package in _BYSTANDERS:
                    return
            assert refuse is not None
            refuse(effect)

    before: object = sys.getprofile()
    sys.setprofile(refuse and on_event)
    try:
        yield
    finally:
        if before is None or callable(before):
            sys.setprofile(before)
        else:
            sys.setprofile(None)
            operator.methodcaller("enable")(before)  # such as a `cProfile.Profile`


def is_object(value: object) -> bool:
    """Whether it is an instance whose state is its attributes."""
    is_fixed = isinstance(value, type | enum.Enum | types.ModuleType)
    return not is_fixed and type(value) is not object and is_plain_class(type(value))


def _keeps_its_own_books(value: object) -> bool:
    """Such as a script or a logger, whose caches may change without changing a result."""
    if not is_object(value) or type(value) is types.SimpleNamespace:
        return False
    if isinstance(value, find_imported("torch.jit:ScriptModule") or ()):
        return True
    home = installed.globals_of(type(value))
    package = installed.package_of(home)
    return package == "tensorscript" or (installed.is_standard(home) and package not in _HOLDERS)


def _followed_globals(function: types.FunctionType) -> Iterable[str]:
    """All that a user's function names. Of a package's, the rest is added if it runs."""
    home, names = function.__globals__, function.__code__.co_names
    if installed.is_built_in(home):
        return ()
    if not installed.is_packaged(home):
        return names

    def is_followed(value: object) -> bool:
        is_neighbour = isinstance(value, types.FunctionType) and value.__globals__ is home
        return is_neighbour or type(value) in (*LITERALS, *_CONTAINERS)

    return [name for name in names if is_followed(home.get(name, UNBOUND))]


def _is_followed(home: dict[str, object]) -> bool:
    return not installed.is_built_in(home)


def _named_places(code: types.CodeType, home: dict[str, object]) -> Iterator[Place]:
    """The data that the code names: its globals, and those of the modules and classes it names."""
    owners: list[object] = [home]
    for owner in owners:
        for name in code.co_names:
            value = (owner if isinstance(owner, dict) else vars(owner)).get(name, UNBOUND)
            if owner is home and name in code.co_varnames:
                value = sys.modules.get(name, value)  # The code may import it.
            if isinstance(value, types.ModuleType | type) and not _is_foreign(value):
                where = installed.globals_of(value) if isinstance(value, type) else vars(value)
                inner = value if isinstance(value, type) else where
                if _is_followed(where) and not any(inner is other for other in owners):
                    owners.append(inner)
            elif _is_foreign(value) or not (
                value is UNBOUND or name.startswith("__") or _is_code(value)
            ):
                yield Place(owner, name)


def _is_code(value: object) -> bool:
    """Whether it is called, and has no attributes or variables that a call may change."""
    return callable(value) and not (is_object(value) or _has_variables(value))


def _has_variables(function: object) -> bool:
    if not isinstance(function, types.FunctionType) or not _is_followed(function.__globals__):
        return False
    return not set(function.__code__.co_freevars) <= {"__class__"}


def _now(place: Place) -> list[object]:
    return [place.get()]


def _places_of(value: object) -> Iterator[Place]:
    if isinstance(value, types.FunctionType):
        cells = zip(value.__closure__ or (), value.__code__.co_freevars, strict=True)
        yield from (Place(cell, name) for cell, name in cells)
        yield from (Place(value.__globals__, name) for name in _followed_globals(value))
    elif is_module(value):
        tables = [vars(value), *(vars(value)[table] for table in _MODULE_TABLES)]
        yield from (Place(value, k) for table in tables for k in table if k not in _MODULE_TABLES)
    elif is_object(value):
        yield from (Place(value, name) for name in object_fields(value))


def _members(value: object) -> Iterable[object]:
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, dict):
        return dict.values(value)
    if isinstance(value, tuple):
        return [*tuple.__iter__(value)]  # a subclass may have no length
    if isinstance(value, _CONTAINERS):
        return value
    if is_object(value):
        return [
            function
            for cls in type(value).__mro__
            if _is_followed(home := installed.globals_of(cls))
            for function in vars(cls).values()
            if isinstance(function, types.FunctionType)
            and (_has_variables(function) or not installed.is_packaged(home))
        ]
    return ()


def _contents(value: object) -> list[object]:
    """What must stay the same about an object that cannot be assigned to."""
    if isinstance(value, np.random.Generator):
        return [repr(value.bit_generator.state)]
    if isinstance(value, np.random.RandomState):
        return [repr(value.get_state())]
    if isinstance(value, _BUFFERS):
        return [bytes(value) if isinstance(value, bytearray) else value.tobytes()]
    return fingerprint(value)


class Surroundings:
    """The Python objects that a traced call can reach, as they were before it."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._objects: dict[int, object] = {}
        self._owners: list[object] = []
        self._before: dict[tuple[int, str], tuple[Place, object]] = {}
        self._kept: list[tuple[object, Guard]] = []
        self._copies: dict[int, Iterable[object]] = {}
        # By the name of a place: what a use of its value does, which the profiler misses.
        self._unseen: dict[str, str] = {}
        self._entered = session().speculation.traced.setdefault(session().site(), {})
        self._add([*roots, np.random.mtrand._rand])
        for code, home in self._entered.items():
            self._add_named(code, home)

    def enter(self, code: types.CodeType, home: dict[str, object]) -> None:
        """Add what a function names in any module, before it runs for the first time."""
        if code not in self._entered and _is_followed(home):
            self._entered[code] = home
            self._add_named(code, home)

    def unseen_effect(self, code: types.CodeType, home: dict[str, object]) -> str | None:
        """What the code may do through a name that it has, with no event for the profiler."""
        names = (*code.co_names, *code.co_freevars) if self._unseen and _is_followed(home) else ()
        return next(filter(None, map(self._unseen.get, names)), None)

    def _note(self, place: Place) -> None:
        self._before.setdefault(place.key, (place, place.get()))
        for value in place.get(), *_items_of(place.get()):
            if _is_foreign(value):
                self._unseen[place.name] = "calls a C function through ctypes or Cython"
            elif hasattr(type(value), "__next__") and not _shows_its_state(value):
                self._unseen[place.name] = "may advance an iterator that outlives the call"

    def _add_named(self, code: types.CodeType, home: dict[str, object]) -> None:
        for place in _named_places(code, home):
            if place.key not in self._before:
                self._note(place)
                self._add([place.get()])

    def _add(self, pending: list[object]) -> None:
        while pending:
            value = pending.pop()
            if type(value) in LITERALS or id(value) in self._objects:
                continue
            self._objects[id(value)] = value
            if is_torch_tensor(value) or _keeps_its_own_books(value):
                continue
            self._owners.append(value)
            for place in _places_of(value):
                self._note(place)
                pending.append(place.get())
            pending += _members(value)
            if isinstance(value, _CONTAINERS) and type(value) in (*_CONTAINERS, OrderedDict):
                self._copies[id(value)] = value.copy()
            if isinstance(
                value, (*_CONTAINERS, *_BUFFERS, np.random.Generator, np.random.RandomState)
            ):
                self._kept.append((value, Guard(partial(_contents, value), _contents(value))))

    def __contains__(self, value: object) -> bool:
        return id(value) in self._objects

    def holds(self, cls: type) -> bool:
        return any(isinstance(it, cls) for it in self._objects.values())

    def is_library_table(self, value: object) -> bool:
        """Whether it is a dict among the globals of a package."""
        homes = (place.owner for place, held in self._before.values() if held is value)
        return isinstance(value, dict) and any(
            isinstance(it, dict) and installed.is_packaged(it) for it in homes
        )

    def leave_guards(self) -> None:
        """Add guards on all of these objects, so that a script is compiled again if one changes."""
        outside = session().outside
        for place, _ in self._before.values():
            outside.watch(place)
        for value, _ in self._kept:
            if isinstance(value, _CONTAINERS):
                outside.require(SameItems, value)
            elif isinstance(value, _BUFFERS):
                # A trace does not see what NumPy computes from it.
                outside.guard(id(value), partial(_contents, value))

    def state(self) -> list[Place]:
        """The places that the program assigns, whose values therefore come at run time."""
        entries = session().speculation.state.values()
        places = [entry.place for entry in entries if entry.place is not None]
        return [place for place in places if self._may_reach(place)]

    def _may_reach(self, place: Place) -> bool:
        in_library = isinstance(place.owner, dict) and installed.is_packaged(place.owner)
        return in_library or place.key in self._before or place.owner in self

    def stale(self) -> object:
        """A container or array that the program changes, so that its own contents are old."""
        fixed = (
            entry.fixed for entry in session().speculation.state.values() if entry.place is None
        )
        return next((it for it in fixed if it in self and not is_torch_tensor(it)), None)

    def assigned(self) -> list[tuple[Place, object]]:
        """Each place that has a new value, with the one that it had."""
        now = {place.key: place for value in self._owners for place in _places_of(value)}
        places = {**now, **{key: place for key, (place, _) in self._before.items()}}
        pairs = [
            (place, self._before.get(key, (place, UNBOUND))[1]) for key, place in places.items()
        ]
        return [
            (place, old) for place, old in pairs if not Guard(partial(_now, place), [old]).holds()
        ]

    def changed(self) -> list[object]:
        """The containers, arrays and generators that were changed in place."""
        return [value for value, guard in self._kept if not guard.holds()]

    def restore_containers(self) -> None:
        for value in self.changed():
            if isinstance(value, _CONTAINERS) and id(value) in self._copies:
                value.clear()
                refill = "extend" if isinstance(value, list | deque) else "update"
                getattr(value, refill)(self._copies[id(value)])
