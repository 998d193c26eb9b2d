"""Stand-ins' notes on the memory layout of their results, and questions about their operands'."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Operation, OpResult, SSAValue

from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Bool, BoolLike
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.tensors import Tensor, emit, is_complex
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import is_allocated, viewed
from tensorscript.ir.errors import CompileError
from tensorscript.ir.types import BOOL, TensorType

ORDER_IS_ASKED = (
    "the result depends on the tensor's order in memory, which compiled code does not know here",
    "Make the tensor contiguous first.",
)


class Order(enum.Enum):
    """How a library orders the axes of a new tensor in memory."""

    C = enum.auto()
    ELEMENTWISE = enum.auto()  # as the operands, which are broadcast to it
    LIKE = enum.auto()  # as the first operand
    INDEXED = enum.auto()  # as advanced indexing does, for the result of a `ts.gather`
    COLUMNS = enum.auto()  # as LAPACK's matrices: as C, but with the last two axes swapped
    CHANNELS = enum.auto()  # as `PLAIN`, but channels-last if an operand of its rank is
    CHANNELS_LAST = enum.auto()  # as C, but with axis 1 last
    JOINED = enum.auto()  # as `PLAIN`, or in another order that all operands have
    FORTRAN = enum.auto()  # as `PLAIN`, but in Fortran's order if the first operand is
    SIMILAR = enum.auto()  # as `PLAIN`, and otherwise mostly as the operands of its rank
    MAPPED = enum.auto()  # the same, where its axes are their `axes`, or new where one is -1
    PLAIN = enum.auto()  # as C if all operands are, and otherwise in a way that is not known
    SAMPLED = enum.auto()  # as the note's `axes`, if all operands are in C's order and not short
    FIXED = enum.auto()  # as `SAMPLED`, whatever order the operands have
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Made:
    """A note that a tensor is new to the library. The call that made it ended with `last_op`."""

    order: Order
    operands: Sequence[SSAValue]
    last_op: Operation
    axes: tuple[int, ...] = ()


class Ask(enum.Enum):
    """The kinds of question about a tensor's memory."""

    IS_WRITABLE = enum.auto()
    IS_UNEXPANDED = enum.auto()
    IS_VIEW = enum.auto()  # whether a reshape's result is one
    IS_APART = enum.auto()  # whether a source is its target, or else does not overlap it
    IS_APART_OR_BROADCAST = enum.auto()
    IS_CONTIGUOUS = enum.auto()
    IS_ORDERED = enum.auto()  # whether the axes certainly lie in C's order, gaps or not


@dataclass(frozen=True)
class Question:
    """A question about the memory of `values`. `placeholder` stands in the graph for its answer."""

    placeholder: OpResult
    ask: Ask
    values: tuple[SSAValue, ...]


@dataclass
class Notes:
    """All that stand-ins have noted and asked about memory during one evaluation."""

    made: dict[SSAValue, Made] = field(default_factory=dict)
    read_only: set[SSAValue] = field(default_factory=set)
    # The program's own views or copies. Those inside an algorithm rely on the graph's order.
    reshapes: dict[ops.ViewOrCopyOp, None] = field(default_factory=dict)
    questions: list[Question] = field(default_factory=list)
    # The result's leaves that are views of a whole tensor, for which no operation stands.
    whole_views: list[int] = field(default_factory=list)
    # The operations that stand for such views of inputs, where they go into a list or a join.
    passed_views: set[SSAValue] = field(default_factory=set)


def notes() -> Notes:
    here = stage()
    here.memory = here.memory or Notes()
    found: Notes = here.memory
    return found


def made_notes() -> dict[SSAValue, Made]:
    """`Notes.made`, for a stand-in that follows a tensor back through the graph."""
    stage().spoil_records()
    return notes().made


def is_fresh(value: SSAValue) -> bool:
    return is_allocated(value) or isinstance(value.owner, ops.CompositeOp)


def values_in(value: object) -> Iterator[SSAValue]:
    """The graph's tensors and lists that hold some arguments or results."""
    if isinstance(value, Tensor):
        yield from (part.value for part in value.parts())
    elif isinstance(value, RunTimeList):
        yield from value.columns
    elif isinstance(value, list | tuple):
        for item in value:
            yield from values_in(item)


def note_result(result: object, order: Order | None, operands: object) -> None:
    """Note how the library lays out a call's new tensors. With None, it does as the graph does."""
    given = [*values_in(operands)]
    for value in values_in(result):
        if isinstance(value.type, TensorType):
            _note(value, order, given, stage().node.block.last_op)


def _note(
    value: SSAValue, order: Order | None, given: list[SSAValue], last: Operation | None
) -> None:
    chain = viewed(value)
    shared = next((at for at, link in enumerate(chain) if link in given), None)
    root, found = chain[-1], notes()
    if shared is None and isinstance(root, OpResult) and isinstance(root.op, ops.IfOp):
        for region in root.op.regions:
            assert region.block.last_op is not None
            _note(ops.yielded(region)[root.index], order, given, region.block.last_op.prev_op)
        if value is root or not all(map(is_fresh, _arms(root))):
            order = None
    if order is None or shared is not None:
        makers = (link.owner for link in chain[:shared])
        found.reshapes.update({op: None for op in makers if isinstance(op, ops.ViewOrCopyOp)})
    elif isinstance(value, OpResult) and not isinstance(root.owner, ops.UndefinedOp | ops.GetOp):
        found.made[value] = Made(order, given, last or value.op)


