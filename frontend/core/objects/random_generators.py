"""The libraries' random generators as the evaluator holds them, and the draws that they share."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np
from xdsl.dialects.builtin import UnitAttr

from tensorscript.frontend.core.state.live_objects import LIFTERS
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import CROSSING_BUNDLES, Bundle, Value, type_name
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.numbers import BoolLike, IntLike, NumberLike
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor, elementwise, emit, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.generator_states import family_of, global_generator
from tensorscript.ir.objects.generators import CLASSES, Family, word_count
from tensorscript.ir.ops.random import OTHER_NUMBERS
from tensorscript.ir.signature import specs

T = TypeVar("T")

# What a PyTorch operator was given as `generator=`, while it is compiled.
GIVEN_GENERATOR: ContextVar[object] = ContextVar("given_generator", default=None)
_IS_OWN_ALGORITHM = ContextVar("is_own_algorithm", default=False)


@dataclass(frozen=True, eq=False)
class RandomGenerator(Bundle):
    """A staged random generator: its words, which draws write. Each library has a subclass."""

    FAMILY: ClassVar[Family]
    words: Tensor

    def __init_subclass__(cls) -> None:
        cls.CROSSES_AS = CLASSES[cls.FAMILY]
        super().__init_subclass__()
        LIFTERS[cls.STANDS_FOR] = _lifted

    @classmethod
    def blank(cls) -> Self:
        """A new generator, which has yet to be seeded."""
        return cls(prims.full([word_count(cls.FAMILY)], 0, "uint32", "array"))

    @classmethod
    def seeded(cls, key: Tensor | None) -> Self:
        made = cls.blank()
        made.seed(key)
        return made

    @classmethod
    def of(cls, value: object) -> Self:
        """The generator that the program gave. None is the library's global one."""
        found = session().outside.lift(global_generator(cls.FAMILY)) if value is None else value
        if not isinstance(found, cls):
            name = cls.STANDS_FOR.__name__
            raise CompileError(
                f"compiled code cannot draw from this {type_name(found)}",
                f"Use a plain `{name}` on the CPU, and no subclass of it.",
            )
        return found

    def copied(self, *, deep: bool) -> Self:
        if not deep and self.FAMILY in ("numpy", "generator"):
            raise CompileError(
                "a shallow copy of a NumPy generator is not supported", "Use `copy.deepcopy`."
            )
        return type(self)(prims.copy(self.words))

    def seed(self, key: Tensor | None) -> None:
        """Restart the generator from a key, as `ts.seed_generator` describes."""
        keys = () if key is None else (key.value,)
        stage().builder.add(ops.SeedGeneratorOp, self.words.value, *keys, family=self.FAMILY)

    def _emit(
        self, cls: type[ops.DrawingOp], *operands: Tensor | NumberLike, dtype: str, **settings: str
    ) -> Tensor:
        kind: Kind = "torch" if self.FAMILY == "torch" else "array"
        drawn = emit(
            cls, self.words, *operands, dtype=dtype, kind=kind, family=self.FAMILY, **settings
        )
        if _IS_OWN_ALGORITHM.get():
            assert isinstance(drawn.value.owner, cls)
            drawn.value.owner.attributes[OTHER_NUMBERS] = UnitAttr()
        return drawn

    def _sizes(self, shape: Sequence[IntLike]) -> list[IntLike]:
        return prims.checked_sizes(shape, RuntimeError if self.FAMILY == "torch" else ValueError)

    def draw(self, distribution: str, shape: Sequence[IntLike], dtype: str = "float64") -> Tensor:
        return self._emit(ops.DrawOp, *self._sizes(shape), dtype=dtype, distribution=distribution)

    def integers(self, highest: Tensor, shape: Sequence[IntLike], dtype: str = "uint64") -> Tensor:
        """Draw integers from 0 up to and including `highest`, which has rank 0 or this shape."""
        sizes = () if highest.ndim else self._sizes(shape)
        return self._emit(ops.DrawIntegersOp, prims.cast(highest, "uint64"), *sizes, dtype=dtype)

    def positions(self, count: IntLike, shape: Sequence[IntLike]) -> Tensor:
        """Draw int64 positions below `count`."""
        return prims.cast(self.integers(scalar(count - 1, "uint64"), shape), "int64")

    def permutation(self, length: IntLike) -> Tensor:
        return self._emit(ops.DrawPermutationOp, *self._sizes([length]), dtype="int64")

    def sample(self, population: IntLike, count: IntLike, shuffle: BoolLike) -> Tensor:
        return self._emit(ops.DrawSampleOp, population, count, shuffle, dtype="int64")


def _lifted(value: object) -> Value:
    """A global generator is an operation's result. Any other one from outside is state."""
    family, here = family_of(value), session()
    if family is None:
        return value
    if value is global_generator(family):
        op = ops.GlobalGeneratorOp.inferred([], family=family)
        cls = CROSSING_BUNDLES[CLASSES[family]]
        assert issubclass(cls, RandomGenerator)
        return cls(here.outside.at_root(op))
    here.outside.make_state(value)
    # Recursive functions take one more argument.
    here.speculation.recursions = dict.fromkeys(
        here.speculation.recursions, (specs.NEVER, specs.NEVER)
    )
    raise Restart(None)


def _in_state() -> list[object]:
    held = (entry.fixed for entry in session().speculation.state.values())
    return [value for value in held if family_of(value) is not None]


def handed_down() -> tuple[Value, ...]:
    """The generators among the state, which a recursive function takes as arguments."""
    return tuple(map(session().outside.lift, _in_state()))


def receive(generators: Sequence[Value]) -> None:
    for value, generator in zip(_in_state(), generators, strict=True):
        session().outside.bind(value, generator)


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def drawing_from(generator: object) -> AbstractContextManager[None]:
    return _setting(GIVEN_GENERATOR, generator)


def own_algorithm(is_own: bool = True) -> AbstractContextManager[None]:
    """Mark the draws inside as having the library's distribution, but other numbers."""
    return _setting(_IS_OWN_ALGORITHM, is_own or _IS_OWN_ALGORITHM.get())


def key_of_number(number: int) -> Tensor:
    """A seed key: the 32-bit words of an int that is not negative, lowest first, at least one."""
    words = [number >> shift & 2**32 - 1 for shift in range(0, number.bit_length() or 1, 32)]
    return prims.constant(np.array(words, np.uint32))


def key_of_array(numbers: Tensor) -> Tensor:
    """A seed key: the words of each item in turn."""
    shifts = prims.constant(np.array([0, 32], np.uint64))
    wide = prims.unsqueeze(prims.flatten(prims.cast(numbers, "uint64")), 1)
    shifted = elementwise(ops.ShiftRightOp, wide, shifts)
    needed = prims.nonzero(prims.flatten((shifted != 0) | (shifts == 0)))
    return prims.gather(prims.flatten(prims.cast(shifted, "uint32")), [needed], checked=False)
