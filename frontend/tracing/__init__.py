"""Compiles a callable by running it, with proxies in the place of staged values.

Each PyTorch call that it makes goes to the evaluator, and so to a stand-in or to ATen. Sizes stay
symbolic, and a branch on one is followed both ways. `calls` is the entry.
"""
