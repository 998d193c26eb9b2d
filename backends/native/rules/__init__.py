"""Lowers the tensor operations that are formulas, views or writes on every processor."""