def note_axes(result: object, order: Order, axes: tuple[int, ...]) -> None:
    """Replace the order that was just noted for a call's new tensors by one that needs `axes`."""
    made = notes().made
    for value in values_in(result):
        if value in made:
            made[value] = replace(made[value], order=order, axes=axes)


def passed_value(x: Tensor) -> SSAValue:
    """A tensor's value for a list or a join, where a whole view must differ from its input."""
    if not x.is_another or x.value.owner is not [*stage().node.chain()][-1].block:
        return x.value
    stage().spoil_records()
    view = emit(ops.TransposeOp, x, order=tuple(range(x.ndim))).value
    notes().passed_views.add(view)
    return view


def _arms(value: OpResult) -> list[SSAValue]:
    return [viewed(ops.yielded(region)[value.index])[-1] for region in value.op.regions]


def read_only(view: Tensor) -> Tensor:
    """The same elements, as an array that NumPy does not let a program write."""
    marked = view.each(lambda part: emit(ops.TransposeOp, part, order=tuple(range(part.ndim))))
    notes().read_only.update(part.value for part in marked.parts())
    return marked


def _asked(ask: Ask, *values: SSAValue) -> Bool:
    placeholder = stage().builder.undefined(BOOL)
    assert isinstance(placeholder, OpResult)
    notes().questions.append(Question(placeholder, ask, values))
    return Bool(placeholder)


def is_contiguous(x: Tensor) -> BoolLike:
    """Whether Python's tensor would be contiguous, as a static or staged bool."""
    if is_complex(x):
        raise CompileError(*ORDER_IS_ASKED)
    return _asked(Ask.IS_CONTIGUOUS, x.value)


def is_ordered(x: Tensor) -> Bool | bool:
    return x.ndim < 2 or _asked(Ask.IS_ORDERED, x.parts()[0].value)


def is_view(source: Tensor, reshaped: Tensor) -> Bool | bool:
    """Whether the strides allow a reshape without a copy."""
    is_plain = source.ndim < 2 or reshaped.parts()[0].value is source.parts()[0].value
    return is_plain or _asked(Ask.IS_VIEW, reshaped.parts()[0].value)


def is_writable(x: Tensor) -> Bool:
    return _asked(Ask.IS_WRITABLE, x.parts()[0].value)


def is_apart(target: Tensor, source: Tensor) -> Bool:
    """Whether they are the same elements, or else do not overlap as far as PyTorch can tell."""
    return _asked(Ask.IS_APART, target.parts()[0].value, source.parts()[0].value)


def _require(ask: Ask, values: tuple[SSAValue, ...], error: type[Exception], message: str) -> None:
    stage().once((ask, values), lambda: check(_asked(ask, *values), error, message))


def require_writable(target: Tensor) -> None:
    """Emit NumPy's check that the target of a write is not read-only."""
    value, marked = target.parts()[0].value, notes().read_only
    while value not in marked and isinstance(value.owner, ops.ViewOp):
        value = value.owner.source
    chain = viewed(value)
    if target.kind != "torch" and not (is_fresh(chain[-1]) and marked.isdisjoint(chain)):
        _require(Ask.IS_WRITABLE, (value,), ValueError, "assignment destination is read-only")


def require_unexpanded(target: Tensor) -> None:
    """Emit PyTorch's check before most writes, that no axis has a stride of 0."""
    chain = viewed(target.parts()[0].value)
    is_plain = is_fresh(chain[-1]) and not any(isinstance(v.owner, ops.ExpandOp) for v in chain)
    if target.ndim and not is_plain:
        message = (
            "more than one element of the written-to tensor refers to a single memory location. "
            "Please clone() the tensor before performing the operation."
        )
        _require(Ask.IS_UNEXPANDED, (chain[0],), RuntimeError, message)


def require_apart(target: Tensor, source: Tensor, *, unless_broadcast: bool = False) -> None:
    """Emit PyTorch's check that an operand does not partly overlap what is written."""
    if is_complex(target) != is_complex(source) or not (target.ndim or source.ndim):
        return
    pair = target.parts()[0].value, source.parts()[0].value
    if _may_partly_overlap(*(viewed(value)[::-1] for value in pair)):
        message = (
            "some elements of the input tensor and the written-to tensor refer to a single "
            "memory location. Please clone() the tensor before performing the operation."
        )
        ask = Ask.IS_APART_OR_BROADCAST if unless_broadcast else Ask.IS_APART
        _require(ask, pair, RuntimeError, message)


def _may_partly_overlap(first: list[SSAValue], second: list[SSAValue]) -> bool:
    """Views of one root that differ only in which rows they select are equal or apart."""
    if first[0] is not second[0]:
        is_unnamed = is_fresh(second[0]) and not second[0].uses
        return not (is_unnamed or (is_fresh(first[0]) and is_fresh(second[0])))

    def step(value: SSAValue) -> object:
        op = value.owner
        assert isinstance(op, Operation)
        settings = () if isinstance(op, ops.SelectOp) else tuple(op.operands[1:])
        return type(op), op.properties, settings

    return [*map(step, first[1:])] != [*map(step, second[1:])]


def require_view(source: Tensor, reshaped: Tensor) -> Tensor:
    """Emit PyTorch's check that the strides allow a reshape without a copy."""
    if source.ndim > 1 and reshaped is not source:
        message = (
            "view size is not compatible with input tensor's size and stride (at least one "
            "dimension spans across two contiguous subspaces). Use .reshape(...) instead."
        )
        _require(Ask.IS_VIEW, (reshaped.parts()[0].value,), RuntimeError, message)
    return reshaped
