"""Autocast's policies: how it converts the arguments of each operator, on the CPU and on a GPU.

The tables hold PyTorch's own lists, and the operators that its kernels compose of listed ones.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from tensorscript.frontend.core.calls.devices import is_on_gpu, place_of, placement
from tensorscript.frontend.core.state import autocast
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import is_static
from tensorscript.frontend.lib.algorithms import einsum
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.python.stdlib import contexts
from tensorscript.frontend.lib.torch.binding.dtypes import dtype_name, promote_types
from tensorscript.frontend.lib.torch.binding.parameters import is_tensor
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError

Compute = Callable[..., Any]
# Holds `Use.entered` as each path has it.
ENTERED: ContextVar[Any] = ContextVar("torch.autocast")

_CONVERTIBLE = ("float16", "bfloat16", "float32")


def entered() -> Any:
    """`Use.entered` on this path, or None if it differs between the paths that have joined."""
    found = contexts.current_values().get(ENTERED, ())
    return found if isinstance(found, tuple) and is_static(found) else None


def note_reading() -> None:
    """Note that what is evaluated next depends on the settings, which must be those of its path."""
    use = autocast.USE.get()
    use.reads_switches = True
    if ENTERED in session().library.context and entered() != use.entered:
        raise CompileError(
            "whether autocast is on here is not known when compiling",
            "Switch it for a block, as in `with torch.autocast(device, enabled=flag):`.",
        )


def _device_of(x: Tensor) -> str:
    has_gpu = placement().gpu is not None
    return "cuda" if has_gpu and is_on_gpu(place_of(x.parts()[0].value)) else "cpu"


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
    elif is_tensor(value):
        yield value


def _converted(value: Any, dtype: str) -> Any:
    if isinstance(value, list | tuple) and any(map(is_tensor, value)):
        return type(value)([_converted(item, dtype) for item in value])
    if not (is_tensor(value) and value.dtype in _CONVERTIBLE):
        return value
    found = prims.cast(value, dtype)
    if value.dtype == "float32" != dtype and autocast.has_cache():
        autocast.mark(autocast.CACHED, found.value)
    return found


class Call:
    """A call of an operator under autocast. `lower` is the 16-bit dtype of its tensors' device."""

    def __init__(
        self, compute: Compute, args: Sequence[Any], kwargs: dict[str, Any], lower: str
    ) -> None:
        self.compute, self.args, self.kwargs, self.lower = compute, args, kwargs, lower

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def in_dtype(self, dtype: str) -> Any:
        args = [_converted(value, dtype) for value in self.args]
        named = {name: _converted(value, dtype) for name, value in self.kwargs.items()}
        return Call(self.compute, args, named, self.lower).unchanged()

    def unchanged(self) -> Any:
        with autocast.switched_off():
            return self.compute(*self.args, **self.kwargs)


def lower(call: Call) -> Any:
    return call.in_dtype(call.lower)


def float32(call: Call) -> Any:
    return call.in_dtype("float32")


def widest(call: Call) -> Any:
    found = call.lower
    for x in _tensors_in([*call.args, *call.kwargs.values()]):
        if x.dtype in _CONVERTIBLE and "float32" not in (found, x.dtype) and x.dtype != found:
            raise Raises(RuntimeError, f"autocast to {found} cannot promote a tensor of {x.dtype}")
        found = "float32" if x.dtype == "float32" else found
    return call.in_dtype(found)


def banned(call: Call) -> Any:
    message = "binary_cross_entropy is unsafe to autocast: use binary_cross_entropy_with_logits"
    raise Raises(RuntimeError, message)


def _in_each_product(call: Call) -> Any:
    """For a stand-in that asks `lowered` itself."""
    return call.compute(*call.args, **call.kwargs)


def _cudnn(call: Call) -> Any:
    return call.in_dtype("float16")


def _lstm(call: Call) -> Any:
    """oneDNN takes the whole layer, unless it is packed or has a projection."""
    state = call.argument(1, "hx")
    is_plain = isinstance(state, list | tuple) and (state[0].shape[-1] == state[1].shape[-1])
    if not (torch._C._has_mkldnn and is_plain is True):
        return _in_each_product(call)
    return lower(call)


