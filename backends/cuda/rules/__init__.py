"""Lowers the operations that a GPU does in ways of its own."""
