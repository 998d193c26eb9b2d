"""Runs the independent trips of a Python loop on all cores."""
