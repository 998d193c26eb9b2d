"""Prints the body of a function, with short expressions written where they are used."""

import builtins
import json
import keyword
from collections.abc import Iterable, Sequence

from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.export.python.expressions import (
    Expression,
    Speller,
    filling_of,
    literal,
    prim_name,
)
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX
from tensorscript.ir.edit.structure import body_of, terminator
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.exceptions import is_raise_statement
from tensorscript.ir.signature.spec_json import from_json
from tensorscript.ir.text.info import identifier
from tensorscript.ir.types import BOOL, FLOAT, INT
from tensorscript.passes.sizes import SizeAnalysis

_LONGEST_INLINED = 44
_RESERVED = {*keyword.kwlist, *vars(builtins), "np", "torch", "prim"}
_UNDEFINED_NUMBERS: dict[Attribute, float] = {BOOL: False, INT: 0, FLOAT: 0.0}


class Names:
    """Hands out Python names, each once in the whole source."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)
        self._counts: dict[str, int] = {}

    def take(self, name: str) -> str:
        self._taken.add(name)
        return name

    def new(self, wanted: str) -> str:
        name = stem = identifier(wanted)
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        return self.take(name)


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


def _is_statement(op: Operation) -> bool:
    """Whether an expression could not wait until after it."""
    return not isinstance(op, ops.ValueOp | ops.CompositeOp) or op.ORDERED


class Printer:
    """Prints the statements of one function.

    `known` has the expressions of the arguments and of the constant tensors.
    """

    def __init__(
        self, library: str, sizes: SizeAnalysis, names: Names, callees: dict[str, str]
    ) -> None:
        self.known: dict[SSAValue, Expression] = {}
        self._names, self._callees = names, callees
        self._speller = Speller(library, sizes, self.known.__getitem__)

    def texts(self, values: Iterable[SSAValue]) -> list[str]:
        return [self.known[value].text for value in values]

    def name(self, value: SSAValue, default: str) -> str:
        name = self._names.new(value.name_hint or default)
        self.known[value] = Expression(name)
        return name

    def block(self, block: Block) -> list[str]:
        """Print all of a block but its terminator."""
        stretches, count = {}, 0
        for op in block.ops:
            stretches[op] = count
            count += _is_statement(op)
        lines = []
        for op in body_of(block):
            assert isinstance(op, ops.Op)
            if _is_statement(op):
                lines += self._statement(op)
            elif op.results[0] not in self.known:
                lines += self._value(op, stretches)
        return lines

    def _value(self, op: ops.Op, stretches: dict[Operation, int]) -> list[str]:
        result = op.results[0]
        number = _UNDEFINED_NUMBERS.get(result.type) if isinstance(op, ops.UndefinedOp) else None
        number = ops.constant_number(result) if number is None else number
        if number is not None:
            self.known[result] = literal(number)
            return []
        expression, user = self._speller.expression(op), result.get_user_of_unique_use()
        is_next = user is not None and stretches.get(user) == stretches[op]
        if filling_of(result) is not None or (
            is_next and len(expression.text) <= _LONGEST_INLINED and not result.name_hint
        ):
            self.known[result] = expression
            return []
        default = op.function.data if isinstance(op, ops.CompositeOp) else prim_name(op)
        return [f"{self.name(result, default)} = {expression.text}"]

    def _statement(self, op: ops.Op) -> list[str]:
        if isinstance(op, ops.IfOp):
            return self._branch(op)
        if isinstance(op, ops.LoopOp):
            return self._loop(op)
        if isinstance(op, ops.CheckOp):
            return self._check(op)
        operands = self.texts(op.operands)
        if isinstance(op, ops.AppendOp):
            return [f"{self.known[op.target]}.append({operands[1]})"]
        if isinstance(op, ops.SetOp):
            return [f"{self.known[op.target]}[{operands[1]}] = {operands[2]}"]
        if isinstance(op, ops.CallOp):
            call = f"{self._callees[op.callee.data]}({', '.join(operands)})"
        else:
            call = self._speller.expression(op).text
        targets = [self.name(result, prim_name(op)) for result in op.results]
        return [f"{', '.join(targets)} = {call}" if targets else call]

    def _check(self, op: ops.CheckOp) -> list[str]:
        error, message, condition = op.error.data, op.message.data, self.known[op.condition]
        if (raised := _plain_raise(op)) is not None:
            if ops.constant_number(op.condition) is False:
                return [raised]
            negated = condition.text.startswith("not ") and isinstance(
                op.condition.owner, ops.NotOp
            )
            return [f"if {condition.text[4:] if negated else f'not {condition}'}:", f"    {raised}"]
        arguments = [condition.text, json.dumps(error), repr(message), *self.texts(op.details)]
        return [f"prim.check({', '.join(arguments)})"]

    def _assignment(self, targets: Sequence[str], values: Iterable[SSAValue]) -> list[str]:
        pairs = [
            pair for pair in zip(targets, self.texts(values), strict=True) if pair[0] != pair[1]
        ]
        return [" = ".join(", ".join(side) for side in zip(*pairs, strict=True))] if pairs else []

    def _branch(self, op: ops.IfOp) -> list[str]:
        targets = [self.name(result, "chosen") for result in op.results]
        then, otherwise = (
            [*self.block(region.block), *self._assignment(targets, ops.yielded(region))]
            for region in op.regions
        )
        lines = [f"if {self.known[op.condition].text}:", *_indented(then)]
        return [*lines, "else:", *_indented(otherwise)] if otherwise else lines

    def _loop(self, op: ops.LoopOp) -> list[str]:
        trip, *carried = op.body.block.args
        targets, first = [self.name(value, "carried") for value in carried], list(op.initial)
        go, *following = terminator(op.body.block).operands
        counter = self.name(trip, "i") if trip.uses else "_"
        heading = [f"for {counter} in range({self.known[op.trips].text}):"]
        if not (ops.constant_number(op.go) and ops.constant_number(go)):
            going = self._names.new("going")
            targets, first, following = [*targets, going], [*first, op.go], [*following, go]
            if ops.constant_number(op.trips) == INT_MAX and not trip.uses:
                heading = [f"while {going}:"]
            else:
                heading += [f"    if not {going}:", "        break"]
        lines = [*self._assignment(targets, first), *heading]
        lines += _indented([*self.block(op.body.block), *self._assignment(targets, following)])
        self.known.update(zip(op.results, map(self.known.__getitem__, carried), strict=True))
        return lines


def _plain_raise(op: ops.CheckOp) -> str | None:
    """The `raise` statement for a built-in exception whose arguments are constants."""
    error, message = op.error.data, op.message.data
    if op.details or not (error.startswith("builtins:") or error in vars(builtins)):
        return None
    if not is_raise_statement(error):
        return f"raise {error}({message.format()!r})"
    arguments, attributes = from_json(json.loads(message)).items
    plain = all(isinstance(a, specs.Constant) and isinstance(a.value, str) for a in arguments.items)
    if not plain or getattr(attributes, "keys", True):
        return None
    name = error.split()[0].removeprefix("builtins:")
    return f"raise {name}({', '.join(repr(argument.value) for argument in arguments.items)})"
