"""Differentiation, as a pass whose result is an ordinary graph."""

from tensorscript.passes.autodiff.requests import expand_derivatives
from tensorscript.passes.autodiff.splitting import Split, split, with_gradients

__all__ = ["Split", "expand_derivatives", "split", "with_gradients"]
