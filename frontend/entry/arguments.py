"""What a program could tell about its arguments, beyond their specs."""

import types
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    DictObject,
    HeapObject,
    Instance,
    Union,
    Value,
    expect,
)
from tensorscript.frontend.entry.float_arguments import FloatUses
from tensorscript.frontend.entry.returned_objects import chosen_arguments
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal.identities import CHOOSES_RECORDS
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.types import FLOAT

_ASKING_TYPES = frozenset({"type", "__class__", "singledispatch"})
_NUMBER_CLASSES = frozenset(
    {"float", "int", "Integral", "Rational", "generic", "number", "floating", "float64"}
)


class _WatchedEntries(dict[Hashable, Value]):
    """The content of a dict, which notes whether anything goes through it in order."""

    was_ordered = False

    def __getattribute__(self, name: str) -> Value:
        if name in ("keys", "values", "items", "copy"):
            self.was_ordered = True
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[Hashable]:
        self.was_ordered = True
        return super().__iter__()

    def __reversed__(self) -> Iterator[Hashable]:
        self.was_ordered = True
        return super().__reversed__()


def _objects_in(value: Value) -> Iterator[HeapObject]:
    """The objects and containers of fixed structure that make up a new argument."""
    if isinstance(value, tuple | Union):
        for part in value if isinstance(value, tuple) else value.options:
            yield from _objects_in(part)
    elif isinstance(value, HeapObject) and isinstance(fields := _fields(value), dict):
        yield value
        yield from _objects_in(tuple(dict.values(fields)))


def _fields(target: HeapObject) -> Value:
    return target.initial if isinstance(target, Instance) else target.initial[CONTENT]


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes_in(inner)


def _asks_number_types(code: types.CodeType) -> bool:
    names = set(code.co_names)
    # A class pattern leaves no name, but the empty tuple of its keywords.
    tests_classes = "isinstance" in names or () in code.co_consts
    return bool(names & _ASKING_TYPES or (tests_classes and names & _NUMBER_CLASSES))


def _records_in(spec: specs.Spec) -> list[specs.Record]:
    return [it for it in specs.walk(spec) if isinstance(it, specs.Record)]


def _parameters_of_chosen_dicts(schema: Signature) -> list[str]:
    """Those whose dicts the result holds, and never copies of, so that their leaves tell which."""
    given = {it.name: _records_in(it.spec) for it in schema.parameters}
    origins = {it.origin for records in given.values() for it in records}
    families, returned = session().identities.families, _records_in(schema.result)

    def is_original(record: specs.Record) -> bool:
        family = families.get(record.origin)
        is_given = origins.issuperset(family.origins if family else [record.origin])
        return is_given and record.container == "dict"

    def is_recognised(records: Sequence[specs.Record]) -> bool:
        alike = [it for it in returned if any(it.keys == own.keys for own in records)]
        return bool(alike) and all(map(is_original, alike))

    return [it for it in given if it not in schema.passed_back and is_recognised(given[it])]


