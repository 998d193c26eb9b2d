"""Reverse mode: what builds a backward pass."""
