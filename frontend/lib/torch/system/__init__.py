"""PyTorch beside its operators: gradient modes, `torch.jit`, devices and remote calls."""
