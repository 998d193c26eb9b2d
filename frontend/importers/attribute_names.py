"""The names that a file's attributes get on a Python module."""

import torch

from tensorscript.frontend.importers.records import EXAMPLES, EXTRA_FILES

_RESERVED = {*dir(torch.nn.Module()), EXAMPLES, EXTRA_FILES} - {"training", "forward"}


def python_name(name: str) -> str:
    """The name itself, unless Python or `nn.Module` gives it a meaning."""
    if name.startswith("__") and name.endswith("__"):
        return name[1:]
    return f"{name}_" if name in _RESERVED else name
