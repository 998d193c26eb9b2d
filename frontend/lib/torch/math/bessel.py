"""Bessel's and Airy's functions, and Kaiser's window."""

from functools import partial

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.special import bessel
from tensorscript.frontend.lib.torch.binding.definitions import define_factory
from tensorscript.frontend.lib.torch.binding.parameters import DType, Integer, Real
from tensorscript.frontend.lib.torch.math import unary
from tensorscript.frontend.lib.torch.math.special import special
from tensorscript.frontend.lib.torch.tensor import creation
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.ELEMENTWISE)

_constant = partial(special, has_gradient=False)

for _order, _functions in enumerate(bessel.ORDERS):
    _constant(f"special_bessel_j{_order}")(_functions.first_kind)
    _constant(f"special_bessel_y{_order}")(_functions.second_kind)
    special(f"special_i{_order}e")(_functions.scaled_growing)
    special(f"special_i{_order}")(_functions.growing)
    _constant(f"special_modified_bessel_i{_order}")(_functions.growing)
    _constant(f"special_scaled_modified_bessel_k{_order}")(_functions.scaled_decaying)
    _constant(f"special_modified_bessel_k{_order}")(_functions.decaying)
_i0 = special("i0")(bessel.ORDERS[0].growing)
_constant("special_airy_ai")(bessel.AIRY_PARTS[0])


@_constant("special_spherical_bessel_j0")
def _spherical(x: Tensor) -> Tensor:
    return prims.where(unary.isinf(x), 0, prims.where(x == 0, 1, unary.sin(x) / x))


@define_factory("kaiser_window")
def kaiser_window(
    window_length: Integer, periodic: bool = True, beta: Real = 12.0, *, dtype: DType | None = None
) -> Tensor:
    def shape(t: Tensor) -> Tensor:
        peak = _i0(prims.full((), beta, t.dtype, "torch"))
        return _i0(unary.sqrt(abs(t * (1 - t))) * (2 * beta)) / peak

    return creation.window(window_length, periodic, dtype, shape)
