"""Turns a program and the types of its arguments into a graph."""

import functools
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue

from tensorscript.frontend.calls.third_party import missing_operators
from tensorscript.frontend.core.calls import devices, families, stand_ins
from tensorscript.frontend.core.control import messages, paths, tree
from tensorscript.frontend.core.joins import pools
from tensorscript.frontend.core.joins.leaves import rebuild, stored_leaves
from tensorscript.frontend.core.joins.value_specs import settled, with_origins
from tensorscript.frontend.core.objects import containers, set_order
from tensorscript.frontend.core.state import autocast, limits, reads, restarts
from tensorscript.frontend.core.state.bookkeeping import Failure
from tensorscript.frontend.core.state.guards import Condition, Guards, Passed
from tensorscript.frontend.core.state.places import StateEntry
from tensorscript.frontend.core.state.readings import as_array
from tensorscript.frontend.core.state.session import Label, Speculation
from tensorscript.frontend.core.state.values import UNBOUND, Bundle, DictObject, Value, expect
from tensorscript.frontend.entry import gradient_marks, signatures
from tensorscript.frontend.entry.arguments import Arguments
from tensorscript.frontend.entry.cached_casts import settle_autocast
from tensorscript.frontend.entry.device_ties import compare_devices
from tensorscript.frontend.entry.result_devices import check_result_devices
from tensorscript.frontend.entry.returned_leaves import with_returned_leaves
from tensorscript.frontend.entry.returned_objects import note_returned
from tensorscript.frontend.entry.settings import require_settings
from tensorscript.frontend.entry.streams import Streaming
from tensorscript.frontend.evaluator import Evaluator
from tensorscript.frontend.lib.python.dicts.tables import close_holes_in
from tensorscript.frontend.lib.python.stdlib.contexts import require_reset
from tensorscript.frontend.memory.assumptions import settle_assumptions
from tensorscript.frontend.staging.composites import enclose_spans
from tensorscript.frontend.staging.exceptions import NeedsStatic, Restart
from tensorscript.frontend.staging.numbers import Int
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.frontend.staging.stage import CURRENT, Stage, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops, thread_stack
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.limits import require_manageable
from tensorscript.ir.errors import ArgumentError, CompileError, Error
from tensorscript.ir.graph import ENTRY, Graph, leaf_type
from tensorscript.ir.locations import make_location
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import DICT, find_imported
from tensorscript.ir.signature.examples import Examples
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, arrays_in
from tensorscript.ir.signature.schema import SHOWS_TENSORS, Parameter, Signature
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.text.info import identifier
from tensorscript.ir.types import dims_of

# The evaluator nests a few dozen Python frames for each call and branch of the program.
_RECURSION_LIMIT = 20_000
# The stand-ins share caches, so threads translate in turn.
TRANSLATING = threading.RLock()


@dataclass(frozen=True)
class Translation:
    """A graph, with what ties it to the live program."""

    graph: Graph
    guards: Guards
    state: dict[str, StateEntry]
    # Set if every path raises.
    certain_failure: Failure | None
    # The conditions whose subjects are the graph's weights, each with its key's suffix, and
    # the state that it changes in place.
    weights: dict[str, tuple[Condition, str]]
    changed: dict[str, Condition]
    reads_gradient_mode: bool

    def is_current(self) -> bool:
        return self.guards.could_hold()


def build_graph(
    program: object, examples: Examples, dynamic: signatures.Dynamic | None = None
) -> Graph:
    return build_graphs([(program, examples)], dynamic)[0]


def build_graphs(
    entries: Sequence[tuple[object, Examples | None]],
    dynamic: signatures.Dynamic | None = None,
    owner: object = None,
    *,
    is_for_python: bool = False,
) -> list[Graph]:
    """One graph for each callable and its examples. They all have the same state.

    With None for examples, the callable's annotations type it.
    """
    typed = _typed(entries, dynamic, is_narrow=False)
    try:
        return [it.graph for it in translate_together(typed, owner, is_for_python)]
    except CompileError:
        narrow = _typed(entries, dynamic, is_narrow=True)
        if [[p.spec for p in it] for _, it in narrow] != [[p.spec for p in it] for _, it in typed]:
            with suppress(CompileError):
                return [it.graph for it in translate_together(narrow, owner, is_for_python)]
        raise


