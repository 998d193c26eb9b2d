"""The parts of a `Session`: what one evaluation keeps track of, with one class for each concern."""

import math
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from xdsl.dialects.func import FuncOp

from tensorscript.frontend.core.state.values import HeapObject, Instance, ListObject, Value
from tensorscript.frontend.staging.numbers import Atom
from tensorscript.ir.errors import CompileError, SourcePlace

if TYPE_CHECKING:
    from tensorscript.frontend.core.control.lessons import Lesson
    from tensorscript.frontend.syntax.source.definitions import Definition

# The text of an exception, and the calls that led to it.
Failure: TypeAlias = tuple[str, list[SourcePlace]]


@dataclass
class Recursion:
    """The state of the recursive functions, which become functions of the graph."""

    # By call site.
    functions: dict[Hashable, FuncOp] = field(default_factory=dict)
    # Those whose bodies are being evaluated, each with its call site.
    building: list[tuple["Definition", Hashable]] = field(default_factory=list)
    inlined_calls: int = 0


@dataclass
class Pooling:
    """The run-time lists that hold the nodes of trees and linked lists. See `joins.pools`."""

    # The class of each origin whose objects could be pooled.
    candidates: dict[Hashable, type] = field(default_factory=dict)
    # The pools, as the function being built has them.
    lists: tuple[ListObject, ...] = ()


@dataclass
class Loops:
    """What decides whether a loop is unrolled, and whether its length is read on every trip."""

    # The counters of the loops being staged that could be unrolled.
    unrollable: list[Atom] = field(default_factory=list)
    # The run-time containers that have changed length, in order.
    resized: list[HeapObject] = field(default_factory=list)
    staged_a_static_loop: bool = False
    # One for each loop that is being staged, and the trips to come of each that is being unrolled.
    lessons: list["Lesson"] = field(default_factory=list)
    trips_left: list[int] = field(default_factory=list)
    # By origin, the most keys of each run-time dict that no loop has filled.
    most_keys: dict[Hashable, int] = field(default_factory=dict)


@dataclass
class Budget:
    """What a program has done to deserve more steps than any may take. See `limits`."""

    # The steps of this attempt's unrolled loops that are on course to end in time.
    granted: int = 0
    # The ids of the statements that have been evaluated.
    statements: set[int] = field(default_factory=set)
    weights: int = 0
    # How often evaluation has started again, and the steps that those attempts had not deserved.
    restarts: int = 0
    wasted: int = 0


@dataclass
class Scout:
    """What an attempt has found, while it looks for more state. See `restarts`."""

    # The paths of new state, the origins of lists that must hold more, and any other lessons.
    found: set[Hashable] = field(default_factory=set)
    # By its key, what each new place of state was last assigned.
    values: dict[Hashable, Value] = field(default_factory=dict)
    last_step: float = math.inf


@dataclass
class Family:
    """Origins whose objects flow to the same places, so that any two may be one object."""

    origins: list[Hashable]
    shared: bool = False
    # The fields that were written while held by value, and whether anything was written at all.
    written: dict[Hashable, None] = field(default_factory=dict)
    changed: bool = False


@dataclass
class Identities:
    """Which objects may be the same one, and which have been changed. See `joins.identity`."""

    families: dict[Hashable, Family] = field(default_factory=dict)
    # The origin of each object that was written, in order.
    changed_origins: list[Hashable] = field(default_factory=list)


@dataclass
class Diagnostics:
    """What is known of the program's exceptions, and of the reasons to refuse it."""

    # The first uncaught failure of an operation, and the first uncaught `raise`.
    first_certain_failure: Failure | None = None
    first_raise: Failure | None = None
    # The latest other exception to leave a frame, which may be a fault of ours, and its calls.
    last_error: tuple[Exception | None, Sequence[SourcePlace]] = None, ()
    # Whether the program reads an exception's text, and whether one has a part left out.
    reads_messages: bool = False
    shortens_messages: bool = False
    # Whether an uncaught exception's text has a tensor that autograd may track.
    shows_tensors: bool = False
    # Whether a call was refused that `Speculation.is_lenient` might compile.
    may_need_leniency: bool = False
    # The functions for which `is_scripting()` was false, and those that the latest refusal was in.
    told_not_scripting: set[Hashable] = field(default_factory=set)
    refused_not_scripting: set[Hashable] = field(default_factory=set)
    # The refusals that already name the library function that they came from.
    attributed: set[CompileError] = field(default_factory=set)
    # Each operator that has no implementation, with the calls that reached it.
    missing_operators: dict[tuple[str, tuple[SourcePlace, ...]], None] = field(default_factory=dict)


@dataclass
class LibraryState:
    """What the stand-ins for library functions remember from one call to the next."""

    # The names that were not found on a PyTorch tensor that may be the caller's.
    absent_attributes: dict[str, None] = field(default_factory=dict)
    # Whether the program looks for an attribute of a run-time float, which an int may lack.
    inspects_floats: bool = False
    # The syntax of each function whose name or docstring it has assigned, with that attribute.
    relabelled: set[tuple[Hashable, str]] = field(default_factory=set)
    # Whether the program has made futures of PyTorch's, and whether of ours.
    makes_torch_futures: bool = False
    makes_own_futures: bool = False
    # How many calls of functions under `lru_cache` are open, whose messages Python gives once.
    cached_calls: int = 0
    # By origin, the library's class for which an iterator of ours stands.
    iterator_classes: dict[Hashable, type] = field(default_factory=dict)
    # What each context variable holds, as an object on the heap.
    context: dict[ContextVar[object], Instance] = field(default_factory=dict)
