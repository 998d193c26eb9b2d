"""Compiles the generator that a program returns: it is inlined, and its yields suspend."""

import ast
import collections.abc
import typing
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache

from xdsl.ir import SSAValue

from tensorscript.frontend.core.control import (
    closing,
    exceptions,
    iteration,
    messages,
    paths,
    unions,
)
from tensorscript.frontend.core.joins import identity, pools
from tensorscript.frontend.core.joins.leaves import Flattener, defined, holds, leaf_types, rebuild
from tensorscript.frontend.core.joins.value_specs import settled, with_origins
from tensorscript.frontend.core.state import autocast, heap, mode_blocks
from tensorscript.frontend.core.state.gradients import Mode, gradients
from tensorscript.frontend.core.state.readings import AUTOCAST_DEVICES
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import CONTENT, HeapObject, Instance, Union, Value
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.numbers import Bool, number_of, operand
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.syntax.source.definitions import Definition
from tensorscript.frontend.syntax.source.scopes import own_nodes
from tensorscript.frontend.syntax.source.type_comments import type_hints
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.analysis.suspensions import require_valid_suspensions, suspensions
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.objects import wrapped_containers
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.coroutines import AUTOCAST_BITS, Point
from tensorscript.ir.signature.schema import Parameter
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.types import BOOL, TensorType

_MODES: dict[Mode, int] = {Mode.ON: Point.GRADIENTS_ON, Mode.OFF: Point.GRADIENTS_OFF}


class Streaming:
    """The part of one evaluation that makes a stream of the program's result."""

    def __init__(self, program: object, parameters: Sequence[Parameter]) -> None:
        self._program, self._parameters = program, parameters
        self._origin = "yield", signatures.program_name(program)
        self._sent: Spec = specs.NONE
        self._blocks: set[mode_blocks.ModeBlock] = set()
        self._autocast = autocast.settings()
        self.is_stream = self._is_optional = False

    def drained(self, result: Value) -> Value:
        """The result itself or, for an iterator, what it returns once it has given its items."""
        if not _may_be_iterator(result):
            return result
        self.is_stream = True
        self._share_fields_of_arguments()
        self._sent = settled(with_origins(self._sent_spec(), (self._origin, "sent")))
        return unions.split(result, self._drain)

    def _drain(self, result: Value) -> Value:
        if not _is_iterator(result):
            self._is_optional = True
            return result
        self._suspend(Point.START, [])
        return iteration.delegate(result, self._on_yield)

    def _share_fields_of_arguments(self) -> None:
        """The caller may set a flag or a number on an argument, between two items."""
        known = session().speculation.by_reference
        wanted = [
            identity.reference_key(part.origin, key)
            for parameter in self._parameters
            for part in specs.walk(with_origins(parameter.spec, None))
            if isinstance(part, specs.Record) and _is_plain_object(part)
            for key, field in zip(part.keys, part.fields, strict=True)
            if isinstance(field, specs.Number | specs.Text)
        ]
        if not all(key in known for key in wanted):
            known.update(dict.fromkeys(wanted))
            raise Restart(None)

    def _sent_spec(self) -> Spec:
        """What the program's annotation says it may be sent. A tensor is like the first given."""
        hint = type_hints(signatures.entry_function(self._program)).get("return")
        if typing.get_origin(hint) is not collections.abc.Generator:
            return specs.NONE
        given = (part for it in self._parameters for part in specs.walk(it.spec))
        like = next(filter(None, map(specs.as_one_tensor, given)), None)
        tensor = like and specs.in_parts(specs.of_any_size(like))
        members = (*typing.get_args(hint), None)
        return specs.join(specs.NONE, signatures.annotation_spec(members[1], tensor) or specs.NONE)

    def _on_yield(self, item: Value) -> Value:
        here, point = session(), self._changed_settings()
        if any(issubclass(GeneratorExit, it.catches) for it in here.handlers):
            point |= Point.CLEANS_UP
        if any(it.catches and not it.is_finally for it in here.handlers):
            point |= Point.SEES_ERRORS
        if not here.frames or _reads_what_is_sent(here.frames[-1].definition):
            point |= Point.RECEIVES
        if (store_gradients := gradients().before_raising) is not None:
            store_gradients()
        leaves, blocks = self._leaves_of(item), mode_blocks.OPEN.get()
        self._blocks.update(blocks)
        point |= Point.ONE_BLOCK * (len(blocks) == 1)
        is_same = blocks and heap.read(blocks[-1].marker, mode_blocks.WAS_INNERMOST)
        for block in blocks:
            heap.write(block.marker, mode_blocks.WAS_INNERMOST, block is blocks[-1])
        return paths.branch(
            is_same if isinstance(is_same, Bool) else bool(is_same),
            lambda: self._give(point | Point.SAME_BLOCK, leaves),
            lambda: self._give(point, leaves),
        )

    def _give(self, point: int, leaves: Sequence[SSAValue]) -> Value:
        is_closing, *sent = self._suspend(point, leaves)
        if point & Point.CLEANS_UP:
            paths.leave_if(
                number_of(is_closing), lambda: exceptions.throw(closing.generator_exit())
            )
        return rebuild(self._sent, iter(sent))

    def _changed_settings(self) -> int:
        """The bits of a point for the settings of PyTorch's that are not the caller's here."""
        if gradients().mode is Mode.UNKNOWN:
            raise CompileError(
                "the gradient mode that this yield leaves in force is not known when compiling",
                "Set it with `with torch.no_grad():` or `with torch.enable_grad():`.",
            )
        bits = (
            _MODES.get(gradients().mode, 0)
            | Point.INFERENCE_MODE * mode_blocks.is_in_inference_mode()
        )
        for device, old, new in zip(
            AUTOCAST_DEVICES, self._autocast, autocast.settings(), strict=False
        ):
            if new != old:
                bits |= AUTOCAST_BITS[
                    device, str(new[1]).removeprefix("torch.") if new[0] else None
                ]
        return bits

    def _suspend(self, point: int, leaves: Sequence[SSAValue]) -> Sequence[SSAValue]:
        session().loops.resized.append(iteration.ANY_SHARED_LIST)
        types = [BOOL, *leaf_types(self._sent)]
        operands = operand(int(point)), *leaves
        return stage().builder.add(ops.SuspendOp, *operands, types=types)

    def _leaves_of(self, item: Value) -> list[SSAValue]:
        """All the items have one spec, which the first gives and later ones may widen."""
        speculation = session().speculation
        while True:
            flattener = Flattener()
            own = settled(flattener.describe(item), stored=True)
            spec = settled(speculation.items.setdefault(self._origin, own), stored=True)
            if not holds(spec, own):
                speculation.widen(self._origin, specs.join(spec, own))
            leaves = flattener.flatten(item, spec)
            if not flattener.converted:
                break
        messages.require_written_out(spec)
        for ref in pools.classes_in(spec):
            raise CompileError(
                f"a {ref.name} that holds others to a depth known only at run time cannot be "
                "yielded",
                "Keep the nodes in a list and link them by index.",
            )
        for target in flattener.moved:
            _hand_over(target)
        return defined(leaves, leaf_types(spec))

    def result_spec(self, value: Spec) -> Spec:
        """The spec of the program's result, given that of what it finally returns."""
        if not self.is_stream:
            return value
        speculation = session().speculation
        item = settled(speculation.items.get(self._origin, specs.NEVER), stored=True)
        places = (
            it.place(name) for it in gradients().deferred.values() for name in it.holder.initial
        )
        deferred = {place.key for place in places if place is not None}
        unread = tuple(it.name for key, it in speculation.state.items() if key in deferred)
        # A question about gradients leaves a note.
        asks = any(it.was_asked for it in self._blocks) or bool(gradients().notes)
        return specs.Stream(item, self._sent, value, self._is_optional, unread, asks_mode=asks)

    def finish(self, graph: Graph) -> None:
        """Complete the signature, and refuse what only the end of a call can hand over."""
        if not isinstance(stream := graph.schema.result, specs.Stream):
            return
        require_valid_suspensions(graph)
        graph.schema = replace(
            graph.schema, result=replace(stream, writes_items=_writes_items(graph))
        )
        if gradients().argument_cells or graph.schema.leaf_results:
            raise error_at(
                suspensions(graph)[-1],
                "a generator that leaves compiled code cannot use the `grad` of an argument, or "
                "return a leaf that requires gradients",
                "Use `torch.autograd.grad`, and yield the gradients themselves.",
            )


