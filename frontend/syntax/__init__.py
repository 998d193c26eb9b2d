"""Finds a function's source, and evaluates its statements and expressions."""
