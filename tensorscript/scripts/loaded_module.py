"""A loaded script that was a PyTorch module, and is one again."""

from collections.abc import Callable
from typing import Any, Self

import torch

from tensorscript.archive.container import Source
from tensorscript.archive.contents import Contents
from tensorscript.ir.errors import Error
from tensorscript.scripts.loaded import LoadedScript


class LoadedModule(LoadedScript, torch.nn.Module):
    """A loaded script as a module. Its submodules hold parameters and buffers, but no code."""

    def __init__(self, contents: Contents, load: Callable[[Source], Any]) -> None:
        torch.nn.Module.__init__(self)
        LoadedScript.__init__(self, contents, load)
        torch.nn.Module.train(self, self._script.is_training)

    def _prepared(self, values: dict[str, Any]) -> dict[str, Any]:
        tensors = [values[name] for name in self._script.parameters or ()]
        made = {id(it): torch.nn.Parameter(it, requires_grad=False) for it in tensors}
        return {name: made.get(id(value), value) for name, value in values.items()}

    def _child(self, owner: Any, key: str, *, make: bool) -> Any:
        if make and key not in owner._modules and key not in vars(owner):
            owner._modules[key] = torch.nn.Module()
        return owner._modules.get(key)

    def _table(self, owner: Any, name: str) -> dict[str, Any]:
        if name not in self._script.tensors.keys:
            return super()._table(owner, name)
        is_parameter = name in (self._script.parameters or ())
        table: dict[str, Any] = owner._parameters if is_parameter else owner._buffers
        return table

    def train(self, mode: bool = True) -> Self:
        if mode not in self._script.modes:
            raise Error(
                f"this script was saved in another mode, on which its code depends. "
                f"Call {'train' if mode else 'eval'}() on the original, and save it again."
            )
        return super().train(mode)
