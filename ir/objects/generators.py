"""The libraries' random generators as a graph holds them: a vector of uint32 words.

A generator's *family* says whose algorithms draw from it. "generator" is NumPy's `Generator`,
over PCG64. The others are over the Mersenne Twister, and "numpy" is `RandomState`.
"""

import enum
from typing import Literal

from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef

Family = Literal["python", "numpy", "generator", "torch"]

CLASSES: dict[Family, ClassRef] = {
    "python": ClassRef("random:Random"),
    "numpy": ClassRef("numpy.random.mtrand:RandomState"),
    "generator": ClassRef("numpy.random._generator:Generator"),
    "torch": ClassRef("torch._C:Generator"),
}
# The families whose library has a global generator.
GLOBAL_FAMILIES: tuple[Family, ...] = ("python", "numpy", "torch")
# The family of each global generator, by its name. Numba has two of its own.
GLOBAL_GENERATORS: dict[str, Family] = {
    **{family: family for family in GLOBAL_FAMILIES},
    "numba_python": "python",
    "numba_numpy": "numpy",
}
FAMILIES: dict[ClassRef, Family] = {cls: family for family, cls in CLASSES.items()}
KEY_WORDS = 624
# PyTorch makes normal numbers in blocks of this many, and takes 64 bits for a range this wide.
TORCH_BLOCK, TORCH_WIDE_RANGE = 16, 2**28
TORCH_LONG_PERMUTATION = (2**32 - 1) // 20  # from here on, it takes 64 bits for each step


class Twister(enum.IntEnum):
    """The positions of the words that follow a Mersenne Twister's key."""

    POSITION = KEY_WORDS  # from 624 on, the key is used up. PyTorch's is 625 once it is seeded
    HAS_SPARE = 625
    SPARE = 626  # a double: the second of a pair of normal numbers
    SEED = 628  # 64 bits, for PyTorch's `initial_seed`
    WORDS = 630


class Pcg(enum.IntEnum):
    """The positions of a PCG64's words. Its numbers of 128 bits start at their low end."""

    STATE = 0
    INCREMENT = 4
    HAS_SPARE = 8
    SPARE = 9  # the upper half of the last 64 bits
    WORDS = 10


def word_count(family: Family) -> int:
    return int(Pcg.WORDS if family == "generator" else Twister.WORDS)


def generator_spec(family: Family) -> specs.Tuple:
    return specs.Tuple((specs.Tensor("array", "uint32", (word_count(family),)),), CLASSES[family])


def family_in(spec: specs.Spec) -> Family | None:
    """The family, if this is the spec of a generator."""
    return FAMILIES.get(spec.cls) if isinstance(spec, specs.Tuple) else None
