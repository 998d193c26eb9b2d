"""Maps a program's result to a model's outputs."""

import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.export.onnx.inputs import outer_type, parts_of, placed
from tensorscript.export.onnx.lowering import Inexpressible, Lowering
from tensorscript.export.onnx.messages import warn_at
from tensorscript.export.onnx.nodes import Type, Value
from tensorscript.export.onnx.rules.indexing import all_in_range
from tensorscript.export.onnx.rules.lists import as_sequence, item_of, length_of, list_of
from tensorscript.ir.objects import wrapped_containers
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE
from tensorscript.ir.signature.marshal import decode_text
from tensorscript.ir.types import ListType, NumberType

RESULT = "output"
# Gives the result's leaves for each example. It runs the program, so it is called only in need.
Samples = Callable[[], Sequence[Sequence[Any]]]


@dataclass(frozen=True)
class Output:
    """One output of a model."""

    name: str
    value: Value
    type: Type
    # Finds what it should hold among the leaves that Python's result has.
    expected: Callable[[Sequence[Any]], Any]
    is_number: bool = False


@dataclass(frozen=True)
class _Place:
    """Where a part of the result is."""

    name: str
    position: int
    # The tag and the option of each union around it.
    choices: tuple[tuple[int, int], ...] = ()
    cells: int = 0
    in_list: bool = False


def leaf_output(low: Lowering, name: str, leaf: SSAValue, position: int, cells: int = 0) -> Output:
    value, found = low.values[leaf], leaf.type
    for _ in range(cells):
        assert isinstance(found, ListType)
        value, found = item_of(value, low.build.constant(0, "int64")), found.item
    outer = outer_type(found)
    value = as_sequence(value) if outer.sequence else value
    expected = partial(reduce, operator.getitem, [position, *[0] * cells])
    return Output(name, value, outer, expected, isinstance(found, NumberType))


def made_optional(output: Output, tag: Output, option: int) -> Output:
    """The output where the tag picks this option, and nothing elsewhere."""
    build, found = tag.value.build, replace(output.type, optional=True)

    def expected(leaves: Sequence[Any]) -> Any:
        return output.expected(leaves) if tag.expected(leaves) == option else None

    def present() -> list[Value]:
        return build.node("Optional", [output.value], [found]).outputs

    def absent() -> list[Value]:
        return build.node("Optional", [], [found], type=output.type.proto()).outputs

    (value,) = build.branch(tag.value.equals(option), present, absent, types=[found])
    return Output(output.name, value, found, expected)


def _is_setting(whole: specs.Spec, part: specs.Spec) -> bool:
    """An object's attribute such as a device, a dtype or a class, which no output can hold."""
    in_object = isinstance(whole, specs.Record) and whole.container == "object"
    return (
        in_object
        and isinstance(part, specs.Constant)
        and not isinstance(part.value, (*specs.LITERALS, enum.Enum))
    )