def _typed(
    entries: Sequence[tuple[object, Examples | None]],
    dynamic: signatures.Dynamic | None,
    *,
    is_narrow: bool,
) -> list[tuple[object, list[Parameter]]]:
    typed = [
        (it, signatures.from_annotations(it) or [])
        if examples is None
        else (it, signatures.from_examples(it, examples, is_narrow=is_narrow))
        for it, examples in entries
    ]
    known = {parameter.name for _, parameters in typed for parameter in parameters}
    for name in (dynamic or {}).keys() - known:
        raise ArgumentError(
            f"dynamic= names '{name}', but the parameters are {', '.join(sorted(known))}"
        )
    return [(it, signatures.with_dynamic(parameters, dynamic or {})) for it, parameters in typed]


def translate_together(
    typed: Sequence[tuple[object, Sequence[Parameter]]],
    owner: object = None,
    is_for_python: bool = False,
) -> list[Translation]:
    """Translate each callable for its parameters, until they all have the same state."""
    speculation = Speculation(is_for_python=is_for_python)
    found: list[Translation] = []
    assumed_holes = False
    while not found or not _agree(found, assumed_holes == speculation.makes_holes):
        assumed_holes = speculation.makes_holes
        found = [
            translate(program, parameters, speculation, owner) for program, parameters in typed
        ]
    for translation in found:
        if translation.certain_failure is not None:
            reason, chain = translation.certain_failure
            raise CompileError(
                f"the program raises for all arguments like the examples: {reason}", "", chain
            )
    for (program, parameters), translation in zip(typed, found, strict=True):
        again = functools.partial(_graph_again, program, parameters, speculation, owner)
        if translation.reads_gradient_mode:
            _compare_gradient_modes(translation.graph, functools.partial(again, records=True))
        compare_devices(translation.graph, again)
    return found


def _graph_again(
    program: object,
    parameters: Sequence[Parameter],
    speculation: Speculation,
    owner: object,
    records: bool = False,
) -> Graph:
    return translate(program, parameters, speculation, owner, records=records).graph


def _compare_gradient_modes(graph: Graph, recording: Callable[[], Graph]) -> None:
    """Have the signature ask for `no_grad`, if the program does something else without it."""
    with suppress(CompileError):
        other = recording()
        seen = [
            (str(it.module), it.schema.result, it.schema.sets_grad_mode) for it in (graph, other)
        ]
        if seen[0] == seen[1]:
            graph.schema = replace(
                graph.schema,
                gradient_free=other.schema.gradient_free,
                gradient_needed=other.schema.gradient_needed,
            )
            return
    graph.schema = replace(graph.schema, needs_no_grad=True)


def _agree(found: Sequence[Translation], same_layouts: bool) -> bool:
    """Whether the graphs can share their state."""
    same_state = all(t.graph.schema.state == found[-1].graph.schema.state for t in found)
    return same_state and (same_layouts or len(found) == 1)


def load_libraries() -> None:
    """Register the stand-ins. PyTorch's are left out until something else has imported it."""
    from tensorscript.frontend.lib import numba, numpy, python, scipy  # noqa: F401
    from tensorscript.frontend.tracing import traced_calls  # noqa: F401

    if "torch" in sys.modules:
        from tensorscript.frontend.lib import torch  # noqa: F401
    families.load_demanded()


@contextmanager
def _compiling() -> Iterator[None]:
    with TRANSLATING:
        load_libraries()
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def translate(
    program: object,
    parameters: Sequence[Parameter],
    speculation: Speculation | None = None,
    owner: object = None,
    *,
    is_live: bool = False,
    records: bool = False,
) -> Translation:
    """Evaluate the program, starting again each time that it proves a guess wrong.

    The graph of a program that `is_live` hands back the program's own containers, not copies, and
    takes only arguments of its very types, since another call can compile again. Any other is for
    callers that have gradients off, or on if it `records`.
    """
    speculation = speculation or Speculation()
    speculation.budget.restarts = speculation.budget.wasted = speculation.budget.granted = 0
    refusal: CompileError | None = None
    with _compiling():
        while True:
            attempt = _Attempt(program, parameters, speculation, owner, is_live)
            evaluator = attempt.evaluator
            evaluator.outside.gradients.caller_records = None if is_live else records
            token = CURRENT.set(Stage(attempt.block, evaluator))
            try:
                return thread_stack.with_room(attempt.run)
            except Restart:
                limits.count_restart(signatures.definition_place(program))
            except CompileError as error:
                # What an operator's placeholder led to says less than the missing operator.
                missing = evaluator.diagnostics.missing_operators
                if missing and not isinstance(error, NeedsStatic):
                    raise missing_operators(missing) from None
                if speculation.loosen(error, evaluator):
                    limits.count_failed_attempt()
                    refusal = refusal or error
                elif refusal and (isinstance(error, NeedsStatic) or speculation.is_lenient):
                    raise refusal from None
                else:
                    raise
            except Error:
                if missing := evaluator.diagnostics.missing_operators:
                    raise missing_operators(missing) from None
                raise
            except Exception as error:
                raise _unexpected(error, attempt) from error
            finally:
                CURRENT.reset(token)


