"""Passes that restructure loops and recursion."""