class Results:
    """Builds a model's outputs from the leaves of the program's result."""

    def __init__(self, low: Lowering, leaves: Sequence[SSAValue], samples: Samples) -> None:
        self._low = low
        self._leaves = leaves
        self._samples = samples

    def outputs(self, spec: specs.Spec) -> list[Output]:
        return list(self._outputs(spec, _Place(RESULT, 0)))

    def _leaf(self, place: _Place) -> Output:
        leaf = self._leaves[place.position]
        return leaf_output(self._low, place.name, leaf, place.position, place.cells)

    def _outputs(self, spec: specs.Spec, place: _Place) -> Iterator[Output]:
        match spec:
            case specs.Number() | specs.Tensor():
                yield self._leaf(place)
            case specs.Never() if place.in_list:
                yield self._leaf(place)
            case specs.Never() | specs.Constant(value=None) if not place.in_list:
                return
            case specs.Constant(value=bool() | int() | float() | str()) if not place.in_list:
                constant = self._low.build.constant(spec.value)
                yield Output(place.name, constant, constant.type, lambda _: constant.array, True)
            case specs.Text() if (codes := self._leaf(place).value.array) is not None:
                yield from self._outputs(specs.Constant(decode_text(codes)), place)
            case specs.Cell() if not place.in_list:
                yield from self._outputs(spec.item, replace(place, cells=place.cells + 1))
            case specs.Union():
                yield from self._union(spec, place)
            case specs.List() if spec.cls == TUPLE and not place.in_list:
                yield from self._tuple_of_any_length(spec, place)
            case specs.List():
                yield from self._outputs(spec.item, replace(place, in_list=True))
            case specs.Record(container="list") if not place.in_list:
                yield from self._fixed_list(spec, place)
            case specs.Record(container="list", fields=[specs.Number() as first, *others]) if all(
                other == first for other in others
            ):
                yield from self._rows(spec, place)
            case specs.Record(container="object") if wrapped_containers.is_dict_subclass(
                spec.cls.resolve()
            ):
                yield from self._outputs(spec.fields[0], place)
            case specs.Tuple() | specs.Complex() | specs.Record(container="object" | "dict"):
                yield from self._parts(spec, place)
            case _:
                raise Inexpressible(
                    f"an ONNX model cannot return {spec}{' in a list' * place.in_list}",
                    "Return tensors and numbers, or tuples, lists and dicts of them.",
                )

    def _parts(self, spec: specs.Spec, place: _Place) -> Iterator[Output]:
        for key, part, position in placed(spec, place.position):
            if _is_setting(spec, part):
                continue
            is_own_name = place.name == RESULT and isinstance(key, str) and key
            name = key if is_own_name else f"{place.name}.{key}"
            yield from self._outputs(part, replace(place, name=name, position=position))

    def _fixed_list(self, spec: specs.Record, place: _Place) -> Iterator[Output]:
        items, build = list(self._parts(spec, place)), self._low.build
        names = [f"{place.name}.{key}" for key, _ in parts_of(spec)]
        is_nested = any(item.type.sequence or item.type.optional for item in items)
        if is_nested or names != [item.name for item in items]:
            yield from items
            return
        kinds = {(item.type.dtype, item.is_number) for item in items} or {("int64", True)}
        if len(kinds) > 1 or ("str", True) in kinds:
            raise Inexpressible(
                f"an ONNX list holds numbers or tensors of one dtype, but the result has {spec}",
                "Return a tuple instead.",
            )
        ((dtype, are_numbers),) = kinds
        found = Type(dtype, (len(items),)) if are_numbers else Type(dtype, sequence=True)
        value = list_of(build, [item.value for item in items], found)
        yield Output(place.name, value, found, lambda leaves: [i.expected(leaves) for i in items])

    def _rows(self, spec: specs.Record, place: _Place) -> Iterator[Output]:
        """A list of equally long lists of numbers, which the graph holds column by column."""
        columns = list(self._parts(spec, place))
        if columns[0].type.sequence:
            raise Inexpressible(f"an ONNX model cannot return nested lists of {spec}")
        table = self._low.build.concat([column.value.unsqueeze(1) for column in columns], 1)

        def expected(leaves: Sequence[Any]) -> Any:
            return [list(row) for row in zip(*(c.expected(leaves) for c in columns), strict=True)]

        found = Type(columns[0].type.dtype, (len(columns),), sequence=True)
        yield Output(place.name, as_sequence(table), found, expected)

    def _seen(self, place: _Place) -> list[Any]:
        """The leaf at this place, in the examples that have one."""
        found = []
        for leaves in self._samples():
            tags = [(leaves[position], option) for position, option in place.choices]
            if all(isinstance(tag, list) or tag == option for tag, option in tags):
                found.append(leaves[place.position])
        return found

    def _expect(self, holds: Value, place: _Place, what: str) -> None:
        for position, option in place.choices if not place.in_list else ():
            tag = self._leaf(replace(place, position=position)).value
            holds = holds | ~tag.equals(option)
        self._low.require(holds, f"TypeError: {place.name} is not {what}")
        assert self._low.build.origin is not None
        warn_at(
            self._low.build.origin,
            f"an ONNX output has one type, so the run will fail when {place.name} is not {what}",
        )

    def _tuple_of_any_length(self, spec: specs.List, place: _Place) -> Iterator[Output]:
        columns = list(self._outputs(spec.item, replace(place, in_list=True)))
        lengths = {len(column) for column in self._seen(place)} if not place.cells else set()
        if len(lengths) != 1 or len(columns) != 1:
            yield from columns
            return
        (length,), (column,) = lengths, columns
        self._expect(length_of(column.value).equals(length), place, f"a tuple of {length}")
        yield from (_item_output(column, index) for index in range(length))

    def _choose(self, spec: specs.Union, candidates: Sequence[int], place: _Place) -> int:
        """The one option that the examples give, or else the last tensor, or the last of all."""
        if len(candidates) == 1:
            return candidates[0]
        seen = set(_flattened(self._seen(place))) & set(candidates)
        if len(seen) > 1:
            raise Inexpressible(
                f"an ONNX output has one type, but {place.name} is {spec} in the examples",
                "Convert it to one type before it is returned.",
            )
        ranked = sorted(candidates, key=lambda at: isinstance(spec.options[at], specs.Tensor))
        return seen.pop() if seen else ranked[-1]

    def _union(self, spec: specs.Union, place: _Place) -> Iterator[Output]:
        tag, options = self._leaf(place).value, spec.options
        absent = options.index(specs.NONE) if specs.NONE in options else None
        candidates = [at for at in range(len(options)) if at != absent]
        chosen = self._choose(spec, candidates, place)
        position = place.position + 1 + len(specs.leaves_of(options[:chosen]))
        inner = replace(
            place, position=position, choices=(*place.choices, (place.position, chosen))
        )
        outputs = list(self._outputs(options[chosen], inner))
        if place.in_list:
            if tag.type.sequence:
                raise Inexpressible(f"an ONNX model cannot return nested lists of {spec}")
            holds = all_in_range(tag, tag.like(chosen), tag.like(chosen + 1))
            self._expect(holds, place, f"a list of {options[chosen]}")
        elif len(candidates) > 1:
            holds = (
                tag.equals(chosen) if absent is None else tag.equals(chosen) | tag.equals(absent)
            )
            self._expect(holds, place, str(options[chosen]))
        if absent is None or place.in_list:
            yield from outputs
        elif any(output.type.optional for output in outputs):
            raise Inexpressible(f"ONNX has no optionals inside optionals, as in {spec}")
        else:
            yield from (made_optional(output, self._leaf(place), chosen) for output in outputs)


def _item_output(column: Output, index: int) -> Output:
    found = Type(column.type.dtype, column.type.dims if column.type.sequence else ())
    value = item_of(column.value, column.value.build.constant(index, "int64"))
    return Output(
        f"{column.name}.{index}", value, found, lambda leaves: column.expected(leaves)[index]
    )


def _flattened(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flattened(value) if isinstance(value, list) else [value]
