"""PyTorch's matrix products and factorisations."""
