"""Which device each tensor is on, and a program's questions about that.

A program computes on one device. In one for a GPU, a tensor counts as being where the arguments
are, unless the program has moved it. That decides what the program is told, and where results go.
"""

import operator
import sys
from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, BlockArgument, SSAValue

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import (
    ASKS_DEVICE,
    ASKS_GPU,
    ASKS_INDEX,
    DRAWS_PLACE,
    RESULT_PLACES,
    RESULT_SOURCES,
    STORED_PLACES,
    Graph,
)
from tensorscript.ir.locations import error_at
from tensorscript.ir.ops.random import family_of
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.placement import PLACEMENT, Place, Placement
from tensorscript.ir.types import ListType, TensorType


def placement() -> Placement:
    return PLACEMENT.get() or Placement()


def are_arguments_on_gpu() -> bool:
    return placement().gpu is not None and placement().has_gpu_tensors


def place_of(value: SSAValue) -> Place:
    """Where Python would have a tensor, or the tensors in a list."""
    return _Flows().place_of(value) or Place.WITH_ARGUMENTS


def has_unplaced(value: SSAValue) -> bool:
    """Whether it may be computed from a tensor that was made with no `device`."""
    return None in _Flows().sources_of(value) or bool(session().recursion.functions)


# What decides a tensor's place: the program's choice, an input, or None for no device at all.
_Source = Place | BlockArgument | None


def _place_from(sources: Iterable[_Source]) -> Place | None:
    found = set(sources)
    places = (it if isinstance(it, Place) else Place.WITH_ARGUMENTS for it in found - {None})
    return max(places, default=Place.HOST if found else None)


class _Flows:
    """Follows values back to those whose places the program has chosen."""

    def __init__(self, ignored: SSAValue | None = None) -> None:
        self._ignored = ignored
        self._chosen = session().outside.places
        self._known: dict[SSAValue, set[_Source]] = {}

    def place_of(self, value: SSAValue) -> Place | None:
        """None if it is computed from no tensor that has a place."""
        return _place_from(self.sources_of(value)) if self._chosen else None

    def sources_of(self, value: SSAValue) -> set[_Source]:
        if value not in self._known:
            self._known[value] = set()
            self._known[value] = set(self._sources(value))
        return self._known[value]

    def _sources(self, start: SSAValue) -> Iterator[_Source]:
        seen, pending = {self._ignored}, [start]
        while pending:
            value = pending.pop()
            if value in seen or not isinstance(value.type, TensorType | ListType):
                continue
            seen.add(value)
            if value in self._chosen:
                if isinstance(chosen := self._chosen[value], SSAValue):
                    pending.append(chosen)
                else:
                    yield chosen
            elif isinstance(value.owner, ops.IfOp):
                yield from self._of_arms(value, value.owner)
            elif (inputs := _inputs_of(value)) is None:
                assert isinstance(value, BlockArgument)
                yield value
            else:
                pending += inputs

    def _of_arms(self, value: SSAValue, branch: ops.IfOp) -> set[_Source]:
        position = branch.results.index(value)
        given = (structure.terminator(it.block).operands[position] for it in branch.regions)
        arms = list(map(self.sources_of, given))
        found = {_place_from(it - {None}) for it in arms} - {None}
        if Place.HOST in found and len(found) > 1:
            raise error_at(
                branch,
                "this branch decides at run time whether a tensor is on the CPU or on the GPU",
                "Move it in both arms, or after the branch.",
            )
        return set[_Source]().union(*arms)

    def inputs_behind(self, value: SSAValue) -> list[int]:
        """The positions of the inputs that alone decide its place, or else none."""
        found = self.sources_of(value) - {None, Place.HOST}
        inputs = [it.index for it in stage().builder.block.args if it in found]
        return inputs if len(inputs) == len(found) else []

    def place_of_draw(self, drawn: SSAValue) -> Place:
        """That of the first tensor with a place that is made of the numbers."""
        for value in traverse([drawn], _made_of):
            if (place := _place_from(self.sources_of(value))) is not None:
                return place
        return Place.WITH_ARGUMENTS


