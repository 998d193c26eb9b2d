"""The state of one evaluation, and the guesses that outlast it."""

import ast
import types
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from xdsl.dialects.builtin import LocationAttr

from tensorscript.frontend.core.state import bookkeeping
from tensorscript.frontend.core.state.gradient_guesses import GradientGuesses
from tensorscript.frontend.core.state.library_calls import library_call
from tensorscript.frontend.core.state.places import Place, StateEntry
from tensorscript.frontend.core.state.values import Closure, Value, Variables
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises, Restart
from tensorscript.frontend.staging.numbers import Int
from tensorscript.frontend.staging.stage import Node, stage, tick
from tensorscript.ir.errors import CompileError, SourcePlace
from tensorscript.ir.locations import make_location
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Parameter

if TYPE_CHECKING:
    from tensorscript.frontend.core.state.live_objects import Outside
    from tensorscript.frontend.syntax.source.definitions import Definition

# A node of the syntax tree that has a position.
Located: TypeAlias = ast.expr | ast.stmt
# From the leaves of a call's arguments to those of its result.
Callback: TypeAlias = Callable[[list[object]], Sequence[object]]

_MOST_LEAVES, _MOST_REPEATS = 2000, 24
# A type that has grown to hold its own class this deep is taken to grow for ever.
_DEPTH_TO_POOL = 4
NESTS_FOR_EVER = (
    "this builds a structure that nests to a depth known only at run time",
    "Make the nodes objects of a class of your own, or keep them in a list and link them by index.",
)


@dataclass
class Speculation:
    """The evaluator's guesses about a program, with what earlier attempts have found out.

    It starts with the narrowest guess about each thing, and starts again when one proves wrong.
    """

    # What the run-time lists of each origin must be able to hold.
    items: dict[Hashable, specs.Spec] = field(default_factory=dict)
    # Containers, by origin, and fields, by origin and name, that must be shared at run time.
    by_reference: dict[Hashable, None] = field(default_factory=dict)
    # The outside places and objects that the program changes.
    state: dict[Hashable, StateEntry] = field(default_factory=dict)
    # For each call site that starts a recursion: the specs of its arguments and its result.
    recursions: dict[Hashable, tuple[specs.Spec, specs.Spec]] = field(default_factory=dict)
    # The origins of iterators and generators that are used more than once.
    stepped: set[Hashable] = field(default_factory=set)
    # The `finally` clauses that matter when an exception ends the call, and the origins of the
    # generators that have something to do when they are closed.
    cleanups: set[Hashable] = field(default_factory=set)
    # The origins of objects that hold each other to any depth, and the fields of their classes.
    nesting: set[Hashable] = field(default_factory=set)
    pooled: dict[type, dict[str, None]] = field(default_factory=dict)
    # For each traced call: the functions that it has been seen to run, with their globals.
    traced: dict[Hashable, dict[types.CodeType, dict[str, object]]] = field(default_factory=dict)
    budget: bookkeeping.Budget = field(default_factory=bookkeeping.Budget)
    unroll_everything: bool = False
    # Whether Python calls the graph, and so can tell an argument's object from a copy of it.
    is_for_python: bool = False
    # Whether any refused function is tried once for each type of an argument, as a package's is.
    is_lenient: bool = False
    # The functions of packages that compile only if `is_scripting()` is true.
    scripting: set[Hashable] = field(default_factory=set)
    # Whether some run-time dict has entries removed, so that any may have tombstones.
    makes_holes: bool = False
    # Whether the program can tell a run-time set's order, and whether this try has ignored one's.
    shows_set_order: bool = False
    ignored_set_order: bool = False
    # Whether each caught exception needs its whole text, from the start.
    writes_messages: bool = False
    # The sites of arrays that are made from constants, but then written.
    written_constants: set[Hashable] = field(default_factory=set)
    # The libraries' warnings that an earlier try has given.
    warnings: set[Hashable] = field(default_factory=set)
    gradients: GradientGuesses = field(default_factory=GradientGuesses)

    def loosen(self, refusal: CompileError, attempt: "Session") -> bool:
        """Whether there is another way to try after this refusal, which is then chosen."""
        # A value may come from an earlier loop that would be static if unrolled.
        may_unroll = attempt.loops.staged_a_static_loop and not self.unroll_everything
        if isinstance(refusal, NeedsStatic) and may_unroll:
            self.unroll_everything = True
        elif attempt.diagnostics.may_need_leniency and not self.is_lenient:
            self.is_lenient, self.unroll_everything = True, False
        elif attempt.diagnostics.refused_not_scripting:
            self.scripting |= attempt.diagnostics.refused_not_scripting
            self.unroll_everything = False
        else:
            return False
        return True

    def widen(self, origin: Hashable, item: specs.Spec) -> NoReturn:
        self.items[origin] = specs.join(self.items.get(origin, specs.NEVER), item)
        require_shallow(self.items[origin])
        raise Restart(origin)

    def pool(self, origins: Sequence[Hashable]) -> None:
        """Start again, if the program makes objects of these origins and does not pool them yet."""
        found = {
            origin: cls for origin, cls in session().pooling.candidates.items() if origin in origins
        }
        # The dicts in a ring of objects need no pool once those objects have one.
        found = {origin: cls for origin, cls in found.items() if cls is not dict} or found
        if found:
            self.nesting |= found.keys()
            self.pooled = {cls: {} for cls in found.values()} | self.pooled
            # The layouts that were learned describe those objects field by field.
            self.items, self.by_reference, self.recursions = {}, {}, {}
            raise Restart(None)


