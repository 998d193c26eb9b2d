"""Operations that draw from a library's random generator, with that library's algorithms.

Each takes the generator's words (see `ir/objects/generators.py`) first, and advances them in place.
"""

from collections.abc import Sequence
from typing import ClassVar, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def

from tensorscript.ir.objects.generators import CLASSES, GLOBAL_GENERATORS, Family, word_count
from tensorscript.ir.ops.base import EffectOp, Size, Sizes, TensorOp, require
from tensorscript.ir.ops.effects import RandomOp
from tensorscript.ir.types import BoolType, IntType, TensorType, dims_of, dtype_of

# The attribute of a draw that serves another algorithm than the library's.
OTHER_NUMBERS = "other_numbers"
_FLOATS = ("float32", "float64")
# The dtypes that each family draws, by distribution.
_DISTRIBUTIONS: dict[Family, dict[str, tuple[str, ...]]] = {
    "python": {"bits": ("uint32",), "uniform": ("float64",), "normal": ("float64",)},
    "numpy": {"uniform": ("float64",), "normal": ("float64",)},
    "generator": {"uniform": _FLOATS, "normal": _FLOATS, "exponential": _FLOATS},
    "torch": {"uniform": _FLOATS, "normal": _FLOATS, "serial_normal": ("float64",)},
}


def family_of(op: "DrawingOp | SeedGeneratorOp | GlobalGeneratorOp") -> Family:
    return cast(Family, op.family.data)


def gives_other_numbers(root: Operation) -> bool:
    """Whether some draw under `root` has the library's distribution, but not its very numbers."""
    return any(
        isinstance(op, RandomOp)
        or OTHER_NUMBERS in op.attributes
        or (isinstance(op, SeedGeneratorOp) and not op.keys)
        for op in root.walk()
    )


def global_generators(root: Operation) -> list[str]:
    """The names of the global generators that are used under `root`."""
    return sorted({op.generator for op in root.walk() if isinstance(op, GlobalGeneratorOp)})


def _require_state(state: SSAValue, family: Family) -> None:
    require(family in CLASSES, "unknown family of generators")
    fits = dtype_of(state) == "uint32" and dims_of(state) == (word_count(family),)
    require(fits, f"the state must be {word_count(family)} words of uint32")


@irdl_op_definition
class GlobalGeneratorOp(TensorOp):
    """The words of a library's global generator, which last from call to call.

    Its results share their memory, though they count as fresh. Only ordered operations touch them.
    A `library` names another that has a generator of this family, such as "numba".
    """

    name = "ts.global_generator"
    ORDERED: ClassVar[bool] = True
    family = prop_def(StringAttr)
    library = opt_prop_def(StringAttr)

    @property
    def generator(self) -> str:
        """Its name among `GLOBAL_GENERATORS`."""
        return f"{self.library.data}_{self.family.data}" if self.library else self.family.data

    def result_dtype(self) -> str:
        return "uint32"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [word_count(family_of(self))]

    def verify_operands(self) -> None:
        is_known = GLOBAL_GENERATORS.get(self.generator) == self.family.data
        require(is_known, "this family has no global generator")


@irdl_op_definition
class SeedGeneratorOp(EffectOp):
    """Restart a generator from a key, or without one from the system's entropy.

    The key is a uint64 of rank 0 for a Mersenne Twister's plain seeding. A vector of uint32 is
    for its seeding by an array, or for NumPy's `SeedSequence`.
    """

    name = "ts.seed_generator"
    WRITES: ClassVar[bool] = True
    ORDERED: ClassVar[bool] = True
    state = operand_def(TensorType)
    keys = var_operand_def(TensorType)
    family = prop_def(StringAttr)

    def verify_(self) -> None:
        _require_state(self.state, family_of(self))
        found = [(dtype_of(key), len(dims_of(key))) for key in self.keys]
        is_plain = found == [("uint64", 0)] and self.family.data in ("numpy", "torch")
        is_array = found == [("uint32", 1)] and self.family.data != "torch"
        require(not found or is_plain or is_array, "this key does not seed this family")


class DrawingOp(TensorOp):
    """An operation whose result is drawn from a generator."""

    WRITES: ClassVar[bool] = True
    ORDERED: ClassVar[bool] = True
    family = prop_def(StringAttr)

    def result_dtype(self) -> str | None:
        return None

    def verify_(self) -> None:
        _require_state(self.operands[0], family_of(self))
        super().verify_()


@irdl_op_definition
class DrawOp(DrawingOp):
    """Raw "bits", or floats that are "uniform" on [0, 1), standard "normal" or "exponential".

    "serial_normal" is PyTorch's way for a few numbers, whatever their count.
    """

    name = "ts.draw"
    state = operand_def(TensorType)
    sizes = var_operand_def(IntType)
    distribution = prop_def(StringAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(size) for size in self.sizes]

    def verify_operands(self) -> None:
        dtypes = _DISTRIBUTIONS[family_of(self)].get(self.distribution.data, ())
        require(dtype_of(self.result) in dtypes, "this family does not draw such numbers")


@irdl_op_definition
class DrawIntegersOp(DrawingOp):
    """Unsigned integers from 0 up to and including `highest`, which the result's dtype holds.

    `highest` is uint64, of rank 0. For NumPy's families it may give the shape instead of `sizes`,
    and the dtype may be a narrow one, of which they take several numbers from one word.
    """

    name = "ts.draw_integers"
    state = operand_def(TensorType)
    highest = operand_def(TensorType)
    sizes = var_operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.highest) or [sizes.number(size) for size in self.sizes]

    def verify_operands(self) -> None:
        is_numpy = self.family.data in ("numpy", "generator")
        dtypes = ("bool", "uint8", "uint16", "uint64") if is_numpy else ("uint64",)
        require(dtype_of(self.result) in dtypes, "this family does not draw such integers")
        require(dtype_of(self.highest) == "uint64", "the highest values must be uint64")
        is_shaped = is_numpy and not self.sizes
        require(is_shaped or not dims_of(self.highest), "the highest value must have rank 0")


@irdl_op_definition
class DrawPermutationOp(DrawingOp):
    """The positions below `length`, in the order in which the library shuffles them."""

    name = "ts.draw_permutation"
    state = operand_def(TensorType)
    length = operand_def(IntType)

    def result_dtype(self) -> str:
        return "int64"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(self.length)]

    def verify_operands(self) -> None:
        require(self.family.data != "python", "this family does not draw permutations")


@irdl_op_definition
class DrawSampleOp(DrawingOp):
    """`count` distinct positions below `population`, as `Generator.choice` takes them."""

    name = "ts.draw_sample"
    state = operand_def(TensorType)
    population = operand_def(IntType)
    count = operand_def(IntType)
    shuffle = operand_def(BoolType)

    def result_dtype(self) -> str:
        return "int64"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(self.count)]

    def verify_operands(self) -> None:
        require(self.family.data == "generator", "only a NumPy Generator draws a sample")
