"""Finds a function's syntax tree, and what can be read off it without evaluating it."""
