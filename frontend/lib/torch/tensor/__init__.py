"""PyTorch's operators that make, view, index and rearrange tensors."""
