"""The state of one evaluation, and the lessons that outlast it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

from tensorscript.frontend.core.state.values import Variables
from tensorscript.frontend.staging.exceptions import Raises, Restart
from tensorscript.frontend.staging.stage import Node, stage, tick
from tensorscript.ir.errors import CompileError, SourcePlace
from tensorscript.ir.locations import make_location
from tensorscript.ir.signature import specs

_MOST_LEAVES, _MOST_REPEATS = 2000, 24
# A type that has grown to hold its own class this deep is taken to grow for ever.
_DEPTH_TO_POOL = 4
NESTS_FOR_EVER = (
    "this builds a structure that nests to a depth known only at run time",
    "Make the nodes objects of a class of your own, or keep them in a list and link them by index.",
)


@dataclass
class Speculation:
    """What earlier tries found out. The evaluator starts with the narrowest guess about each
    thing, and starts again when the program proves one wrong."""

    # What the run-time lists of each origin must be able to hold.
    items: dict[Hashable, specs.Spec] = field(default_factory=dict)
    # Containers, by origin, and fields, by origin and name, that must be shared at run time.
    by_reference: dict[Hashable, None] = field(default_factory=dict)
    # The outside places and objects that the program changes.
    state: dict[Hashable, Any] = field(default_factory=dict)
    # For each call site that starts a recursion: the specs of its arguments and its result.
    recursions: dict[Hashable, tuple[specs.Spec, specs.Spec]] = field(default_factory=dict)
    # The origins of iterators and generators that are used more than once.
    stepped: set[Hashable] = field(default_factory=set)
    # The `finally` clauses that matter when an exception ends the call.
    cleanups: set[Hashable] = field(default_factory=set)
    # The origins of objects that hold each other to any depth, and the fields of their classes.
    nesting: set[Hashable] = field(default_factory=set)
    pooled: dict[type, dict[str, None]] = field(default_factory=dict)
    # For each traced call: the functions that it has been seen to run, with their globals.
    traced: dict[Hashable, dict[Any, dict[str, Any]]] = field(default_factory=dict)
    unroll_everything: bool = False
    # Whether some run-time dict has entries removed, so that any may have holes.
    makes_holes: bool = False
    # Whether the program can tell a run-time set's order, and whether this try has ignored one's.
    shows_set_order: bool = False
    ignored_set_order: bool = False
    # Whether each caught exception needs its whole text, from the start.
    writes_messages: bool = False

    def widen(self, origin: Hashable, item: specs.Spec) -> NoReturn:
        self.items[origin] = specs.join(self.items.get(origin, specs.NEVER), item)
        require_shallow(self.items[origin])
        raise Restart(origin)

    def pool(self, origins: Sequence[Hashable]) -> None:
        """Start again, if the program makes objects of these origins and does not pool them yet."""
        found = {origin: cls for origin, cls in session().poolable.items() if origin in origins}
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
    label: Label
    catches: tuple[type, ...]


@dataclass(eq=False)
class CallFrame:
    """One call of a function that is being compiled."""

    definition: Any
    variables: Variables
    cells: dict[str, Any]
    arguments: tuple[Any, ...]
    entered: Node
    site: Hashable
    module_path: str
    # The innermost position in the user's own code, which operations take as their location.
    user_place: SourcePlace | None
    node: Any
    labels: dict[str, Label] = field(default_factory=dict)
    on_yield: Callable[[Any], None] | None = None
    # The loops that it is in, each with the names that are live between trips.
    loops: list[tuple[Any, frozenset[str]]] = field(default_factory=list)
    handling: list[Any] = field(default_factory=list)

    @property
    def place(self) -> SourcePlace:
        name = self.definition.name
        return SourcePlace(self.definition.file, self.node.lineno, self.node.col_offset, name)


class Session:
    """What the machinery shares. `Evaluator` adds the methods that need all of the language."""

    def __init__(self, speculation: Speculation) -> None:
        self.speculation = speculation
        self.frames: list[CallFrame] = []
        self.handlers: list[Handler] = []
        # The sizes that the dimension names in specs stand for.
        self.sizes: dict[str, Any] = {}
        self.families: dict[Hashable, Any] = {}
        self.changed_origins: list[Hashable] = []
        # The loops being staged that could be unrolled, and the run-time lists that changed length.
        self.unrollable: list[Any] = []
        self.resized: list[Any] = []
        self.staged_a_static_loop = False
        # The first uncaught failure of an operation, and the first uncaught `raise`.
        self.first_certain_failure: tuple[str, list[SourcePlace]] | None = None
        self.first_raise: tuple[str, list[SourcePlace]] | None = None
        # Whether the program reads an exception's text, and whether one has a part left out.
        self.reads_messages = self.shortens_messages = False
        self.outside: Any = None
        # What was not found on a PyTorch tensor that may be the caller's.
        self.absent_attributes: dict[str, None] = {}
        # Whether the program has made futures of PyTorch's, and whether of ours.
        self.makes_torch_futures = self.makes_own_futures = False
        # By origin, the library's class for which an iterator of ours stands.
        self.iterator_classes: dict[Hashable, type] = {}
        # The functions that recursion has needed, by call site, and those being built now.
        self.functions: dict[Hashable, Any] = {}
        self.recursing: list[tuple[Any, Hashable]] = []
        self.inlined_recursions = 0
        self.started = tick()
        # The class of each origin whose objects could be pooled, and the pools of those that are.
        self.poolable: dict[Hashable, type] = {}
        self.pools: tuple[Any, ...] = ()
        # What each context variable holds, as an object on the heap.
        self.context: dict[Any, Any] = {}
        # Each operator that has no implementation, with the calls that reached it.
        self.missing: dict[tuple[str, tuple[SourcePlace, ...]], None] = {}
        self.callbacks: dict[str, Callable[[list[Any]], Sequence[Any]]] = {}

    def invoke(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Evaluate a call on the evaluator's own values."""
        raise NotImplementedError

    def fail(self, failure: Raises) -> NoReturn:
        """End the current path with an exception."""
        raise NotImplementedError

    def run_generator(self, closure: Any, arguments: Any, on_yield: Callable[[Any], None]) -> None:
        """Evaluate a generator's whole body, with a value for each parameter."""
        raise NotImplementedError

    def site(self) -> Hashable:
        """Names the expression being evaluated, with the calls that led to it."""
        return (self.frames[-1].site, id(self.frames[-1].node)) if self.frames else ()

    def chain(self) -> list[SourcePlace]:
        own = [frame.place for frame in self.frames if not frame.definition.is_library]
        return own or [f.place for f in self.frames if not f.definition.is_ours]

    def locate(self, node: Any = None) -> None:
        """Move the current frame to a node of its source. What is emitted next comes from there."""
        if not self.frames:
            return
        frame = self.frames[-1]
        frame.node = node or frame.node
        if frame.definition.is_library:
            place = frame.user_place or frame.place
            file, line, column = place.file, place.line, place.column
        else:
            file, line, column = frame.definition.file, frame.node.lineno, frame.node.col_offset
        stage().builder.location = make_location(file, line, column, frame.module_path)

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
    return cast(Session, stage().host)


def invoke(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    return session().invoke(callee, *args, **kwargs)
