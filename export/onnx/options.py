"""The options of an export to ONNX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorscript.ir.errors import ArgumentError

# The newest is the last that ONNX Runtime runs. The default is the first with `Gelu`.
OLDEST_OPSET, DEFAULT_OPSET, NEWEST_OPSET = 17, 20, 28
# The first in which `DequantizeLinear` has blocks and 4 bits. It is the default where those are.
BLOCKED_OPSET = 21


@dataclass(frozen=True)
class OnnxOperator:
    """The ONNX node that `ts.export_onnx` writes for one of the user's own operators."""

    op_type: str
    domain: str = ""
    version: int = 1
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Options:
    """The options of `ts.export_onnx`, which are checked when this is made."""

    opset: int = DEFAULT_OPSET
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    weights_as_inputs: bool = False
    operators: Mapping[str, OnnxOperator] = field(default_factory=dict)
    node_names: bool = True
    source_lines: bool = True

    def __post_init__(self) -> None:
        if type(self.opset) is not int or not OLDEST_OPSET <= self.opset <= NEWEST_OPSET:
            raise ArgumentError(
                f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {self.opset!r}"
            )
        for names in (self.input_names, self.output_names):
            if isinstance(names, str) or not all(isinstance(n, str) and n for n in names):
                raise ArgumentError(f"expected a list of names, but got {names!r}")
        if not all(isinstance(found, OnnxOperator) for found in self.operators.values()):
            raise ArgumentError("operators= must map names to ts.OnnxOperator objects")
        versions = self.versions
        for found in self.operators.values():
            if found.domain and found.version != versions[found.domain]:
                raise ArgumentError(f"the domain {found.domain!r} is given two versions")

    @property
    def versions(self) -> dict[str, int]:
        """The opset of each domain."""
        return {**{op.domain: op.version for op in self.operators.values()}, "": self.opset}
