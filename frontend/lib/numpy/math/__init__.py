"""NumPy's arithmetic: ufuncs, reductions, products and transforms."""