def _unexpected(error: Exception, attempt: "_Attempt") -> CompileError:
    """A failure in the compiler must not pass for an exception of the program."""
    noted, chain = attempt.evaluator.diagnostics.last_error
    if noted is not error or not chain:
        chain = signatures.definition_place(attempt.program)
    return CompileError(
        f"this cannot be compiled ({type(error).__name__}: {error})",
        "Check the arguments. If plain Python runs the line, this is a fault in tensorscript: "
        "please report it, and write the line in another way for now.",
        chain,
    )


def _state_spec(entries: dict[Hashable, StateEntry]) -> specs.Record:
    fields = []
    for key, entry in entries.items():
        found = specs.Constant(UNBOUND) if entry.get() is UNBOUND else spec_of(entry.get())
        fields.append(
            settled(with_origins(found if entry.place is None else specs.Cell(found), key))
        )
        if isinstance(found, specs.Opaque) and entry.place is None:
            raise CompileError(
                f"the program changes {entry.name}, a {found}, which cannot be state"
            )
    return specs.Record(DICT, "dict", tuple(_state_names(entries)), tuple(fields))


def _state_names(entries: dict[Hashable, StateEntry]) -> dict[str, StateEntry]:
    named: dict[str, StateEntry] = {}
    for entry in entries.values():
        named[f"{entry.name}#{len(named)}" if entry.name in named else entry.name] = entry
    return named