def _writes_items(graph: Graph) -> bool:
    writes = (op for op in graph.module.walk() if isinstance(op, ops.WriteOp | ops.ScatterOp))
    targets = [op.operands[0] for op in writes if holds_torch_tensors(op.operands[0])]
    aliases = AliasDb(graph) if targets else None
    # The versions of the arguments' own tensors move as in any call.
    given = {it for it in graph.inputs if isinstance(it.type, TensorType)}
    return any(aliases and aliases.escapes(it) and aliases.roots(it) - given for it in targets)


def _is_iterator(value: Value) -> bool:
    return iteration.is_generator(value) or iteration.is_iterator(value)


def _may_be_iterator(value: Value) -> bool:
    if isinstance(value, Union):
        return any(map(_may_be_iterator, heap.live_options(value).values()))
    return _is_iterator(value)


def _is_plain_object(spec: specs.Record) -> bool:
    return spec.container == "object" and not wrapped_containers.is_wrapped(spec.cls.live)


@cache
def _reads_what_is_sent(definition: Definition) -> bool:
    nodes = list(own_nodes(definition.body))
    ignored = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return any(
        isinstance(node, ast.YieldFrom) or (isinstance(node, ast.Yield) and node not in ignored)
        for node in nodes
    )


def _hand_over(target: HeapObject) -> None:
    """The caller may change an item. If the program uses it again, it must be a true reference."""
    if issubclass(target.cls, tuple | frozenset):
        return
    keys: list[Hashable] = [*target.initial] if isinstance(target, Instance) else [CONTENT]
    target.was_moved = True
    for key in () if wrapped_containers.is_wrapped(target.cls) else keys:
        identity.note_write(target, key, by_value=True)
    identity.mark_moved(target)
    if target.born < max((it.since for it in session().loops.lessons), default=0):
        identity.mark_shared(target.origin)
