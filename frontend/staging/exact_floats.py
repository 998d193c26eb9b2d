"""Sums and products of floats, static or staged, with their rounding errors."""

from typing import Any


def _halves(x: Any) -> tuple[Any, Any]:
    """Veltkamp's split, into two floats whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
