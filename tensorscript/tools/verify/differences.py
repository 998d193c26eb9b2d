"""How far one value is from another."""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.objects.futures import is_future, outcome_of
from tensorscript.ir.objects.generator_states import ACCESS, family_of
from tensorscript.ir.objects.generators import Twister
from tensorscript.ir.signature.inference import is_plain_class
from tensorscript.ir.signature.marshal import is_torch_tensor, object_fields
from tensorscript.ir.signature.torch_arrays import array_of

# These keep only about three digits, and two.
_SLACK = {"float16": 100, "bfloat16": 800}
# Where the graph's arithmetic gives exactly 0, a library's may leave this many ulps of the largest.
_RESIDUE = 64
# The noise must be this many times a large error, which is then that of a few ulps in each step.
_MARGIN = 64


def as_array(value: Any) -> NDArray[Any] | None:
    """The elements of a number or a tensor, as a NumPy array."""
    if is_torch_tensor(value):
        try:
            return array_of(value.resolve_conj().resolve_neg())
        except (TypeError, RuntimeError):
            return None
    is_numeric = isinstance(value, np.ndarray | np.generic | bool | int | float | complex)
    return np.asarray(value) if is_numeric and not isinstance(value, enum.Enum) else None


def _described(array: NDArray[Any]) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _overall(errors: NDArray[Any], wanted: NDArray[Any]) -> float:
    if wanted.dtype.kind in "biu":
        return errors.size / wanted.size
    finite = wanted[np.isfinite(wanted)]
    size = np.linalg.norm(finite.astype(complex if wanted.dtype.kind == "c" else float))
    return float(np.linalg.norm(errors) / size)


@dataclass
class Difference:
    """Tracks the largest errors so far, and the first that is too large.

    Without `samples`, an error is too large if it exceeds the tolerance times one plus the value's
    size: such an error is called *large*. With them, so is one that exceeds the tolerance times the
    size, or that is in a Python float, but none that rounding explains. `samples` gives the value
    at a path, first without noise and then with some.
    """

    tolerance: float
    absolute: float = 0.0
    relative: float = 0.0
    problem: str = ""
    samples: Callable[[str], Iterable[NDArray[Any] | None]] | None = None
    # The first of each pair that has been compared, by its path.
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    # By path: the norm of the error over that of the value, or the share of integers that differ.
    overall: dict[str, float] = field(default_factory=dict)

    def add(self, got: Any, wanted: Any, path: str) -> "Difference":
        arrays = as_array(got), as_array(wanted)
        if arrays[0] is not None and arrays[1] is not None:
            self._add_arrays(arrays[0], arrays[1], path, is_number=type(wanted) in (float, complex))
        elif is_future(got) and is_future(wanted):
            self.add(outcome_of(got), outcome_of(wanted), f"{path}.wait()")
        elif type(got) is not type(wanted):
            self._note(f"{path} is {type(got).__name__}, not {type(wanted).__name__}")
        elif (family := family_of(wanted)) is not None:
            # The words after a Mersenne Twister's position hold a float, which may be rounded.
            states = (np.frombuffer(ACCESS[family].read(it), np.uint32) for it in (got, wanted))
            ours, theirs = (words[: Twister.HAS_SPARE] for words in states)
            self.add(ours, theirs, f"{path}.state")
        elif isinstance(wanted, Mapping):
            if list(got) != list(wanted):
                self._note(f"{path} has the keys {list(got)!r:.60}, not {list(wanted)!r:.60}")
            for key in filter(got.__contains__, wanted):
                self.add(got[key], wanted[key], f"{path}[{key!r}]")
        elif isinstance(wanted, tuple | list):
            if len(got) != len(wanted):
                self._note(f"{path} has {len(got)} items, not {len(wanted)}")
            for index, (one, other) in enumerate(zip(got, wanted, strict=False)):
                self.add(one, other, f"{path}[{index}]")
        elif got is not wanted:
            self._add_objects(got, wanted, path)
        return self

    def _add_objects(self, got: Any, wanted: Any, path: str) -> None:
        has_fields = is_plain_class(type(wanted)) or isinstance(wanted, BaseException)
        if has_fields and not isinstance(wanted, enum.Enum):
            fields = object_fields(got)
            for name, value in object_fields(wanted).items():
                self.add(fields.get(name), value, f"{path}.{name}")
        elif got != wanted:
            self._note(f"{path} is {got!r:.60}, not {wanted!r:.60}")

    def _add_arrays(
        self, got: NDArray[Any], wanted: NDArray[Any], path: str, *, is_number: bool
    ) -> None:
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            self._note(f"{path} is {_described(got)}, not {_described(wanted)}")
            return
        self.arrays[path], self.overall[path] = got, 0.0
        differs = np.asarray((got != wanted) & ((got == got) | (wanted == wanted)))
        if not differs.any():
            return
        first, second = (array[differs].astype(complex) for array in (got, wanted))
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(abs(first - second), nan=np.inf, posinf=np.inf)
            sizes = np.nan_to_num(abs(second), posinf=0)
            self.absolute = max(self.absolute, float(errors.max()))
            self.relative = max(self.relative, float(np.fmax(errors / sizes, 0).max()))
            self.overall[path] = _overall(errors, wanted)
        tolerance = self.tolerance * _SLACK.get(got.dtype.name, 1)
        is_exact = got.dtype.kind in "biu" and tolerance < np.inf
        is_wrong = (errors > tolerance * (1 + sizes)) | is_exact
        if got.dtype.kind in "fc" and got.dtype.name not in _SLACK and tolerance < np.inf:
            allowed = 0 if is_number else tolerance * sizes + np.finfo(got.dtype).tiny
            doubtful = np.flatnonzero((errors > allowed) & (errors < np.inf))
            places, are_large = np.flatnonzero(differs)[doubtful], is_wrong[doubtful]
            is_wrong[doubtful] = ~self._is_rounding(
                path, wanted, places, errors[doubtful], are_large
            )
        too_far = np.flatnonzero(is_wrong)
        if too_far.size:
            index = tuple(np.argwhere(differs)[too_far[0]].tolist())
            place = f"{path}{list(index)}" if index else path
            self._note(f"{place} is {got[index]}, not {wanted[index]}")

    def _is_rounding(
        self,
        path: str,
        wanted: NDArray[Any],
        places: NDArray[Any],
        errors: NDArray[Any],
        are_large: NDArray[np.bool_],
    ) -> NDArray[np.bool_]:
        """For each error, whether noise explains it. Where none can tell, a small one passes."""
        needed = np.where(are_large, _MARGIN * errors, errors)
        excused, plain = ~are_large, None
        for sample in self.samples(path) if self.samples and len(places) else ():
            if sample is None:
                return excused | ~are_large
            values = sample.ravel()[places]
            with np.errstate(all="ignore"):
                if plain is None:
                    largest = abs(wanted[np.isfinite(wanted)]).max(initial=0)
                    residue = _RESIDUE * np.finfo(wanted.dtype).eps * largest
                    plain, excused = values, ~are_large & (values == 0) & (errors <= residue)
                moved = abs(values - plain)
                excused |= np.where(np.isfinite(moved), moved >= needed, ~are_large)
            if excused.all():
                break
        return excused

    def _note(self, problem: str) -> None:
        self.problem = self.problem or problem
