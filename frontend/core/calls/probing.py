"""Asks the installed NumPy or PyTorch which calls it rejects, by making them on small samples.

A stand-in checks sizes and values. Which types and ranks a function takes is the library's own
business, and changes with its version, so the library is asked:

- If it rejects every sample in the same words, which speak of types or ranks, the program
  raises the library's error.
- If a stand-in raises whatever the data, but the library takes a sample, the stand-in lacks that
  case. The program then meets a limit, which it cannot catch.
"""

import contextlib
import math
import operator
import re
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tensorscript.frontend.core.calls import saving, stand_ins
from tensorscript.frontend.core.calls.families import family_of
from tensorscript.frontend.core.control import tree
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import autocast, heap, limits
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Complex, ListObject, Value
from tensorscript.frontend.staging.exceptions import PathEnded, Raises
from tensorscript.frontend.staging.memory_notes import require_writable
from tensorscript.frontend.staging.numbers import BoolLike, Float, Int, IntLike, logical_not
from tensorscript.frontend.staging.packages import stands_in_for_tensors
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.signature.placement import is_for_gpu

# Every number above this is shrunk, as the sizes are.
_LARGEST_KEPT = 8
_MOST_ELEMENTS = 1 << 16
_LONGEST_SEQUENCE = 64
_TYPE_ERRORS = (TypeError, NotImplementedError, np.exceptions.AxisError)
_ABOUT_TYPES = re.compile(
    r"\bbool|\bcomplex\b|scalar type|floating.point|integral|u?int\d+ input|(expected|have) dtype"
    r"|\b\d-?d\b|\b(\d|one|two)-dimensional|too deep|too small depth|element with a sequence"
    r"|has no dimensions|same number of dimensions|dimension is \d, expected|not reorderable",
    re.IGNORECASE,
)
# A sample has plain strides and may be written, so it cannot show such an error.
_ABOUT_MEMORY = re.compile(r"read-only|writeable|stride|memory|contiguous|overlap|grad")
_MAY_DRAW = re.compile(r"rand|dropout|rrelu|attention|gumbel")


# The calls whose smallest sample the library has taken.
_ACCEPTED: set[Hashable] = set()
_MOST_REMEMBERED = 10_000


class _NoSample(Exception):
    pass


@dataclass
class _Sampler:
    """Makes arguments in which each unknown size is `size`. Unless `is_exact`, known ones too."""

    size: int
    is_exact: bool = False
    tensors: list[Tensor] = field(default_factory=list)
    # Sizes that the call's constants may ask for.
    constants: set[int] = field(default_factory=set)

    def of(self, value: Value) -> Value:
        value = heap.resolve(value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, ListObject) and value.cls in (list, tuple):
            return self._sequence(value.cls, containers.content(value))
        if isinstance(value, tuple):
            return self._sequence(tuple, value)
        if isinstance(value, slice):
            return slice(*map(self.of, (value.start, value.stop, value.step)))
        if isinstance(value, Int):
            return self._staged_int(value, max(self.size - 1, 0))
        if isinstance(value, Float):
            return 1.0
        if isinstance(value, Complex):
            return 1j
        if type(value) is int or type(value) is float:
            return self._constant(value)
        if _is_setting(value):
            return value
        raise _NoSample

    def _sequence(self, cls: type, items: Value) -> Value:
        if not isinstance(items, tuple) or len(items) > _LONGEST_SEQUENCE:
            raise _NoSample
        self.constants.add(len(items))
        return cls(map(self.of, items))

    def _constant(self, number: float) -> float:
        if self.is_exact:
            if _MOST_ELEMENTS < number * number < math.inf:
                raise _NoSample
            return number
        if _LARGEST_KEPT < number < math.inf:
            return type(number)(self.size)
        if isinstance(number, int):
            self.constants.add(number)
        return number

    def _staged_int(self, number: Int, wanted: int) -> int:
        """An exact sample keeps what is known between sizes, such as that one is larger by 1."""
        if not self.is_exact:
            return wanted
        terms = (factor * min(max(wanted, atom.low), atom.high) for atom, factor in number.terms)
        return int(self._constant(min(max(number.offset + sum(terms), number.low), number.high)))

    def _extent(self, size: IntLike) -> int:
        if isinstance(size, Int):
            return self._staged_int(size, self.size)
        return int(size) if self.is_exact or size < 2 else self.size

    def _tensor(self, x: Tensor) -> Value:
        self.tensors.append(x)
        shape = [self._extent(size) for size in x.shape]
        if math.prod(shape) > _MOST_ELEMENTS or min(shape, default=0) < 0:
            raise _NoSample
        if x.known is not None and self.is_exact:
            self._constant(abs(x.known.item()))
            return x.known
        # As an index or an axis, 1 fits the larger samples and 0 the smallest.
        array = np.full(shape, self.size > 1, "float32" if x.dtype == "bfloat16" else x.dtype)
        if x.kind != "torch":
            return array[()] if x.kind == "scalar" else array
        import torch

        tensor = torch.from_numpy(array)
        return tensor.bfloat16() if x.dtype == "bfloat16" else tensor


class _Outliner(_Sampler):
    """Describes a sample without making it."""

    def _tensor(self, x: Tensor) -> Value:
        return x.kind, x.dtype, [self._extent(size) for size in x.shape]


def _ones_for(sample: Value) -> Value:
    return np.ones_like(sample) if isinstance(sample, np.ndarray) else sample


