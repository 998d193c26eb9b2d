"""Bessel's functions of orders 0 and 1, and Airy's."""

from tensorscript.frontend.lib.algorithms.special import bessel
from tensorscript.frontend.lib.scipy.special.fits import special

for _order, _functions in enumerate(bessel.ORDERS):
    special(f"j{_order}")(_functions.first_kind)
    special(f"y{_order}")(_functions.second_kind)
    special(f"i{_order}")(_functions.growing)
    special(f"i{_order}e")(_functions.scaled_growing)
    special(f"k{_order}")(_functions.decaying)
    special(f"k{_order}e")(_functions.scaled_decaying)
special("airy")(lambda x: tuple(part(x) for part in bessel.AIRY_PARTS))