class _FullEvaluator(Evaluator):
    """The evaluator, joined to the layers above it. Two of those import PyTorch, so they wait."""

    def trace(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        from tensorscript.frontend.tracing.calls import call_traced

        return call_traced(function, args, kwargs, follows_data=True)

    def decompose(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        from tensorscript.frontend.lib.torch.aten.fallback import call_unregistered

        call = function, tuple(args), stand_ins.from_library(kwargs)
        return stand_ins.call_directly(call_unregistered, call, {})

    def result_spec(self, program: object, parameters: Sequence[Parameter]) -> Spec:
        return translate(program, parameters).graph.schema.result


class _Attempt:
    """One try at evaluating the program, with the guesses that the tries before it have left."""

    def __init__(
        self,
        program: object,
        parameters: Sequence[Parameter],
        speculation: Speculation,
        owner: object,
        is_live: bool,
    ) -> None:
        self.program, self.parameters, self.speculation = program, parameters, speculation
        self.is_live, self.streaming = is_live, Streaming(program, parameters)
        self.evaluator, self.block = _FullEvaluator(speculation), Block()
        self.evaluator.outside.is_live = is_live
        self.evaluator.outside.enter_function(self.block, is_entry=True)
        self.evaluator.outside.name(owner or getattr(program, "__self__", program), "")

    def run(self) -> Translation:
        name = signatures.program_name(self.program)
        parameters = [
            replace(p, spec=settled(with_origins(p.spec, (name, p.name)))) for p in self.parameters
        ]
        values = [self._argument(parameter.spec, parameter.name) for parameter in parameters]
        state = _state_spec(self.speculation.state)
        for key, label, field in zip(self.speculation.state, state.keys, state.fields, strict=True):
            self.evaluator.outside.state[key] = self._argument(field, label)
        named = {parameter.name: it for parameter, it in zip(parameters, values, strict=True)}
        arguments = Arguments({**named, "": tuple(self.evaluator.outside.state.values())})

        gradient_marks.enter_call(parameters, state, is_live=self.is_live)
        root, returned = stage().node, Label()
        with restarts.scouting(), autocast.following_the_caller() as autocast_use:
            paths.arrive(returned, lambda: self._call(parameters, values))
        if self.evaluator.diagnostics.missing_operators:
            raise missing_operators(self.evaluator.diagnostics.missing_operators)
        returns, mode_left = paths.has_arrivals(returned), None
        if returns:
            value = paths.resume(returned)
            place_of_program = signatures.definition_place(self.program)
            mode_left = self.evaluator.outside.gradients.mode_left(place_of_program)
            arguments.note_return()
            result, leaves = self._result(value)
            note_returned(value, result)
        else:
            tree.close(root, {}, [])
            result, leaves = specs.NEVER, []
        result = self.streaming.result_spec(result)
        set_order.note_leaving(result, [state, *(parameter.spec for parameter in parameters)])
        for place in signatures.definition_place(self.program):
            stage().builder.location = make_location(place.file, place.line, place.column)
        schema = with_returned_leaves(Signature(name, tuple(parameters), result, state), leaves)
        stage().builder.insert(ReturnOp(*leaves))

        devices.note_results(leaves)
        if mode_left is not None:
            schema = replace(schema, sets_grad_mode=(mode_left,))
        graph = self._graph(replace(schema, passed_back=arguments.passed_back(result)), leaves)
        graph.schema = replace(
            graph.schema, absent_attributes=(*self.evaluator.library.absent_attributes,)
        )
        if self.is_live or self.speculation.is_for_python:
            arguments.pin_identities(graph, with_dicts=self.is_live)
        require_manageable(graph.module)
        self.streaming.finish(graph)
        messages.require_written_out(specs.Tuple((state, *(p.spec for p in parameters))))
        _require_no_transient_objects(graph.schema, self.program)
        aliases = functools.cache(lambda: AliasDb(graph))
        self._find_written_weights(graph, aliases)
        require_settings(graph, self.evaluator.outside)
        settle_autocast(graph, aliases, autocast_use)
        gradient_marks.describe_gradients(graph, aliases)
        check_result_devices(graph)
        settle_assumptions(graph)
        enclose_spans(graph.module)
        gradient_marks.mark_gradients(graph)
        if self.evaluator.diagnostics.shows_tensors:
            graph.schema = replace(graph.schema, traits=(*graph.schema.traits, SHOWS_TENSORS))
        if not self.is_live:
            graph.schema = arguments.with_leniency(graph, self.evaluator.outside.functions())
        return self._translation(graph, returns=returns or self.streaming.is_stream)

    def _translation(self, graph: Graph, *, returns: bool) -> Translation:
        evaluator, entries = self.evaluator, _state_names(self.speculation.state)
        failure = (
            None
            if returns
            else evaluator.diagnostics.first_certain_failure or evaluator.diagnostics.first_raise
        )
        outside = evaluator.outside
        weights = {key: outside.weight_sources[key] for key in graph.weights}
        changed = {
            k: outside.require(Passed, it.fixed) for k, it in entries.items() if not it.place
        }
        guards, reads_mode = outside.finished_guards(), outside.gradients.depends_on_caller
        reads.note_state(graph, entries)
        return Translation(graph, guards, entries, failure, weights, changed, reads_mode)

    def _argument(self, spec: Spec, name: str) -> Value:
        block = self.block
        leaves = [block.insert_arg(leaf_type(leaf), len(block.args)) for leaf in spec.leaves]
        for leaf in leaves:
            leaf.name_hint = identifier(name)
        # An absent option's sizes mean nothing, so they cannot define a name.
        if not any(isinstance(part, specs.Union) for part in specs.walk(spec)):
            for leaf in leaves:
                self._define_named_sizes(leaf)
        return rebuild(spec, iter(leaves), shared=True)

    def _define_named_sizes(self, leaf: SSAValue) -> None:
        for axis, label in enumerate(dims_of(leaf)):
            if isinstance(label, str) and isinstance(size := Tensor(leaf).shape[axis], Int):
                self.evaluator.sizes.setdefault(label, size)

    def _call(self, parameters: Sequence[Parameter], values: Sequence[Value]) -> Value:
        args: list[Value] = []
        kwargs: dict[str, Value] = {}
        omitted = signatures.omitted(parameters)
        for parameter, value in zip(parameters, values, strict=True):
            if parameter.name in omitted:
                continue
            if parameter.kind.startswith("POSITIONAL"):
                args.append(value)
            elif parameter.kind == "KEYWORD_ONLY":
                kwargs[parameter.name] = value
            elif isinstance(value, tuple):
                args += value
            elif parameter.kind == "VAR_KEYWORD" and isinstance(
                named := containers.content(expect(DictObject, value)), dict
            ):
                kwargs.update((expect(str, key), item) for key, item in named.items())
            else:
                raise CompileError(f"the examples must all pass the same arguments in {parameter}")
        result = self.streaming.drained(self.evaluator.invoke(self.program, *args, **kwargs))
        require_reset()
        result = pools.with_pools(result)
        gradient_marks.leave_call(is_live=self.is_live)
        if self.speculation.makes_holes:
            close_holes_in((result, *values, *self.evaluator.outside.state.values()), set())
        return result

    def _result(self, value: Value) -> tuple[Spec, list[SSAValue]]:
        spec, leaves = stored_leaves(value)
        messages.require_written_out(spec)
        _require_returnable(spec, self.program)
        if self.is_live:
            for part in specs.walk(spec):
                if isinstance(part, specs.Mutable):
                    self.evaluator.outside.note_change(part.origin)
        return spec, leaves

    def _graph(self, schema: Signature, leaves: Sequence[SSAValue]) -> Graph:
        signature = self.block.arg_types, [leaf.type for leaf in leaves]
        module = ModuleOp(
            [
                FuncOp(ENTRY, signature, Region(self.block)),
                *self.evaluator.recursion.functions.values(),
            ]
        )
        module.attributes.update(self.evaluator.outside.assumptions)
        state = {name: entry.get() for name, entry in _state_names(self.speculation.state).items()}
        used = {op.key.data for op in module.walk() if isinstance(op, ops.WeightOp)}
        weights = {
            key: array for key, array in self.evaluator.outside.weights.items() if key in used
        }
        return Graph(module, schema, weights, self.evaluator.callbacks, state)

    def _find_written_weights(self, graph: Graph, aliases: Callable[[], AliasDb]) -> None:
        """A tensor that the program writes is state, as is any that shares memory with state."""
        outside = self.evaluator.outside
        if not outside.weight_values:
            return
        held = list(arrays_in(Marshal().flatten(graph.schema.state, graph.state)))
        written = [
            tensor
            for value, tensor in outside.weight_values.items()
            if aliases().has_writers(value)
            or any(np.may_share_memory(as_array(tensor), array) for array in held)
        ]
        for tensor in written:
            outside.make_state(tensor)
        if written:
            raise Restart(None)


def _require_returnable(spec: Spec, program: object) -> None:
    for part in specs.walk(spec):
        cls = part.cls.resolve() if isinstance(part, specs.Tuple | specs.Record) else None
        is_ours = cls is not None and is_front_end(cls.__module__)
        if is_ours or cls is types.GeneratorType:
            assert cls is not None
            kind = cls.STANDS_FOR if issubclass(cls, Bundle) else cls
            raise CompileError(
                f"{signatures.program_name(program)} returns a {kind.__name__}, "
                "which cannot leave compiled code",
                "Return tensors, numbers, strings, containers or objects of your own classes. "
                "A generator must be the whole result.",
                signatures.definition_place(program),
            )


def _require_no_transient_objects(schema: Signature, program: object) -> None:
    crossing = specs.Tuple((schema.result, schema.state, *(p.spec for p in schema.parameters)))
    kept = list(specs.walk(specs.Tuple(crossing.items[1:])))
    for part in specs.walk(crossing):
        cls = part.cls.live if isinstance(part, specs.Record) else None
        if cls is None or not issubclass(cls, find_imported("torch.nn:Module") or ()):
            continue
        # The graph does not say which of a module's tensors are parameters or buffers.
        if part in kept or any(isinstance(it, specs.Tensor) for it in specs.walk(part)):
            raise CompileError(
                f"a {cls.__name__} that is made during the call cannot be returned, or kept in an "
                "argument or an attribute",
                "Make it in `__init__`.",
                signatures.definition_place(program),
            )
    for ref in pools.classes_in(specs.Tuple(crossing.items[1:])):
        raise CompileError(
            f"a {ref.name} that holds others to a depth known only at run time cannot be kept in "
            "an argument or an attribute",
            "Return it, or keep the nodes in a list and link them by index.",
            signatures.definition_place(program),
        )
