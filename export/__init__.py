"""Writers of formats that other tools run.

`ts.export` is also the counterpart of `torch.jit.export`, so this package can be called as a
decorator.
"""

import sys
import types
from typing import TypeVar

F = TypeVar("F")


class _Package(types.ModuleType):
    def __call__(self, method: F) -> F:
        """Every method of a scripted module is compiled on demand, so the mark only documents."""
        return method


sys.modules[__name__].__class__ = _Package