def _rounded(call: Call) -> Any:
    """Its last product gives the result's dtype."""
    return _converted(call.unchanged(), call.lower)


def _matrix_power(call: Call) -> Any:
    power = call.argument(1, "n")
    return either((power > 1) | (power < -1), lambda: _rounded(call), call.unchanged)


def _pad(call: Call) -> Any:
    mode, widths = call.argument(2, "mode"), call.argument(1, "pad")
    is_listed = mode == "replicate" or (mode == "reflect" and len(widths) < 6)
    return float32(call) if is_listed else call.unchanged()


def _max_pool(call: Call) -> Any:
    return call.unchanged() if call.argument(6, "return_indices") else float32(call)


def _tensordot(call: Call) -> Any:
    """A result of one element is no matrix product."""
    pairs = zip(call.args[:2], call.args[2:4] or ([-1], [-1]), strict=True)
    kept = (
        size
        for x, axes in pairs
        for axis, size in enumerate(x.shape)
        if axis not in axes and axis - x.ndim not in axes
    )
    return either(size_product(kept) == 1, call.unchanged, lambda: lower(call))


def _with_axes(policy: Callable[[Call], Any]) -> Callable[[Call], Any]:
    """`inner` multiplies by a tensor of rank 0, and is otherwise `tensordot`."""
    return lambda call: (
        policy(call) if all(x.ndim for x in _tensors_in(call.args)) else call.unchanged()
    )


def _einsum(call: Call) -> Any:
    """It works from left to right, and only a sum over an axis of two operands is a product."""
    equation, tensors = call.args[0], list(_tensors_in(call.args))
    if not isinstance(equation, str):
        return call.unchanged()
    summed = einsum.summed_sizes(equation, tensors)

    def up_to(count: int) -> Any:
        if count < 2:
            return call.unchanged()
        is_product: Any = False
        for sizes in summed:
            for size in sizes[: count - 1]:
                is_product = is_product | ((size != 1) & (sizes[count - 1] != 1))
        return either(is_product, lambda: lowering(count), lambda: up_to(count - 1))

    def lowering(count: int) -> Any:
        operands = [*_converted(tensors[:count], call.lower), *tensors[count:]]
        dtype = promote_types(map(operator.attrgetter("dtype"), operands))
        operands = [prims.cast(x, dtype) for x in operands]
        return Call(call.compute, [equation, operands], {}, call.lower).unchanged()

    return up_to(len(tensors))


def _table(names: dict[Callable[[Call], Any], str]) -> dict[str, Callable[[Call], Any]]:
    return {name: policy for policy, listed in names.items() for name in listed.split()}


_PRODUCTS = """
    _convolution addbmm addmm baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d linalg_matmul linalg_multi_dot linalg_vecdot
    linear matmul mm prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_LOSSES = """
    binary_cross_entropy_with_logits cdist cosine_embedding_loss cross_entropy_loss
    hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss nll_loss nll_loss2d nll_loss_nd poisson_nll_loss prod smooth_l1_loss
    soft_margin_loss triplet_margin_loss
