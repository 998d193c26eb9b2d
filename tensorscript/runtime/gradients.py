"""The derivatives of a compiled method: those that its archive holds, or else those made later."""

from dataclasses import dataclass
from functools import cached_property

from tensorscript.archive.contents import MethodContents, StoredBackward
from tensorscript.ir.signature.gradients.autograd import GradientError
from tensorscript.ir.signature.gradients.recording import (
    Differentiator,
    Passes,
    Run,
    Selection,
    Source,
)
from tensorscript.runtime import loader
from tensorscript.runtime.targets import BACKENDS, split_device


def differentiator_of(method: MethodContents, device: str = "cpu") -> Differentiator | None:
    if (stored := method.backward) is not None:
        return Differentiator(lambda: _StoredSource(method, stored, device))
    return None if method.derivatives is None else Differentiator(method.derivatives)


@dataclass(frozen=True)
class _StoredSource:
    method: MethodContents
    stored: StoredBackward
    device: str

    @cached_property
    def _passes(self) -> Passes:
        stored = self.stored
        runs = (_runner(it, self.device) for it in (stored.forward, stored.backward))
        return Passes(Selection(stored.inputs, stored.outputs), next(runs), next(runs), stored.kept)

    def passes(self, selection: Selection) -> Passes:
        return self._passes

    def gradients(self, selection: Selection) -> tuple[Run, Source]:
        if self.method.derivatives is None:
            raise GradientError(
                f"{self.method.signature.name}() has only its first derivative, so `create_graph` "
                "needs the original program. Or take the gradient inside the program."
            )
        return self.method.derivatives().gradients(selection)


def _runner(method: MethodContents, device: str) -> Run:
    build = loader.build_for(method, device)
    return BACKENDS[build.backend].runner(build.code, split_device(device)[1])
