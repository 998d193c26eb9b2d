"""PyTorch's operators that have no stand-in: decomposed, or called in PyTorch."""