class Arguments:
    """The evaluator's values for the parameters, and for the state under the name ""."""

    def __init__(self, values: dict[str, Value]) -> None:
        self._objects = {name: list(_objects_in(value)) for name, value in values.items()}
        self._entries: dict[str, _WatchedEntries] = {}
        self._joined: set[int] = set()
        for name, value in values.items():
            if isinstance(value, DictObject) and type(value.initial[CONTENT]) is dict:
                entries = _WatchedEntries(expect(dict, value.initial[CONTENT]))
                value.initial[CONTENT] = self._entries[name] = entries

    def note_return(self) -> None:
        """Note that the program has returned: whatever takes an object apart later is no join."""
        self._joined = {id(it) for found in self._objects.values() for it in found if it.was_moved}

    def passed_back(self, result: specs.Spec) -> tuple[str, ...]:
        """The parameters whose objects the result may hold, where no cell shows their identity."""
        records = (it for it in specs.walk(result) if isinstance(it, specs.Record))
        returned = Counter(
            it.origin
            for it in records
            if not any(isinstance(field, specs.Cell) for field in it.fields)
        )
        moved = {
            name: [it for it in found if it.origin in returned and self._is_recognised(it)]
            for name, found in self._objects.items()
        }
        given = Counter(it.origin for found in moved.values() for it in found)
        for target in (it for found in moved.values() for it in found):
            if returned[target.origin] > given[target.origin] and _fields(target):
                # One of those that are returned may be a copy with the same fields.
                key = next(iter(target.initial))
                wanted: Hashable = identity.reference_key(target.origin, key)
                if wanted not in session().speculation.by_reference:
                    session().speculation.by_reference[wanted] = None
                    raise Restart(None)
        return tuple(name for name, found in moved.items() if found)

    def pin_identities(self, graph: Graph, *, with_dicts: bool) -> None:
        """Hold an argument's objects by reference, if they may come back from a list or a join.

        A dict that is held so has run-time keys, which shows in a snapshot's signature. Any other
        is recognised by its values.
        """
        objects = (it for found in self._objects.values() for it in found)
        chosen = chosen_arguments(graph, {it.origin for it in objects if id(it) in self._joined})
        wanted = [
            identity.reference_key(it.origin, it.keys[0] if it.container == "object" else CONTENT)
            for it in chosen
            if it.keys and (it.container == "object" or (with_dicts and len(set(it.fields)) == 1))
        ]
        if not all(key in session().speculation.by_reference for key in wanted):
            session().speculation.by_reference.update(dict.fromkeys(wanted))
            raise Restart(None)
        if names := _parameters_of_chosen_dicts(schema := graph.schema):
            passed_back, traits = (*schema.passed_back, *names), (*schema.traits, CHOOSES_RECORDS)
            graph.schema = replace(schema, passed_back=passed_back, traits=traits)

    def _is_recognised(self, target: HeapObject) -> bool:
        """After a branch or a loop, equal numbers are no sign that it is the same object."""
        has_memory = any(
            isinstance(it, Tensor | HeapObject) for it in dict.values(expect(dict, _fields(target)))
        )
        return target.was_moved and (has_memory or id(target) not in self._joined)

    def with_leniency(self, graph: Graph, functions: Iterable[types.FunctionType]) -> Signature:
        """The graph's signature, widened to the arguments that the program cannot tell apart.

        `functions` are all that it was compiled from.
        """
        unordered = tuple(name for name, it in self._entries.items() if not it.was_ordered)
        schema, floats = replace(graph.schema, unordered=unordered), _float_arguments(graph)
        if not floats:
            return schema
        codes = {code for function in functions for code in _codes_in(function.__code__)}
        if session().library.inspects_floats or any(map(_asks_number_types, codes)):
            return schema
        uses, may_catch = FloatUses(graph), any(code.co_exceptiontable for code in codes)
        ints = {name: value for name, value in floats if uses.takes_int(value)}
        int_range = uses.int_range(list(ints.values())) if ints else None
        return replace(
            schema,
            takes_int=tuple(ints) if int_range else (),
            int_range=int_range or (),
            takes_float64=tuple(
                name
                for name, value in floats
                if uses.takes_float64(value) and not (may_catch and uses.may_fail_on(value))
            ),
        )


def _float_arguments(graph: Graph) -> Sequence[tuple[str, SSAValue]]:
    """Each parameter that is a float, or an optional one, with the input that holds the float."""
    found, inputs = [], iter(graph.inputs)
    for parameter in graph.schema.parameters:
        leaves = [next(inputs) for _ in parameter.spec.leaves]
        if set(specs.options_of(parameter.spec)) - {specs.NONE} == {specs.FLOAT}:
            found += [(parameter.name, leaf) for leaf in leaves if leaf.type == FLOAT]
    return found