def nested_origins(spec: specs.Spec, depth: int = 2) -> list[Hashable]:
    """The origins of the objects that lie this many deep in their own kind."""

    def visit(part: specs.Spec, around: tuple[Hashable, ...]) -> Iterator[Hashable]:
        if isinstance(part, specs.Record | specs.Dict):
            around = (*around, part.origin)
            if around.count(part.origin) >= depth:
                yield part.origin
        for inner in specs.members(part):
            yield from visit(inner, around)

    return list(visit(spec, ()))


def require_shallow(spec: specs.Spec) -> None:
    """A type that keeps growing belongs to a structure that holds its own kind."""
    session().speculation.pool(nested_origins(spec, _DEPTH_TO_POOL))
    origins = Counter(part.origin for part in specs.walk(spec) if isinstance(part, specs.Mutable))
    if len(spec.leaves) > _MOST_LEAVES or max(origins.values(), default=0) > _MOST_REPEATS:
        session().speculation.pool(nested_origins(spec))
        raise CompileError(*NESTS_FOR_EVER)


class Label:
    """A point that paths jump to. They are all below `node`."""

    def __init__(self) -> None:
        self.node = stage().node
        self.born = tick()


@dataclass(frozen=True)
class Handler:
    """An enclosing `except`: the classes that it catches, and the label to jump to."""

    label: Label
    catches: tuple[type, ...]
    # Whether it does the same for any exception, and then raises that again.
    is_finally: bool = False


@dataclass
class PassedIndices:
    """The ints of modules that a call hands to its callee unread. See `syntax.layer_keys`."""

    definition: "Definition | None"
    # By parameter.
    places: dict[str, Place] = field(default_factory=dict)
    is_taken: bool = False


@dataclass(eq=False)
class CallFrame:
    """One call of a function that is being compiled."""

    definition: "Definition"
    variables: Variables
    cells: dict[str, Value]
    arguments: tuple[Value, ...]
    entered: Node
    site: Hashable
    module_path: str
    # The innermost position in the user's own code, which operations take as their location.
    user_place: SourcePlace | None
    node: Located
    labels: dict[str, Label] = field(default_factory=dict)
    on_yield: Callable[[Value], Value] | None = None
    # The loops that it is in, each with the names that are live between trips.
    loops: list[tuple[ast.For | ast.While, frozenset[str]]] = field(default_factory=list)
    handling: list[Value] = field(default_factory=list)
    # The unread ints that its parameters hold, and those of the call that it is making.
    indices: dict[str, Place] = field(default_factory=dict)
    passing: PassedIndices | None = None
    # All that a library's function emits comes from the user's line that called it.
    fixed_location: LocationAttr | None = None

    def __post_init__(self) -> None:
        if self.definition.is_library and (place := self.user_place) is not None:
            position = place.file, place.line, place.column
            self.fixed_location = make_location(*position, self.module_path)

    @property
    def place(self) -> SourcePlace:
        name = self.definition.name
        return SourcePlace(self.definition.file, self.node.lineno, self.node.col_offset, name)


