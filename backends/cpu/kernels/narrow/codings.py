"""How each kind of narrow product lays out its operands in int32 words, and multiplies them.

A *line* of a weight's panel has a word for each of 16 columns: 2, 4 or 8 items of the summed axis.
The other operand is laid out to suit the target's instructions, in *steps*. A step is a line's
worth of items, or else a whole group, which ends with its scale and the start of its sum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tensorscript.backends.cpu.kernels.narrow import instructions
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Value
from tensorscript.ir.ops import GROUP


def _same(words: Value) -> Value:
    return words


@dataclass(frozen=True)
class Coding:
    """One kind of narrow product, on one kind of target.

    Attributes:
        bits: of a weight.
        items: the dtype in which the other operand is kept.
        parts: for each word that the other operand has for a line, what it is multiplied by.
            With two, the first word has the items at even positions.
        add: the instruction, from the sum, the other operand's word and that part.
        sums: the dtype of the instruction's sums.
        is_scaled: whether the items come in groups, with scales.
        excess: by how much a part's items exceed the weights that they stand for.
        finish: makes plain sums of a group's, if the instruction's are not.
    """

    name: str
    bits: int
    items: str
    parts: tuple[Callable[[Value], Value], ...]
    add: Callable[[Value, Value, Value], Value]
    sums: str = "int32"
    is_scaled: bool = False
    excess: int = 0
    finish: Callable[[Value], Value] | None = None

    @property
    def dtype(self) -> str:
        """That of the product."""
        return "float32" if self.is_scaled else self.sums

    @property
    def line_items(self) -> int:
        return 32 // self.bits

    @property
    def step_items(self) -> int:
        return GROUP if self.is_scaled else self.line_items

    @property
    def step_lines(self) -> int:
        return self.step_items // self.line_items

    @property
    def step_words(self) -> int:
        return self.step_lines * len(self.parts) + 2 * self.is_scaled

    def steps(self, items: int) -> int:
        return -(-items // self.step_items)


def _masked(shift: int, mask: int) -> Callable[[Value], Value]:
    return lambda words: (words.bitcast("uint32") >> shift & mask).bitcast("int32")


def _signed_bytes(shift: int) -> Callable[[Value], Value]:
    return lambda words: (words.bitcast("int16") << shift >> 8).bitcast("int32")


def _high_bytes(words: Value) -> Value:
    return (words.bitcast("uint16") >> 8).bitcast("int32")


HALVES = (lambda words: words << 16, _masked(0, 0xFFFF0000))
_NIBBLES = _masked(0, 0x0F0F0F0F), _masked(4, 0x0F0F0F0F)
_FLIPPED = (lambda words: words ^ 0x80808080,)
PAIRS = Coding("bfloat16 pairs", 16, "bfloat16", (_same,), instructions.bfloat16_pairs, "float32")
_INT8 = Coding(
    "int8 vnni", 8, "int8", (_same,), instructions.signed_by_unsigned, "int32", True, 128
)
_INT4 = replace(_INT8, name="int4 vnni", bits=4, parts=_NIBBLES, excess=8)
_WIDENED = Coding("x86", 8, "int16", (_signed_bytes(8), _signed_bytes(0)), instructions.short_pairs)

# For each kind, its codings from the best down, each after the feature that it needs.
# The first three are the precisions. A live weight is not a constant. The exact ones have int8
# weights.
_CHOICES: dict[str, dict[str, Coding]] = {
    "bfloat16": {
        "avx512bf16": PAIRS,
        "": Coding("bfloat16 widened", 16, "float32", HALVES, instructions.floats, "float32"),
    },
    "int8": {
        "avx512vnni": _INT8,
        "sse2": replace(
            _INT8,
            name="int8 widened",
            items="int16",
            parts=(_masked(0, 0x00FF00FF), _high_bytes),
            add=instructions.short_pairs,
        ),
        "neon": replace(
            _INT8, name="int8 arm", parts=_FLIPPED, add=instructions.signed_quads, excess=0
        ),
    },
    "int4": {
        "avx512vnni": _INT4,
        "sse2": replace(
            _INT4,
            name="int4 halves",
            add=instructions.bytes_by_nibbles,
            finish=instructions.joined_halves,
        ),
        "neon": replace(_INT4, name="int4 arm", add=instructions.signed_quads),
    },
    "live bfloat16": {
        "avx512bf16": PAIRS,
        "": replace(PAIRS, name="bfloat16 widened pairs", add=instructions.widened_pairs),
    },
    "exact uint8": {
        "avx512vnni": Coding("uint8 vnni", 8, "uint8", (_same,), instructions.unsigned_by_signed),
        "sse2": replace(_WIDENED, name="exact uint8 widened"),
        "neon": Coding("exact uint8 arm", 8, "uint8", (_same,), instructions.mixed_quads),
    },
    "exact int8": {
        "sse2": replace(_WIDENED, name="exact int8 widened"),
        "neon": Coding("exact int8 arm", 8, "int8", (_same,), instructions.signed_quads),
    },
}
CODINGS = {coding.name: coding for choices in _CHOICES.values() for coding in choices.values()}


def coding_for(kind: str, target: tir.Target) -> Coding:
    usable = target.features | target.extensions | {""}
    return next(coding for feature, coding in _CHOICES[kind].items() if feature in usable)
