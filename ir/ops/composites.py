"""Composites: well-known functions that stay in the graph by name, around their decomposition.

`COMPOSITES` is the one list of their names and operands. Ask `composite_name` whether an operation
is one of them, since a graph from elsewhere may give any operands to any name.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, region_def, traits_def, var_operand_def
from xdsl.traits import RecursiveMemoryEffect

from tensorscript.ir.ops.base import require, require_compatible
from tensorscript.ir.ops.control import RegionOp, yielded
from tensorscript.ir.ops.creation import Number, constant_number
from tensorscript.ir.types import BOOL, FLOAT, INT, NumberType, TensorType, dims_of


@dataclass(frozen=True)
class Composite:
    """The description of a composite: the tensors that it takes, and then numbers as settings.

    Attributes:
        optional: tensors that follow `tensors`, and may be left out from the last on. None allows
            any number of them.
        is_transient: whether it is inlined before the first pass runs. Its body may then do
            anything, and its settings need not be constants. Any other composite reaches the back
            ends, which may replace it by name. It has one result, which is a new tensor, and its
            body writes only to tensors of its own, and cannot raise.
    """

    name: str
    tensors: tuple[str, ...]
    settings: Mapping[str, NumberType] = field(default_factory=dict)
    optional: tuple[str, ...] | None = ()
    is_transient: bool = False

    def accepts(self, operands: Sequence[SSAValue]) -> bool:
        """Whether the operands have the right number and types."""
        count = len(operands) - len(self.settings)
        most = count if self.optional is None else len(self.tensors) + len(self.optional)
        return (
            len(self.tensors) <= count <= most
            and all(isinstance(value.type, TensorType) for value in operands[:count])
            and [value.type for value in operands[count:]] == list(self.settings.values())
        )


def _for_matrices(name: str, *matrices: str, **settings: NumberType) -> list[Composite]:
    """A function of batches of matrices, and its form that takes and gives pairs of parts."""
    parts = tuple(f"{matrix}_{part}" for matrix in matrices for part in ("real", "imag"))
    return [
        Composite(name, matrices, settings, is_transient=True),
        Composite(f"complex_{name}", parts, settings, is_transient=True),
    ]


_ALL = [
    Composite("relu", ("x",)),
    Composite("gelu", ("x",)),
    Composite("gelu_tanh", ("x",)),
    Composite("softmax", ("x",), {"axis": INT}),
    Composite("log_softmax", ("x",), {"axis": INT}),
    # Gives zeros for a row that is all minus infinity.
    Composite("safe_softmax", ("x",), {"axis": INT}),
    # Over the axes from `axis` on. The weight and bias have those axes' shape.
    Composite("layer_norm", ("x", "weight", "bias"), {"axis": INT, "epsilon": FLOAT}),
    # For inference, over axis 1. The other tensors are vectors.
    Composite("batch_norm", ("x", "weight", "bias", "mean", "variance"), {"epsilon": FLOAT}),
    # Along the last axis, rising.
    Composite("sort", ("x",)),
    # The values or the positions of that sort. Only those at the int64 `places` must be the body's,
    # if no greater item comes before one of them, and no lesser item after.
    Composite("partition", ("x", "places")),
    Composite("arg_partition", ("x", "places")),
    # The two results of `frexp`.
    Composite("fraction", ("x",)),
    Composite("exponent", ("x",)),
    # The sums of the float32 or float64 rows from each of the int64 `edges` up to the next one.
    # The edges neither fall nor leave the rows.
    Composite("segment_sum", ("x", "edges")),
    # ONNX's operators of these names, for 8 bits. The zero point has the integers' dtype. It and
    # the scale have rank 0, or else an item for each channel and size 1 on the axes after that.
    Composite("quantize_linear", ("x", "scale", "zero_point")),
    Composite("dequantize_linear", ("x", "scale", "zero_point")),
    Composite("rms_norm", ("x",), {"axis": INT, "epsilon": FLOAT}, ("weight",), is_transient=True),
    # PyTorch's scaled dot-product attention, without dropout.
    Composite(
        "attention",
        ("query", "key", "value"),
        {"scale": FLOAT, "is_causal": BOOL, "is_grouped": BOOL},
        ("mask",),
        is_transient=True,
    ),
    *_for_matrices("solve", "a", "b"),
    *_for_matrices("solve_triangular", "a", "b", upper=BOOL, unit=BOOL),
    *_for_matrices("inv", "a"),
    *_for_matrices("det", "a"),
    # The sign, and the logarithm of the magnitude.
    *_for_matrices("slogdet", "a"),
    # The lower factor.
    *_for_matrices("cholesky", "a"),
    # `a` is the lower factor.
    *_for_matrices("cholesky_solve", "a", "b"),
    # Both factors in one matrix, and LAPACK's pivots.
    *_for_matrices("lu", "a"),
    *_for_matrices("qr", "a", complete=BOOL),
    # The values and then the vectors. Those of `eig` are always complex.
    *_for_matrices("eig", "a", with_vectors=BOOL),
    *_for_matrices("eigh", "a", upper=BOOL),
    # U, the singular values, and the adjoint of V.
    *_for_matrices("svd", "a", full=BOOL),
    # The same results, but the vectors of a singular value of zero may be zero.
    *_for_matrices("svdvals", "a"),
    *_for_matrices("pinv", "a"),
    # These are named only for their derivatives, which are PyTorch's at kinks and ties.
    *(
        Composite(name, tuple(operands.split()), is_transient=True)
        for name, operands in {
            "clamp_min": "x bound",
            "clamp_max": "x bound",
            "clamp": "x low high",
            "hardtanh": "x low high",
            "where": "condition chosen otherwise",
            "log_sigmoid": "x",
            "mish": "x",
            "softplus": "x threshold",
            "logaddexp": "a b",
            "hypot": "a b",
            "magnitude": "real imag",
            "xlogy": "x y",
            "xlog1py": "x y",
            "binary_cross_entropy": "x target",
            "median": "x",
            # A copy of `value`, whose derivative is `slope` times that of `x`.
            "with_slope": "value x slope",
            # A copy of `x`, whose gradient is divided by `count` where it is positive.
            "segment_tie": "x count",
            # `x` less its mean, times the inverse deviation, which has size 1 on the mean's axes.
            "standardise": "x scale",
            # The negation of the first.
            "ctc_loss": "log_likelihood log_probs input_lengths",
        }.items()
    ),
    # A power that is part of a norm, and so is flat at zero.
    Composite("norm_power", ("x",), {"exponent": FLOAT}, is_transient=True),
    # The largest or the least along an axis, which is at these indices.
    Composite("extreme_at", ("x", "indices"), {"axis": INT}, is_transient=True),
    # `amax` or `amin`, over the axes whose bits are set. The result may keep them.
    Composite("extreme_over", ("x",), {"axes": INT}, is_transient=True),
    Composite(
        "embedding",
        ("weight", "indices"),
        {"padding_idx": INT, "scale_grad_by_freq": BOOL},
        is_transient=True,
    ),
    # A copy of `target` after a `ts.scatter`, whose indices follow the values. With "anew",
    # what the target holds at those places does not count.
    *(
        Composite(
            f"scatter_{combine}", ("target", "values"), {"axis": INT}, None, is_transient=True
        )
        for combine in ("mul", "max", "min", "max_anew", "min_anew")
    ),
    # What PyTorch keeps for a backward pass: see `ir/ops/saved_tensors.py`. It has no results.
    Composite("saved", (), {"inputs": INT, "outputs": INT, "is_inner": BOOL}, None, True),
    # The memory of `x`, under a name through which no gradient reaches `x`.
    Composite("stop_gradient", ("x",), is_transient=True),
    # The `forward` of a `torch.autograd.Function`. Its gradient is not that of its body.
    Composite("custom_gradient", (), optional=None, is_transient=True),
]
COMPOSITES: Mapping[str, Composite] = {composite.name: composite for composite in _ALL}


@irdl_op_definition
class CompositeOp(RegionOp):
    """A named function with its decomposition: a back end matches the name or inlines the body.

    The body is the meaning. It uses the operands directly, which are listed for those that match
    `function`. A name that is not in `COMPOSITES` only groups operations.
    """

    name = "ts.composite"
    inputs = var_operand_def()
    function = prop_def(StringAttr)
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        require(not self.body.block.args, "the body takes no arguments")
        require_compatible(yielded(self.body), self.result_types, "yield")
        known = COMPOSITES.get(self.function.data)
        if known and not known.is_transient and not known.accepts(self.inputs):
            settings = (f"{name}: {found.DTYPE}" for name, found in known.settings.items())
            require(False, f"{known.name} takes ({', '.join([*known.tensors, *settings])})")

    def tensors(self) -> list[SSAValue]:
        return [value for value in self.inputs if isinstance(value.type, TensorType)]

    def named_operands(self) -> dict[str, SSAValue]:
        """The operands of a composite that `composite_name` knows."""
        known, tensors = COMPOSITES[self.function.data], self.tensors()
        named = dict(zip((*known.tensors, *(known.optional or ())), tensors, strict=False))
        return named | dict(zip(known.settings, self.inputs[len(tensors) :], strict=True))

    def operand(self, name: str) -> SSAValue:
        return self.named_operands()[name]

    def settings(self) -> dict[str, Number]:
        """Those of its settings that are constants."""
        found = {name: constant_number(value) for name, value in self.named_operands().items()}
        names = COMPOSITES[self.function.data].settings
        return {name: number for name in names if (number := found[name]) is not None}


def composite_name(op: Operation | Block) -> str | None:
    """The name of a composite that is in `COMPOSITES`, if its operands are as described there."""
    if not isinstance(op, CompositeOp) or (known := COMPOSITES.get(op.function.data)) is None:
        return None
    if not known.accepts(op.inputs):
        return None
    if known.is_transient:
        return known.name
    settings, rank = op.settings(), len(dims_of(op.operand("x")))
    has_axis = "axis" not in settings or -rank <= settings["axis"] < rank
    fits = len(op.results) == 1 and len(settings) == len(known.settings) and has_axis
    return known.name if fits else None


def is_transient(op: Operation) -> bool:
    known = COMPOSITES.get(op.function.data) if isinstance(op, CompositeOp) else None
    return known is not None and known.is_transient and composite_name(op) is not None