"""
_ON_BOTH = {_rounded: "corrcoef cov", _matrix_power: "linalg_matrix_power matrix_power"}
POLICIES = {
    "cpu": _table(
        {
            **_ON_BOTH,
            lower: f"""{_PRODUCTS} _addmm_activation _native_multi_head_attention mkldnn_rnn_layer
                rnn_relu rnn_tanh""",
            float32: f"""{_LOSSES} _grid_sampler_2d_cpu_fallback _lu_with_info adaptive_avg_pool3d
                adaptive_max_pool3d avg_pool3d binary_cross_entropy cholesky cholesky_inverse
                cholesky_solve ctc_loss fake_quantize_per_tensor_affine fft_fft fft_fft2 fft_fftn
                fft_hfft fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft fft_irfft2 fft_irfftn
                fft_rfft fft_rfft2 fft_rfftn fractional_max_pool2d fractional_max_pool3d geqrf
                grid_sampler grid_sampler_2d grid_sampler_3d inverse linalg_cholesky
                linalg_cholesky_ex linalg_cond linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh
                linalg_householder_product linalg_inv linalg_inv_ex linalg_lstsq linalg_matrix_rank
                linalg_qr linalg_solve linalg_svd linalg_svdvals linalg_tensorinv linalg_tensorsolve
                lu_solve max_unpool2d max_unpool3d multilabel_margin_loss_forward nanquantile orgqr
                ormqr pinverse polar qr quantile reflection_pad1d reflection_pad2d replication_pad1d
                replication_pad2d replication_pad3d stft svd trace triangular_solve
                view_as_complex""",
            widest: "cat concat concatenate index_copy stack",
            _in_each_product: "gru gru_cell lstm_cell",
            _lstm: "lstm",
            _pad: "pad",
            _max_pool: "max_pool3d",
            _einsum: "einsum",
            _tensordot: "tensordot",
            _with_axes(_tensordot): "inner",
        }
    ),
    "cuda": _table(
        {
            **_ON_BOTH,
            lower: f"""{_PRODUCTS} _scaled_dot_product_flash_attention _thnn_fused_gru_cell
                _thnn_fused_lstm_cell addmv addr convolution cudnn_convolution
                cudnn_convolution_transpose einsum gru_cell lstm_cell mv""",
            float32: f"""{_LOSSES} _upsample_bicubic2d_aa _upsample_bilinear2d_aa
                _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d acos
                arccos arcsin asin cosh cosine_similarity cumprod cumsum cumulative_trapezoid dist
                erfinv exp expm1 frobenius_norm group_norm layer_norm ldexp linalg_matrix_norm
                linalg_norm linalg_vector_norm log log10 log1p log2 log_softmax logsumexp
                native_layer_norm norm nuclear_norm pairwise_distance pdist pow reciprocal renorm
                rms_norm rsqrt sinh softmax softplus special_erfinv special_expm1 special_log1p
                special_log_softmax special_logsumexp special_softmax square sum tan trapezoid trapz
                upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
                upsample_nearest2d upsample_nearest3d upsample_trilinear3d""",
            widest: """addcdiv addcmul arctan2 atan2 bilinear cross dot grid_sampler index_put
                scatter_add tensordot vdot""",
            _with_axes(widest): "inner",
            banned: "binary_cross_entropy",
            _cudnn: "gru lstm rnn_relu rnn_tanh",
        }
    ),
}
has_policy = frozenset().union(*POLICIES.values()).__contains__


def _target(values: Any) -> tuple[str, str] | None:
    """The device of these tensors and its 16-bit dtype, if autocast is on for it."""
    devices = {_device_of(x) for x in _tensors_in(values) if x.dtype in _CONVERTIBLE}
    device = "cuda" if "cuda" in devices else "cpu"
    if not devices or not torch.is_autocast_enabled(device):
        return None
    return device, dtype_name(torch.get_autocast_dtype(device))


def lowered(*values: Any) -> Sequence[Any]:
    """The operands of a product, as autocast converts them."""
    note_reading()
    target = _target(values) if autocast.is_on() else None
    return values if target is None else _converted(values, target[1])


def applied(name: str, compute: Compute, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call an operator as autocast would. The operators that it calls in turn are left alone."""
    if has_policy(name):
        note_reading()
    if not autocast.is_on():
        if has_policy(name) and (use := autocast.USE.get()).in_backward and use.caches is None:
            use.backward_depends_on.update(it for it in POLICIES if name in POLICIES[it])
        return compute(*args, **kwargs)
    is_listed = has_policy(name) and kwargs.get("out") is None
    device, dtype = (is_listed and _target([*args, *kwargs.values()])) or ("", "")
    policy = POLICIES.get(device, {}).get(name, Call.unchanged)
    return policy(Call(compute, args, kwargs, dtype))
