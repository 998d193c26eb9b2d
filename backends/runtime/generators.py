"""Lends the libraries' global generators to native code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.ir.objects.generator_loans import GLOBAL_LOANS, Loan
from tensorscript.ir.objects.generators import GLOBAL_FAMILIES

# By family, the constant that holds the address of its global generator's words.
ADDRESS_CONSTANTS = {family: f"<address of the {family} generator>" for family in GLOBAL_FAMILIES}


def connect_generators(names: Sequence[str], constants: list[NDArray[Any]]) -> list[Loan]:
    """Put the addresses among a module's constants. Its calls must take these loans."""
    loans = []
    for family, name in ADDRESS_CONSTANTS.items():
        if name in names:
            loans.append(GLOBAL_LOANS[family])
            constants[names.index(name)] = np.array([memory.address_of(loans[-1].words)], np.int64)
    return loans
