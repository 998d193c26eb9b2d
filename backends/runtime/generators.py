"""Lends the libraries' global generators to native code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.ir.objects.generator_loans import GLOBAL_LOANS, Loan
from tensorscript.ir.objects.generators import GLOBAL_GENERATORS

# For each global generator, the constant that holds the address of its words.
ADDRESS_CONSTANTS = {name: f"<address of the {name} generator>" for name in GLOBAL_GENERATORS}


def connect_generators(names: Sequence[str], constants: list[NDArray[Any]]) -> list[Loan]:
    """Put the addresses among a module's constants. Its calls must take these loans."""
    loans = []
    for generator, name in ADDRESS_CONSTANTS.items():
        if name in names:
            loans.append(GLOBAL_LOANS[generator])
            constants[names.index(name)] = np.array([memory.address_of(loans[-1].words)], np.int64)
    return loans