def _made_of(value: SSAValue) -> list[SSAValue]:
    """The results of the operations that use it, and what those write or hand on."""
    found: list[SSAValue] = []
    for op in (use.operation for use in value.uses):
        parent = op.parent_op()
        is_yield = isinstance(op, ops.YieldOp) and parent is not None
        found += parent.results if is_yield and parent else op.results or op.operands[:1]
    return found


def _inputs_of(value: SSAValue) -> Iterable[SSAValue] | None:
    """The values that this one is made of or holds, or None if it is an argument."""
    owner = value.owner
    stored = _stored_in(value)
    loop = owner.parent_op() if isinstance(owner, Block) else owner
    if isinstance(loop, ops.LoopOp):
        values = owner.args[1:] if isinstance(owner, Block) else loop.results
        position = list[SSAValue](values).index(value)
        next_value = structure.terminator(loop.body.block).operands[position + 1]
        return [loop.initial[position], next_value, *stored]
    return None if isinstance(owner, Block) else [*owner.operands, *stored]


def _stored_in(value: SSAValue) -> list[SSAValue]:
    """If it is a list, the other operands of the operations on it."""
    users = [use.operation for use in value.uses] if isinstance(value.type, ListType) else []
    return [
        it for op in users if op.next_op and not op.regions for it in op.operands if it is not value
    ]


def is_on_gpu(place: Place) -> bool:
    return place is Place.GPU or (place is Place.WITH_ARGUMENTS and are_arguments_on_gpu())


def note_results(leaves: Sequence[SSAValue]) -> None:
    """Record where the results go, and refuse what a program for a GPU would not follow."""
    outside, torch = session().outside, sys.modules.get("torch")
    if placement().gpu is None or torch is None:
        return
    flows = _Flows()
    # The leaves of a stream's item follow, each with its value at every yield.
    inside = (op for made in stage().builder.block.ops for op in made.walk())
    yields = [op.arguments[1:] for op in inside if isinstance(op, ops.SuspendOp)]
    groups = [*((it,) for it in leaves), *zip(*filter(None, yields), strict=True)]
    found = ({at for it in group for at in flows.inputs_behind(it)} for group in groups)
    behind = (" ".join(map(str, sorted(it))) for it in found)
    outside.assumptions[RESULT_SOURCES] = StringAttr(",".join(behind))
    _note_draws(flows)
    is_moved = any(isinstance(it, Place) for it in outside.places.values())
    result_places = [_common_place(flows, group) for group in groups]
    if not is_moved and Place.HOST not in result_places:
        return
    for value, told in outside.told_places.items():
        # Within a loop's body, what it carries had no place yet.
        if is_on_gpu(told) != is_on_gpu(flows.place_of(value) or told):
            raise CompileError(
                "a loop asks for the device of a tensor that it carries, and that has been moved",
                "Ask before the loop.",
            )
    # What a list held before has no say in where its new items are.
    stored = (map(_Flows(it).place_of, _stored_in(it)) for it in stage().builder.block.args)
    places = {
        RESULT_PLACES: result_places,
        STORED_PLACES: [max(filter(None, it), default=None) for it in stored],
    }
    for key, listed in places.items():
        digits = (f"{place or Place.WITH_ARGUMENTS:d}" for place in listed)
        outside.assumptions[key] = StringAttr("".join(digits))


def _common_place(flows: _Flows, values: Sequence[SSAValue]) -> Place | None:
    places = [place for it in values if (place := flows.place_of(it)) is not None]
    if len(set(map(is_on_gpu, places))) > 1:
        raise CompileError(
            "the generator yields a tensor on the GPU in the place where it yields one on the CPU",
            "Move them all to one device.",
        )
    return max(places, default=None)


