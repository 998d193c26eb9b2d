"""PyTorch's autograd: its modes, leaves, backward passes, function transforms and optimisers."""
