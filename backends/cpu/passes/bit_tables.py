"""Replaces a long chain of shifts and exclusive ors in a loop with look-ups in small tables.

In a CRC or a shift register, each bit of the result is the exclusive or of some bits of the
inputs. Most of those only move by one shift. The others lie in a few bytes, and a table gives the
whole effect of each byte. The chain's steps wait for each other, and the look-ups do not.
"""

import functools
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import INTEGERS, SIGNED
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import INT, NumberType, TensorType, dims_of, dtype_of
from tensorscript.passes.canonical.dce import remove_dead_code

_WIDTH = 64
_LEAST_XORS = 4
_STEPS_FOR_TABLE = 6  # of the chain, that repay one look-up
_LEAST_STEPS = 16
_CONVERSIONS = (ops.CastOp, ops.CopyOp, ops.FullOp, ops.ItemOp)

# Each bit of an int64, as the set of the bits whose exclusive or it is. In such a set, bit 0 stands
# for the constant 1, and then each input has 64.
Bits = list[int]


@dataclass(frozen=True)
class _Known:
    bits: Bits
    steps: int = 0  # of the longest chain behind it


def tabulate_bit_chains(graph: Graph) -> None:
    loops = [op for op in graph.module.walk() if isinstance(op, ops.LoopOp)]
    blocks = [loop.body.block for loop in loops]
    chosen = [it for it in blocks if sum(isinstance(op, ops.XorOp) for op in it.ops) >= _LEAST_XORS]
    if sum(_Chains(block).tabulate() for block in chosen):
        remove_dead_code(graph)


def _constant(number: int) -> Bits:
    return [number >> bit & 1 for bit in range(_WIDTH)]


def _number_of(bits: Bits) -> int | None:
    return None if max(bits) > 1 else sum(bit << place for place, bit in enumerate(bits))


def _narrowed(bits: Bits, dtype: str) -> Bits:
    width = 1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize
    return bits[:width] + [bits[width - 1] if dtype in SIGNED else 0] * (_WIDTH - width)


def _xor(first: Bits, second: Bits) -> Bits:
    return list(map(operator.xor, first, second))


def _and(first: Bits, second: Bits) -> Bits | None:
    pairs = list(zip(first, second, strict=True))
    return None if any(min(pair) > 1 for pair in pairs) else [a * b for a, b in pairs]


def _is_not_zero(bits: Bits) -> Bits | None:
    different = set(bits) - {0}
    return None if len(different) > 1 else [sum(different)] + [0] * (_WIDTH - 1)


def _product(bits: Bits, factor: int) -> Bits | None:
    if factor.bit_count() == 1:
        return ([0] * (factor.bit_length() - 1) + bits)[:_WIDTH]
    return None if any(bits[1:]) else [bits[0] * bit for bit in _constant(factor)]


def _combined(op: Operation, operands: Sequence[Bits]) -> Bits | None:
    """The bits of an operation's result, unless they are no exclusive ors."""
    first, last = operands[0], operands[-1]
    number, dtype = _number_of(last), dtype_of(op.operands[0])
    match op:
        case ops.XorOp():
            return _xor(first, last)
        case ops.NotOp():
            return _xor(first, _constant(-1))
        case ops.AndOp():
            return _and(first, last)
        case ops.OrOp() if (both := _and(first, last)) is not None:
            return _xor(_xor(first, last), both)
        case ops.NegOp():
            return _product(first, 2**_WIDTH - 1)
        case ops.MulOp() if number is not None:
            return _product(first, number)
        case ops.ShiftLeftOp() if number is not None and number < _WIDTH:
            return _product(first, 1 << number)
        case ops.ShiftRightOp() if number is not None and number < _WIDTH:
            return first[number:] + [first[-1] if dtype in SIGNED else 0] * number
        case ops.NeOp() | ops.EqOp() if (differs := _is_not_zero(_xor(first, last))) is not None:
            return _xor(differs, _constant(isinstance(op, ops.EqOp)))
        case ops.WhereOp() if (change := _number_of(_xor(operands[1], last))) is not None:
            return _xor(last, [first[0] * bit for bit in _constant(change)])
    if not isinstance(op, _CONVERSIONS):
        return None
    return _is_not_zero(first) if dtype_of(op.results[0]) == "bool" else first


def _is_whole(value: SSAValue) -> bool:
    is_scalar = isinstance(value.type, NumberType | TensorType) and not dims_of(value)
    return is_scalar and dtype_of(value) in ("bool", *INTEGERS)


def _fixed(value: SSAValue) -> int | None:
    """The constant that a number is, or that a tensor of one element always holds."""
    op = value.owner
    is_only_read = all(isinstance(use.operation, ops.ElementwiseOp) for use in value.uses)
    if isinstance(op, ops.FullOp) and is_only_read and _is_whole(op.value):
        return _fixed(op.value) if dtype_of(value) != "bool" else None
    if isinstance(op, ops.ConstantOp) and isinstance(value.type, TensorType):
        return int(op.array().item())
    number = ops.constant_number(value)
    return None if number is None else int(number)


