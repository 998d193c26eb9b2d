"""What the CPU and CUDA back ends share: the plan of kernels, and the host program."""
