"""Symbolic sizes and integer ranges, through branches and loops."""

from tensorscript.passes.sizes.analysis import SizeAnalysis, analyze_sizes
from tensorscript.passes.sizes.polynomials import Poly, Symbol

__all__ = ["Poly", "SizeAnalysis", "Symbol", "analyze_sizes"]
