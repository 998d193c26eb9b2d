"""What an archive holds, and what a compiled program is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime.memory import aligned_copy
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.backends.runtime.unpacking import Steps, unpacked
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients.recording import Source
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.schema import NO_STATE, Signature

FORMAT, VERSION = "tensorscript", 1
TENSORS = "weights.safetensors"
# The method that calling the program runs.
CALL = "forward"


@dataclass(frozen=True, eq=False)
class Weight:
    """A graph's weight, kept as a rearranged array in C order that kernels may read too."""

    source: NDArray[Any]
    steps: Steps = ()

    @classmethod
    def copy_of(
        cls, values: NDArray[Any], copy: Callable[[NDArray[Any]], NDArray[Any]] = aligned_copy
    ) -> "Weight":
        """A copy of an array as a weight.

        It keeps the order of the strides, which a program sees.
        """
        if values.flags.c_contiguous:
            return cls(copy(values))
        axes = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
        return cls(copy(values.transpose(axes)), [["transpose", np.argsort(axes).tolist()]])

    def values(self) -> NDArray[Any]:
        return unpacked(self.source, self.steps)


@dataclass(frozen=True, eq=False)
class Build:
    """One method's code for one target. `runtime` identifies the loader that it expects."""

    backend: str
    code: NativeCode
    runtime: str


@dataclass(frozen=True, eq=False)
class MethodContents:
    """One method in an archive: its signature, IR text, weights and code."""

    signature: Signature
    ir: str
    weights: dict[str, Weight]
    builds: tuple[Build, ...] = ()
    is_trusted: bool = True  # see `Graph.is_trusted`
    backward: "StoredBackward | None" = None
    # What compiles its derivatives on demand. An archive does not hold this.
    derivatives: Callable[[], Source] | None = None


@dataclass(frozen=True, eq=False)
class StoredBackward:
    """A method's backward pass, with the forward pass that makes its tape: see `Passes`."""

    forward: MethodContents
    backward: MethodContents
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    kept: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Script:
    """The tensors of a script's `state_dict`. The weights of its graphs are views of them."""

    tensors: specs.Record = NO_STATE
    leaves: Sequence[Any] = ()
    # Which of them are parameters, or None if the script was no PyTorch module.
    parameters: tuple[str, ...] | None = None
    is_training: bool = False
    # The values of `training` for which the graphs are right.
    modes: tuple[bool, ...] = ()

    def holding(self, tensors: dict[str, Any]) -> "Script":
        spec = replace(NO_STATE, keys=tuple(tensors), fields=tuple(map(spec_of, tensors.values())))
        return replace(self, tensors=spec, leaves=Marshal().flatten(spec, tensors))


@dataclass(frozen=True, eq=False)
class Contents:
    """All that an archive holds."""

    methods: dict[str, MethodContents]
    # The flat values of the state that all the methods share.
    state: list[Any]
    extra_files: dict[str, bytes] = field(default_factory=dict)
    script: Script | None = None