class Session:
    """The state of one evaluation.

    Its abstract methods are the only way to call upward. `Evaluator` has those that need all of the
    language, and `translate` adds those that need the libraries or the tracer.
    """

    outside: "Outside"

    def __init__(self, speculation: Speculation) -> None:
        self.speculation = speculation
        self.frames: list[CallFrame] = []
        self.handlers: list[Handler] = []
        # The sizes that the dimension names in specs stand for.
        self.sizes: dict[str, Int] = {}
        # The Python functions that the graph calls, by the names in its `ts.python_call`s.
        self.callbacks: dict[str, Callback] = {}
        # The objects whose ids are keys of dicts, by those ids.
        self.key_ids: dict[int, object] = {}
        self.started = tick()
        speculation.budget.granted = 0
        self.recursion = bookkeeping.Recursion()
        self.pooling = bookkeeping.Pooling()
        self.loops = bookkeeping.Loops()
        self.identities = bookkeeping.Identities()
        self.diagnostics = bookkeeping.Diagnostics()
        self.library = bookkeeping.LibraryState()
        self.scout: bookkeeping.Scout | None = None

    def invoke(self, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
        """Evaluate a call on the evaluator's own values."""
        raise NotImplementedError

    def fail(self, failure: Raises) -> NoReturn:
        """End the current path with an exception."""
        raise NotImplementedError

    def run_generator(
        self, closure: Closure, arguments: tuple[Value, ...], on_yield: Callable[[Value], Value]
    ) -> Value:
        """Evaluate a generator's whole body. `on_yield` gives the value of each yield."""
        raise NotImplementedError

    def trace(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        """Compile a call by running it on proxies."""
        raise NotImplementedError

    def decompose(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        """Compile a call of a PyTorch function that has no stand-in, from its ATen operators."""
        raise NotImplementedError

    def result_spec(self, program: object, parameters: Sequence[Parameter]) -> specs.Spec:
        """What another program returns, found by translating it on its own."""
        raise NotImplementedError

    def site(self) -> Hashable:
        """Names the expression being evaluated, with the calls that led to it."""
        return (self.frames[-1].site, id(self.frames[-1].node)) if self.frames else ()

    def chain(self) -> list[SourcePlace]:
        own = [frame.place for frame in self.frames if not frame.definition.is_library]
        return own or [f.place for f in self.frames if not f.definition.is_ours]

    def user_place(self) -> SourcePlace | None:
        """The innermost position in the user's own code."""
        if not self.frames:
            return None
        frame = self.frames[-1]
        return frame.user_place if frame.definition.is_library else frame.place

    def note_chain(self, error: Exception) -> None:
        """Record the calls that led to an error, unless a deeper frame has."""
        if isinstance(error, CompileError):
            if not error.chain:
                error.chain, error.library_call = tuple(self.chain()), library_call(self.frames)
                askers, inside = self.diagnostics.told_not_scripting, self.frames
                self.diagnostics.refused_not_scripting = askers & {it.definition for it in inside}
        elif self.diagnostics.last_error[0] is not error:
            self.diagnostics.last_error = error, self.chain()

    def locate(self, node: Located | None = None) -> None:
        """Move the current frame to a node of its source. What is emitted next comes from there."""
        if not self.frames:
            return
        frame = self.frames[-1]
        if node is not None:
            frame.node = node
        if (location := frame.fixed_location) is None:
            file, here = frame.definition.file, frame.node
            location = make_location(file, here.lineno, here.col_offset, frame.module_path)
        stage().builder.location = location

    @contextmanager
    def switched(self, frames: Sequence[CallFrame], handlers: Sequence[Handler]) -> Iterator[None]:
        saved = self.frames, self.handlers
        self.frames, self.handlers = list(frames), list(handlers)
        try:
            yield
        finally:
            self.frames, self.handlers = saved
            self.locate()


def session() -> Session:
    # This is asked too often to check the class.
    return stage().host  # type: ignore[return-value]


def invoke(callee: Value, /, *args: Value, **kwargs: Value) -> Value:
    return session().invoke(callee, *args, **kwargs)
