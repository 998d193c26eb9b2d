"""Structured arrays, dates and durations, which a program holds as arrays of numbers."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorscript.frontend.core.state.values import Bundle
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.compound_arrays import CLASSES, REFS
from tensorscript.ir.signature.class_refs import ClassRef


class CompoundDtype(CompileError):
    """The refusal of such a dtype by a stand-in for numbers. Another stand-in may take the call."""


@dataclass(frozen=True, eq=False)
class Compound(Bundle):
    """An array or a scalar. It has a column for each field, or else one of int64 counts.

    A field that is an array adds axes to its column. A structured scalar is a view, as in NumPy.
    """

    dtype: np.dtype[Any]
    columns: tuple[Any, ...]

    @property
    def is_time(self) -> bool:
        return self.dtype.names is None

    @property
    def counts(self) -> Tensor:
        found: Tensor = self.columns[0]
        return found

    @property
    def ndim(self) -> int:
        return int(self.columns[0].ndim - (0 if self.is_time else self.dtype[0].ndim))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.columns[0].shape[: self.ndim])

    def numel(self) -> Any:
        return size_product(self.shape)


class ndarray(np.ndarray[Any, Any]):
    """The class in which a compound array's attributes are looked up. A program sees NumPy's."""


@dataclass(frozen=True, eq=False)
class CompoundArray(Compound):
    STANDS_FOR: ClassVar[type] = ndarray
    CROSSES_AS: ClassVar[ClassRef] = REFS[0]


@dataclass(frozen=True, eq=False)
class Record(Compound):
    STANDS_FOR: ClassVar[type] = np.void
    CROSSES_AS: ClassVar[ClassRef] = REFS[1]


@dataclass(frozen=True, eq=False)
class Date(Compound):
    STANDS_FOR: ClassVar[type] = np.datetime64
    CROSSES_AS: ClassVar[ClassRef] = REFS[2]


@dataclass(frozen=True, eq=False)
class Duration(Compound):
    STANDS_FOR: ClassVar[type] = np.timedelta64
    CROSSES_AS: ClassVar[ClassRef] = REFS[3]


# By NumPy's class.
COMPOUNDS: dict[type, type[Compound]] = dict(
    zip(CLASSES, (CompoundArray, Record, Date, Duration), strict=True)
)
