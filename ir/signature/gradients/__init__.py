"""What PyTorch's autograd and autocast need of a call."""
