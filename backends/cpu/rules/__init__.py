"""Lowers each tensor operation to a formula, a view or a kernel call."""