def _is_setting(value: Value) -> bool:
    if type(value) in (type(None), type(...), bool, complex, str):
        return True
    if isinstance(value, type):
        return value in (bool, int, float, complex) or issubclass(value, np.number | np.bool_)
    is_torch_dtype = (type(value).__module__, type(value).__name__) == ("torch", "dtype")
    return is_torch_dtype or isinstance(value, np.dtype | np.ufunc)


@dataclass(frozen=True)
class _Probe:
    function: Callable[..., Value]
    args: Sequence[Value]
    kwargs: dict[str, Value]

    def error(self, sampler: _Sampler) -> Exception | None:
        """What the library raises for this sample."""
        args = [sampler.of(value) for value in self.args]
        kwargs = {name: sampler.of(value) for name, value in self.kwargs.items()}
        if self.function is np.polyfit:
            # Of zeros it makes NaN, about which LAPACK prints a complaint.
            args, kwargs = [*map(_ones_for, args)], {k: _ones_for(it) for k, it in kwargs.items()}
        if not sampler.tensors and not sampler.is_exact:
            raise _NoSample  # Numbers alone may ask for any amount of memory.
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                self.function(*args, **kwargs)
        except Exception as error:
            return error
        return None

    def _outline(self) -> Hashable:
        """What decides whether the library takes the smallest sample."""
        describe = _Outliner(1).of
        given = [*map(describe, self.args)], {k: describe(it) for k, it in self.kwargs.items()}
        return self.function, repr(given)

    def type_error(self) -> Exception | None:
        """The library's error, if no sizes and no values can avoid it."""
        # Most calls need only this sample. It is too small to start the library's threads.
        first = _Sampler(1)
        try:
            if (outline := self._outline()) in _ACCEPTED:
                return None
            if (found := self.error(first)) is None and len(_ACCEPTED) < _MOST_REMEMBERED:
                _ACCEPTED.add(outline)
            if not isinstance(found, _TYPE_ERRORS) and not _ABOUT_TYPES.search(str(found)):
                return None
            if self.is_accepted() is True:
                return None
            sizes = {2, 3, _LARGEST_KEPT, *first.constants}
            others = (self.error(_Sampler(size)) for size in sorted(sizes) if size > 1)
            return found if all(repr(other) == repr(found) for other in others) else None
        except _NoSample:
            return None

    def is_accepted(self) -> BoolLike:
        """Whether the library may take the call: a static or staged bool."""
        empty = _Sampler(0, is_exact=True)
        try:
            if any(self.error(_Sampler(size, is_exact=True)) is None for size in (2, 3)):
                return True
            if self.error(empty) is not None:
                return False
        except _NoSample:
            return False
        has_empty: BoolLike = False
        for x in empty.tensors:
            has_empty = has_empty | (x.numel() == 0)
        return has_empty


def _definition(implementation: Callable[..., Value]) -> Callable[..., Value]:
    overloads = getattr(implementation, "overloads", None)
    return overloads[0].function if overloads else implementation


def _may_probe(
    function: object, implementation: Callable[..., Value], kwargs: dict[str, Value]
) -> bool:
    """Whether it is a tensor library's function, which changes only arguments and generators."""
    definition = _definition(implementation)
    return (
        stands_in_for_tensors(definition.__module__)
        and family_of(definition).may_be_probed
        and kwargs.keys().isdisjoint(("device", "pin_memory"))
        # A sample is on the CPU, where a GPU's autocast would not convert it.
        and not (autocast.is_on() and is_for_gpu())
    )


def _check_target(function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> None:
    """Emit the checks that NumPy makes of the array that it writes, before it looks at types."""
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        target = args[function.nin] if len(args) > function.nin else kwargs.get("out")
    else:
        is_in_place = name.startswith("__i") and len(args) == 2
        target = args[0] if is_in_place or name == "__setitem__" else None
    if not isinstance(target, Tensor) or target.kind != "array":
        return
    require_writable(target)
    if name == "__setitem__":
        entries = args[1] if isinstance(args[1], tuple) else (args[1],)
        if all(isinstance(entry, int | Int | slice) for entry in entries):
            invoke(operator.getitem, target, entries)


def call_implementations(
    function: Value,
    name: str,
    implementations: Sequence[Callable[..., Value]],
    args: Sequence[Value],
    kwargs: dict[str, Value],
) -> Value:
    """As `stand_ins.call_implementations`, but first try the library's `function` on samples."""
    stand_in = partial(stand_ins.call_implementations, name, implementations, args, kwargs)
    if not callable(function) or not _may_probe(function, implementations[0], kwargs):
        is_noted = family_of(_definition(implementations[0])).saves_operands
        return saving.noting(None, args, kwargs, stand_in) if is_noted else stand_in()
    noted = partial(saving.noting, function, args, kwargs, stand_in)
    path = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
    if _MAY_DRAW.search(path):
        return noted()
    limits.count_tensor_call()
    probe = _Probe(function, args, kwargs)
    try:
        if (error := probe.type_error()) is not None:
            with contextlib.suppress(Raises, PathEnded), tree.trial():
                stand_in()  # Its refusal, if it has one, says more than the library's error.
                raise PathEnded
            _check_target(function, args, kwargs)
            public = next(cls for cls in type(error).__mro__ if "._" not in cls.__module__)
            raise Raises(public, "{}", str(error).partition("\n")[0])
        return noted()
    except Raises as failure:
        if not _ABOUT_MEMORY.search(failure.template):
            template = (
                f"the library takes this call of `{name}`, but compiled code does "
                f"not: {failure.template}. Write it with plainer arguments."
            )
            check(
                logical_not(probe.is_accepted()), UnsupportedLimitError, template, *failure.details
            )
        raise