def _note_draws(flows: _Flows) -> None:
    """A program has one of PyTorch's global generators: the CPU's, or its GPU's."""
    functions = session().recursion.functions.values()
    blocks = [stage().builder.block, *(function.body.block for function in functions)]
    uses = {
        op: flows.place_of_draw(op.results[0]) if op.results else Place.HOST
        for block in blocks
        for made in block.ops
        if isinstance(made, ops.GlobalGeneratorOp) and family_of(made) == "torch"
        for op in (use.operation for use in made.result.uses)
        if isinstance(op, ops.DrawingOp | ops.SeedGeneratorOp) and block.is_ancestor(op)
    }
    on_host = [op for op, place in uses.items() if not is_on_gpu(place)]
    if on_host and len(on_host) < len(uses):
        raise error_at(
            on_host[0],
            "a program that draws on a GPU cannot also seed or draw from the CPU's generator",
            "Draw with `device=x.device`, and call `torch.manual_seed` outside the program.",
        )
    if uses and (place := min(uses.values())) is not Place.HOST:
        session().outside.assumptions[DRAWS_PLACE] = StringAttr(f"{place:d}")


def _as_asked(question: str) -> str | None:
    """The question with its line, or None if PyTorch's own code asks it, to choose a kernel."""
    frame = next((it for it in reversed(session().frames) if not it.definition.is_ours), None)
    if frame is None or installed.is_built_in(frame.definition.globals):
        return None
    return f"{question} ({frame.place.file}, line {frame.place.line})"


def note_index_question(question: str) -> None:
    """Note that the program is told the number of its GPU, which ties it to that one."""
    if placement().gpu is not None and (asked := _as_asked(question)):
        told = StringAttr(f"cuda:{placement().gpu} {asked}")
        session().outside.assumptions.setdefault(ASKS_INDEX, told)


def note_device_question(question: str) -> None:
    """Note that the program asks for a device, which ties it to where its examples are."""
    if (asked := _as_asked(question)) is None:
        return
    if placement().is_mixed:
        raise CompileError(
            f"a program with arguments on both the CPU and a GPU cannot {question}",
            "Ask outside the program, and pass the answer in. `device=x.device` needs no answer.",
        )
    key = ASKS_GPU if are_arguments_on_gpu() else ASKS_DEVICE
    session().outside.assumptions.setdefault(key, StringAttr(asked))


def note_inlined(graph: Graph) -> None:
    """Take over a graph's questions about its device, whose answers must be this program's."""
    for key in graph.module.attributes.keys() & {ASKS_DEVICE, ASKS_GPU}:
        question = f"call the graph {graph.schema.name}, which asks for its device"
        if (key == ASKS_GPU) != are_arguments_on_gpu():
            raise CompileError(
                f"a program whose arguments are on another kind of device cannot {question}",
                "Call its Python source instead.",
            )
        note_device_question(question)
    if isinstance(told := graph.module.attributes.get(ASKS_INDEX), StringAttr):
        if not told.data.startswith(f"cuda:{placement().gpu} "):
            raise CompileError(
                f"the graph {graph.schema.name} was told the number of another GPU",
                "Call its Python source instead.",
            )
        session().outside.assumptions.setdefault(ASKS_INDEX, told)


def note_device_operands(function: object, operands: Sequence[object]) -> None:
    """Note a question about the device if a function that runs when compiling is given one.

    PyTorch's own functions do not count, since they only hand a device on.
    """
    if function is operator.truth or not _holds_device(operands):
        return
    if str(getattr(function, "__module__", "")).startswith("torch"):
        return
    # The devices of tensors in one place may be compared.
    read = session().outside.read_devices
    are_read = all(id(it) in read for it in operands) and not placement().is_mixed
    if len(operands) != 2 or not (are_read or operands[0] is operands[1]):
        question = "show a device, or compare one with another than a tensor's"
        note_device_question(question)
        if any(getattr(it, "type", None) == "cuda" for it in operands):
            note_index_question(question)


def _holds_device(value: object) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_holds_device, value))
    return type(value).__name__ == "device" and type(value) is find_imported("torch:device")