class _Chains:
    """The integers of one block whose bits are exclusive ors, and the inputs of those."""

    def __init__(self, block: Block) -> None:
        self.known: dict[SSAValue, _Known] = {}
        self.inputs: list[SSAValue] = []
        self.links: set[Operation] = set()
        self.block = block

    def tabulate(self) -> int:
        """Replace the chains that repay it, and count them."""
        ends = []
        for op in self.block.ops:
            if op.regions or (isinstance(op, ops.Op) and op.WRITES):
                self.known.clear()  # an input may be an element, which this changes
            elif found := self._follow(op):
                self.known[op.results[0]] = found
                self.links.add(op)
                ends.append((op, found))
        ends = [(op, found) for op, found in ends if found.steps >= _LEAST_STEPS and self._ends(op)]
        return sum(self._replace(op, found) for op, found in reversed(ends))

    def _follow(self, op: Operation) -> _Known | None:
        if not isinstance(op, (ops.ElementwiseOp, *_CONVERSIONS)):
            return None
        if not all(map(_is_whole, (*op.operands, *op.results))):
            return None
        operands = list(map(self._bits_of, op.operands))
        if (bits := _combined(op, [it.bits for it in operands])) is None:
            return None
        steps = max(it.steps for it in operands) + (not isinstance(op, _CONVERSIONS))
        return _Known(_narrowed(bits, dtype_of(op.results[0])), steps)

    def _bits_of(self, value: SSAValue) -> _Known:
        if value not in self.known:
            if (number := _fixed(value)) is not None:
                bits = _constant(number)
            else:
                bits = [2 << len(self.inputs) * _WIDTH + bit for bit in range(_WIDTH)]
                self.inputs.append(value)
            self.known[value] = _Known(_narrowed(bits, dtype_of(value)))
        return self.known[value]

    def _ends(self, op: Operation) -> bool:
        """Whether the program needs its result for more than a later link or a test of overflow."""
        users = (use.operation for use in op.results[0].uses)
        return not all(user in self.links or isinstance(user, ops.OverflowsOp) for user in users)

    def _replace(self, op: Operation, found: _Known) -> bool:
        used = functools.reduce(operator.or_, found.bits) >> 1
        effects = [
            (value, _Effect.of(found.bits, number))
            for number, value in enumerate(self.inputs)
            if used >> number * _WIDTH & 2**_WIDTH - 1
        ]
        tables = sum(len(effect.tables) for _, effect in effects)
        if tables * _STEPS_FOR_TABLE > found.steps:
            return False
        build, result = Builder.before(op), op.results[0]
        terms = [build.operand(_signed(_number_of([bit & 1 for bit in found.bits]) or 0))]
        for value, effect in effects:
            terms += effect.terms(build, value)
        total = functools.reduce(functools.partial(build.value, ops.XorOp), terms)
        if isinstance(result.type, TensorType):
            total = build.value(ops.FullOp, total, dtype="int64", kind=result.type.kind)
        if total.type != result.type:
            total = build.add(ops.CastOp, total, types=[result.type])[0]
        result.replace_all_uses_with(total)
        structure.erase(op)
        return True


def _signed(number: int) -> int:
    return number - (number >> _WIDTH - 1 << _WIDTH)


@dataclass(frozen=True)
class _Effect:
    """What one input adds to a result: some bits that move alike, and tables for other bytes."""

    shift: int  # to the left
    mask: int  # of the moved bits
    tables: dict[int, list[int]]  # by the first bit of the byte

    @staticmethod
    def of(bits: Bits, number: int) -> "_Effect":
        columns = [
            sum((form >> 1 + number * _WIDTH + bit & 1) << place for place, form in enumerate(bits))
            for bit in range(_WIDTH)
        ]
        moves = {n: it.bit_length() - 1 - n for n, it in enumerate(columns) if it.bit_count() == 1}
        shift = max(counts := Counter(moves.values()), key=counts.__getitem__, default=0)
        moved = {bit for bit, move in moves.items() if move == shift}
        mask = sum(columns[bit] for bit in moved)
        # A sign bit that is only repeated needs no table.
        if shift < 0 and columns[-1] == (1 << _WIDTH) - (1 << _WIDTH - 1 + shift):
            moved, mask = moved | {_WIDTH - 1}, mask | columns[-1]
        tables = {}
        for first in range(0, _WIDTH, 8):
            table = [0]
            for bit in range(first, first + 8):
                table += [entry ^ (0 if bit in moved else columns[bit]) for entry in table]
            if any(table):
                tables[first] = table
        return _Effect(shift, mask, tables)

    def terms(self, build: Builder, value: SSAValue) -> list[SSAValue]:
        if isinstance(value.type, TensorType):
            value = build.value(ops.ItemOp, build.value(ops.CastOp, value, dtype="int64"))
        elif value.type != INT:
            value = build.value(ops.CastOp, value, dtype="int64")
        kind = ops.ShiftLeftOp if self.shift > 0 else ops.ShiftRightOp
        found = [
            build.value(ops.AndOp, build.value(kind, value, abs(self.shift)), _signed(self.mask))
        ]
        for first, table in self.tables.items():
            octet = build.value(ops.AndOp, build.value(ops.ShiftRightOp, value, first), 255)
            entries = build.array(np.array(table, "uint64").view("int64"))
            found.append(build.value(ops.ItemOp, build.value(ops.SelectOp, entries, octet, axis=0)))
        return found
