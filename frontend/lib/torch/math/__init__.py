"""PyTorch's pointwise functions, reductions and transforms."""
